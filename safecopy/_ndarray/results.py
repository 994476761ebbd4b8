"""Turns what NumPy made of plain views back into what the program would expect."""

from __future__ import annotations

from typing import Any, Final

import numpy as np

_NDARRAY: Final = np.ndarray


def rewrap(result: Any, originals: list[tuple[Any, Any]], views: bool = True) -> Any:
    """Hand back what was passed in as itself, and with `views`, a view of it as tracked.

    `originals` has each plain view that NumPy was given, with the checked array behind it.
    """
    kind: Any = type(result)
    if (kind is tuple or kind is list) and result and isinstance(result[0], _NDARRAY):
        return kind([rewrap(each, originals, views) for each in result])
    if kind is not _NDARRAY or result.base is None:
        return result
    for plain, original in originals:
        if result is plain:
            return original
    for plain, original in originals if views else []:
        if result.base is plain or np.may_share_memory(result, plain):
            return original._tracked()._track(result)
    return result
