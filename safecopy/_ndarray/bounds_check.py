"""A quick test that a host access to an array is no hazard.

The test treats the array as one range, from its lowest byte to its highest, and ignores any gaps
that its strides leave.
"""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from .._session.operands import address_of
from .._session.state import session
from .._tracking import Allocation, Mode
from . import index_kinds

_NDARRAY: Final = np.ndarray
_tracker: Final = session.tracker


def is_safe(array: Any, allocation: Allocation | None, mode: Mode, key: Any = None) -> bool:
    """Return True if the access is certainly no hazard, or False if it needs a full check.

    If `key` is a basic index, only `array[key]` is tested. Otherwise the whole array is.
    """
    if allocation is None or _tracker.is_allocation_safe(allocation, mode):
        return True
    if key is not None and index_kinds.is_element(key, array.ndim):
        start = address_of(array) + index_kinds.offset_of(array, key)
        return _tracker.is_range_safe(allocation, start, start + array.itemsize, mode)
    if key is not None and index_kinds.is_basic(key):
        array = array.view(_NDARRAY)[key]
    start = address_of(array)
    if array.flags.forc:
        return _tracker.is_range_safe(allocation, start, start + array.nbytes, mode)
    end: int = start + array.itemsize
    shape: tuple[int, ...] = array.shape
    strides: tuple[int, ...] = array.strides
    for axis in range(len(shape)):
        extent = strides[axis] * (shape[axis] - 1)
        start, end = start + min(extent, 0), end + max(extent, 0)
    return _tracker.is_range_safe(allocation, start, end, mode)
