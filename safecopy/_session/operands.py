"""Works out which allocation and which bytes a pointer or a Python buffer refers to."""

from __future__ import annotations

from ctypes import POINTER, c_size_t, cast, sizeof
from operator import index
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from .._tracking import Allocation, MemorySpace, Region
from .._tracking.mypyc_hints import mypyc_attr
from . import foreign, quarantine, registry
from .state import get_backend, session

HOST_MEMORY, CUDA_ARRAY = foreign.HOST_MEMORY, 3  # the driver's memory types

# Compiled code reads a `Final` name without a lookup.
_tracker: Final = session.tracker
_ndarray: Final = np.ndarray
# A pointer for reading objects' memory: `_FIRST_FIELDS[id(x) // _WORD]` is the first word after the
# Python object header of `x`.
_FIRST_FIELDS: Final[Any] = cast(object.__basicsize__, POINTER(c_size_t))
_WORD: Final = sizeof(c_size_t)


@mypyc_attr(acyclic=True, free_list_len=1)
class Operand:
    """The memory that one argument of a call refers to.

    `allocation` is None for memory that the tracker does not know, such as a pageable array.
    """

    def __init__(self, allocation: Allocation | None, region: Region, space: MemorySpace) -> None:
        self.allocation = allocation
        self.region = region
        self.space = space

    def select(self, offset: int, width: int, axes: list[tuple[int, int]] | None = None) -> Operand:
        """Return an operand for `width` bytes, at `offset` from the start of this operand.

        With `axes`, a list of (stride, count) pairs, those bytes are repeated along each axis.
        """
        start = self.region.start + offset
        if not (offset or axes or self.region.steps) and start + width == self.region.end:
            return self
        region = Region.strided(start, width, axes) if axes else Region(start, start + width)
        return Operand(self.allocation, region, self.space)


def at_pointer(pointer: Any) -> Operand:
    """Return an empty operand at an integer address, or at the start of a PyCUDA allocation."""
    held = None if isinstance(pointer, int) else registry.allocation_held_by(pointer)
    if held is not None and held.space is MemorySpace.DEVICE:
        return Operand(held, Region(held.region.start, held.region.start), held.space)
    address = pointer if isinstance(pointer, int) else index(pointer)
    if address < 0 or address >> 64:
        raise ValueError("it does not fit in a pointer")
    region = Region(address, address)
    allocation = held or _tracker.find(address)
    if held is None and (allocation is None or allocation.released):
        # The address is unknown or freed. Another library may own it, so ask the driver.
        if is_known_to_the_driver(address):
            is_from_pycuda = get_backend().defines(type(pointer))  # for `registry.adopt_device`
            if not is_from_pycuda and (adopted := foreign.adopt(address)):
                return Operand(adopted, region, adopted.space)
            on_host = get_backend().queries.memory_type(address) == HOST_MEMORY
            return Operand(None, region, MemorySpace.PAGE_LOCKED if on_host else MemorySpace.DEVICE)
        # A pointer just past the end of an allocation is reported as out of that one's bounds.
        allocation = allocation or _tracker.find(address - 1)
    return Operand(allocation, region, allocation.space if allocation else MemorySpace.DEVICE)


def to_end_of_allocation(pointer: Any) -> Operand:
    """Return an operand from the pointer to the end of its allocation."""
    operand = at_pointer(pointer)
    rest = operand.allocation.region.end - operand.region.start if operand.allocation else 0
    return operand.select(0, rest)


def is_known_to_the_driver(address: int) -> bool:
    """Is the address in live CUDA memory, other than a block that the quarantine holds?

    If so, an address that the tracker has as freed or unknown belongs to another library.
    """
    return get_backend().queries.memory_type(address) is not None and not quarantine.holds(address)


def in_buffer(buffer: Any, may_have_gaps: bool = True) -> Operand:
    """Return an operand for the bytes of an array, or of any other Python buffer.

    Unless `may_have_gaps`, an array that is not contiguous raises ValueError.
    """
    array = buffer if isinstance(buffer, _ndarray) else np.asarray(memoryview(buffer))
    region = region_of(array, may_have_gaps or array is not buffer)
    allocation = registry.allocation_of(array) or _tracker.find(region.start)
    if allocation and allocation.released and not _is_view_of(buffer, allocation):
        allocation = None  # the address of a freed page-locked block has been reused
    if allocation:
        return Operand(allocation, region, allocation.space)
    memory_type = get_backend().queries.memory_type(region.start)
    if memory_type and not _is_from_pycuda(array) and (adopted := foreign.adopt(region.start)):
        return Operand(adopted, region, adopted.space)
    spaces = {None: MemorySpace.PAGEABLE, HOST_MEMORY: MemorySpace.PAGE_LOCKED}
    return Operand(None, region, spaces.get(memory_type, MemorySpace.MANAGED))


def address_of(array: NDArray[Any]) -> int:
    """Return the address of an array's data.

    This reads the first field of the array's C struct, which NumPy's ABI guarantees to be the data
    pointer. Every Python-level accessor is far slower.
    """
    address: int = _FIRST_FIELDS[id(array) // _WORD]
    return address


def region_of(array: NDArray[Any], may_have_gaps: bool = True) -> Region:
    start = address_of(array)
    if array.flags.forc:  # contiguous, in Fortran or C order
        return Region(start, start + array.nbytes)
    if not may_have_gaps:
        raise ValueError("the array is not contiguous")
    return Region.strided(start, array.itemsize, zip(array.strides, array.shape, strict=True))


def _is_from_pycuda(array: Any) -> bool:
    while (base := getattr(array, "base", None)) is not None:
        if get_backend().defines(type(array := base)):
            return True
    return False


def _is_view_of(buffer: Any, allocation: Allocation) -> bool:
    """Was the buffer made from the allocation's own array, and not just given the same address?"""
    while buffer is not None and registry.allocation_of(buffer) is not allocation:
        buffer = buffer.obj if isinstance(buffer, memoryview) else getattr(buffer, "base", None)
    return buffer is not None
