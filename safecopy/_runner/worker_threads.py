"""Reports a hazard that has ended a worker thread, and ends a program that then waits for ever.

An exception in a thread ends only that thread, and a thread pool does not even print it. The other
threads often go on waiting for the worker's result, so the program would hang with no summary.
"""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from traceback import walk_stack
from types import FrameType
from typing import Any

from .._reports.model import HAZARD_STATUS, Finding
from .._reports.sources import Location
from .._reports.text import places, printable
from .._session.state import session
from . import shutdown
from .recorder import print_to_stderr

POLL_SECONDS = 0.1
STUCK_SECONDS = 3  # how long every thread has to be waiting before the program counts as stuck

# A thread is waiting if its innermost frame is in one of these modules, or is at such a statement.
_WAITING_MODULES = {"threading", "queue", "concurrent.futures.thread", "multiprocessing.pool"}
_WAITING_STATEMENT = re.compile(r"\.(get|acquire)\b|\bsleep\(|^\s*with [\w.]+:")


class WorkerWatcher:
    """Listens for findings, and follows up each hazard that is raised outside the main thread.

    Args:
        show: Prints a message at once.
        end: Ends the run. It is called in a thread of safecopy's own.
    """

    def __init__(self, show: Callable[[str], None], end: Callable[[], None]) -> None:
        self._show, self._end = show, end
        self._watcher: threading.Thread | None = None
        self._latest = ""  # describes the latest hazard
        self._killed: str | None = None  # the name of a thread whose work a hazard has ended

    def reset(self) -> None:
        """Stop following up the hazards so far."""
        self._watcher = self._killed = None

    def on_finding(self, finding: Finding) -> None:
        thread, report = threading.current_thread(), finding.report
        is_raised = report.is_definite and session.settings.on_hazard == "raise"
        if not is_raised or finding.is_accepted or thread is threading.main_thread():
            return
        lines = f"{report.kind} at {places(report)}: {report.message}", f"Fix: {report.fix}"
        self._latest = "".join(f"\n  {printable(line)}" for line in lines)
        _when_killed(thread, partial(self._on_killed, thread.name, self._latest))
        self._start()

    def _on_killed(self, name: str, description: str) -> None:
        self._killed = name
        self._show(f"safecopy: a hazard has ended the work of thread {name!r}:{description}")
        self._start()

    def _start(self) -> None:
        if not (self._watcher and self._watcher.is_alive()):
            self._watcher = threading.Thread(None, self._watch, "safecopy-watcher", daemon=True)
            with suppress(RuntimeError):  # the interpreter is shutting down
                self._watcher.start()

    def _watch(self) -> None:
        since, operations = time.monotonic(), session.coverage.operations
        while time.monotonic() - since < STUCK_SECONDS:
            time.sleep(POLL_SECONDS)
            if self._watcher is not threading.current_thread():
                return
            if operations != session.coverage.operations or not all(map(_is_waiting, _frames())):
                since, operations = time.monotonic(), session.coverage.operations
        stuck = f"safecopy: every thread has been waiting for {STUCK_SECONDS} s"
        if self._killed is None:  # the program has caught the error, so it may mean to wait
            self._show(f"{stuck}. Before that, a worker thread caught a hazard:{self._latest}")
        else:
            self._show(f"{stuck}, probably for thread {self._killed!r}, so the run ends here.")
            self._end()


def watch_process() -> None:
    """Follow up the hazards in this process's worker threads, and in those of its forks."""
    session.listeners.append(_of_process.on_finding)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_of_process.reset)


def leave_to_pytest() -> None:
    """Stop `watch_process`, since a test may expect its hazard, and the later tests must run."""
    with suppress(ValueError):
        session.listeners.remove(_of_process.on_finding)


def _exit_process() -> None:
    """End the process with the status for a hazard. The hook on `os._exit` makes the report."""
    shutdown.flush_output()
    os._exit(HAZARD_STATUS)


_of_process = WorkerWatcher(print_to_stderr, _exit_process)


def _when_killed(thread: threading.Thread, callback: Callable[[], None]) -> None:
    """Call back if an exception ends this thread, or the pool's task that it is running.

    The callback replaces any earlier one. `threading.excepthook` is left to the program.
    """
    for frame, _ in walk_stack(sys._getframe()):
        is_in_pool = frame.f_globals.get("__name__") == "concurrent.futures.thread"
        if is_in_pool and (future := getattr(frame.f_locals.get("self"), "future", None)):
            _before_method(future, "set_exception", callback)
            return
    _before_method(thread, "_invoke_excepthook", callback)


def _before_method(owner: object, name: str, callback: Callable[[], None]) -> None:
    method = getattr(owner, name, None)
    if isinstance(method, partial) and method.func is _call_both:
        method = method.args[1]
    if method is not None:
        vars(owner)[name] = partial(_call_both, callback, method)


def _call_both(callback: Callable[[], None], method: Callable[[Any], None], argument: Any) -> None:
    try:
        callback()
    finally:
        method(argument)


def _frames() -> Iterator[FrameType]:
    """Yield the innermost frame of each of the program's threads."""
    own = {each.ident for each in threading.enumerate() if each.name.startswith("safecopy-")}
    for ident, frame in sys._current_frames().items():
        if ident not in own:
            yield frame


def _is_waiting(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__")
    if module == "selectors" and frame.f_back:  # an event loop that has nothing to do
        return frame.f_back.f_globals.get("__name__") == "asyncio.base_events"
    statement = "".join(Location(frame.f_code.co_filename, frame.f_lineno or 0).statement())
    return module in _WAITING_MODULES or bool(_WAITING_STATEMENT.search(statement))
