"""Runs the program's done-callbacks, one at a time, on a thread of their own.

The thread is no daemon, and lives while a callback is outstanding. So Python finishes the callbacks
before it runs the program's exit handlers, as it does the work of a `ThreadPoolExecutor`.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from queue import Empty

from ..._system.locks import ForkSafeLock
from . import waiter
from .driver_events import DriverEvent
from .inboxes import Inbox

IDLE_SECONDS = 0.02  # the thread stays this long for the next callback, to save starting again


@dataclass(eq=False)
class _Callback:
    function: Callable[[], object] | None  # None once it has been called


class _Runner:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = ForkSafeLock()
        self._due: Inbox[_Callback] = Inbox()
        self._outstanding: set[_Callback] = set()
        self._thread: threading.Thread | None = None

    def add(self, signal: DriverEvent, function: Callable[[], object]) -> None:
        callback = _Callback(function)
        # The watch comes first, so that an interrupt cannot leave the exit waiting for nothing.
        waiter.watch(signal, partial(self._due.put, callback))
        with self._lock.held():
            if callback.function:
                self._outstanding.add(callback)
            here = threading.current_thread()
            if self._thread is here or (self._thread and self._thread.is_alive()) or self._start():
                return
            self._thread = here
        self._run()

    def _start(self) -> bool:
        """False in an exit handler, where Python would not wait for a new thread."""
        main = threading.main_thread()
        if threading.current_thread() is main and not main.is_alive():
            return False
        self._thread = threading.Thread(target=self._run, name="safecopy-callbacks", daemon=False)
        try:
            self._thread.start()
        except RuntimeError:  # Python 3.12 starts none once the main thread has ended
            return False
        return True

    def _run(self) -> None:
        while True:
            try:
                callback = self._due.get(timeout=IDLE_SECONDS)
            except Empty:
                with self._lock.held():
                    if not self._outstanding:
                        self._thread = None
                        return
            else:
                waiter.call_and_report(callback.function)
                with self._lock.held():
                    callback.function = None
                    self._outstanding.discard(callback)


_runner = _Runner()
call_when_done = _runner.add

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_runner.reset)
