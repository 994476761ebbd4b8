"""The interpreter's state, how it runs a block of statements, and how it sets a variable."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..._tracking import Mode
from ..project import concurrency
from ..project.kernel_roles import Role
from ..project.modules import Project
from ..project.relevance import Relevance
from ..project.signals import Signals
from ..project.sources import Source
from .conditions import FALSE, TRUE, Condition
from .frames import Frame, Jump, Node
from .hazards import Hazard
from .in_flight import Access
from .jumps import Jumps
from .resources import Graph, Waitable
from .tasks import Delivery, Run, Task
from .values import (
    Annotation,
    Arguments,
    Choice,
    Class,
    Const,
    Container,
    Function,
    Holder,
    Scope,
    Symbol,
    Value,
    is_none,
)

LARGE_PATH = 24  # tests; a larger path is shortened, if nothing is in flight
MAX_EFFORT_WITHOUT_CUDA = 200


@dataclass(frozen=True)
class Language:
    expressions: Mapping[type, Callable[[Machine, Any], Value]]
    statements: Mapping[type, Callable[[Machine, Any], object]]
    call: Callable[[Machine, Value, Arguments, Node], Value]


class Machine(Jumps):
    def __init__(
        self, project: Project, relevance: Relevance, source: Source, language: Language
    ) -> None:
        super().__init__(
            concurrency.has_async_work(project, source.path), Frame(source, Scope(None, TRUE, 0))
        )
        self.project, self.relevance, self.source = project, relevance, source
        self._expressions, self._statements = language.expressions, language.statements
        self._call = language.call
        self.modules = {source.path: self.frame.scope}
        self.kernels: dict[Hashable, Sequence[Role] | None] = {}  # by source and name
        self.declarations: dict[object, list[tuple[Any, Mode | None]]] = {}  # by a kernel's name
        self.exposed_streams: set[Waitable] = set()  # unknown code has been given their handles
        self.hazards: dict[Hashable, Hazard] = {}
        # The line of each async copy that has run, and whether its buffers were ever known.
        self.async_copies: dict[tuple[Source, int], bool] = {}

        # What encloses the current code.
        self.loops = self.unchecked = 0
        self.is_aside = False  # its changes will be undone
        self.caught: Sequence[Jump] = ()  # by the innermost handler
        self.raising = FALSE  # the paths on which an exception is passing or being handled
        self.opened: set[Value] = set()  # containers being gone through, which may hold themselves
        self.capturing: Graph | None = None
        self.stack: dict[ast.AST, Condition] = {}  # the running functions, and where each began

        # asyncio's tasks, and the queues and events between them.
        self.tasks: list[Task] = []
        self.run_of_task: Run | None = None
        # What happens once other tasks can run, each on the paths where it is still to happen.
        self.deferred: list[tuple[Condition, Callable[[], None]]] = []
        self.delivery: Delivery | None = None
        self.signals: Signals | None = None

        self.annotations: dict[ast.expr, Annotation | None] = {}
        self.supplying: list[Class] = []  # the classes whose supplied objects are being made

        # Entry points: which one this is, what it changed outside itself, and what is left to do.
        self.entry = 0
        self.journal: list[tuple[Holder, str, Value | None]] = []
        self.ring_index: int | None = None  # see `lists._followed_index`
        self.defined: list[Function] = []
        self.called: set[ast.AST] = set()
        self.left_early: set[ast.AST] = set()  # functions, which are left sooner the next time
        self.effort_at_cuda_call = 0  # what was left at the last call of PyCUDA or safecopy
        self.budget = 0  # statements left before calls and loops are cut short

        # What tells a loop how many passes it needs, and a call whether it is worth repeating.
        self.activity = self.changes = self.rotations = self.passes = 0
        self.checked: set[Node] = set()  # the accesses that this loop has checked
        self.not_again: frozenset[Node] = frozenset()  # see `Loop._later_pass`
        self.counters: dict[tuple[Holder, str], int] = {}
        # The containers that this loop has changed: how many entries it added, if that is all.
        self.changed_containers: dict[Container, int | None] = {}
        self.indexed: dict[Value, set[object]] = {}  # by this loop's counter, with the keys
        self.stored_resources = 0  # how many changes containers of buffers or streams have had
        self.side_effects = 0  # how many known values have gone into attributes or outer variables
        self.results: dict[Hashable, Value] = {}
        self.answers: dict[Hashable, tuple[int, Node, int]] = {}

    def evaluate(self, node: ast.expr) -> Value:
        return self._expressions[type(node)](self, node)

    def run(self, body: Sequence[ast.stmt]) -> None:
        self.budget -= len(body)
        outer_line, is_checked_file = self.line, self.frame.source is self.source
        shortened: list[tuple[Condition, Condition, int]] = []
        elsewhere: list[Access] = []
        for statement in body:
            if self.in_flight.live and not self.run_of_task:  # a task swaps the list as it suspends
                elsewhere += self.in_flight.take_out_others(self.path)
            if self.frame.leave_early and self._is_far_from_cuda():
                self.frame.leave_early()
            if self.path == FALSE:
                break
            if is_checked_file:
                self.line = statement.lineno
            if self.logic.size(self.path) > LARGE_PATH and not self.in_flight.live:
                whole, self.path = self.path, self.logic.shortened(self.path)
                shortened.append((whole, self.path, len(self.jumps)))
            path, mark, allowance = self.path, len(self.jumps), self.logic.allowance
            self._statements[type(statement)](self, statement)
            self.keep_small(path, mark, allowance - self.logic.allowance)
        if elsewhere:
            self.in_flight.put_back(elsewhere)
        for whole, short, mark in reversed(shortened):
            self.spell_out(short, whole, mark)
        self.line = outer_line

    def effort_left(self) -> int:
        """In statements, of which one takes about as long as ten steps of logic."""
        return self.budget + self.logic.allowance // 10

    def _is_far_from_cuda(self) -> bool:
        """Is nothing in flight, and has this call done much since it began or last called CUDA?

        Until then any function is followed, since it may decide a branch or make a list of indexes.
        """
        since = min(self.frame.effort_at_start, self.effort_at_cuda_call)
        is_again = self.frame.function and self.frame.function.node in self.left_early
        is_far = since - self.effort_left() > MAX_EFFORT_WITHOUT_CUDA // (10 if is_again else 1)
        return is_far and not self.in_flight.has_any()

    def call(self, callee: Value, arguments: Arguments, node: Node) -> Value:
        return self._call(self, callee, arguments, node)

    def is_spent(self) -> bool:
        if self.budget < 0:
            self.meet_limit("there are too many calls and passes to follow them all")
        return self.budget < 0

    def ignored_at(self, node: Node) -> frozenset[str]:
        """The kinds of hazard that a comment or a setting accepts for this access."""
        source = self.frame.source
        return source.ignore_comments.kinds_at(node.lineno) | source.ignored_by_settings

    def store(self, holder: Holder, name: str, value: Value) -> None:
        old = holder.attributes.get(name)
        if holder is not self.frame.scope and holder is not self.frame.new_object:
            stays_unknown = type(value) is Symbol and (old is None or type(old) is Symbol)
            self.side_effects += not stays_unknown
        if self.loops and isinstance(value, Const) and value.counts:
            first = self.narrow(old or value)
            if isinstance(first, Const) and isinstance(first.value, int):
                self.counters.setdefault((holder, name), first.value)
        if old is not None:
            self.changes += isinstance(old, Const)
            if isinstance(value, Symbol) and _has_been_none(old):
                value.replaces_none = True
            if self.path != holder.exists_when and self.path != TRUE:
                value = self.merge(value, old, holder.exists_when)
        self.overwrite(holder, name, value)

    def overwrite(self, holder: Holder, name: str, value: Value) -> None:
        """Set an attribute on every path, until the end of this entry point."""
        if holder.entry != self.entry or self.is_aside:
            self.journal.append((holder, name, holder.attributes.get(name)))
        holder.attributes[name] = value

    def undo(self) -> None:
        """Take back the changes in the journal."""
        for holder, name, old in reversed(self.journal):
            if old is None:
                holder.attributes.pop(name, None)
            else:
                holder.attributes[name] = old

    def assign(self, name: str, value: Value) -> None:
        scope = self.frame.scope
        if scope.outer and name in scope.outer:
            self.activity += 1
            scope = scope.outer[name]
        self.store(scope, name, value)


def _has_been_none(value: Value) -> bool:
    if isinstance(value, Choice):
        return any(_has_been_none(each) for _, each in value.options)
    return value.replaces_none if isinstance(value, Symbol) else is_none(value)
