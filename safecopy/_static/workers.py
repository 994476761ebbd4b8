"""Checks files in several processes, if there is enough code to gain by it."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

from .checker import Checker
from .verdicts import Verdict

BYTES_PER_WORKER = 200_000  # of source code, which takes a few tenths of a second
MAX_WORKERS = 8  # each keeps its own syntax trees

_checker: Checker  # in a worker, its copy of the parent's


def check_all(checker: Checker, paths: Sequence[str]) -> dict[str, Verdict]:
    """Each file's verdict. This process checks any file that the workers fail to."""
    verdicts = {path: stored for path in paths if (stored := checker.stored(path))}
    sizes = {p: len(checker.project.text(os.path.abspath(p))) for p in paths if p not in verdicts}
    count = min(_cores(), MAX_WORKERS, len(sizes), sum(sizes.values()) // BYTES_PER_WORKER)
    if count > 1:
        # A worker may be killed for want of memory, and a system may allow no more processes.
        with suppress(BrokenProcessPool, OSError, NotImplementedError):
            pool = ProcessPoolExecutor(
                count, multiprocessing.get_context("fork"), _start_worker, (checker,)
            )
            try:
                verdicts.update(zip(sizes, pool.map(_check, sizes), strict=True))
            finally:
                pool.shutdown(cancel_futures=True)
    return {path: verdicts.get(path) or checker.check(path) for path in paths}


def _cores() -> int:
    """Workers are forked, which is safe only on Linux and in a process with one thread."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return 1
    return len(os.sched_getaffinity(0))


def _start_worker(checker: Checker) -> None:
    global _checker
    _checker = checker
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker without a traceback
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A worker would wait for work for ever, if its parent were killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _check(path: str) -> Verdict:
    return _checker.check(path)
