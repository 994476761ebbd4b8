"""A clock for each host thread, of the work that the thread is ordered after.

A thread is ordered after the work that it has waited for itself, and after whatever another thread
was ordered after when that thread handed something to it. `_observers.hand_offs` sees the
hand-offs. A thread's clock becomes part of `ordered_after` in each of its actions, so the usual
checks apply. The clocks hold only streams, so a thread that has ended takes up no space in them.

Until a wait is *settled*, only the threads that it has reached are ordered after its work. A wait
is settled once enough later work has been waited for, which bounds the histories and the clocks.
"""

from __future__ import annotations

import threading
from collections import deque
from typing import Any, Final

from .accesses import Action
from .clocks import EMPTY_CLOCK, Clock, join
from .journal import ThreadLabel, Wait

# A wait is settled when later waits exceed either limit. Only waits that finish some work count.
MAX_UNSETTLED_WAITS: Final = 256
MAX_UNSETTLED_TICKS: Final = 4096

NO_PYTHON_THREAD: Final = -1  # stands for the ID of a thread that runs no Python

# `threading.current_thread` would register a thread that C code has started.
_running_threads: Final[Any] = vars(threading)["_active"]


def label_of(ident: int) -> ThreadLabel:
    thread = _running_threads.get(ident)
    return ThreadLabel(ident, None if thread is None else str(thread.name))


def label_of_caller(action: Action) -> ThreadLabel:
    """Return the thread that made an action which is being reported."""
    return label_of(action.thread or threading.get_ident())


class HostThread:
    """One thread's clock. Only that thread changes it, so no lock is needed."""

    def __init__(self, clock: Clock, runs_callbacks: bool = False) -> None:
        self.runs_callbacks = runs_callbacks  # this is safecopy's callback thread
        self.action = Action("the host", None)  # stands for any access by the thread
        self.action.ordered_after = clock

    @property
    def clock(self) -> Clock:
        return self.action.ordered_after

    def follow(self, clock: Clock) -> None:
        """Order the thread's later actions after the work in `clock`."""
        while True:
            before = self.action.ordered_after
            joined = join(before, clock)
            if self.action.ordered_after is before:  # no finalizer has changed it meanwhile
                self.action.ordered_after = joined
                return


class ThreadClocks:
    """The clocks of all the threads, and the waits that are not settled yet."""

    def __init__(self, only_callbacks: bool) -> None:
        self.only_callbacks = only_callbacks  # any other thread's wait is settled at once
        self.callback_thread = HostThread(EMPTY_CLOCK, runs_callbacks=True)
        self.all_waited = EMPTY_CLOCK  # the work that any thread has waited for
        self._local: Any = threading.local()
        # Each wait, oldest first, with its work and how many ticks it was the first to cover.
        self._unsettled: deque[tuple[Wait, Clock, int]] = deque()
        self._unsettled_ticks = 0

    def current(self) -> HostThread:
        """Return the calling thread's clock.

        If the thread's start was not seen, its hand-offs so far may not have been either. So it
        begins ordered after every wait.
        """
        thread: HostThread | None = getattr(self._local, "thread", None)
        if thread is None:
            thread = self._local.thread = HostThread(self.all_waited)
        return thread

    def set_current(self, thread: HostThread) -> None:
        self._local.thread = thread

    def add_wait(self, wait: Wait, clock: Clock) -> Clock:
        """Note the caller's wait for the work in `clock`, and return the work to settle now.

        Call this before the streams' `waited` is raised.
        """
        thread = self.current()
        if self.only_callbacks and not thread.runs_callbacks:
            return clock
        thread.follow(clock)
        self.all_waited = join(self.all_waited, clock)
        ticks = sum(tick - stream.waited for stream, tick in clock.as_dict().items())
        if ticks:
            self._unsettled.append((wait, clock, ticks))
            self._unsettled_ticks += ticks
        old = EMPTY_CLOCK
        while len(self._unsettled) > 1 and (
            len(self._unsettled) > MAX_UNSETTLED_WAITS + 1
            or self._unsettled_ticks - self._unsettled[0][2] > MAX_UNSETTLED_TICKS
        ):
            _, oldest, ticks = self._unsettled.popleft()
            self._unsettled_ticks -= ticks
            old = join(old, oldest)
        return old

    def unsettled_waits(self) -> list[Wait]:
        return [entry[0] for entry in self._unsettled]
