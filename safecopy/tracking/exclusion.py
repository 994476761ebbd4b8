"""Runs the tracker's steps one at a time, among threads and among finalizers.

A lock keeps other threads out. It cannot keep out a finalizer, which the garbage collector starts
on the thread that holds the lock, halfway through a step. A step asked for in that way is
postponed until the interrupted one has ended.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Generic, TypeVar

from typing_extensions import TypeVarTuple, Unpack

Result = TypeVar("Result")
Value = TypeVar("Value")
Arguments = TypeVarTuple("Arguments")


class Exclusion(Generic[Result]):
    def __init__(self, on_late_result: Callable[[Result], object]) -> None:
        self._on_late_result = on_late_result
        self.lock = threading.RLock()
        self.is_inside = False
        self.postponed: deque[Callable[[], Result | None]] = deque()
        self.epilogue: Callable[[], None] | None = None  # of each step, with the lock held
        self.afterwards: deque[Callable[[], object]] = deque()  # called with the lock let go

    def run(
        self, step: Callable[[Unpack[Arguments]], Result | None], *arguments: Unpack[Arguments]
    ) -> Result | None:
        """Return the step's result; or if it must wait, None now and the result to the callback."""
        with self.lock:
            if self.is_inside:
                self.postponed.append(partial(step, *arguments))
                return None
            try:
                self.is_inside = True
                if self.postponed:
                    self._catch_up()
                result = step(*arguments)
                if self.postponed:
                    self._catch_up()
                if self.epilogue:
                    self.epilogue()
            finally:
                self.is_inside = False
            if not self.afterwards:
                return result
            # This thread calls them, so that they are over by the time that its step returns.
            due, self.afterwards = self.afterwards, deque()
        try:
            while due:
                due.popleft()()
        finally:
            if due:  # one of them raised
                with self.lock:
                    self.afterwards.extend(due)
        return result

    def read(self, query: Callable[..., Value], *arguments: Any) -> Value:
        """Answer a query that changes nothing, at once, even for a finalizer."""
        with self.lock:
            was_inside = self.is_inside
            try:
                self.is_inside = True
                if self.postponed and not was_inside:
                    self._catch_up()
                return query(*arguments)
            finally:
                self.is_inside = was_inside

    def call_afterwards(self, callbacks: Iterable[Callable[[], None]]) -> None:
        self.afterwards += callbacks

    def _catch_up(self) -> None:
        while self.postponed:
            if result := self.postponed.popleft()():
                self.afterwards.append(partial(self._on_late_result, result))
