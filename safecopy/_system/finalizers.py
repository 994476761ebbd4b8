"""A callback for the moment an object is really gone.

`__del__` and weak references fire too soon for an object in a garbage cycle: before the other
finalizers of that cycle, which may still use the object.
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

leak = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


_EMPTY = np.empty(1, object)


class _Postponed(threading.local):
    callbacks: list[_Bell] | None = None  # a list while this thread's callbacks have to wait


_postponed = _Postponed()


class _Bell(partial[object]):
    """It is made in C, so that an interrupt cannot leave half of one."""

    # The defaults are there because the module's globals may be gone by then.
    def __del__(self, exiting: Any = is_finalizing, leak: Any = leak) -> None:
        if exiting():
            leak(self)
        elif _postponed.callbacks is not None:
            _postponed.callbacks.append(_Bell(self))
        else:
            self()


@contextmanager
def postponed() -> Iterator[None]:
    """Hold this thread's callbacks until the block ends.

    `gc.disable` is not enough. A free-threaded build finalizes, between any two bytecodes, the
    objects that another thread has dropped.
    """
    outer = _postponed.callbacks
    try:
        _postponed.callbacks = [] if outer is None else outer
        yield
    finally:
        _postponed.callbacks = outer  # which drops the list, and so runs its callbacks


def when_dropped(callback: Callable[..., object], *arguments: object) -> object:
    """Return a token for the owner to keep. `callback` runs when the token is deallocated.

    The callback must not refer to the owner. Once the interpreter is exiting it is not run, and
    what it refers to is left to the operating system, since PyCUDA may not be able to clean up.
    """
    token = _EMPTY.copy()  # the garbage collector does not look inside an array
    token[0] = _Bell(callback, *arguments)
    return token
