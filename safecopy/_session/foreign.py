"""What is known of the objects that safecopy shares with other libraries, by their handles.

A CUDA array has no address, so it is given a range of addresses that no real memory can have.
"""

from __future__ import annotations

from itertools import count
from typing import Any, Final
from weakref import WeakKeyDictionary

from .._tracking import Allocation, EventState, History, MemorySpace, Mode, Region, StreamState
from . import registry
from .state import get_backend, session

HOST_MEMORY: Final = 1  # the driver's memory type
MAX_DECLARED = 64  # for one stream

_ARRAY_ADDRESSES: Final = count(1 << 56, 1 << 38)
# The bytes in one channel of a CUDA array, by `CUarray_format`, as in callback.c. Others have 4.
_CHANNEL_SIZES: Final = {0x01: 1, 0x08: 1, 0x02: 2, 0x09: 2, 0x10: 2}

events: Final[dict[int, EventState]] = {}
arrays: Final[dict[int, Allocation]] = {}
# The memory behind each texture object, which is read, and each surface object, which is updated.
textures: Final[dict[int, tuple[Allocation, Region, Mode]]] = {}
# For each stream, the regions given to `declare_access`, each with the tick of its declared work.
declared: Final[WeakKeyDictionary[StreamState, dict[Region, int]]] = WeakKeyDictionary()


def new_allocation(start: int, size: int, space: MemorySpace) -> Allocation:
    """Create the record of memory that another library owns, and may have divided among arrays."""
    allocation = registry.new_allocation(start, size, space)
    allocation.created, allocation.is_foreign = None, True
    return allocation


def allocation_around(address: int) -> Allocation | None:
    """Create a record of the driver's allocation that holds the address, if there is one."""
    queries = get_backend().queries
    memory_type = queries.memory_type(address)
    if memory_type is None or address not in (extent := queries.memory_range(address)):
        return None
    space = MemorySpace.PAGE_LOCKED if memory_type == HOST_MEMORY else MemorySpace.DEVICE
    return new_allocation(extent.start, len(extent), space)


def adopt(address: int) -> Allocation | None:
    """Start to track another library's allocation, and return it.

    That is done only while CUPTI is in use, since its free would otherwise not be seen.
    """
    if session.cupti is None or (new := allocation_around(address)) is None:
        return None
    session.tracker.adopt(new)
    found = session.tracker.find(address)
    return None if found is None or found.released else found


def new_array(handle: int, size: int) -> Allocation:
    start = next(_ARRAY_ADDRESSES)
    allocation = arrays[handle] = Allocation(Region(start, start + size), History())
    allocation.contents, allocation.is_foreign = f"a CUDA array of {size} bytes", True
    return allocation


def adopt_array(array: Any) -> tuple[Allocation, int, int]:
    """Return the allocation of a PyCUDA `Array`, its pitch, and the rows in each of its slices."""
    shape = array.get_descriptor_3d()
    pitch = shape.width * shape.num_channels * _CHANNEL_SIZES.get(int(shape.format), 4)
    rows, handle = shape.height or 1, array.handle
    if (allocation := registry.allocation_held_by(array)) is None:
        session.catch_up()
        allocation = arrays.get(handle)  # another library may have used the array first
        size = pitch * rows * (shape.depth or 1)
        if allocation is None or not allocation.is_foreign or allocation.region.width != size:
            allocation = new_array(handle, size)
        allocation.is_foreign = False
        registry.register(array, allocation, lambda dropped: _drop_array(handle, dropped))
    return allocation, pitch, rows


def _drop_array(handle: int, allocation: Allocation) -> None:
    if arrays.get(handle) is allocation:
        arrays.pop(handle, None)
    registry.collected(allocation)


def note_declared(stream: StreamState, regions: list[Region]) -> None:
    """Record what the stream's latest action declares. The library's kernels add nothing to it."""
    earlier = [each for each in declared.get(stream, {}).items() if each[1] > stream.waited]
    declared[stream] = dict(earlier[-MAX_DECLARED:]) | dict.fromkeys(regions, stream.ticks)
