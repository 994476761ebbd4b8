"""Works out which allocation a pointer or a Python buffer refers to."""

from __future__ import annotations

from ctypes import POINTER, c_size_t, cast, sizeof
from operator import index
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from .._tracking import Allocation, MemorySpace, Region
from .._tracking.mypyc_hints import mypyc_attr
from . import quarantine, registry
from .state import get_backend, session

HOST_MEMORY, CUDA_ARRAY = 1, 3  # the driver's memory types

_tracker: Final = session.tracker
_ndarray: Final = np.ndarray
# Indexed by an object's address in words, this gives the first word after the object's header.
_FIRST_FIELDS: Final[Any] = cast(object.__basicsize__, POINTER(c_size_t))
_WORD: Final = sizeof(c_size_t)


@mypyc_attr(acyclic=True, free_list_len=1)
class Operand:
    """Some memory that a call names. Its allocation is None if the tracker does not know it."""

    def __init__(self, allocation: Allocation | None, region: Region, space: MemorySpace) -> None:
        self.allocation = allocation
        self.region = region
        self.space = space

    def select(self, offset: int, width: int, axes: list[tuple[int, int]] | None = None) -> Operand:
        start = self.region.start + offset
        if not (offset or axes or self.region.steps) and start + width == self.region.end:
            return self
        region = Region.strided(start, width, axes) if axes else Region(start, start + width)
        return Operand(self.allocation, region, self.space)


def at_pointer(pointer: Any) -> Operand:
    """An empty operand at an integer address, or at the start of a PyCUDA allocation."""
    own = None if isinstance(pointer, int) else registry.allocation_held_by(pointer)
    if own is not None and own.space is MemorySpace.DEVICE:
        return Operand(own, Region(own.region.start, own.region.start), own.space)
    address = pointer if isinstance(pointer, int) else index(pointer)
    if address < 0 or address >> 64:
        raise ValueError("it does not fit in a pointer")
    region = Region(address, address)
    allocation = own or _tracker.find(address)
    if own is None and (allocation is None or allocation.released):
        # Another library may have been given the address since, so the driver has the last word.
        if is_known_to_the_driver(address):
            on_host = get_backend().queries.memory_type(address) == HOST_MEMORY
            return Operand(None, region, MemorySpace.PAGE_LOCKED if on_host else MemorySpace.DEVICE)
        allocation = allocation or _tracker.find(address - 1)  # one past the end is out of bounds
    return Operand(allocation, region, allocation.space if allocation else MemorySpace.DEVICE)


def from_pointer_on(pointer: Any) -> Operand:
    """The rest of the allocation."""
    operand = at_pointer(pointer)
    rest = operand.allocation.region.end - operand.region.start if operand.allocation else 0
    return operand.select(0, rest)


def is_known_to_the_driver(address: int) -> bool:
    return get_backend().queries.memory_type(address) is not None and not quarantine.holds(address)


def in_buffer(buffer: Any, may_have_gaps: bool = True) -> Operand:
    """The bytes of an array, or of any other Python buffer."""
    array = buffer if isinstance(buffer, _ndarray) else np.asarray(memoryview(buffer))
    region = region_of(array, may_have_gaps or array is not buffer)
    allocation = registry.allocation_of(array) or _tracker.find(region.start)
    if allocation and allocation.released and not _is_view_of(buffer, allocation):
        allocation = None  # pageable memory now lies where a page-locked block once did
    if allocation:
        return Operand(allocation, region, allocation.space)
    memory_type = get_backend().queries.memory_type(region.start)
    places = {None: MemorySpace.PAGEABLE, HOST_MEMORY: MemorySpace.PAGE_LOCKED}
    return Operand(None, region, places.get(memory_type, MemorySpace.MANAGED))


def address_of(array: NDArray[Any]) -> int:
    """NumPy's ABI puts it first in the array's C struct. Every Python accessor is far slower."""
    address: int = _FIRST_FIELDS[id(array) // _WORD]
    return address


def region_of(array: NDArray[Any], may_have_gaps: bool = True) -> Region:
    start = address_of(array)
    if array.flags.forc:
        return Region(start, start + array.nbytes)
    if not may_have_gaps:
        raise ValueError("the array is not contiguous")
    return Region.strided(start, array.itemsize, zip(array.strides, array.shape, strict=True))


def _is_view_of(buffer: Any, allocation: Allocation) -> bool:
    while buffer is not None and registry.allocation_of(buffer) is not allocation:
        buffer = buffer.obj if isinstance(buffer, memoryview) else getattr(buffer, "base", None)
    return buffer is not None
