"""A lock that neither a fork nor an interrupt can leave held."""

from __future__ import annotations

import os
from _thread import RLock
from contextlib import suppress
from weakref import WeakSet


class InterruptSafeLock(RLock):  # type: ignore[misc]
    """An `RLock` that an interrupt cannot leave held at either end of a `with` block.

    The inherited `__exit__` is written in C, and so cannot be interrupted.
    """

    def __enter__(self) -> None:  # type: ignore[override]
        # From Python 3.14, `with` can be interrupted just after an `__enter__` written in C.
        try:
            self.acquire()
        except BaseException:
            with suppress(RuntimeError):  # the interrupt came before the lock was acquired
                self.release()
            raise


class ForkSafeLock:
    """A reentrant lock, used as `with lock.held():`.

    A forked child has only the thread that forked, so a lock that another thread held would never
    be released there. The child replaces each such lock with a new one.
    """

    def __init__(self) -> None:
        self._lock = InterruptSafeLock()
        _all_locks.add(self)

    def held(self) -> InterruptSafeLock:
        # A forked child finalizes the objects of the parent's other threads before it calls the
        # `register_at_fork` hooks, and those finalizers may need a lock.
        if _forking_pids and any(parent != os.getpid() for parent in _forking_pids):
            _replace_held_locks()
        return self._lock


_all_locks: WeakSet[ForkSafeLock] = WeakSet()
_forking_pids: list[int] = []  # the parent's process ID, once for each fork in progress


def _replace_held_locks() -> None:
    for each in list(_all_locks):
        if each._lock.acquire(blocking=False):
            each._lock.release()
        else:
            each._lock = InterruptSafeLock()
    _forking_pids.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _forking_pids.append(os.getpid()),
        after_in_parent=_forking_pids.pop,
        after_in_child=_replace_held_locks,
    )
