"""Managed memory, which the host and the device both address."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from ..._tracking import MemorySpace
from .. import contexts
from . import layouts
from .base import Buffer, S, T
from .device_accessible import DeviceAccessible
from .host_accessible import HostAccessible, ShapeT
from .layouts import AnyDtype, Length, Shape, UntypedDtype


class ManagedBuffer(HostAccessible[T, ShapeT], DeviceAccessible[T]):
    """An array in managed memory, which both the host and the device can address.

    Make one with `empty`, `zeros`, `from_array` or `adopt`, or slice one with `managed[a:b]`. The
    host uses it as it does a `HostBuffer`, and each access is checked. It also has the `address`
    and `fill_async` of a device buffer. See `Buffer` for what all buffers have in common.

    Example:
        >>> managed = sc.ManagedBuffer.zeros(3, np.int32)
        >>> print(managed.fill_async(7, sc.Stream()).wait())
        [7 7 7]
    """

    @overload
    @staticmethod
    def empty(shape: Length, dtype: type[S] | np.dtype[S]) -> ManagedBuffer[S, Length]: ...
    @overload
    @staticmethod
    def empty(shape: Shape, dtype: type[S] | np.dtype[S]) -> ManagedBuffer[S]: ...
    @overload
    @staticmethod
    def empty(shape: Shape, dtype: UntypedDtype) -> ManagedBuffer[Any]: ...
    @staticmethod
    def empty(shape: Shape, dtype: AnyDtype) -> ManagedBuffer[Any]:
        """Allocate a managed buffer, without initializing its elements.

        Args:
            shape: An integer or a tuple of integers.
            dtype: A NumPy dtype of a fixed size, with no objects.

        Raises:
            DtypeError: The dtype cannot be used on a GPU.
            ShapeError: A size is negative, or the total overflows.
            OutOfMemoryError: There is not enough memory.
        """
        shape, dtype = layouts.checked_shape_and_dtype(shape, dtype)
        context = contexts.current()
        flags = context.backend.driver.mem_attach_flags.GLOBAL
        allocate = context.backend.unhooked["managed_empty"]
        inner = context.call(allocate, shape if prod(shape) else (1,), dtype, "C", flags)
        owner = inner.base
        if not prod(shape):  # the driver refuses 0 bytes, so one element was allocated
            inner = inner[:0].reshape(shape)
        return ManagedBuffer._owning(inner, owner, context, MemorySpace.MANAGED)

    @overload
    @staticmethod
    def zeros(shape: Length, dtype: type[S] | np.dtype[S]) -> ManagedBuffer[S, Length]: ...
    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: type[S] | np.dtype[S]) -> ManagedBuffer[S]: ...
    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: UntypedDtype) -> ManagedBuffer[Any]: ...
    @staticmethod
    def zeros(shape: Shape, dtype: AnyDtype) -> ManagedBuffer[Any]:
        """Allocate a managed buffer filled with zeros. Arguments and errors are as for `empty`."""
        return ManagedBuffer.empty(shape, layouts.checked_dtype(dtype))._zeroed()

    @staticmethod
    def empty_like(other: Buffer[S] | NDArray[S]) -> ManagedBuffer[S]:
        """Call `empty` with the shape and dtype of an array, or of a buffer of any kind."""
        return ManagedBuffer.empty(*layouts.shape_and_dtype_of(other))

    @staticmethod
    def zeros_like(other: Buffer[S] | NDArray[S]) -> ManagedBuffer[S]:
        """Call `zeros` with the shape and dtype of an array, or of a buffer of any kind."""
        return ManagedBuffer.zeros(*layouts.shape_and_dtype_of(other))

    @staticmethod
    def from_array(array: NDArray[S]) -> ManagedBuffer[S]:
        """Allocate a managed buffer, and copy `array` into it. The errors are as for `empty`."""
        array = layouts.as_array(array, None)
        return ManagedBuffer.empty(array.shape, array.dtype)._filled_from(array)

    @staticmethod
    def adopt(array: NDArray[S] | ManagedBuffer[S]) -> ManagedBuffer[S]:
        """Wrap one of PyCUDA's managed arrays, or a view of one, with no copy.

        Call this while the array's context is current. The memory stays yours: `free()` only drops
        the buffer's reference to it.

        Args:
            array: A managed array that is contiguous in C order.

        Raises:
            PageableMemoryError: The array is not in managed memory that PyCUDA allocated.
            LayoutError: The array is not contiguous in C order.
        """
        return ManagedBuffer._adopt(array, MemorySpace.MANAGED)

    if TYPE_CHECKING:  # the result may have another number of dimensions

        def reshape(self, shape: Shape, /, *more: SupportsIndex) -> ManagedBuffer[T]: ...

    @overload
    def view(self, dtype: type[S] | np.dtype[S]) -> ManagedBuffer[S]: ...
    @overload
    def view(self, dtype: UntypedDtype) -> ManagedBuffer[Any]: ...
    def view(self, dtype: AnyDtype) -> ManagedBuffer[Any]:
        """Return a view of the same bytes as another dtype. The last axis changes size to fit.

        Raises:
            DtypeError: The dtype cannot be used on a GPU.
            ShapeError: The last axis is not a whole number of the new elements.
            LayoutError: This is a slice that is stepped, or not aligned for the dtype.
        """
        view: ManagedBuffer[Any] = self._viewed(dtype)
        return view
