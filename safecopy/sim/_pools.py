"""PyCUDA's memory pools.

As in PyCUDA, a freed block can be allocated again at once, even if queued work still uses it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

from numpy.typing import DTypeLike, NDArray

from .._system.finalizers import when_dropped
from . import _arenas, _errors
from ._contexts import Context, current
from ._memory import BaseAllocation, Pointer, allocate_array, release

_MANTISSA_BITS = 4  # there are 16 bins from each power of two to the next

Bins = defaultdict[int, list[_arenas.Block]]  # the blocks held for reuse, by bin number


def bitlog2(value: int) -> int:
    return max(value.bit_length() - 1, 0)


class _PooledAllocation(BaseAllocation):
    def __init__(self, pool: _MemoryPool, size: int) -> None:
        block = pool._take(_errors.unsigned(size))
        super().__init__(block.start, partial(pool._put_back, block, size))
        self._size = size

    def __len__(self) -> int:
        return self._size


class PooledDeviceAllocation(_PooledAllocation, Pointer):
    pass


class PooledHostAllocation(_PooledAllocation):
    pass


class _MemoryPool:
    def __init__(self, kind: _arenas.Kind, context: Context | None) -> None:
        self._kind = kind
        self._context = context
        self._holding = True
        self._bins: Bins = defaultdict(list)
        self._active: dict[_arenas.Block, int] = {}  # the requested size of each block in use
        self._managed_bytes = 0
        self._token = when_dropped(partial(_free_bins, self._bins))

    @property
    def held_blocks(self) -> int:
        return sum(map(len, self._bins.values()))

    @property
    def active_blocks(self) -> int:
        return len(self._active)

    @property
    def active_bytes(self) -> int:
        return sum(self._active.values())

    @property
    def managed_bytes(self) -> int:
        return self._managed_bytes

    def bin_number(self, size: int) -> int:
        exponent = bitlog2(size)
        return exponent << _MANTISSA_BITS | (size << _MANTISSA_BITS >> exponent) % (
            1 << _MANTISSA_BITS
        )

    def alloc_size(self, bin_number: int) -> int:
        """Return the largest size that belongs to the bin."""
        exponent, mantissa = divmod(bin_number, 1 << _MANTISSA_BITS)
        smallest = ((1 << _MANTISSA_BITS) + mantissa) << exponent >> _MANTISSA_BITS
        return smallest + max((1 << exponent >> _MANTISSA_BITS) - 1, 0)

    def free_held(self) -> None:
        self._managed_bytes -= _free_bins(self._bins)

    def stop_holding(self) -> None:
        self._holding = False
        self._managed_bytes -= _free_bins(self._bins)

    def _take(self, size: int) -> _arenas.Block:
        number = self.bin_number(size)
        try:
            block = self._bins[number].pop()
        except IndexError:
            cu_context = (self._context or current())._cu_context
            try:
                block = _arenas.allocate(self.alloc_size(number), self._kind, cu_context)
            except _errors.MemoryError:
                self._managed_bytes -= _free_bins(self._bins)
                block = _arenas.allocate(self.alloc_size(number), self._kind, cu_context)
            self._managed_bytes += block.size
        self._active[block] = size
        return block

    def _put_back(self, block: _arenas.Block, size: int) -> None:
        del self._active[block]
        if self._holding:
            self._bins[self.bin_number(size)].append(block)
        else:
            self._managed_bytes -= block.size
            release(block)


def _free_bins(bins: Bins) -> int:
    """Free the held blocks, and return how many bytes they had."""
    held = [blocks.pop() for blocks in list(bins.values()) for _ in range(len(blocks))]
    for block in held:
        release(block)
    return sum(block.size for block in held)


class DeviceMemoryPool(_MemoryPool):
    def __init__(self) -> None:
        super().__init__("device", current())

    def allocate(self, size: int, /) -> PooledDeviceAllocation:
        return PooledDeviceAllocation(self, size)


class PageLockedAllocator:
    def __init__(self, flags: int = 0) -> None:
        _errors.unsigned(flags)


class PageLockedMemoryPool(_MemoryPool):
    def __init__(self, allocator: PageLockedAllocator | None = None) -> None:
        super().__init__("page-locked", None)

    def allocate(self, shape: Iterable[int], dtype: DTypeLike, order: str = "C") -> NDArray[Any]:
        return allocate_array(partial(PooledHostAllocation, self), tuple(shape), dtype, order)
