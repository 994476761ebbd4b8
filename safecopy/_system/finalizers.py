"""Runs a callback when an object is deallocated, after every finalizer that could use it.

For an object in a garbage cycle, `__del__` and weak reference callbacks run too early: before the
other finalizers of that cycle, which may still use the object.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from sys import is_finalizing
from typing import Any

import numpy as np

# `leak(value)` adds a reference that is never removed, so `value` is never deallocated.
leak = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))

_EMPTY = np.empty(1, object)


class _PostponedCallbacks(threading.local):
    callbacks: list[_CallOnDelete] | None = None  # None, except inside a `postponed` block


_postponed = _PostponedCallbacks()


class _CallOnDelete(partial[object]):
    """A `partial` that calls itself when it is deallocated.

    The constructor of `partial` is written in C, so an interrupt cannot leave a half-built object.
    """

    # The default arguments keep two globals available during interpreter exit.
    def __del__(self, exiting: Any = is_finalizing, leak: Any = leak) -> None:
        if exiting():
            leak(self)
        elif _postponed.callbacks is not None:
            _postponed.callbacks.append(_CallOnDelete(self))
        else:
            self()


@contextmanager
def postponed() -> Iterator[None]:
    """Delay this thread's `when_dropped` callbacks until the block ends.

    `gc.disable` is not enough. A free-threaded build finalizes, between any two bytecodes, the
    objects that another thread has dropped.
    """
    outer = _postponed.callbacks
    try:
        _postponed.callbacks = [] if outer is None else outer
        yield
    finally:
        # The outermost block drops the list here, which runs the callbacks.
        _postponed.callbacks = outer


def when_dropped(callback: Callable[..., object], *arguments: object) -> object:
    """Return a token that calls `callback(*arguments)` when the token is deallocated.

    Store the token in an attribute of the object to watch. Neither the callback nor its arguments
    may refer to that object.

    Once the interpreter is exiting, the callback is not run and its arguments are leaked, because
    PyCUDA may no longer be able to clean up. The operating system frees their resources.
    """
    # The garbage collector does not look inside a NumPy array, so it never finalizes the array's
    # element early as part of a cycle.
    token = _EMPTY.copy()
    token[0] = _CallOnDelete(callback, *arguments)
    return token
