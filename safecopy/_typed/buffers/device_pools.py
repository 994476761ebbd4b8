"""`DevicePool`, which reuses device memory in stream order."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, overload

import numpy as np

from ..._session import quarantine, registry
from ..._submit import captures
from ..._tracking import Allocation, MemorySpace
from ..streams.streams import Stream, resolve
from . import layouts
from .base import S
from .device import DeviceBuffer
from .layouts import AnyDtype, Shape
from .pool_blocks import BlockPool, PoolBlock


class DevicePool(BlockPool):
    """A pool that reuses device memory, without making the host wait.

    You take a buffer for the stream that will use it first. A block that was freed or dropped in
    flight is reused at once if that stream already follows the block's work. If the limits leave no
    room for a new block, the pool makes the stream wait for that work.

    Args:
        max_bytes: The most bytes that the pool may hold. None means no limit.
        max_buffers: The most blocks that the pool may hold. None means no limit.

    Raises:
        UsageError: A limit is not a positive integer.

    Example:
        >>> pool, stream = sc.DevicePool(), sc.Stream()
        >>> for value in range(3):
        ...     with pool.take(8, np.float32, stream) as scratch:
        ...         _ = scratch.fill_async(value, stream)
        >>> pool.statistics().allocations, pool.statistics().reuses
        (1, 2)
    """

    @overload
    def take(
        self,
        shape: Shape,
        dtype: type[S] | np.dtype[S],
        stream: Stream | None = None,
        *,
        timeout: float | None = 0,
    ) -> DeviceBuffer[S]: ...
    @overload
    def take(
        self,
        shape: Shape,
        dtype: AnyDtype,
        stream: Stream | None = None,
        *,
        timeout: float | None = 0,
    ) -> DeviceBuffer[Any]: ...
    def take(
        self,
        shape: Shape,
        dtype: AnyDtype,
        stream: Stream | None = None,
        *,
        timeout: float | None = 0,
    ) -> DeviceBuffer[Any]:
        """Return a buffer with unspecified contents, which later work in `stream` may use.

        The block's previous work may still be in flight, so any other stream must first wait for
        `stream`. The buffer may be freed in flight. The host waits only if smaller blocks that are
        in flight have to be freed to make room.

        Args:
            shape: An integer or a tuple of integers.
            dtype: A NumPy dtype of a fixed size, with no objects.
            stream: The stream that uses the buffer first. None means the default stream.
            timeout: As for `HostPool.take`.

        Raises:
            PoolExhaustedError: The program still has the buffers that fill the pool.
            OutOfMemoryError: The device does not have enough memory.
            CaptureError: `stream` is being captured.
        """
        return self._take(*self._request(shape, dtype, stream), timeout)

    @overload
    async def take_async(
        self, shape: Shape, dtype: type[S] | np.dtype[S], stream: Stream | None = None
    ) -> DeviceBuffer[S]: ...
    @overload
    async def take_async(
        self, shape: Shape, dtype: AnyDtype, stream: Stream | None = None
    ) -> DeviceBuffer[Any]: ...
    async def take_async(
        self, shape: Shape, dtype: AnyDtype, stream: Stream | None = None
    ) -> DeviceBuffer[Any]:
        """Do what `take` does under asyncio, and wait as long as it takes for a buffer to be freed.

        If the await is cancelled, nothing has been taken.
        """
        return await self._take_async(*self._request(shape, dtype, stream))

    def _request(
        self, shape: Shape, dtype: AnyDtype, stream: Stream | None
    ) -> tuple[int, Callable[[PoolBlock], DeviceBuffer[Any]], Stream]:
        """Return the bytes that a buffer needs, a function that makes it, and its stream."""
        shape, dtype = layouts.checked_shape_and_dtype(shape, dtype)
        stream = resolve(stream, self._context)
        captures.refuse_stream(stream._safecopy, "take from a pool for a captured stream")
        return prod(shape) * dtype.itemsize, partial(self._buffer_in, shape, dtype), stream

    def _buffer_in(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], block: PoolBlock
    ) -> DeviceBuffer[Any]:
        address, size = int(block.resource.inner), prod(shape) * dtype.itemsize
        # The allocations share a history, so the new buffer is checked against the previous work.
        allocation = registry.new_allocation(
            address, size, MemorySpace.DEVICE, registry.describe(shape, dtype), block.allocation
        )
        registry.register(block.resource.inner, allocation, _release_if_latest)
        storage = self._storage(block, block.resource.inner, allocation)
        return DeviceBuffer._make(storage, allocation.region, shape, dtype)

    def _allocate(self, size: int) -> Any:
        return quarantine.allocate(partial(self._context.backend.unhooked["mem_alloc"], size))


def _release_if_latest(allocation: Allocation) -> None:
    """Release an allocation if its block has gone, and not if a new buffer has replaced it."""
    if allocation.owner is None or allocation.owner() is None:
        registry.collected(allocation)
