"""Runs the tracker's *steps*, the functions that change its state, one at a time.

A lock keeps other threads out. It cannot keep out a finalizer or a signal handler, which Python may
run halfway through a step, on the thread that holds the lock. A step that such code asks for is
*postponed* until the interrupted step has ended.

A *backlog* holds calls that have happened but that the tracker has not been told of. It is applied
before any step or query, so no answer is out of date.

A *query* is a function that is run with the lock held, but is never postponed.

A reader can do without the lock, as with a seqlock. It takes `version()`, reads, and then trusts
what it has read only if `is_unchanged(version)`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from typing_extensions import TypeVarTuple, Unpack

Result = TypeVar("Result")
Value = TypeVar("Value")
Arguments = TypeVarTuple("Arguments")


class Backlog:
    """The base class of a backlog."""

    def is_pending(self) -> bool:
        """Return whether some call is not yet applied. This is called with no lock held."""
        raise NotImplementedError

    def take(self) -> Callable[[], None]:
        """Return a step that tells the tracker of the calls so far. The lock is held."""
        raise NotImplementedError


class StepLock(Generic[Result]):
    """A lock for steps. `on_late_result` gets each postponed step's result, unless it is empty.

    The methods acquire the lock inside `try`, and not by `with`, because in Python 3.14 an
    interrupt can leave a `with` statement's lock held.
    """

    def __init__(self, on_late_result: Callable[[Result], object]) -> None:
        self._on_late_result = on_late_result
        self.lock = threading.RLock()
        self._acquire: Callable[[], object] = self.lock.acquire
        self._release: Callable[[], object] = self.lock.release
        self.is_inside = False  # some thread is running a step or a query
        self._entry_count = 0  # how many steps and queries have begun
        self.postponed: list[Callable[[], Result | None]] = []
        self.backlog: Backlog | None = None
        # Called at the end of each step, with the lock held.
        self.epilogue: Callable[[], None] | None = None
        # Called after the step, with the lock released. One that raises is called a second time.
        self.due_callbacks: list[Callable[[], object]] = []

    def is_behind(self) -> bool:
        """Return whether a step is postponed, or the backlog is not empty."""
        backlog = self.backlog
        return len(self.postponed) > 0 or (backlog is not None and backlog.is_pending())

    def version(self) -> int:
        """Return a number for `is_unchanged`, or -1 if a step is running or `is_behind`."""
        entries = self._entry_count
        return -1 if self.is_inside or self.is_behind() else entries

    def is_unchanged(self, version: int) -> bool:
        """Return whether `version` is not -1, and no step or query has begun since it was taken."""
        return version == self._entry_count

    def is_inside_this_thread(self) -> bool:
        """Return whether the caller has interrupted a step or a query, as a finalizer can."""
        with self.lock:
            return self.is_inside

    def run(
        self, step: Callable[[Unpack[Arguments]], Result | None], *arguments: Unpack[Arguments]
    ) -> Result | None:
        """Run a step with the lock held and return its result, then call any `due_callbacks`.

        If this thread is already inside a step or a query, postpone the step and return None.
        """
        has_entered = False
        due: list[Callable[[], object]] | None = None  # callbacks still to run, the next one last
        try:
            try:
                self._acquire()
                if self.is_inside:
                    self._postpone_backlog()  # the finalizer's earlier calls, such as a wait
                    self.postponed.append(partial(step, *arguments))
                    return None
                self.is_inside = has_entered = True
                self._entry_count += 1
                self._catch_up()
                result = step(*arguments)
                self._run_postponed()
                if self.epilogue is not None:
                    self.epilogue()
                if not self.due_callbacks:
                    return result
                # Take the callbacks for this thread, so that they have run before `run` returns.
                due, self.due_callbacks = self.due_callbacks[::-1], []
            finally:
                if has_entered:
                    self.is_inside = False
                try:  # noqa: SIM105, because an interrupt could arrive in a call to `suppress`
                    self._release()
                except RuntimeError:  # an interrupt came before the lock was acquired
                    pass
            while due:
                due[-1]()
                del due[-1]
        except BaseException:
            if due:
                self._retry_callback(due)
            raise
        return result

    def read(self, query: Callable[..., Value], *arguments: Any) -> Value:
        """Call `query` with the lock held, and return its result.

        A query is never postponed. If a finalizer asks for one, it may see a step half done.
        """
        has_entered = False
        try:
            self._acquire()
            if not self.is_inside:
                self.is_inside = has_entered = True
                self._entry_count += 1
                self._catch_up()
            return query(*arguments)
        finally:
            if has_entered:
                self.is_inside = False
            try:  # noqa: SIM105
                self._release()
            except RuntimeError:
                pass

    def _retry_callback(self, due: list[Callable[[], object]]) -> None:
        """Repeat the callback that an interrupt may have cut short, and keep the rest for later."""
        try:
            due.pop()()
        finally:
            self.read(self._put_back, due)

    def _put_back(self, due: list[Callable[[], object]]) -> None:
        self.due_callbacks += due[::-1]

    def _catch_up(self) -> None:
        self._postpone_backlog()
        self._run_postponed()

    def _postpone_backlog(self) -> None:
        backlog = self.backlog
        if backlog is not None and backlog.is_pending():
            self.postponed.append(backlog.take())

    def _run_postponed(self) -> None:
        while self.postponed:
            if result := self.postponed.pop(0)():
                self.due_callbacks.append(partial(self._report_once, [result]))

    def _report_once(self, results: list[Result]) -> None:
        """Report a late result. The list is emptied first, so a retry reports nothing."""
        if results:
            self._on_late_result(results.pop())
