"""Locks that neither a fork nor an interrupt can leave held."""

from __future__ import annotations

import os
from _thread import RLock
from weakref import WeakSet


class Lock(RLock):  # type: ignore[misc]
    def __enter__(self) -> None:  # type: ignore[override]
        # A child finalizes its lost threads' objects before it calls the `register_at_fork` hooks.
        if _forking and any(parent != os.getpid() for parent in _forking):
            _free_all()
        # From Python 3.14, `with` can be interrupted just after an `__enter__` written in C.
        try:
            self.acquire()
        except BaseException:
            if self._is_owned():  # type: ignore[attr-defined]
                self.release()
            raise


_all: WeakSet[Lock] = WeakSet()
_forking: list[int] = []  # the parent's process ID, once for each fork under way


def new_lock() -> Lock:
    lock = Lock()
    _all.add(lock)
    return lock


def _free_all() -> None:
    for lock in list(_all):
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # type: ignore[attr-defined]
    _forking.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _forking.append(os.getpid()),
        after_in_parent=_forking.pop,
        after_in_child=_free_all,
    )
