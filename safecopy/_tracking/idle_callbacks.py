"""Calls back once the host has waited for all the work on an allocation, so that it can be freed.

A history with callbacks is filed under one tick that the host has not waited for. When a wait
covers that tick, the history is filed under its next such tick. If it has none left, it is *idle*
and its callbacks are due. So a wait visits only the histories that it affects.
"""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from typing import Final

from .clocks import StreamState
from .hazards import Hazard
from .history import History
from .step_lock import StepLock

# Breaks ties between equal ticks in a heap, since histories cannot be compared.
_next_tie_breaker: Final[Callable[[], int]] = count().__next__


class IdleCallbacks:
    """The histories that have callbacks. Each method must be called from within a step."""

    def __init__(self, step_lock: StepLock[list[Hazard]]) -> None:
        self._step_lock = step_lock
        # For each stream, a heap of (tick, tie breaker, history).
        self.waiting: dict[StreamState, list[tuple[int, int, History]]] = {}

    def add(self, history: History, callback: Callable[[], None]) -> None:
        history.idle_callbacks.append(callback)
        self.update(history)

    def after_wait(self, ticks: dict[StreamState, int]) -> None:
        """Update the histories that are filed under a tick which the host has now waited for."""
        for stream in ticks:
            heap = self.waiting.get(stream, [])
            while heap:
                tick, _, history = heap[0]
                if tick > stream.waited:
                    break
                self.update(history)
                heappop(heap)  # only now, so that an interrupt cannot lose the history
            if not heap:
                self.waiting.pop(stream, None)

    def update(self, history: History) -> None:
        """File the history under an unwaited tick, or if it is idle, schedule its callbacks."""
        if not history.idle_callbacks:
            return
        for clock in history.writes, history.reads, history.forgotten:
            unwaited = clock.first_unwaited()
            if unwaited.stream is not None:
                entry = unwaited.tick, _next_tie_breaker(), history
                heappush(self.waiting.setdefault(unwaited.stream, []), entry)
                return
        self._step_lock.due_callbacks += history.idle_callbacks
        history.idle_callbacks = []
