"""Page-locked memory on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._errors import ArgumentError, LayoutError, UsageError
from ..._ndarray import padding, plain_views
from ..._session import operands, registry
from ..._session.state import session
from ..._tracking import MemorySpace
from .. import contexts
from . import dlpack, layouts
from .base import Buffer, S, T
from .host_accessible import HostAccessible, ShapeT
from .layouts import AnyDtype, Length, Shape, UntypedDtype
from .storage import BorrowedStorage


class HostBuffer(HostAccessible[T, ShapeT]):
    """An array in page-locked host memory, which is what an async copy needs on the host.

    Make one with `empty`, `zeros`, `from_array`, `adopt` or `register`, or take one from a
    `HostPool`. See `Buffer` for what all buffers have in common.

    You can index it, iterate over it, print it and pass it to NumPy or to a file's `readinto`
    and `write`. It has ndarray's methods too, which a type checker knows only on `array`. Each
    access is checked against the bytes that it touches, and raises a `HazardError` if it races with
    work in flight. Making a view or reading a shape is not an access, and a result that owns new
    memory is a plain array.

    `host[a:b]`, a row `host[i]` of two or more dimensions, `reshape` and `view` each give a
    `HostBuffer` over the same memory. Any other index gives what `host.array` would.

    For a type checker, `host[i]` has the scalar type if the buffer was made with an `int` as its
    shape, or is annotated `HostBuffer[np.float32, int]`. Otherwise it may be a row, and is `Any`.

    Example:
        >>> host = sc.HostBuffer.zeros(4, np.int32)
        >>> host[2:] = 5
        >>> print(host, np.sum(host), host.array.max())
        [0 0 5 5] 10 5
    """

    @overload
    @staticmethod
    def empty(shape: Length, dtype: type[S] | np.dtype[S]) -> HostBuffer[S, Length]: ...
    @overload
    @staticmethod
    def empty(shape: Shape, dtype: type[S] | np.dtype[S]) -> HostBuffer[S]: ...
    @overload
    @staticmethod
    def empty(shape: Shape, dtype: UntypedDtype) -> HostBuffer[Any]: ...
    @staticmethod
    def empty(shape: Shape, dtype: AnyDtype) -> HostBuffer[Any]:
        """Allocate a page-locked buffer, without initializing its elements.

        Args:
            shape: An integer or a tuple of integers.
            dtype: A NumPy dtype of a fixed size, with no objects.

        Raises:
            DtypeError: The dtype cannot be used on a GPU.
            ShapeError: A size is negative, or the total overflows.
            OutOfMemoryError: There is not enough page-locked memory.
        """
        shape, dtype = layouts.checked_shape_and_dtype(shape, dtype)
        context = contexts.current()
        inner = context.call(
            padding.allocate, context.backend.unhooked["pagelocked_empty"], False, shape, dtype
        )
        return HostBuffer._owning(inner, inner.base, context, MemorySpace.PAGE_LOCKED)

    @overload
    @staticmethod
    def zeros(shape: Length, dtype: type[S] | np.dtype[S]) -> HostBuffer[S, Length]: ...
    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: type[S] | np.dtype[S]) -> HostBuffer[S]: ...
    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: UntypedDtype) -> HostBuffer[Any]: ...
    @staticmethod
    def zeros(shape: Shape, dtype: AnyDtype) -> HostBuffer[Any]:
        """Allocate a page-locked buffer of zeros. Arguments and errors are as for `empty`."""
        return HostBuffer.empty(shape, layouts.checked_dtype(dtype))._zeroed()

    @staticmethod
    def empty_like(other: Buffer[S] | NDArray[S]) -> HostBuffer[S]:
        """Call `empty` with the shape and dtype of an array, or of a buffer of any kind."""
        return HostBuffer.empty(*layouts.shape_and_dtype_of(other))

    @staticmethod
    def zeros_like(other: Buffer[S] | NDArray[S]) -> HostBuffer[S]:
        """Call `zeros` with the shape and dtype of an array, or of a buffer of any kind."""
        return HostBuffer.zeros(*layouts.shape_and_dtype_of(other))

    @overload
    @staticmethod
    def from_array(data: NDArray[S] | HostBuffer[S], dtype: None = None) -> HostBuffer[S]: ...
    @overload
    @staticmethod
    def from_array(data: ArrayLike, dtype: type[S] | np.dtype[S]) -> HostBuffer[S]: ...
    @overload
    @staticmethod
    def from_array(data: ArrayLike, dtype: UntypedDtype) -> HostBuffer[Any]: ...
    @overload
    @staticmethod
    def from_array(data: Sequence[Any], dtype: None = None) -> HostBuffer[Any]: ...
    @staticmethod
    def from_array(data: ArrayLike, dtype: AnyDtype = None) -> HostBuffer[Any]:
        """Allocate a page-locked buffer, and copy `data` into it.

        Args:
            data: An array, a `HostBuffer` or a sequence.
            dtype: The dtype to convert to. None keeps the dtype that NumPy gives `data`.

        Raises:
            DtypeError: `data` cannot be converted, or its dtype cannot be used on a GPU.
            OutOfMemoryError: There is not enough page-locked memory.
        """
        array = layouts.as_array(data, dtype)
        return HostBuffer.empty(array.shape, array.dtype)._filled_from(array)

    @staticmethod
    def adopt(array: NDArray[S] | HostBuffer[S]) -> HostBuffer[S]:
        """Wrap one of PyCUDA's page-locked arrays, or a view of one, with no copy.

        Call this while the array's context is current. The memory stays yours: `free()` only drops
        the buffer's reference to it.

        Args:
            array: A page-locked array that is contiguous in C order.

        Raises:
            PageableMemoryError: The array is not in page-locked memory that PyCUDA allocated.
            LayoutError: The array is not contiguous in C order.
        """
        return HostBuffer._adopt(array, MemorySpace.PAGE_LOCKED)

    @staticmethod
    def register(array: NDArray[S]) -> HostBuffer[S]:
        """Page-lock an ordinary array in place. `free()` undoes that, and the array keeps its data.

        Until then, NumPy's accesses through `array` and its views are checked as the buffer's are,
        unless `array` is an instance of a subclass. On a GPU, this method needs `cuda-bindings`,
        which the extra `cuda` installs.

        Args:
            array: A writable array that is contiguous in C order.

        Raises:
            LayoutError: The array is read-only, or is not contiguous in C order.
            UsageError: Part of the array is page-locked or managed already.
        """
        if not isinstance(array, np.ndarray):
            raise ArgumentError(f"expected an array, not {type(array).__name__}")
        layouts.checked_dtype(array.dtype)
        if not (array.flags.c_contiguous and array.flags.writeable):
            raise LayoutError("only a contiguous, writable array in C order can be registered")
        if not array.size:
            return HostBuffer.empty(array.shape, array.dtype)
        context, start = contexts.current(), operands.region_of(array).start
        extras, memory_type_at = context.backend.extras, context.backend.queries.memory_type
        if memory_type_at(start) or memory_type_at(start + array.nbytes - 1):
            raise UsageError("this array, or a part of it, is page-locked or managed already")
        context.call(extras.register, start, array.nbytes)
        allocation = registry.new_host_allocation(array, MemorySpace.PAGE_LOCKED)
        session.tracker.allocate(allocation)

        def unregister() -> None:
            plain_views.unwatch_registered(array, allocation)
            registry.collected(allocation)
            if memory_type_at(start):  # an earlier, interrupted call may have unregistered it
                extras.unregister(start)

        storage = BorrowedStorage(array, context, allocation, unregister)
        buffer: HostBuffer[S] = HostBuffer._whole(array, storage)
        plain_views.watch_registered(array, allocation)
        return buffer

    if TYPE_CHECKING:  # the result may have another number of dimensions

        def reshape(self, shape: Shape, /, *more: SupportsIndex) -> HostBuffer[T]: ...

    @overload
    def view(self, dtype: type[S] | np.dtype[S]) -> HostBuffer[S]: ...
    @overload
    def view(self, dtype: UntypedDtype) -> HostBuffer[Any]: ...
    def view(self, dtype: AnyDtype) -> HostBuffer[Any]:
        """Return a view of the same bytes as another dtype. The last axis changes size to fit.

        Raises:
            DtypeError: The dtype cannot be used on a GPU.
            ShapeError: The last axis is not a whole number of the new elements.
            LayoutError: This is a slice that is stepped, or not aligned for the dtype.
        """
        view: HostBuffer[Any] = self._viewed(dtype)
        return view

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Lend the memory to another library's `from_dlpack` as an array on the CPU.

        This counts as a read. The consumer's later accesses are caught only by page guards.

        Raises:
            HazardError: A write to the buffer is in flight.
            BufferError: The consumer asked for another device, or DLPack cannot describe the dtype.
        """
        return dlpack.export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        """Return DLPack's device type and the device's ordinal."""
        return dlpack.device_of(self)
