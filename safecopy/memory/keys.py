"""Tells apart NumPy's kinds of index."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_integer(key: Any) -> bool:
    return hasattr(key, "__index__") and not isinstance(key, bool | np.bool_ | np.ndarray)


def is_basic(key: Any) -> bool:
    """Does this index make a view, or pick a single element?"""
    if type(key) in (int, slice, str) or key is ...:
        return True
    if isinstance(key, list):
        return bool(key) and isinstance(key[0], str)
    parts = key if isinstance(key, tuple) else (key,)
    return all(
        each is None or each is ... or isinstance(each, slice | str) or is_integer(each)
        for each in parts
    )


def is_element(key: Any, ndim: int) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return len(parts) == ndim and all(map(is_integer, parts))


def view_at(array: NDArray[Any], key: Any) -> NDArray[Any]:
    """`array[key]` for a basic index, but as a view even if it is a single element."""
    if is_element(key, array.ndim):
        key = (*key, ...) if isinstance(key, tuple) else (key, ...)
    view: NDArray[Any] = array[key]
    return view
