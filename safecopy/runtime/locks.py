"""Locks that a forked child never finds held by a thread that it lacks."""

from __future__ import annotations

import os
import threading
from typing import Any
from weakref import WeakSet

_all: WeakSet[Any] = WeakSet()


def new_lock() -> threading.RLock:
    lock = threading.RLock()
    _all.add(lock)
    return lock


def _free_all() -> None:
    for lock in list(_all):
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)
