"""Restores tracking to the results that NumPy computed from plain views."""

from __future__ import annotations

from typing import Any, Final

import numpy as np

_NDARRAY: Final = np.ndarray


def rewrap(result: Any, originals: list[tuple[Any, Any]], views: bool = True) -> Any:
    """Return `result` with its plain views of tracked memory replaced by tracked arrays.

    `originals` pairs each plain view that NumPy was given with the checked array that it replaced.
    If NumPy returned such a view, as it does for `out=`, the original is returned. If `views` is
    true, any other view of an original's memory becomes a new tracked array.
    """
    kind: Any = type(result)
    if (kind is tuple or kind is list) and result and isinstance(result[0], _NDARRAY):
        return kind([rewrap(each, originals, views) for each in result])
    if kind is not _NDARRAY or result.base is None:
        return result
    for plain, original in originals:
        if result is plain:
            return original
    if views:
        for plain, original in originals:
            if result.base is plain or np.may_share_memory(result, plain):
                return original._tracked()._track(result)
    return result
