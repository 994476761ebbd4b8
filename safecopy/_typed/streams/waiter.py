"""The background thread that notices when work has finished.

The waiter polls the oldest watched event of each stream, and never blocks in the driver. So a slow
stream cannot delay another, and a free, the end of a context or the end of the process never has to
wait for the waiter. Its polls are not reported to the tracker, and give no order. With nothing to
watch, it sleeps until a new watch arrives.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from queue import Empty

from ..._errors import SafecopyError
from ..._system.locks import ForkSafeLock
from .driver_events import DriverEvent
from .inboxes import Inbox

# Between polls, the waiter sleeps for a fraction of the time since a watch last arrived or ended,
# within these bounds in seconds.
MIN_SLEEP, MAX_SLEEP, SLEEP_FRACTION = 10e-6, 1e-3, 1 / 32


@dataclass(order=True)
class Watch:
    """A request to call `on_end` when an event has ended. Watches sort oldest first."""

    record_number: int
    serial: int  # makes the watches of one event end in the order in which they were made
    event: DriverEvent = field(compare=False)
    on_end: Callable[[], object] | None = field(compare=False)

    def cancel(self) -> None:
        self.on_end = None


def has_ended(event: DriverEvent) -> bool:
    """Return whether the event has finished or failed. Waiting for the event tells which."""
    try:
        return event.poll()
    except SafecopyError:
        return True


class _WaiterThread:
    """The thread and its inbox. The thread starts at the first message, and is stopped at exit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._inbox: Inbox[object] = Inbox()
        self._lock = ForkSafeLock()
        self._thread: threading.Thread | None = None
        self.is_stopped = False

    def send(self, message: object) -> bool:
        """Pass `message` to the thread, or return False if the process is too near its exit."""
        with self._lock.held():
            if not self._thread and not self.is_stopped:
                self._thread = threading.Thread(None, _watch_all, "safecopy-waiter", [self._inbox])
                self._thread.daemon = True
                try:
                    self._thread.start()
                except RuntimeError:
                    self._thread = None
                    return False
            if not self.is_stopped:
                self._inbox.put(message)
            return not self.is_stopped

    def stop(self) -> None:
        with self._lock.held():
            self.is_stopped = True
            self._inbox.put(None)
        if self._thread:
            self._thread.join()


def _watch_all(inbox: Inbox[object]) -> None:
    """Run the waiter thread's loop, until a message that is not a `Watch` arrives."""
    heaps: dict[object, list[Watch]] = {}  # a heap of watches for each `stream_key`
    last_activity = time.monotonic()
    while True:
        quiet_time = time.monotonic() - last_activity
        timeout = min(max(quiet_time * SLEEP_FRACTION, MIN_SLEEP), MAX_SLEEP)
        before = sum(map(len, heaps.values()))
        if not _receive(inbox, heaps, timeout if heaps else None):
            return
        received = sum(map(len, heaps.values())) - before
        if sum(_advance(heaps, stream_key) for stream_key in list(heaps)) or received:
            last_activity = time.monotonic()


def _receive(inbox: Inbox[object], heaps: dict[object, list[Watch]], timeout: float | None) -> bool:
    """Move new watches into `heaps`, waiting up to `timeout` for one. Return False to stop."""
    try:
        while isinstance(watch := inbox.get(timeout=timeout), Watch):
            heappush(heaps.setdefault(watch.event.stream_key, []), watch)
            timeout = 0
    except Empty:
        return True
    return False


def _advance(heaps: dict[object, list[Watch]], stream_key: object) -> int:
    """Call back for one stream's watches that have ended, and return how many were removed."""
    watches, ended = heaps[stream_key], 0
    while watches and (watches[0].on_end is None or has_ended(watches[0].event)):
        call_and_report(heappop(watches).on_end)
        ended += 1
    if not watches:
        del heaps[stream_key]
    return ended


def call_and_report(callback: Callable[[], object] | None) -> None:
    """Call `callback`, and pass any exception to `threading.excepthook` instead of raising it."""
    try:
        if callback:
            callback()
    except BaseException:
        threading.excepthook(
            threading.ExceptHookArgs((*sys.exc_info(), threading.current_thread()))
        )


_waiter = _WaiterThread()
_serials = count()


def watch(event: DriverEvent, on_end: Callable[[], object]) -> Watch:
    """Have the waiter thread call `on_end`, which must not block, when `event` has ended.

    If the process is too near its exit for that, this call waits and then calls `on_end` itself.
    """
    entry = Watch(event.record_number, next(_serials), event, on_end)
    if not _waiter.send(entry):
        while not has_ended(event):
            time.sleep(MAX_SLEEP)
        on_end()
    return entry


def is_stopped() -> bool:
    return _waiter.is_stopped


# A daemon thread that was inside the driver at the interpreter's end could abort the process.
atexit.register(_waiter.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_waiter.reset)
