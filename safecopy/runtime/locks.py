"""Locks that a forked child never finds held by a thread that it lacks."""

from __future__ import annotations

import os
from _thread import RLock
from collections.abc import Callable
from weakref import WeakSet


class _Method(property):
    """A property that gives a bound method. Compiled code looks `__enter__` up on the class."""

    def __call__(self, instance: object) -> object:
        return self.fget(instance)()  # type: ignore[misc]


class Lock(RLock):  # type: ignore[misc]
    # A child finalizes its lost threads' objects before it calls the `register_at_fork` hooks.
    # This is a property so that the lock is still taken in C, where no interrupt can come between.
    @_Method
    def __enter__(self) -> Callable[[], bool]:
        if _forking and any(parent != os.getpid() for parent in _forking):
            _free_all()
        return self.acquire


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
