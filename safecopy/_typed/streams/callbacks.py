"""Runs the program's done-callbacks, one at a time, on a thread of their own.

The thread is not a daemon, and lives while any callback is outstanding. So Python finishes the
callbacks before it runs the program's exit handlers, as it does for a `ThreadPoolExecutor`.

The thread has its own clock, so a wait in a callback reaches another thread only by a hand-off.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from queue import Empty

from ..._observers.hand_offs.control import for_callback_thread
from ..._system.locks import ForkSafeLock
from . import waiter
from .driver_events import DriverEvent
from .inboxes import Inbox

IDLE_SECONDS = 0.02  # how long the thread waits for another callback before it ends


@dataclass(eq=False)
class _DoneCallback:
    function: Callable[[], object] | None  # None once it has been called


class _CallbackThread:
    """The callback thread, which starts when needed and ends when no callback is outstanding."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = ForkSafeLock()
        self._due: Inbox[_DoneCallback] = Inbox()
        self._outstanding: set[_DoneCallback] = set()
        self._thread: threading.Thread | None = None

    def add(self, event: DriverEvent, function: Callable[[], object]) -> None:
        """Call `function` once `event` has finished or failed.

        If no thread can be started, this call waits and runs the callbacks itself.
        """
        callback = _DoneCallback(for_callback_thread(function))
        # The watch is set before the callback counts as outstanding. In the other order, an
        # interrupt in between would make the exit wait for a callback that never becomes due.
        waiter.watch(event, partial(self._due.put, callback))
        with self._lock.held():
            if callback.function:
                self._outstanding.add(callback)
            this_thread = threading.current_thread()
            if (
                self._thread is this_thread
                or (self._thread and self._thread.is_alive())
                or self._start()
            ):
                return
            self._thread = this_thread
        self._run()

    def _start(self) -> bool:
        """Start the thread, or return False if the process is too near its exit for that."""
        main = threading.main_thread()
        if threading.current_thread() is main and not main.is_alive():
            return False  # in an exit handler, Python would not wait for a new thread
        self._thread = threading.Thread(target=self._run, name="safecopy-callbacks", daemon=False)
        try:
            self._thread.start()
        except RuntimeError:  # Python 3.12 starts no thread once the main thread has ended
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


_runner = _CallbackThread()
call_when_done = _runner.add

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_runner.reset)
