"""Runs the tracker's steps one at a time, among threads and among finalizers.

A lock keeps other threads out. It cannot keep out a finalizer, which the garbage collector starts
on the thread that holds the lock, halfway through a step. A step asked for in that way is
postponed until the interrupted one has ended.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from typing_extensions import TypeVarTuple, Unpack

Result = TypeVar("Result")
Value = TypeVar("Value")
Arguments = TypeVarTuple("Arguments")


class Exclusion(Generic[Result]):
    def __init__(self, on_late_result: Callable[[Result], None]) -> None:
        self._on_late_result = on_late_result
        self._lock = threading.RLock()
        self._inside = False
        self.postponed: deque[Callable[[], Result | None]] = deque()
        self.epilogue: Callable[[], None] | None = None  # of each step, with the lock held
        self.afterwards: deque[Callable[[], None]] = deque()  # called with the lock let go

    def run(
        self, step: Callable[[Unpack[Arguments]], Result | None], *arguments: Unpack[Arguments]
    ) -> Result | None:
        """Return the step's result; or if it must wait, None now and the result to the callback."""
        with self._lock:
            if self._inside:
                self.postponed.append(partial(step, *arguments))
                return None
            try:
                self._inside = True
                if self.postponed:
                    self._catch_up()
                result = step(*arguments)
                if self.postponed:
                    self._catch_up()
                if self.epilogue:
                    self.epilogue()
            finally:
                self._inside = False
            if not self.afterwards:
                return result
            # This thread calls them, so that they are over by the time that its step returns.
            due, self.afterwards = self.afterwards, deque()
        try:
            while due:
                due.popleft()()
        finally:
            if due:  # one of them raised
                with self._lock:
                    self.afterwards.extend(due)
        return result

    def read(self, query: Callable[..., Value], *arguments: Any) -> Value:
        """Answer a query that changes nothing, at once, even for a finalizer."""
        with self._lock:
            was_inside = self._inside
            try:
                self._inside = True
                if self.postponed and not was_inside:
                    self._catch_up()
                return query(*arguments)
            finally:
                self._inside = was_inside

    def _catch_up(self) -> None:
        while self.postponed:
            if result := self.postponed.popleft()():
                self.afterwards.append(partial(self._on_late_result, result))
