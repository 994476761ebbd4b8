"""Hooks the hand-offs that are written in C: `Lock`, `RLock` and `SimpleQueue`.

Conditions, barriers and futures are built on locks, and so need no hooks of their own.
"""

from __future__ import annotations

import _thread
import ctypes
import sys
from _queue import SimpleQueue
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

from ..._session.state import session
from ..._system import c_libraries
from ..._system.locks import InterruptSafeLock
from .callers import locking_thread_of, thread_of
from .channels import channels, queues


class When(IntEnum):
    """When lock_hooks.c calls a handler, and with what besides the lock or the queue."""

    BEFORE_RELEASE = 0
    AFTER_ACQUIRE = 1  # unless the method returns False
    BEFORE_PUT = 2  # with the item
    AFTER_RETURN = 3  # with the result


def _release(lock: object, _: object) -> None:
    if (thread := locking_thread_of(sys._getframe().f_back)) and not thread.clock.is_settled():
        channels.of(lock).send(thread.clock)


def _acquire(lock: object, _: object) -> None:
    if (channel := channels.find(lock)) and (thread := locking_thread_of(sys._getframe().f_back)):
        thread.follow(channel.receive())


def _put(queue: object, item: object) -> None:
    if thread := thread_of(sys._getframe().f_back):
        channels.of(queue).send(thread.clock)
        queues.of(queue).put(item, thread.clock)


def _get(queue: SimpleQueue[Any], item: object) -> None:
    if thread := thread_of(sys._getframe().f_back):
        channel = channels.of(queue)
        channel.send(thread.clock)
        thread.follow(queues.of(queue).get(item, SimpleQueue.qsize(queue)) or channel.receive())


def _inspect(queue: object, _: object) -> None:
    if thread := thread_of(sys._getframe().f_back):
        thread.follow(channels.of(queue).receive())


_LOCKS = (_thread.LockType, _thread.RLock)
_HOOKS: list[tuple[tuple[type, ...], str, When, Callable[[Any, Any], None]]] = [
    (_LOCKS, "acquire acquire_lock __enter__", When.AFTER_ACQUIRE, _acquire),
    (_LOCKS, "_acquire_restore locked", When.AFTER_RETURN, _acquire),
    (_LOCKS, "release release_lock __exit__ _release_save", When.BEFORE_RELEASE, _release),
    ((SimpleQueue,), "put put_nowait", When.BEFORE_PUT, _put),
    ((SimpleQueue,), "get get_nowait", When.AFTER_RETURN, _get),
    ((SimpleQueue,), "empty qsize", When.AFTER_RETURN, _inspect),
]


@cache
def library() -> ctypes.PyDLL | str:
    """Return the C library, whose `sc_switch` turns the hooks on or off, or why there is none."""
    if sys.platform != "linux":
        return "seeing Python's locks needs Linux"
    source = Path(__file__).with_name("lock_hooks.c")
    try:
        loaded = c_libraries.load("lock_hooks", [source], needs_python_headers=True)
    except c_libraries.BuildError as error:
        return str(error)
    loaded.sc_initialize(
        *map(ctypes.py_object, (session.tracker.step_lock.lock, InterruptSafeLock))
    )
    for kinds, names, when, handler in _HOOKS:
        for method in filter(None, (vars(kind).get(x) for kind in kinds for x in names.split())):
            if not loaded.sc_add(ctypes.py_object(method), ctypes.py_object(handler), when):
                return f"this Python's `{method.__qualname__}` cannot be hooked"
    return loaded
