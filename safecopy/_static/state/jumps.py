"""The paths that have left by a return, a break or an exception, until they land.

Each jump adds tests to the path that goes on, and every later step costs more for them. So paths
that fail become assumptions, and large conditions are replaced by their names.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from .conditions import FALSE, Condition
from .frames import Frame, Jump, JumpKind, Node
from .paths import Paths
from .values import NONE, Const, Value

SMALL_PATH = 8  # tests; a larger path is kept from growing
MAX_STEPS = 100  # of logic in one statement, past which its conditions may be named
MAX_EXIT, MAX_EXIT_IN_FLIGHT = 40, 400  # tests that a statement adds to a path; more are named


class Guard(NamedTuple):
    """A `try` or a `with` that encloses the current code, and runs more code after an exception."""

    frame: Frame
    catches: bool


class Jumps(Paths):
    def __init__(self, has_async_work: bool, frame: Frame) -> None:
        super().__init__(has_async_work)
        self.frame = frame
        self.jumps: list[Jump] = []
        self.handlers = 0  # how many enclose the current code
        # Inside a `try` or the like, the waits in it that have been interrupted. Otherwise None.
        self.interrupted: set[Node] | None = None
        # The enclosing guards. One in a function that has nothing to do with CUDA, such as a
        # decorator that logs, is left out, so that fewer exceptions are followed.
        self.guards: tuple[Guard, ...] = ()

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

    def keep_small(self, start: Condition, mark: int, steps: int) -> None:
        """A statement has ended. It began on the paths `start`, and made the jumps from `mark`."""
        if self.path != start and self.logic.size(self.path) > SMALL_PATH:
            self._set_failures_apart(start, mark)
        if steps > MAX_STEPS:
            self.in_flight.shorten(self.path)
            if self.path != start:
                self._name_exits(start, mark)

    def spell_out(self, short: Condition, whole: Condition, mark: int) -> None:
        """Undo the shortening of a path, so that what has come of it can rejoin the other paths."""
        self.path = self.both(whole, self.logic.given(self.path, short))
        for jump in self.jumps[mark:]:
            jump.when = self.both(whole, self.logic.given(jump.when, short))
        for access in self.in_flight.live:
            if not self.overlap(access.when, -short):
                access.when = self.both(whole, self.logic.given(access.when, short))

    def _set_failures_apart(self, start: Condition, mark: int) -> None:
        """Paths on which a statement ended the program become an assumption, and leave `path`.

        So do those that raised with nothing in flight, unless a guard catches the exception,
        or is in this call.
        """
        is_handled = self.handlers or self.interrupted is not None
        if is_handled and (self.in_flight.has_any() or self.path == FALSE):
            return
        if any(each.catches or each.frame is self.frame for each in self.guards):
            return
        self.take(JumpKind.RAISE, mark)
        left = FALSE
        for jump in self.jumps[mark:]:
            left = self.either(left, jump.when)
        onward, self.path = self.path, self.both(start, -left)
        if onward != self.path:
            self.logic.assumptions.append(self.either(-self.path, onward))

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
