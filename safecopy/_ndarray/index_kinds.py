"""Classifies NumPy indexes, and locates the element or view that a basic index picks."""

from __future__ import annotations

from operator import index
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

_INTP: Final = np.intp
_NOT_INTEGERS: Final = (bool, np.bool_, np.ndarray)


def is_integer(key: Any) -> bool:
    if type(key) is int or type(key) is _INTP:
        return True
    is_index = hasattr(key, "__index__") and not isinstance(key, _NOT_INTEGERS)
    return is_index and not getattr(key, "ndim", 0)  # another library's array has `__index__` too


def is_basic(key: Any) -> bool:
    """Return whether the index makes a view or picks a single element, rather than copying."""
    if isinstance(key, tuple):
        return all(_is_basic_part(each) for each in key)
    # A list of strings names fields of a structured array, which gives a view too.
    return _is_basic_part(key) or (isinstance(key, list) and bool(key) and isinstance(key[0], str))


def _is_basic_part(key: Any) -> bool:
    return (
        type(key) is slice or is_integer(key) or key is None or key is ... or isinstance(key, str)
    )


def is_element(key: Any, ndim: int) -> bool:
    """Return whether the index has one integer for each of `ndim` dimensions."""
    if isinstance(key, tuple):
        return len(key) == ndim and all(is_integer(each) for each in key)
    return ndim == 1 and is_integer(key)


def offset_of(array: NDArray[Any], key: Any) -> int:
    """Return the byte offset of the element `array[key]`. The index is not checked for range."""
    parts: tuple[Any, ...] = key if isinstance(key, tuple) else (key,)
    strides: tuple[int, ...] = array.strides
    offset = 0
    for axis in range(len(parts)):
        at: int = parts[axis] if type(parts[axis]) is int else index(parts[axis])
        offset += (at + array.shape[axis] if at < 0 else at) * strides[axis]
    return offset


def view_at(array: NDArray[Any], key: Any) -> NDArray[Any]:
    """Return `array[key]` for a basic index, as a view even if it is a single element."""
    if is_element(key, array.ndim):
        key = (*key, ...) if isinstance(key, tuple) else (key, ...)
    view: NDArray[Any] = array[key]
    return view
