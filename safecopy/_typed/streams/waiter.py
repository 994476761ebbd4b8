"""The background thread that notices when work has finished.

The waiter polls the oldest signal of each stream, and never blocks in the driver. So no stream can
hold up another, and neither a free, the end of a context nor the end of the process has to wait for
it. It tells the tracker nothing. With nothing to watch, it sleeps until it is woken.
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

# Between polls it sleeps for a share of the time since anything happened, within these bounds.
SHORTEST_NAP, LONGEST_NAP, NAP_SHARE = 10e-6, 1e-3, 1 / 32


@dataclass(order=True)
class Watch:
    rank: int
    serial: int  # those of one signal end in the order in which they were made
    signal: DriverEvent = field(compare=False)
    on_end: Callable[[], object] | None = field(compare=False)

    def cancel(self) -> None:
        self.on_end = None


def has_ended(signal: DriverEvent) -> bool:
    """Finished or failed. Whoever is told finds out which by asking the signal."""
    try:
        return signal.poll()
    except SafecopyError:
        return True


class _Waiter:
    """The thread and its inbox. It starts at its first message, and is stopped at exit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._inbox: Inbox[object] = Inbox()
        self._lock = ForkSafeLock()
        self._thread: threading.Thread | None = None
        self.is_stopped = False

    def send(self, message: object) -> bool:
        """False if the process is too near its end for that."""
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
    lanes: dict[object, list[Watch]] = {}
    last_news = time.monotonic()
    while True:
        nap = min(max((time.monotonic() - last_news) * NAP_SHARE, SHORTEST_NAP), LONGEST_NAP)
        before = sum(map(len, lanes.values()))
        if not _receive(inbox, lanes, nap if lanes else None):
            return
        received = sum(map(len, lanes.values())) - before
        if sum(_advance(lanes, lane) for lane in list(lanes)) or received:
            last_news = time.monotonic()


def _receive(inbox: Inbox[object], lanes: dict[object, list[Watch]], nap: float | None) -> bool:
    try:
        while isinstance(watch := inbox.get(timeout=nap), Watch):
            heappush(lanes.setdefault(watch.signal.lane, []), watch)
            nap = 0
    except Empty:
        return True
    return False


def _advance(lanes: dict[object, list[Watch]], lane: object) -> int:
    watches, ended = lanes[lane], 0
    while watches and (watches[0].on_end is None or has_ended(watches[0].signal)):
        call_and_report(heappop(watches).on_end)
        ended += 1
    if not watches:
        del lanes[lane]
    return ended


def call_and_report(callback: Callable[[], object] | None) -> None:
    """What it raises is shown as a thread's uncaught exception, and the thread goes on."""
    try:
        if callback:
            callback()
    except BaseException:
        threading.excepthook(
            threading.ExceptHookArgs((*sys.exc_info(), threading.current_thread()))
        )


_waiter = _Waiter()
_serials = count()


def watch(signal: DriverEvent, on_end: Callable[[], object]) -> Watch:
    """Call back on the waiter's thread, which `on_end` must not hold up."""
    entry = Watch(signal.rank, next(_serials), signal, on_end)
    if not _waiter.send(entry):
        while not has_ended(signal):
            time.sleep(LONGEST_NAP)
        on_end()
    return entry


def is_stopped() -> bool:
    return _waiter.is_stopped


# A daemon thread that was inside the driver at the interpreter's end could abort the process.
atexit.register(_waiter.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_waiter.reset)
