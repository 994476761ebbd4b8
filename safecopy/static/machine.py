"""The interpreter's state.

There is one state for all paths. `path` is the condition under which the current code runs, and
whatever that code changes, it changes only under that condition. So nothing is copied at a
branch, and nothing is lost at a join.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from .facts import Facts
from .flights import UNKNOWN, Flights
from .logic import FALSE, TRUE, Condition, Logic
from .project import Project
from .sources import Source
from .values import (
    NONE,
    Arguments,
    Choice,
    Class,
    Const,
    Function,
    Handle,
    Holder,
    Scope,
    Symbol,
    Truth,
    Value,
    known,
)

if TYPE_CHECKING:
    from .findings import Hazard

MAX_OPTIONS = 12  # a variable with more possible values than this is unknown
MAX_TESTS = 40  # and so is one whose value depends on more tests than this
MAX_STEPS = 100  # of logic in one statement, past which its outcome is simplified

Node: TypeAlias = ast.expr | ast.stmt


@dataclass(eq=False)
class Frame:
    source: Source
    scope: Scope
    function: Function | None = None
    caller: Site | None = None
    receiver: Value | None = None  # the first argument
    on_yield: Callable[[Value], None] | None = None
    defining: Class | None = None  # whose body this is


class Site(NamedTuple):
    frame: Frame
    node: Node

    def within(self, source: Source) -> Site | None:
        """This site, or the innermost call in `source` that led to it."""
        site: Site | None = self
        while site and site.frame.source is not source:
            site = site.frame.caller
        return site


class Way(Enum):
    RETURN = auto()
    BREAK = auto()
    CONTINUE = auto()
    RAISE = auto()


@dataclass(eq=False)
class Jump:
    """Paths that have left, and wait for the construct that they land in."""

    way: Way
    frame: Frame
    when: Condition
    value: Value  # what was returned, or the class of what was raised


@dataclass(frozen=True)
class Language:
    expressions: Mapping[type, Callable[[Machine, Any], Value]]
    statements: Mapping[type, Callable[[Machine, Any], object]]
    call: Callable[[Machine, Value, Arguments, Node], Value]


class Machine:
    def __init__(self, project: Project, source: Source, language: Language) -> None:
        self.project, self.source = project, source
        self._expressions, self._statements = language.expressions, language.statements
        self._call = language.call
        self.logic = Logic()
        self.both, self.either = self.logic.both, self.logic.either
        self.facts = Facts(self.logic)
        self.flights = Flights(self.logic)
        self.path = TRUE
        self.frame = Frame(source, Scope(None, TRUE, 0))
        self.jumps: list[Jump] = []
        self.modules = {source.path: self.frame.scope}
        self.hazards: dict[Hashable, Hazard] = {}

        # What encloses the current code.
        self.handlers = self.loops = self.unchecked = self.capturing = 0
        self.stack: list[ast.AST] = []

        # Entry points: which one this is, what it changed outside itself, and what is left to do.
        self.entry = 0
        self.journal: list[tuple[Holder, str, Value | None]] = []
        self.defined: list[Function] = []
        self.called: set[ast.AST] = set()
        self.fuel = 0  # statements left before calls and loops are cut short
        self.limits: dict[str, int] = {}  # those that were met, each with its first line

        # What tells a loop how many passes it needs, and a call whether it is worth repeating.
        self.activity = self.changes = self.rotations = self.passes = 0
        self.counters: dict[tuple[Holder, str], int] = {}
        self.results: dict[Hashable, Value] = {}
        self.answers: dict[Hashable, tuple[int, Node, int]] = {}

    def evaluate(self, node: ast.expr) -> Value:
        return self._expressions[type(node)](self, node)

    def run(self, body: Sequence[ast.stmt]) -> None:
        self.fuel -= len(body)
        for statement in body:
            if self.path == FALSE:
                return
            path, mark, allowance = self.path, len(self.jumps), self.logic.allowance
            self._statements[type(statement)](self, statement)
            if allowance - self.logic.allowance > MAX_STEPS and self.path != path:
                self._simplify(path, mark)

    def _simplify(self, start: Condition, mark: int) -> None:
        """Forget why paths left an intricate statement as they did, and keep only that they did."""
        size, jumps = self.logic.size, self.jumps[mark:]
        room = (2 * size(start) + 16) * (16 if self.flights.live else 1)
        if max(map(size, [self.path, *(jump.when for jump in jumps)])) < room:
            return
        self.flights.wait(UNKNOWN, start)
        goes_on, self.path = self.path != FALSE, start
        del self.jumps[mark:]
        exits = {(j.way, j.frame, self.facts.key(j.value)): j for j in jumps if j.when != FALSE}
        for left, jump in enumerate(exits.values(), 1 - len(exits)):
            jump.when = self.split(self.logic.fresh() if left or goes_on else FALSE)
            self.jumps.append(jump)

    def call(self, callee: Value, arguments: Arguments, node: Node) -> Value:
        return self._call(self, callee, arguments, node)

    def is_spent(self, node: Node) -> bool:
        if self.fuel < 0:
            self.meet_limit("there are too many calls and passes to follow them all", node)
        return self.fuel < 0

    def meet_limit(self, reason: str, node: Node) -> None:
        if site := Site(self.frame, node).within(self.source):
            self.limits.setdefault(reason, site.node.lineno)

    # Paths

    def split(self, condition: Condition) -> Condition:
        """Go on where `condition` holds. Returns the other paths."""
        others = self.both(self.path, -condition)
        self.path = self.both(self.path, condition)
        return others

    def rejoin(self, paths: Condition) -> None:
        self.path = self.either(self.path, paths)

    def jump(self, way: Way, value: Value = NONE) -> None:
        if self.path != FALSE:
            self.jumps.append(Jump(way, self.frame, self.path, value))
        self.path = FALSE

    def take(self, way: Way, since: int) -> list[Jump]:
        """Remove the jumps of one sort that land in this frame."""
        if len(self.jumps) == since:
            return []
        recent = self.jumps[since:]
        taken = [j for j in recent if j.way is way and (way is Way.RAISE or j.frame is self.frame)]
        self.jumps[since:] = [each for each in recent if each not in taken]
        return taken

    def land(self, jumps: Iterable[Jump]) -> None:
        for jump in jumps:
            self.rejoin(jump.when)

    # Values that depend on the path

    def choose(self, options: Iterable[tuple[Condition, Value]]) -> Value:
        merged: dict[Hashable, tuple[Condition, Value]] = {}
        for outer, option in options:
            for inner, value in option.options if isinstance(option, Choice) else [(TRUE, option)]:
                if (when := self.both(outer, inner)) != FALSE:
                    key = value.value if isinstance(value, Const) else value
                    merged[key] = self.either(when, merged.get(key, (FALSE,))[0]), value
        found = list(merged.values())
        if 1 < len(found) <= MAX_OPTIONS:
            rest = TRUE
            for when, _ in found[:-1]:
                rest = self.both(rest, -when)
            return Choice([*found[:-1], (rest, found[-1][1])])
        return found[0][1] if len(found) == 1 else self.holding([value for _, value in found])

    def narrow(self, value: Value) -> Value:
        """Leave out the options that the current path excludes."""
        if not isinstance(value, Choice):
            return value
        options = value.options
        if options[0][0] == self.path:
            return options[0][1]
        if self._is_intricate(value):
            is_first = self.both(-options[0][0], self.path) == FALSE
            return options[0][1] if is_first else self._blur(value)
        left = [each for each in options if self.both(each[0], self.path) != FALSE]
        return Choice(left) if len(left) > 1 else left[0][1] if left else self.facts.symbol()

    def _is_intricate(self, choice: Choice) -> bool:
        is_large = any(self.logic.size(when) > MAX_TESTS for when, _ in choice.options)
        return is_large and not any(isinstance(known(each), Handle) for _, each in choice.options)

    def _blur(self, choice: Choice) -> Value:
        """An unknown value in place of a choice that is too intricate to follow."""
        values = [value for _, value in choice.options]
        if any(isinstance(value, Const | Truth) for value in values):
            self.flights.wait(UNKNOWN, self.path)  # it may be a flag that decides a wait
        blurred = self.facts.derived(self.facts.key(choice))
        blurred.holds = values
        return blurred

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

    def store(self, holder: Holder, name: str, value: Value) -> None:
        old = holder.attributes.get(name)
        if holder.entry != self.entry:
            self.journal.append((holder, name, old))
        if self.loops and isinstance(value, Const) and value.counts:
            first = self.narrow(old or value)
            if isinstance(first, Const) and isinstance(first.value, int):
                self.counters.setdefault((holder, name), first.value)
        if old is not None:
            self.changes += isinstance(old, Const)
            if self.path != holder.born and self.path != TRUE:
                value = self._merge(value, old)
        holder.attributes[name] = value

    def _merge(self, new: Value, old: Value) -> Value:
        if isinstance(old, Choice) and self._is_intricate(old):
            old = self._blur(old)
        is_plain = type(new) is type(old) is Symbol and known(new) is new and known(old) is old
        if is_plain and not self.flights.live and self.logic.size(self.path) > MAX_TESTS:
            return self.holding([new, old])
        return self.choose([(self.path, new), (-self.path, old)])

    def assign(self, name: str, value: Value) -> None:
        scope = self.frame.scope
        if scope.outer and name in scope.outer:
            self.activity += 1
            scope = scope.outer[name]
        self.store(scope, name, value)
