"""The forms that each line's wait can take, what the run requires of them, and the best choice.

A line is removed, or keeps its wait as written, or gets one replacement. A *way* is a set of forms
that together order two accesses. A *requirement* is a set of ways, of which one must be chosen.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from .._reports.sources import Location
from .._tracking.clocks import EMPTY_CLOCK

MAX_REQUIREMENTS = 4096  # any further one is met at once, by keeping some waits


class WaitLine:
    """A statement that does nothing but wait, over all its executions."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.count = 0
        self.nanoseconds = 0  # that the host has spent in it
        self.has_blocked = False  # it has covered work that no earlier wait had
        self.covered = EMPTY_CLOCK  # by all its executions, in any thread
        self.as_written = Form(self)
        # By their text, those that were possible at every execution. The best kind comes first.
        self.replacements: dict[str, Form] = {}


@dataclass(eq=False)
class Form:
    line: WaitLine
    is_cheaper: bool = False  # at some execution, the host would have waited for less work


Way = frozenset[Form]
Requirement = frozenset[Way]


def keeping(line: WaitLine) -> Requirement:
    """Return the requirement that a line stays as it is."""
    return frozenset([frozenset([line.as_written])])


@dataclass
class Choices:
    """The requirements so far."""

    kept: set[WaitLine] = field(default_factory=set)  # the lines that must stay as they are
    _ruled_out: set[Form] = field(default_factory=set)
    _requirements: set[Requirement] = field(default_factory=set)

    def copy(self) -> Choices:
        return Choices(set(self.kept), set(self._ruled_out), set(self._requirements))

    def is_possible(self, form: Form) -> bool:
        if form is form.line.as_written:
            return True
        return form.line not in self.kept and form not in self._ruled_out

    def rule_out(self, form: Form) -> None:
        self._ruled_out.add(form)

    def require(self, requirements: Iterable[Requirement]) -> None:
        for requirement in requirements:
            ways = frozenset(
                frozenset(form for form in way if form.line not in self.kept)
                for way in requirement
                if all(map(self.is_possible, way))
            )
            if all(ways) and ways not in self._requirements:  # an empty way needs nothing more
                self._add(ways)

    def _add(self, ways: Requirement) -> None:
        forms = {form for way in ways for form in way}
        for line in set.intersection(*({form.line for form in way} for way in ways)):
            self._ruled_out.update(set(line.replacements.values()) - forms)
            if not any(map(self.is_possible, line.replacements.values())):
                self.kept.add(line)
        if len(self._requirements) < MAX_REQUIREMENTS:
            self._requirements.add(ways)
        else:
            self.kept.update(form.line for form in forms)

    def best(self, lines: list[WaitLine]) -> dict[WaitLine, str | None]:
        """Return the lines to change, each with its replacement's text, or None to remove it.

        `lines` are in the order of their first execution. Of two lines that can stand in for each
        other, the one that runs more often goes, or else the later one.
        """
        free = sorted((x for x in reversed(lines) if x not in self.kept), key=lambda x: -x.count)
        changes: dict[WaitLine, str | None] = {}

        def allows(line: WaitLine, text: str | None) -> bool:
            trial = changes | {line: text}
            chosen = {each.as_written for each in lines if each not in trial}
            chosen.update(each.replacements[fix] for each, fix in trial.items() if fix)
            return all(any(way <= chosen for way in ways) for ways in self._requirements)

        def remove_all_that_can_go() -> None:
            for line in free:
                if line not in changes and allows(line, None):
                    changes[line] = None

        remove_all_that_can_go()
        # A line that has never blocked is worth keeping if that lets another wait for less.
        changes = {line: None for line in changes if line.has_blocked}
        for line in free:
            if line not in changes and not allows(line, None):
                cheaper = (text for text, form in line.replacements.items() if form.is_cheaper)
                usable = (text for text in cheaper if self.is_possible(line.replacements[text]))
                if fix := next((text for text in usable if allows(line, text)), None):
                    changes[line] = fix
        remove_all_that_can_go()
        return changes
