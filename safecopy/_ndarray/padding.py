"""In debug mode, a page-locked array gets pages of its own, so that they can be guarded."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from math import prod
from mmap import PAGESIZE
from typing import Any
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from .._session import operands
from .._session.state import session
from .tracked import TrackedArray

Allocate = Callable[..., NDArray[Any]]


def allocate(
    plain: Allocate,
    pooled: bool,
    shape: Any,
    dtype: Any,
    order: Any = "C",
    *flags: Any,
    **more: Any,
) -> NDArray[Any]:
    """Call `pagelocked_empty`, or a pool's `allocate`. Either way, `base` is the allocation."""
    if not session.observer:
        return plain(shape, dtype, order, *flags, **more)
    with suppress(TypeError):
        shape = tuple(shape)  # PyCUDA takes any iterable, such as TensorRT's dimensions
    sizes = (shape,) if type(shape) is int and not pooled else shape
    is_plain = isinstance(sizes, tuple) and all(type(n) is int and n > 0 for n in sizes)
    size = prod(sizes) * np.dtype(dtype).itemsize if is_plain else 0
    if not 0 < size < 1 << 48 or order not in ("C", "F") or np.dtype(dtype).hasobject:
        return plain(shape, dtype, order, *flags, **more)  # which is empty, or refused

    padded = size + -size % PAGESIZE
    block = plain((padded + PAGESIZE,), np.uint8, "C", *flags, **more)
    skew = -operands.region_of(block).start % PAGESIZE
    if skew and not pooled:
        _shift_device_pointer(block.base, skew)
    array = np.ndarray(sizes, dtype, block, skew, order=order).view(TrackedArray)
    array._base, array._safecopy_padding = block.base, padded - size
    return array


def _shift_device_pointer(owner: Any, skew: int) -> None:
    """It has to be the array's address, and not that of the padding in front."""
    method, weak = type(owner).get_device_pointer, ref(owner)
    vars(owner)["get_device_pointer"] = lambda: method(weak()) + skew
