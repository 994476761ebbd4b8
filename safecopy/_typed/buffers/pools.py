"""`HostPool`, which reuses page-locked memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, overload

import numpy as np

from ..._ndarray import padding
from ..._session import registry
from ..._tracking import MemorySpace
from . import layouts
from .base import S
from .host import HostBuffer
from .layouts import AnyDtype, Length, Shape
from .pool_blocks import BlockPool, PoolBlock


class HostPool(BlockPool):
    """A pool that reuses page-locked memory for host buffers.

    Page-locking is slow, and freeing page-locked memory waits for the whole device, so a pool keeps
    the blocks that it has allocated. A block becomes idle, and can be reused, once its buffer is
    freed or dropped and a wait has covered its work. The limits count blocks in use and idle blocks
    together. At a limit, `take` waits for a block, which keeps the host from running too far ahead.

    Args:
        max_bytes: The most bytes that the pool may hold. None means no limit.
        max_buffers: The most blocks that the pool may hold. None means no limit.

    Raises:
        UsageError: A limit is not a positive integer.

    Example:
        >>> pool, stream = sc.HostPool(max_buffers=1), sc.Stream()
        >>> device = sc.DeviceBuffer.empty(8, np.float32)
        >>> for value in range(3):
        ...     with pool.take(8, np.float32) as staging:  # waits for the previous upload
        ...         staging.fill(value)
        ...         _ = device.copy_from_async(staging, stream)
        >>> pool.statistics().allocations, pool.statistics().reuses
        (1, 2)
    """

    @overload
    def take(
        self, shape: Length, dtype: type[S] | np.dtype[S], *, timeout: float | None = 0
    ) -> HostBuffer[S, Length]: ...
    @overload
    def take(
        self, shape: Shape, dtype: type[S] | np.dtype[S], *, timeout: float | None = 0
    ) -> HostBuffer[S]: ...
    @overload
    def take(
        self, shape: Shape, dtype: AnyDtype, *, timeout: float | None = 0
    ) -> HostBuffer[Any]: ...
    def take(self, shape: Shape, dtype: AnyDtype, *, timeout: float | None = 0) -> HostBuffer[Any]:
        """Return a buffer from the pool, with unspecified contents and nothing in flight.

        If the limits leave no room, this waits for the work of the buffer that was freed or dropped
        first. That counts as a wait. Unlike other buffers, the result may be freed in flight.

        Args:
            shape: An integer or a tuple of integers.
            dtype: A NumPy dtype of a fixed size, with no objects.
            timeout: If the program still has the buffers that fill the pool, the seconds to wait
                for another thread to free one. None means no limit. A wait for work has no limit.

        Raises:
            PoolExhaustedError: The program still has the buffers that fill the pool.
            OutOfMemoryError: There is not enough page-locked memory.
        """
        return self._take(*self._request(shape, dtype), None, timeout)

    @overload
    async def take_async(self, shape: Shape, dtype: type[S] | np.dtype[S]) -> HostBuffer[S]: ...
    @overload
    async def take_async(self, shape: Shape, dtype: AnyDtype) -> HostBuffer[Any]: ...
    async def take_async(self, shape: Shape, dtype: AnyDtype) -> HostBuffer[Any]:
        """Do what `take` does under asyncio, and wait as long as it takes for a buffer to be freed.

        If the await is cancelled, nothing has been taken.
        """
        return await self._take_async(*self._request(shape, dtype), None)

    def _request(
        self, shape: Shape, dtype: AnyDtype
    ) -> tuple[int, Callable[[PoolBlock], HostBuffer[Any]]]:
        """Return the bytes that a buffer needs, and a function that makes it in a block."""
        shape, dtype = layouts.checked_shape_and_dtype(shape, dtype)
        return prod(shape) * dtype.itemsize, partial(self._buffer_in, shape, dtype)

    def _buffer_in(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], block: PoolBlock
    ) -> HostBuffer[Any]:
        array = block.resource.inner[: prod(shape) * dtype.itemsize].view(dtype).reshape(shape)
        allocation = registry.new_host_allocation(array, MemorySpace.PAGE_LOCKED)
        own_padding = getattr(block.resource.inner, "_safecopy_padding", 0)
        allocation.padding = block.size - array.nbytes + own_padding
        registry.register(block.resource.inner.base, allocation)
        return HostBuffer._whole(array, self._storage(block, array, allocation))

    def _allocate(self, size: int) -> Any:
        return padding.allocate(
            self._context.backend.unhooked["pagelocked_empty"], False, size, np.uint8
        )
