"""The simulated memories. Addresses are real ones, and are used again as a driver would."""

from __future__ import annotations

import ctypes
import gc
import mmap
from bisect import bisect_right, insort
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from . import errors
from .queues import atomically

if TYPE_CHECKING:
    from .contexts import State

CAPACITY = 4 << 30  # of each memory; a page costs nothing until it is touched
ALIGNMENT = 512

Kind = Literal["device", "page-locked", "managed"]

_start = attrgetter("start")


@dataclass(eq=False)
class Block:
    start: int
    size: int
    kind: Kind
    state: State
    arena: Arena | None  # none for the program's own memory, which it has registered


class Arena:
    """First fit, over one mapping that stays mapped: a stale pointer cannot crash the process."""

    def __init__(self) -> None:
        self.used = 0

    @cached_property
    def _holes(self) -> list[range]:
        self._mapping = mmap.mmap(-1, CAPACITY, access=mmap.ACCESS_COPY)
        base = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        return [range(base, base + CAPACITY)]

    def take(self, size: int) -> int | None:
        size += -size % ALIGNMENT
        for index, hole in enumerate(self._holes):
            if size <= len(hole):
                self._holes[index : index + 1] = [hole[size:]] if size < len(hole) else []
                self.used += size
                return hole.start
        return None

    def give_back(self, start: int, size: int) -> None:
        size += -size % ALIGNMENT
        self.used -= size
        holes, stop = self._holes, start + size
        low = high = bisect_right(holes, start, key=_start)
        if low and holes[low - 1].stop == start:
            low -= 1
            start = holes[low].start
        if high < len(holes) and holes[high].start == stop:
            stop = holes[high].stop
            high += 1
        holes[low:high] = [range(start, stop)]


HOST = Arena()
_blocks: list[Block] = []


def allocate(size: int, kind: Kind, state: State) -> Block:
    arena = HOST if kind == "page-locked" else state.arena
    for _ in range(2):
        with atomically():
            if (start := arena.take(size)) is not None:
                block = Block(start, size, kind, state, arena)
                insort(_blocks, block, key=_start)
                return block
        gc.collect()
    raise errors.MemoryError("cuMemAlloc failed: out of memory")


def register(start: int, size: int, state: State) -> None:
    with atomically():
        before = bisect_right(_blocks, start + size - 1, key=_start) - 1
        if before >= 0 and _blocks[before].start + _blocks[before].size > start:
            raise errors.LogicError("cuMemHostRegister failed: part of the range is already mapped")
        insort(_blocks, Block(start, size, "page-locked", state, None), key=_start)


def release(block: Block) -> None:
    with atomically():
        if find(block.start) is block:
            del _blocks[bisect_right(_blocks, block.start, key=_start) - 1]
            if block.arena:
                block.arena.give_back(block.start, block.size)


def release_all(state: State) -> None:
    with atomically():
        for block in [each for each in _blocks if each.state is state]:
            release(block)


def find(address: int) -> Block | None:
    with atomically():
        index = bisect_right(_blocks, address, key=_start) - 1
        if index >= 0 and address < _blocks[index].start + _blocks[index].size:
            return _blocks[index]
        return None


def bytes_at(address: int, size: int) -> NDArray[np.uint8]:
    return np.asarray(_Window(address, size))


class _Window:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
        }
