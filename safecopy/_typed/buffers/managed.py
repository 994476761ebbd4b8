"""Managed memory, which the host and the device both address."""

from __future__ import annotations

from math import prod
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._tracking import MemorySpace
from .. import contexts
from . import layouts
from .base import S, T
from .device_accessible import DeviceAccessible
from .host_accessible import HostAccessible
from .layouts import Description, Shape


class ManagedBuffer(HostAccessible[T], DeviceAccessible[T]):
    """An array in managed memory. The host uses it as a `HostBuffer`, and the device as its own."""

    @overload
    @staticmethod
    def empty(shape: Shape, dtype: type[S] | np.dtype[S]) -> ManagedBuffer[S]: ...
    @overload
    @staticmethod
    def empty(shape: Shape, dtype: Description) -> ManagedBuffer[Any]: ...
    @staticmethod
    def empty(shape: Shape, dtype: DTypeLike) -> ManagedBuffer[Any]:
        shape, dtype = layouts.checked_shape_and_dtype(shape, dtype)
        context = contexts.current()
        flags = context.backend.driver.mem_attach_flags.GLOBAL
        allocate = context.backend.unhooked["managed_empty"]
        inner = context.call(allocate, shape if prod(shape) else (1,), dtype, "C", flags)
        owner = inner.base
        if not prod(shape):  # which the driver refuses
            inner = inner[:0].reshape(shape)
        return ManagedBuffer._owning(inner, owner, context, MemorySpace.MANAGED)

    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: type[S] | np.dtype[S]) -> ManagedBuffer[S]: ...
    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: Description) -> ManagedBuffer[Any]: ...
    @staticmethod
    def zeros(shape: Shape, dtype: DTypeLike) -> ManagedBuffer[Any]:
        return ManagedBuffer.empty(shape, layouts.checked_dtype(dtype))._zeroed()

    @staticmethod
    def from_array(array: NDArray[S]) -> ManagedBuffer[S]:
        """A managed copy of an array."""
        array = layouts.as_array(array, None)
        return ManagedBuffer.empty(array.shape, array.dtype)._filled_from(array)

    @staticmethod
    def adopt(array: NDArray[S]) -> ManagedBuffer[S]:
        """Wrap one of PyCUDA's managed arrays, or a view of one, with no copy."""
        return ManagedBuffer._adopt(array, MemorySpace.MANAGED)
