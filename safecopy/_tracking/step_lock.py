"""Runs the tracker's steps one at a time, among threads and among finalizers.

A lock keeps other threads out. It cannot keep out a finalizer, which the garbage collector starts
on the thread that holds the lock, halfway through a step. A step asked for in that way is
postponed until the interrupted one has ended.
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


class StepLock(Generic[Result]):
    """The lock is taken inside `try`, since in Python 3.14 an interrupt can leak a `with` lock."""

    def __init__(self, on_late_result: Callable[[Result], object]) -> None:
        self._on_late_result = on_late_result
        self.lock = threading.RLock()
        self._acquire: Callable[[], object] = self.lock.acquire
        self._release: Callable[[], object] = self.lock.release
        self.is_inside = False
        self._entry_count = 0
        self.postponed: list[Callable[[], Result | None]] = []
        self.epilogue: Callable[[], None] | None = None  # of each step, with the lock held
        # Called with the lock let go. A callback that raises is called a second time.
        self.due_callbacks: list[Callable[[], object]] = []

    def version(self) -> int:
        """For a reader with no lock: what it has read holds if `is_unchanged(stamp)` afterwards."""
        entries = self._entry_count
        return -1 if self.is_inside or self.postponed else entries

    def is_unchanged(self, version: int) -> bool:
        return version == self._entry_count

    def run(
        self, step: Callable[[Unpack[Arguments]], Result | None], *arguments: Unpack[Arguments]
    ) -> Result | None:
        """Return the step's result; or if it must wait, None now and the result to the callback."""
        has_entered = False
        due: list[Callable[[], object]] | None = None
        try:
            try:
                self._acquire()
                if self.is_inside:
                    self.postponed.append(partial(step, *arguments))
                    return None
                self.is_inside = has_entered = True
                self._entry_count += 1
                self._run_postponed()
                result = step(*arguments)
                self._run_postponed()
                if self.epilogue is not None:
                    self.epilogue()
                if not self.due_callbacks:
                    return result
                # This thread calls them, so that they are over by the time that its step returns.
                due, self.due_callbacks = self.due_callbacks[::-1], []
            finally:
                if has_entered:
                    self.is_inside = False
                try:  # noqa: SIM105, since to call `suppress` would let an interrupt in
                    self._release()
                except RuntimeError:  # the interrupt came while it waited for the lock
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
        """Answer a query that changes nothing, at once, even for a finalizer."""
        has_entered = False
        try:
            self._acquire()
            if not self.is_inside:
                self.is_inside = has_entered = True
                self._entry_count += 1
                self._run_postponed()
            return query(*arguments)
        finally:
            if has_entered:
                self.is_inside = False
            try:  # noqa: SIM105
                self._release()
            except RuntimeError:
                pass

    def _retry_callback(self, due: list[Callable[[], object]]) -> None:
        """Repeat the callback that an interrupt may have cut short, and keep the others."""
        try:
            due.pop()()
        finally:
            self.read(self._put_back, due)

    def _put_back(self, due: list[Callable[[], object]]) -> None:
        self.due_callbacks += due[::-1]

    def _run_postponed(self) -> None:
        while self.postponed:
            if result := self.postponed.pop(0)():
                self.due_callbacks.append(partial(self._report_once, [result]))

    def _report_once(self, results: list[Result]) -> None:
        if results:
            self._on_late_result(results.pop())
