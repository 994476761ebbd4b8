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
from .flights import Flights
from .logic import FALSE, TRUE, Condition, Logic
from .project import Project
from .sources import Source
from .values import NONE, Arguments, Choice, Class, Const, Function, Holder, Scope, Symbol, Value

if TYPE_CHECKING:
    from .findings import Hazard

MAX_OPTIONS = 12  # a variable with more possible values than this is unknown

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
            self._statements[type(statement)](self, statement)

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
            return Choice(found)
        return found[0][1] if len(found) == 1 else self.holding([value for _, value in found])

    def narrow(self, value: Value) -> Value:
        """Leave out the options that the current path excludes."""
        if not isinstance(value, Choice) or self.path == TRUE:
            return value
        left = [each for each in value.options if self.both(each[0], self.path) != FALSE]
        if len(left) == len(value.options):
            return value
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
                value = self.choose([(self.path, value), (-self.path, old)])
        holder.attributes[name] = value

    def assign(self, name: str, value: Value) -> None:
        scope = self.frame.scope
        if scope.outer and name in scope.outer:
            self.activity += 1
            scope = scope.outer[name]
        self.store(scope, name, value)
