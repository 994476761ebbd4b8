"""`HostPool`, which reuses page-locked memory."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from functools import partial
from math import inf, prod
from operator import index
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike

from ..._errors import ArgumentError, OutOfMemoryError, PoolExhaustedError, UsageError
from ..._ndarray import padding
from ..._session import registry
from ..._session.state import session
from ..._submit import captures
from ..._system.locks import ForkSafeLock
from ..._tracking import Action, Allocation, MemorySpace
from .. import contexts
from ..resources import DriverResource
from . import layouts
from .base import S
from .host import HostBuffer
from .layouts import Shape, UntypedDtype
from .storage import BorrowedStorage


@dataclass(frozen=True)
class PoolStatistics:
    """The state of a `HostPool` at one moment, as returned by `HostPool.statistics`.

    A block is in use until its buffer is freed or dropped, and a wait has covered its work.

    Attributes:
        in_use: The number of blocks in use.
        in_flight: How many of the blocks in use have work in flight.
        idle: The number of blocks that are ready for reuse.
        bytes_in_use: The total size of the blocks in use.
        bytes_idle: The total size of the idle blocks.
        peak_bytes: The most bytes that the pool has held, in use and idle together.
        allocations: How many times the pool has allocated a block from the driver.
        reuses: How many times the pool has reused an idle block.
    """

    in_use: int
    in_flight: int
    idle: int
    bytes_in_use: int
    bytes_idle: int
    peak_bytes: int
    allocations: int
    reuses: int


@dataclass(eq=False)
class _PoolBlock:
    """One page-locked allocation of a pool, as an array of `size` bytes."""

    resource: DriverResource
    size: int


_Returned = deque[tuple[_PoolBlock, Allocation]]


class HostPool:
    """A pool that reuses page-locked memory for host buffers.

    Page-locking is slow, and freeing page-locked memory waits for the whole device, so a pool keeps
    the blocks that it has allocated. A block becomes idle, and can be reused, once its buffer is
    freed or dropped and a wait has covered its work. The limits count blocks in use and idle blocks
    together.

    Args:
        max_bytes: The most bytes that the pool may hold. None means no limit.
        max_buffers: The most blocks that the pool may hold. None means no limit.

    Raises:
        UsageError: A limit is not a positive integer.

    Example:
        >>> pool = sc.HostPool(max_buffers=1)
        >>> for _ in range(3):
        ...     with pool.take(8, np.float32) as staging:
        ...         staging.fill(1)
        >>> pool.statistics().allocations, pool.statistics().reuses
        (1, 2)
    """

    def __init__(self, *, max_bytes: int | None = None, max_buffers: int | None = None) -> None:
        self._max_bytes = _limit("max_bytes", max_bytes)
        self._max_buffers = _limit("max_buffers", max_buffers)
        self._context = contexts.current()
        self._lock = ForkSafeLock()
        # Blocks that are ready to become idle. Finalizers append to this queue without taking the
        # lock. After an interrupt, the same entry can be in it twice.
        self._returned: _Returned = deque()
        self._in_use: dict[_PoolBlock, Allocation] = {}
        self._idle: dict[int, list[_PoolBlock]] = {}  # by size
        self._blocks = self._bytes = self._peak = self._allocations = self._reuses = 0

    @overload
    def take(self, shape: Shape, dtype: type[S] | np.dtype[S]) -> HostBuffer[S]: ...
    @overload
    def take(self, shape: Shape, dtype: UntypedDtype) -> HostBuffer[Any]: ...
    def take(self, shape: Shape, dtype: DTypeLike) -> HostBuffer[Any]:
        """Return a buffer from the pool, with unspecified contents and nothing in flight.

        Unlike other buffers, it may be freed while it is in flight.

        Args:
            shape: An integer or a tuple of integers.
            dtype: A NumPy dtype of a fixed size, with no objects.

        Raises:
            PoolExhaustedError: The buffer does not fit within the pool's limits. This method never
                waits for a block.
            OutOfMemoryError: There is not enough page-locked memory.
        """
        shape, dtype = layouts.checked_shape_and_dtype(shape, dtype)
        size = prod(shape) * dtype.itemsize
        self._context.require_alive()
        with self._lock.held():
            block = self._block_for(max(size, 1))
            array = block.resource.inner[:size].view(dtype).reshape(shape)
            allocation = registry.new_host_allocation(array, MemorySpace.PAGE_LOCKED)
            allocation.padding = (
                block.size - size + getattr(block.resource.inner, "_safecopy_padding", 0)
            )
            self._in_use[block] = registry.register(block.resource.inner.base, allocation)
        give_back = partial(_give_back, self._returned, block, allocation)
        return HostBuffer._whole(array, _PooledStorage(array, self._context, allocation, give_back))

    def statistics(self) -> PoolStatistics:
        """Return the pool's current counts of blocks and bytes."""
        with self._lock.held():
            self._collect()
            used = dict(self._in_use)
            busy = sum(
                bool(session.tracker.ticks_to_wait_for(each, each.region)) for each in used.values()
            )
            taken = sum(block.size for block in used)
            now = len(used), busy, self._blocks - len(used), taken, self._bytes - taken
            return PoolStatistics(*now, self._peak, self._allocations, self._reuses)

    def trim(self) -> None:
        """Free the idle blocks. The driver waits for the device when it frees them."""
        self._trim_to(0)

    def _trim_to(self, idle_bytes: int) -> None:
        with self._lock.held():
            self._collect()
            while sum(size * len(blocks) for size, blocks in self._idle.items()) > idle_bytes:
                self._evict()

    def _collect(self) -> None:
        """Move the blocks that have been returned from `_in_use` to `_idle`."""
        while self._returned:
            block, allocation = self._returned.popleft()
            if self._in_use.get(block) is allocation:
                del self._in_use[block]
                self._idle.setdefault(block.size, []).append(block)

    def _block_for(self, size: int) -> _PoolBlock:
        """Return an idle block of at least `size` bytes, or else allocate a new block."""
        self._collect()
        fitting = (
            size if size in self._idle else min((n for n in self._idle if n > size), default=0)
        )
        # A block of over twice the size is saved for a larger buffer, unless the limits leave no
        # room for a new block.
        if fitting and (fitting <= 2 * size or not self._has_room(size)):
            self._reuses += 1
            return self._pop(fitting)
        if not self._has_room(size):
            self._make_room(size)
        pagelocked_empty = self._context.backend.unhooked["pagelocked_empty"]
        allocate = partial(padding.allocate, pagelocked_empty, False, size, np.uint8)
        try:
            resource = DriverResource(self._context.call(allocate), self._context)
        except OutOfMemoryError:
            self.trim()
            resource = DriverResource(self._context.call(allocate), self._context)
        self._blocks, self._bytes = self._blocks + 1, self._bytes + size
        self._allocations, self._peak = self._allocations + 1, max(self._peak, self._bytes)
        return _PoolBlock(resource, size)

    def _has_room(self, size: int) -> bool:
        return self._blocks < self._max_buffers and self._bytes + size <= self._max_bytes

    def _make_room(self, size: int) -> None:
        """Free idle blocks until a new block of `size` bytes is within the limits, or raise."""
        if size > self._max_bytes:
            raise PoolExhaustedError(f"{size:,} bytes can never fit in max_bytes={self._max_bytes}")
        taken = sum(block.size for block in self._in_use)
        if len(self._in_use) < self._max_buffers and taken + size <= self._max_bytes:
            while not self._has_room(size):
                self._evict()
            return
        busy = self.statistics().in_flight
        is_full = len(self._in_use) >= self._max_buffers
        limit = f"max_buffers={self._max_buffers}" if is_full else f"max_bytes={self._max_bytes}"
        raise PoolExhaustedError(
            f"the pool cannot give {size:,} bytes within {limit}. Buffers in use: "
            f"{len(self._in_use)}, of {taken:,} bytes, with {busy} in flight. "
            "One comes back once it is freed or dropped, and a wait has covered its work."
        )

    def _pop(self, size: int) -> _PoolBlock:
        block = self._idle[size].pop()
        if not self._idle[size]:
            del self._idle[size]
        return block

    def _evict(self) -> None:
        """Free the largest idle block."""
        self._blocks, self._bytes = self._blocks - 1, self._bytes - self._pop(max(self._idle)).size


class _PooledStorage(BorrowedStorage):
    """The storage of a pooled buffer. It may be freed in flight: only its reuse has to wait."""

    def _check_and_free(self, action: Action) -> None:
        captures.refuse_free(self.allocation)
        self.free_when_idle(action)

    def _after_free(self, action: Action) -> None:
        session.tracker.mark_freed(self.allocation, action)
        super()._after_free(action)


def _give_back(returned: _Returned, block: _PoolBlock, allocation: Allocation) -> None:
    session.tracker.mark_freed(allocation, registry.garbage_collection())
    returned.append((block, allocation))


def _limit(name: str, value: Any) -> float:
    try:
        limit = inf if value is None else index(value)
    except TypeError as error:
        raise ArgumentError(f"{name} is an integer or None, not {value!r}") from error
    if limit <= 0:
        raise UsageError(f"{name} has to be positive, and is {value}")
    return limit
