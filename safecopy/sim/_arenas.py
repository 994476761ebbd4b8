"""The allocator of simulated device, managed and page-locked memory.

A simulated device pointer is a real address in this process. As in the driver, the address of a
freed block is reused by later allocations.
"""

from __future__ import annotations

import ctypes
import gc
import mmap
import struct
import sys
from bisect import bisect_right, insort
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _errors
from ._queues import atomically

CAPACITY = 4 << 30  # bytes in each arena
# Small blocks share mappings of this size. A large block gets a mapping of its own.
SHARED_MAPPING_SIZE = 32 << 20
# If an arena's unused mappings exceed this many bytes, it unmaps them before it makes another.
MAX_UNUSED = 256 << 20
ALIGNMENT = 512
MAX_UNALIGNED = 1 << 20  # as in the driver, a larger block starts on a new page

CuContext = Any  # `_contexts.CuContext`, which cannot be imported here without a circle
Kind = Literal["device", "page-locked", "managed"]

_DRIVER_CALLS = {
    "device": "cuMemAlloc",
    "page-locked": "cuMemHostAlloc",
    "managed": "cuMemAllocManaged",
}
_start = attrgetter("start")


@dataclass(eq=False)
class Block:
    """One live allocation, or one registered range of host memory."""

    start: int
    size: int
    kind: Kind
    cu_context: CuContext
    arena: Arena | None  # None for memory that has been registered, and is not from an arena

    def __post_init__(self) -> None:
        self.row = struct.pack("QQ", self.start, self.size)  # its part of `table`


class Mapping:
    """One `mmap` of the process's address space, with a first-fit allocator."""

    def __init__(self, size: int) -> None:
        self.size = size
        # With ACCESS_COPY, a forked child gets its own copy of the memory.
        self._memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        if size > SHARED_MAPPING_SIZE // 8 and sys.platform == "linux":
            with suppress(OSError):  # as NumPy does for a large array; it speeds up strided access
                self._memory.madvise(mmap.MADV_HUGEPAGE)
        base = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self.addresses = range(base, base + size)
        self._free_ranges = [self.addresses]

    @property
    def is_unused(self) -> bool:
        return self._free_ranges == [self.addresses]

    def allocate(self, size: int, alignment: int = ALIGNMENT) -> int | None:
        alignment = mmap.PAGESIZE if size > MAX_UNALIGNED else alignment
        for index, free_range in enumerate(self._free_ranges):
            gap = -free_range.start % alignment
            if gap + size <= len(free_range):
                rest = free_range[:gap], free_range[gap + size :]
                self._free_ranges[index : index + 1] = filter(None, rest)
                return free_range.start + gap
        return None

    def free(self, start: int, size: int) -> None:
        """Add a range to the free ranges, and merge it with adjacent ones."""
        ranges, stop = self._free_ranges, start + size
        low = high = bisect_right(ranges, start, key=_start)
        if low and ranges[low - 1].stop == start:
            low -= 1
            start = ranges[low].start
        if high < len(ranges) and ranges[high].start == stop:
            stop = ranges[high].stop
            high += 1
        ranges[low:high] = [range(start, stop)]


class Arena:
    """One device's memory, or the host's page-locked memory. Mappings are added on demand.

    Freed memory stays mapped, so that its address is reused and a stale pointer does not crash the
    process. Memory is unmapped only to make room for a new mapping.
    """

    def __init__(self) -> None:
        self.used = 0
        self._mappings: list[Mapping] = []
        _arenas.append(self)

    def allocate(self, size: int) -> int | None:
        """Return the address of `size` free bytes, or None if the arena is out of memory."""
        size += -size % ALIGNMENT
        if self.used + size > CAPACITY:
            return None
        mapping_size = (
            SHARED_MAPPING_SIZE
            if size <= SHARED_MAPPING_SIZE // 8
            else size + -size % mmap.PAGESIZE
        )
        # Much larger mappings are skipped: one small block would keep the whole mapping in use.
        starts = (each.allocate(size) for each in self._mappings if each.size <= 2 * mapping_size)
        start = next(filter(None, starts), None) or self._allocate_in_new_mapping(
            size, mapping_size
        )
        self.used += size if start else 0
        return start

    def free(self, start: int, size: int) -> None:
        size += -size % ALIGNMENT
        self.used -= size
        next(each for each in self._mappings if start in each.addresses).free(start, size)

    def unmap_unused(self) -> None:
        self._mappings = [each for each in self._mappings if not each.is_unused]

    def _allocate_in_new_mapping(self, size: int, mapping_size: int) -> int | None:
        if sum(each.size for each in self._mappings if each.is_unused) > MAX_UNUSED:
            self.unmap_unused()
        try:
            mapping = Mapping(mapping_size)
        except OSError:  # the process has run out of address space, as under `ulimit -v`
            return None
        self._mappings.append(mapping)
        return mapping.allocate(size)


_arenas: list[Arena] = []
_blocks: list[Block] = []  # all live blocks, sorted by address
HOST = Arena()


def allocate(size: int, kind: Kind, cu_context: CuContext) -> Block:
    """Allocate a block. If memory is short, retry after collecting garbage and after unmapping."""
    arena = HOST if kind == "page-locked" else cu_context.arena
    for make_room in (gc.collect, _unmap_unused, None):
        with atomically():
            if (start := arena.allocate(size)) is not None:
                block = Block(start, size, kind, cu_context, arena)
                insort(_blocks, block, key=_start)
                return block
        if make_room:
            make_room()
    raise _errors.MemoryError(f"{_DRIVER_CALLS[kind]} failed: out of memory")


def _unmap_unused() -> None:
    with atomically():
        for arena in _arenas:
            arena.unmap_unused()


def register(start: int, size: int, cu_context: CuContext, kind: Kind = "page-locked") -> None:
    with atomically():
        before = bisect_right(_blocks, start + size - 1, key=_start) - 1
        if before >= 0 and _blocks[before].start + _blocks[before].size > start:
            raise _errors.LogicError(
                "cuMemHostRegister failed: part of the range is already mapped"
            )
        insort(_blocks, Block(start, size, kind, cu_context, None), key=_start)


def release(block: Block) -> None:
    """Free or unregister a block, unless that has been done already."""
    with atomically():
        if find(block.start) is block:
            del _blocks[bisect_right(_blocks, block.start, key=_start) - 1]
            if block.arena:
                block.arena.free(block.start, block.size)


def release_all(cu_context: CuContext) -> None:
    with atomically():
        for block in [each for each in _blocks if each.cu_context is cu_context]:
            release(block)


def find(address: int) -> Block | None:
    """Return the live block that contains `address`, if there is one."""
    with atomically():
        index = bisect_right(_blocks, address, key=_start) - 1
        if index >= 0 and address < _blocks[index].start + _blocks[index].size:
            return _blocks[index]
        return None


def nearest(address: int) -> Block | None:
    with atomically():
        index = bisect_right(_blocks, address, key=_start)
        return min(
            _blocks[max(index - 1, 0) : index + 1],
            key=lambda each: max(each.start - address, address - each.start - each.size),
            default=None,
        )


def table() -> NDArray[np.uint64]:
    """Return a row of (start, size) for each live block, sorted by address."""
    with atomically():
        return np.frombuffer(b"".join(map(attrgetter("row"), _blocks)), np.uint64).reshape(-1, 2)


def bytes_at(address: int, size: int) -> NDArray[np.uint8]:
    """Return a writable array over the memory at `address`. The range is not checked."""
    return np.asarray(_RawBytes(address, size))


class _RawBytes:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
        }
