"""Pads a page-locked array, so that it has whole pages that can be guarded.

The driver packs small allocations into shared pages. Debug mode pads every array. Otherwise the
cost is bounded: only each line's first arrays are padded, and none from a pool, whose reuse of
blocks depends on their sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import count
from math import prod
from mmap import PAGESIZE
from typing import Any
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from .._session import operands
from .._session.sites import here
from .._session.state import session
from .._tracking import CallSite
from .tracked import TrackedArray

Allocate = Callable[..., NDArray[Any]]

MAX_PADDED_PER_LINE = 256
# The driver starts an allocation of more than this on a new page. It also rounds the size up to
# whole blocks of 2 MiB, so that one extra page could cost a whole block.
LARGE = 1 << 20


def allocate(
    original: Allocate,
    pooled: bool,
    shape: Any,
    dtype: Any,
    order: Any = "C",
    *flags: Any,
    **kwargs: Any,
) -> NDArray[Any]:
    """Allocate with `original`, which is `pagelocked_empty` or a pool's `allocate`.

    A padded array is a page-aligned part of a larger block. With or without padding, its
    `base` is PyCUDA's allocation object.
    """
    if not session.is_debug and (pooled or next(_counter_of(here())) >= MAX_PADDED_PER_LINE):
        return original(shape, dtype, order, *flags, **kwargs)
    with suppress(TypeError):
        shape = tuple(shape)  # PyCUDA takes any iterable, such as TensorRT's dimensions
    sizes = (shape,) if type(shape) is int and not pooled else shape
    is_simple_shape = isinstance(sizes, tuple) and all(type(n) is int and n > 0 for n in sizes)
    size = prod(sizes) * np.dtype(dtype).itemsize if is_simple_shape else 0
    if not 0 < size < 1 << 48 or order not in ("C", "F") or np.dtype(dtype).hasobject:
        # The array is empty, or PyCUDA is going to reject the arguments.
        return original(shape, dtype, order, *flags, **kwargs)

    padded = size + -size % PAGESIZE
    room = PAGESIZE if session.is_debug or size <= LARGE else 0  # for aligning the start
    block = original((padded + room,), np.uint8, "C", *flags, **kwargs)
    offset = -operands.region_of(block).start % PAGESIZE if room else 0
    if offset and not pooled:
        _shift_device_pointer(block.base, offset)
    array = np.ndarray(sizes, dtype, block, offset, order=order).view(TrackedArray)
    array._base, array._safecopy_padding = block.base, padded - size
    return array


@lru_cache(maxsize=4096)
def _counter_of(site: CallSite | None) -> Iterator[int]:
    return count()


def _shift_device_pointer(owner: Any, offset: int) -> None:
    """Make `owner.get_device_pointer()` give the array's address, and not the padding's."""
    method, weak = type(owner).get_device_pointer, ref(owner)
    vars(owner)["get_device_pointer"] = lambda: method(weak()) + offset
