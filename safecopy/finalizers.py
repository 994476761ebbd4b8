"""A callback for the moment an object is really gone.

`__del__` and weak references fire too soon for an object in a garbage cycle: before the other
finalizers of that cycle, which may still use the object.
"""

from __future__ import annotations

from collections.abc import Callable
from sys import is_finalizing

import numpy as np


class _Bell:
    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback = callback

    def __del__(self, exiting: Callable[[], bool] = is_finalizing) -> None:
        if not exiting():
            self.callback()


def when_dropped(callback: Callable[[], object]) -> object:
    """Return a token for the owner to keep. `callback` runs when the token is deallocated.

    The callback must not refer to the owner. It does not run once the interpreter is exiting.
    """
    token = np.empty((), object)  # the garbage collector does not look inside an array
    token[()] = _Bell(callback)
    return token
