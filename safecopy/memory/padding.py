"""In debug mode, a page-locked array gets pages of its own, so that they can be guarded."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from mmap import PAGESIZE
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime import operands, settings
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
    sizes = (shape,) if type(shape) is int and not pooled else shape
    is_plain = isinstance(sizes, tuple | list) and all(type(n) is int and n > 0 for n in sizes)
    if not (settings.debug and is_plain and order in ("C", "F")) or np.dtype(dtype).hasobject:
        return plain(shape, dtype, order, *flags, **more)

    def raw(size: int) -> NDArray[np.uint8]:
        return plain((size,), np.uint8, "C", *flags, **more)

    size = prod(sizes) * np.dtype(dtype).itemsize
    padded = size + -size % PAGESIZE
    block = raw(padded + PAGESIZE * pooled)
    skew = -operands.region_of(block).start % PAGESIZE
    if skew and not pooled:
        # Its allocation's address has to stay its own. Fill the rest of the page, and try again.
        spacers, block = (block, raw(skew)), raw(padded)
        vars(block.base)["_safecopy_spacers"], skew = spacers, 0
    array = np.ndarray(sizes, dtype, block, skew, order=order).view(TrackedArray)
    array._base, vars(array)["_safecopy_slack"] = block.base, padded - size
    return array
