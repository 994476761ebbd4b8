"""The interpreter's state: the running call, its variables, and the jumps that have left it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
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
from .frames import Frame, Jump, JumpKind, Node
from .hazards import Hazard
from .in_flight import Access
from .paths import Paths
from .resources import Graph, Waitable
from .tasks import Delivery, Run, Task
from .values import (
    NONE,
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

SMALL_PATH = 8  # tests; a larger path is kept from growing
LARGE_PATH = 24  # tests; a larger path is shortened, if nothing is in flight
MAX_EFFORT_WITHOUT_CUDA = 200
MAX_STEPS = 100  # of logic in one statement, past which its exits may be named
MAX_EXIT, MAX_EXIT_IN_FLIGHT = 40, 400  # tests that a statement adds to a path; more are named


@dataclass(frozen=True)
class Language:
    expressions: Mapping[type, Callable[[Machine, Any], Value]]
    statements: Mapping[type, Callable[[Machine, Any], object]]
    call: Callable[[Machine, Value, Arguments, Node], Value]


class Machine(Paths):
    def __init__(
        self, project: Project, relevance: Relevance, source: Source, language: Language
    ) -> None:
        super().__init__(concurrency.has_async_work(project, source.path))
        self.project, self.relevance, self.source = project, relevance, source
        self._expressions, self._statements = language.expressions, language.statements
        self._call = language.call
        self.frame = Frame(source, Scope(None, TRUE, 0))
        self.jumps: list[Jump] = []
        self.modules = {source.path: self.frame.scope}
        self.kernels: dict[Hashable, Sequence[Role] | None] = {}  # by source and name
        self.declarations: dict[object, list[tuple[Any, Mode | None]]] = {}  # by a kernel's name
        self.exposed_streams: set[Waitable] = set()  # unknown code has been given their handles
        self.hazards: dict[Hashable, Hazard] = {}
        # The line of each async copy that has run, and whether its buffers were ever known.
        self.async_copies: dict[tuple[Source, int], bool] = {}

        # What encloses the current code.
        self.handlers = self.loops = self.unchecked = 0
        # Inside a `try` or the like, the waits in it that have been interrupted. Otherwise None.
        self.interrupted: set[Node] | None = None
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
            if self.path != path and self.logic.size(self.path) > SMALL_PATH:
                self._set_failures_apart(path, mark)
            if allowance - self.logic.allowance > MAX_STEPS:
                self.in_flight.shorten(self.path)
                if self.path != path:
                    self._name_exits(path, mark)
        if elsewhere:
            self.in_flight.put_back(elsewhere)
        for whole, short, mark in reversed(shortened):
            self._spell_out(short, whole, mark)
        self.line = outer_line

    def _spell_out(self, short: Condition, whole: Condition, mark: int) -> None:
        """Undo the shortening of a path, so that what has come of it can rejoin the other paths."""
        self.path = self.both(whole, self.logic.given(self.path, short))
        for jump in self.jumps[mark:]:
            jump.when = self.both(whole, self.logic.given(jump.when, short))
        for access in self.in_flight.live:
            if not self.overlap(access.when, -short):
                access.when = self.both(whole, self.logic.given(access.when, short))

    def _set_failures_apart(self, start: Condition, mark: int) -> None:
        """Paths on which a statement ended the program become an assumption, and leave `path`.

        So do those that raised with nothing in flight, since each handler is run that way anyhow.
        """
        is_handled = self.handlers or self.interrupted is not None
        if is_handled and (self.in_flight.has_any() or self.path == FALSE):
            return
        self.take(JumpKind.RAISE, mark)
        left = FALSE
        for jump in self.jumps[mark:]:
            left = self.either(left, jump.when)
        onward, self.path = self.path, self.both(start, -left)
        if onward != self.path:
            self.logic.assumptions.append(self.either(-self.path, onward))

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

    def _name_exits(self, start: Condition, mark: int) -> None:
        """Name the conditions under which paths left a statement, if those are large."""
        logic, jumps = self.logic, self.jumps[mark:]
        room = MAX_EXIT_IN_FLIGHT if self.in_flight.has_any() else MAX_EXIT
        exits = (self.path, *(jump.when for jump in jumps))
        if all(logic.size(logic.given(each, start)) <= room for each in exits):
            return
        alike: dict[Hashable, Jump] = {}
        for jump in jumps:
            value = jump.value.value if isinstance(jump.value, Const) else jump.value
            first = alike.setdefault((jump.way, jump.frame, value), jump)
            first.when = self.either(first.when, jump.when)
        self.jumps[mark:] = alike.values()
        onward, self.path, renamed = self.path, start, []
        for jump in alike.values():
            whole = jump.when
            jump.when = self.split(-logic.named(logic.given(whole, start)))
            renamed.append((whole, jump.when))
        if onward == FALSE:
            self.path = FALSE
        else:  # the paths on which the statement ended the program become an assumption
            logic.assumptions.append(self.either(-self.path, logic.named(onward)))
        self.in_flight.rename(start, [*renamed, (onward, self.path)])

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

    def jump(self, way: JumpKind, value: Value = NONE) -> None:
        if self.path != FALSE:
            self.jumps.append(Jump(way, self.frame, self.path, value))
        self.path = FALSE

    def may_interrupt(self, exception: Value, wait: Node) -> None:
        """A wait may end early with `exception`, which matters only to code that then runs.

        That is followed once for each wait in a `try`, to keep the conditions in a loop small.
        """
        if self.interrupted is not None and wait not in self.interrupted and self.in_flight.live:
            self.interrupted.add(wait)
            carrying_on = self.split(self.logic.fresh())
            self.jump(JumpKind.RAISE, exception)
            self.path = carrying_on

    def take(self, way: JumpKind, since: int) -> list[Jump]:
        """Remove the jumps of one sort that land in this frame."""
        if len(self.jumps) == since:
            return []
        recent = self.jumps[since:]
        taken = [
            j for j in recent if j.way is way and (way is JumpKind.RAISE or j.frame is self.frame)
        ]
        self.jumps[since:] = [each for each in recent if each not in taken]
        return taken

    def land(self, jumps: Iterable[Jump]) -> None:
        for jump in jumps:
            self.rejoin(jump.when)

    def store(self, holder: Holder, name: str, value: Value) -> None:
        old = holder.attributes.get(name)
        if holder is not self.frame.scope and holder is not self.frame.new_object:
            self.side_effects += not type(old or value) is type(value) is Symbol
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
