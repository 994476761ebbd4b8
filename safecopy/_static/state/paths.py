"""The current path, and values that depend on it.

There is one state for all paths. `path` is the condition under which the current code runs, and
whatever that code changes, it changes only under that condition. So nothing is copied at a
branch, and nothing is lost at a join.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import reduce

from ..._tracking import MemorySpace
from .conditions import FALSE, TRUE, Condition, Logic
from .facts import Facts
from .in_flight import InFlight
from .values import NONE, Choice, Const, Handle, Partial, Symbol, Value, has_resources, known

MAX_OPTIONS = 12  # a variable with more possible values than this is unknown
MAX_RESOURCES = 32  # or than this, if they are buffers or streams
MAX_UNKNOWNS = 3  # and so is one with more than this, if all are unknown themselves
MAX_TESTS = 40  # in the condition of one of those values; with more, the conditions are named


class Paths:
    def __init__(self, has_async_work: bool) -> None:
        self.has_async_work = has_async_work
        self.logic = Logic()
        self.both, self.either = self.logic.both, self.logic.either
        self.overlap = self.logic.overlap
        self.facts = Facts(self.logic)
        self.in_flight = InFlight(self.logic)
        self.path = TRUE
        self.line = 1  # of the innermost running statement in the file that is being checked
        self.limits: dict[str, int] = {}  # those that were met, each with its first line

    def meet_limit(self, reason: str) -> None:
        """Record that some code goes unchecked from here."""
        self.limits.setdefault(reason, self.line)

    def forget_in_flight(self, paths: Condition, reason: str) -> None:
        """Stop following what is in flight on these paths, because of a limit."""
        if any(self.logic.can_hold(self.both(each.when, paths)) for each in self.in_flight.live):
            self.meet_limit(f"{reason}, so the work in flight here is followed no further")
        self.in_flight.forget(paths)

    def rule_out(self, condition: Condition) -> None:
        """The program would fail here under this condition, so no later hazard counts under it.

        If that is so on every path, the analysis must have missed something that the program does.
        """
        failing = self.both(self.path, condition)
        if failing == self.path:
            self.in_flight.forget(failing)
        elif failing != FALSE:
            self.logic.assumptions.append(-failing)

    def split(self, condition: Condition) -> Condition:
        """Go on where `condition` holds. Returns the other paths."""
        others = self.both(self.path, -condition)
        self.path = self.both(self.path, condition)
        return others

    def rejoin(self, paths: Condition) -> None:
        self.path = self.either(self.path, paths)

    def choose(self, options: Iterable[tuple[Condition, Value]]) -> Value:
        merged: dict[Hashable, tuple[Condition, Value]] = {}
        for outer, option in options:
            for inner, value in option.options if isinstance(option, Choice) else [(TRUE, option)]:
                if (when := self.both(outer, inner)) != FALSE:
                    key = value.value if isinstance(value, Const) else value
                    merged[key] = self.either(when, merged.get(key, (FALSE,))[0]), value
        found = list(merged.values())
        if len(found) > MAX_RESOURCES:
            found = self._joined(found)
        if len(found) > MAX_UNKNOWNS and all(_is_just_unknown(each) for _, each in found):
            return self.holding([value for _, value in found])
        can_race = len(found) > MAX_OPTIONS and any(self._can_race(known(e)) for _, e in found)
        if 1 < len(found) <= (MAX_RESOURCES if can_race else MAX_OPTIONS):
            return self._choice_of(found)
        if can_race:
            self.meet_limit(f"a choice of over {MAX_RESOURCES} buffers or streams is not followed")
        if len(found) == 1:
            return found[0][1]
        unknown = self.holding([value for _, value in found])
        unknown.is_lost = True
        return unknown

    def _choice_of(self, options: list[tuple[Condition, Value]]) -> Choice:
        """The last option takes all other paths. Names, too, must plainly exclude each other."""
        *first, (_, last) = options
        is_large = any(self.logic.size(when) > MAX_TESTS for when, _ in first)
        kept, rest = [], TRUE
        for when, value in first:
            short = self.logic.named(when) if is_large else when
            kept.append((self.both(rest, short) if is_large else when, value))
            rest = self.both(rest, -short)
        return Choice([*kept, (rest, last)])

    def _joined(self, options: list[tuple[Condition, Value]]) -> list[tuple[Condition, Value]]:
        """Views of one buffer become one, and so do the values that hold no buffer or stream."""
        groups: dict[Hashable, list[tuple[Condition, Value]]] = {}
        for when, value in options:
            key: Hashable = value if has_resources(value) else None
            if isinstance(value, Handle) and value.memory:
                key = value.memory, value.kind, value.is_whole, value.is_inside, value.is_checked
            groups.setdefault(key, []).append((when, value))
        joined = []
        for group in groups.values():
            conditions, (value, *others) = zip(*group, strict=True)
            if others and isinstance(value, Handle):
                is_alike = all(each.ndim == value.ndim for each in others)
                value = value if value.is_whole else value.part(None)
                value = replace(value, layout=object(), ndim=value.ndim if is_alike else None)
            elif others:
                value = self.holding([value, *others])
                value.is_lost = True
            joined.append((reduce(self.either, conditions), value))
        return joined

    def choose_here(self, options: Iterable[tuple[Condition, Value]]) -> Value:
        """A choice that is only for the current path, and so can have simpler conditions."""
        return self.choose((self.logic.given(when, self.path), value) for when, value in options)

    def _can_race(self, value: Value) -> bool:
        if isinstance(value, Partial):  # such as a buffer's method
            return any(map(self._can_race, value.arguments.positional))
        if not isinstance(value, Handle):
            return False
        place = value.memory and value.memory.place
        return bool(value.waitable) or (
            self.has_async_work and place not in (None, MemorySpace.PAGEABLE)
        )

    def narrow(self, value: Value) -> Value:
        """Leave out the options that the current path excludes."""
        if not isinstance(value, Choice):
            return value
        options = value.options
        if value.latest and not self.overlap(-value.latest[0], self.path):
            return self.narrow(value.latest[1])
        left = [each for each in options if self.overlap(each[0], self.path)]
        if self.logic.assumptions and len(left) > 1 and has_resources(value):
            # An unset attribute or a None may be left only on paths that have failed.
            is_out = self.logic.is_plainly_ruled_out
            left = [
                e for e in left if has_resources(e[1]) or not is_out(self.both(e[0], self.path))
            ]
        return Choice(left) if len(left) > 1 else left[0][1] if left else self.facts.symbol()

    def each(self, value: Value, action: Callable[[Value], Value | None]) -> Value:
        """Do `action` for each option of `value`, on that option's paths."""
        if not isinstance(value, Choice):
            return action(value) or NONE
        start, end, results = self.path, self.path, []
        for when, option in value.options:
            self.path = begun = self.both(start, when)
            if begun != FALSE:
                results.append((when, action(option) or NONE))
                if self.path != begun:
                    end = self.either(self.both(end, -when), self.path)
        self.path = end
        return self.choose(results)

    def holding(self, values: Sequence[Value]) -> Symbol:
        symbol = self.facts.symbol()
        symbol.holds = values
        return symbol

    def merge(self, new: Value, old: Value, exists_when: Condition) -> Value:
        """A variable that becomes `new` on the current path, and stays `old` on the others."""
        here = self.logic.given(self.path, exists_when)
        is_plain = type(new) is type(old) is Symbol and known(new) is new and known(old) is old
        if is_plain and not self.in_flight.live and self.logic.size(here) > MAX_TESTS:
            return self.holding([new, old])
        merged = self.choose([(here, new), (-here, old)])
        if isinstance(merged, Choice):
            merged.latest = here, new
        return merged


def _is_just_unknown(value: Value) -> bool:
    if type(value) is not Symbol or value.role or value.attributes or value.parent:
        return False
    return not (value.is_given or value.is_lost or value.replaces_none)
