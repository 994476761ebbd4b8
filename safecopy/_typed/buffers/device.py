"""Memory on the device: buffers, slices of them, and boxes of one value."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from operator import index
from typing import Any, NoReturn, SupportsIndex, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._errors import ArgumentError, LayoutError, OutOfMemoryError, ShapeError
from ..._session import operands, quarantine, registry
from ..._tracking import MemorySpace
from .. import contexts
from ..resources import DriverResource
from ..streams.streams import Stream
from . import cuda_array_interface, dlpack, fields, layouts
from .base import Buffer, FreeableBuffer, S, T
from .device_accessible import DeviceOnly, new_device_storage
from .host import HostBuffer
from .layouts import AnyDtype, Shape, UntypedDtype
from .storage import AdoptedStorage

DeviceBufferType = TypeVar("DeviceBufferType", bound="DeviceOnly[Any]")


class DeviceSlice(DeviceOnly[T]):
    """A contiguous part of a `DeviceBuffer`, or all of it, with no copy.

    Make one with `device[a:b]`, `device[row]`, `split_at`, `chunks`, `reshape` or `view`. A slice
    keeps the buffer's memory alive, and cannot be freed itself. Work on slices that share no bytes
    does not conflict. See `Buffer` for what all buffers have in common.

    Example:
        >>> device = sc.DeviceBuffer.from_array([1, 2, 3, 4])
        >>> device[2:].fill(0)
        >>> device.to_array().tolist()
        [1, 2, 0, 0]
    """

    def __len__(self) -> int:
        return fields.length(self)

    def __getitem__(self, rows: slice | int | np.integer[Any]) -> DeviceSlice[T]:
        """Return a slice along the first axis, or one row without that axis, with no copy.

        Raises:
            ArgumentError: `rows` is neither, or would pick one element, as in one dimension.
            IndexError: There is no such row.
            LayoutError: The slice has a step other than 1.
        """
        part: DeviceSlice[T] = fields.device_rows(DeviceSlice, self, rows)
        return part

    def reshape(self, shape: Shape, /, *more: SupportsIndex) -> DeviceSlice[T]:
        """Return a view of the same elements with another shape. One size may be -1, as in NumPy.

        Raises:
            ShapeError: The shape has a different number of elements.
        """
        return self._seen_as(
            layouts.reshaped(self._shape, (shape, *more), self._dtype), self._dtype
        )

    @overload
    def view(self, dtype: type[S] | np.dtype[S]) -> DeviceSlice[S]: ...
    @overload
    def view(self, dtype: UntypedDtype) -> DeviceSlice[Any]: ...
    def view(self, dtype: AnyDtype) -> DeviceSlice[Any]:
        """Return a view of the same bytes as another dtype. The last axis changes size to fit.

        Raises:
            DtypeError: The dtype cannot be used on a GPU.
            ShapeError: The last axis is not a whole number of the new elements.
            LayoutError: This is a slice that is not aligned for the dtype.
        """
        new = layouts.checked_dtype(dtype)
        return self._seen_as(layouts.viewed(self._shape, self._dtype, new, self._region.start), new)

    def _seen_as(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceSlice[Any]:
        view: DeviceSlice[Any] = fields.view(DeviceSlice, self, self._region, shape, dtype)
        return view

    def split_at(self, row: SupportsIndex) -> tuple[DeviceSlice[T], DeviceSlice[T]]:
        """Return two slices: the rows before `row`, and the rest.

        Raises:
            ShapeError: `row` is not between 0 and `len(self)`.
        """
        if not 0 <= index(row) <= len(self):
            raise ShapeError(f"cannot split {len(self)} rows at {row}")
        return self[:row], self[row:]

    def chunks(self, rows: SupportsIndex) -> list[DeviceSlice[T]]:
        """Return consecutive slices of `rows` rows each. The last one may be shorter.

        Raises:
            ShapeError: `rows` is not positive.
        """
        rows = index(rows)
        if rows <= 0:
            raise ShapeError(f"a chunk has at least one row, not {rows}")
        return [self[start : start + rows] for start in range(0, len(self), rows)]


class DeviceBuffer(DeviceSlice[T], FreeableBuffer[T]):
    """An array in device memory. It is also a `DeviceSlice` of all its rows.

    Make one with `empty`, `zeros`, `from_array`, `adopt` or `wrap`. The host cannot read or write
    the elements directly: use `to_array`, `fill` or a copy. See `Buffer` for what all buffers have
    in common.

    Example:
        >>> with sc.DeviceBuffer.from_array([1, 2, 3], np.float32) as device:
        ...     device.to_array().tolist()
        [1.0, 2.0, 3.0]
    """

    @overload
    @staticmethod
    def empty(shape: Shape, dtype: type[S] | np.dtype[S]) -> DeviceBuffer[S]: ...
    @overload
    @staticmethod
    def empty(shape: Shape, dtype: UntypedDtype) -> DeviceBuffer[Any]: ...
    @staticmethod
    def empty(shape: Shape, dtype: AnyDtype) -> DeviceBuffer[Any]:
        """Allocate a device buffer, without initializing its elements.

        Args:
            shape: An integer or a tuple of integers.
            dtype: A NumPy dtype of a fixed size, with no objects.

        Raises:
            DtypeError: The dtype cannot be used on a GPU.
            ShapeError: A size is negative, or the total overflows.
            OutOfMemoryError: The device does not have enough memory.
        """
        return _allocate(DeviceBuffer, shape, dtype)

    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: type[S] | np.dtype[S]) -> DeviceBuffer[S]: ...
    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: UntypedDtype) -> DeviceBuffer[Any]: ...
    @staticmethod
    def zeros(shape: Shape, dtype: AnyDtype) -> DeviceBuffer[Any]:
        """Allocate a device buffer filled with zeros. Arguments and errors are as for `empty`."""
        return _allocate(DeviceBuffer, shape, dtype)._zeroed()

    @staticmethod
    def empty_like(other: Buffer[S] | NDArray[S]) -> DeviceBuffer[S]:
        """Call `empty` with the shape and dtype of an array, or of a buffer of any kind."""
        return DeviceBuffer.empty(*layouts.shape_and_dtype_of(other))

    @staticmethod
    def zeros_like(other: Buffer[S] | NDArray[S]) -> DeviceBuffer[S]:
        """Call `zeros` with the shape and dtype of an array, or of a buffer of any kind."""
        return DeviceBuffer.zeros(*layouts.shape_and_dtype_of(other))

    @overload
    @staticmethod
    def from_array(data: NDArray[S] | HostBuffer[S], dtype: None = None) -> DeviceBuffer[S]: ...
    @overload
    @staticmethod
    def from_array(data: ArrayLike, dtype: type[S] | np.dtype[S]) -> DeviceBuffer[S]: ...
    @overload
    @staticmethod
    def from_array(data: ArrayLike, dtype: UntypedDtype) -> DeviceBuffer[Any]: ...
    @overload
    @staticmethod
    def from_array(data: Sequence[Any], dtype: None = None) -> DeviceBuffer[Any]: ...
    @staticmethod
    def from_array(data: ArrayLike, dtype: AnyDtype = None) -> DeviceBuffer[Any]:
        """Allocate a device buffer, and upload a copy of `data` into it.

        Args:
            data: An array, a `HostBuffer` or a sequence.
            dtype: The dtype to convert to. None keeps the dtype that NumPy gives `data`.

        Raises:
            DtypeError: `data` cannot be converted, or its dtype cannot be used on a GPU.
            OutOfMemoryError: The device does not have enough memory.
        """
        return _upload(DeviceBuffer, layouts.as_array(data, dtype))

    @overload
    @staticmethod
    def adopt(inner: Any, shape: Shape, dtype: type[S] | np.dtype[S]) -> DeviceBuffer[S]: ...
    @overload
    @staticmethod
    def adopt(
        inner: Any, shape: Shape | None = None, dtype: UntypedDtype = None
    ) -> DeviceBuffer[Any]: ...
    @staticmethod
    def adopt(inner: Any, shape: Shape | None = None, dtype: AnyDtype = None) -> DeviceBuffer[Any]:
        """Wrap a PyCUDA `GPUArray` or device allocation, with no copy.

        Call this while the memory's context is current. The memory stays yours: `free()` only drops
        the buffer's reference to it.

        Args:
            inner: A `GPUArray` that is contiguous in C order, or an allocation.
            shape: The buffer's shape. It is required for an allocation.
            dtype: The buffer's dtype. It is required for an allocation.

        Raises:
            ArgumentError: `inner` is not live device memory that PyCUDA allocated, or a required
                `shape` or `dtype` is missing.
            LayoutError: The `GPUArray` is not contiguous in C order.
            ShapeError: The shape does not fit in the memory.
            ContextError: The memory belongs to another context.
        """
        context = contexts.current()
        pointer = owner = inner
        if hasattr(inner, "gpudata"):
            if not inner.flags.c_contiguous:
                raise LayoutError("only a contiguous GPUArray in C order can be adopted")
            shape = inner.shape if shape is None else shape
            dtype = inner.dtype if dtype is None else dtype
            if inner.gpudata is None:  # a GPUArray with no elements has no memory
                shape, dtype = layouts.checked_shape_and_dtype(shape, dtype)
                if prod(shape):
                    raise ShapeError(f"shape {shape} of {dtype} does not fit in 0 bytes")
                return _allocate(DeviceBuffer, shape, dtype)
            while getattr(owner, "base", None) is not None and hasattr(owner.base, "gpudata"):
                owner = owner.base
            pointer, owner = inner.gpudata, owner.gpudata
        allocation = (
            None if isinstance(owner, Buffer) else context.call(registry.adopt_device, owner)
        )
        if allocation is None or allocation.freed or allocation.space is not MemorySpace.DEVICE:
            raise ArgumentError(f"expected live device memory that PyCUDA allocated, not {owner!r}")
        if shape is None or dtype is None:
            raise ArgumentError("an allocation has no shape or dtype of its own: give both")
        shape, dtype = layouts.checked_shape_and_dtype(shape, dtype)
        context.require_owner_of("the memory", context.backend.queries.memory_context(int(owner)))
        region = operands.at_pointer(pointer).select(0, prod(shape) * dtype.itemsize).region
        room = inner.nbytes if owner is not inner else allocation.region.end - region.start
        if region.end - region.start > room:
            raise ShapeError(f"shape {shape} of {dtype} does not fit in {room} bytes")
        storage = AdoptedStorage(
            DriverResource(inner, context, allocation), context, allocation, region
        )
        return DeviceBuffer._make(storage, region, shape, dtype)

    @overload
    @staticmethod
    def wrap(array: object, dtype: type[S] | np.dtype[S]) -> DeviceBuffer[S]: ...
    @overload
    @staticmethod
    def wrap(array: object, dtype: UntypedDtype = None) -> DeviceBuffer[Any]: ...
    @staticmethod
    def wrap(array: object, dtype: AnyDtype = None) -> DeviceBuffer[Any]:
        """Wrap another library's device array, with no copy, and keep that array alive.

        If the array's interface names a stream, this call waits for that stream. Wrapped views of
        the same memory are checked against each other.

        Args:
            array: A contiguous array with `__cuda_array_interface__`, such as a PyTorch tensor or a
                CuPy array.
            dtype: The dtype that the array must have, if given. Nothing is converted.

        Raises:
            ArgumentError: `array` has no valid interface, or is not in device memory.
            DtypeError: The array does not have that dtype.
            LayoutError: The array is masked, or is not contiguous in C order.
            UsageError: The interface's version is above 3.
        """
        return _imported(cuda_array_interface.import_array(array, dtype))

    @overload
    @staticmethod
    def from_dlpack(
        array: object, dtype: type[S] | np.dtype[S], stream: Stream | None = None
    ) -> DeviceBuffer[S]: ...
    @overload
    @staticmethod
    def from_dlpack(
        array: object, dtype: UntypedDtype = None, stream: Stream | None = None
    ) -> DeviceBuffer[Any]: ...
    @staticmethod
    def from_dlpack(
        array: object, dtype: AnyDtype = None, stream: Stream | None = None
    ) -> DeviceBuffer[Any]:
        """Wrap another library's device array through DLPack, with no copy, and keep it alive.

        Args:
            array: A contiguous array with `__dlpack__`, such as a PyTorch tensor or a CuPy array.
            dtype: The dtype that the array must have, if given. Nothing is converted.
            stream: The stream that is to wait for the library's work on the array. That work is
                then in flight in `stream`. With None the host waits, and nothing is in flight.

        Raises:
            ArgumentError: `array` does not support DLPack, or is not in CUDA device memory.
            DtypeError: The array does not have that dtype, or NumPy has no such dtype.
            LayoutError: The array is not contiguous in C order.
            CaptureError: `stream` is being captured.
        """
        return _imported(dlpack.import_array(array, dtype, stream))


class DeviceBox(DeviceOnly[T], FreeableBuffer[T]):
    """One value in device memory, such as a kernel's counter or its result.

    Make one with `from_value`. A box can be copied to or from any buffer or array that has one
    element of its dtype. It has no `len()`. See `Buffer` for what all buffers have in common.

    Example:
        >>> box = sc.DeviceBox.from_value(0, np.int32)
        >>> box.fill(5)
        >>> print(box.get())
        5
    """

    _is_box = True

    @overload
    @staticmethod
    def from_value(value: S, dtype: None = None) -> DeviceBox[S]: ...
    @overload
    @staticmethod
    def from_value(value: object, dtype: type[S] | np.dtype[S]) -> DeviceBox[S]: ...
    @overload
    @staticmethod
    def from_value(value: object, dtype: UntypedDtype) -> DeviceBox[Any]: ...
    @overload
    @staticmethod
    def from_value(value: complex, dtype: None = None) -> DeviceBox[Any]: ...
    @staticmethod
    def from_value(value: object, dtype: AnyDtype = None) -> DeviceBox[Any]:
        """Allocate a box, and upload `value` into it.

        Args:
            value: A Python number or a NumPy scalar.
            dtype: The dtype to convert to. None keeps the dtype that NumPy gives `value`.

        Raises:
            ShapeError: `value` is not a single value.
            DtypeError: `value` cannot be converted, or its dtype cannot be used on a GPU.
        """
        array = layouts.as_array(value, dtype)
        if array.ndim:
            raise ShapeError(f"a box holds one value, not shape {array.shape}")
        return _upload(DeviceBox, array)

    def get(self, stream: Stream | None = None) -> T:
        """Download the value, and then synchronize `stream`. To change the value, use `fill`.

        Args:
            stream: The stream to copy in. None means the default stream.

        Returns:
            The value, as a NumPy scalar.

        Raises:
            HazardError: The download races with work in flight.
        """
        return self.to_array(stream).flat[0]

    def __bool__(self) -> NoReturn:
        raise ArgumentError("a box's value is on the device: test box.get() instead")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, complex | float | int | np.generic):
            raise ArgumentError("a box's value is on the device: compare box.get() instead")
        return self is other

    __hash__ = Buffer.__hash__


def _allocate(kind: type[DeviceBufferType], shape: Shape, dtype: AnyDtype) -> DeviceBufferType:
    shape, dtype = layouts.checked_shape_and_dtype(shape, dtype)
    size, contents = prod(shape) * dtype.itemsize, registry.describe(shape, dtype)
    context = contexts.current()
    try:
        # The driver refuses to allocate 0 bytes.
        allocate = partial(context.backend.unhooked["mem_alloc"], max(size, 1))
        inner = context.call(quarantine.allocate, allocate)
    except OutOfMemoryError as error:
        raise OutOfMemoryError(
            f"the device has no room for {contents} ({size:,} bytes). A buffer that was dropped in "
            "flight is freed only once a wait has covered its work."
        ) from error.__cause__
    storage = new_device_storage(inner, size, contents, context)
    return kind._make(storage, storage.allocation.region, shape, dtype)


def _imported(parts: cuda_array_interface.ImportedArray) -> DeviceBuffer[Any]:
    if parts.storage is None:
        return _allocate(DeviceBuffer, parts.shape, parts.dtype)
    return DeviceBuffer._make(parts.storage, parts.region, parts.shape, parts.dtype)


def _upload(kind: type[DeviceBufferType], array: NDArray[Any]) -> DeviceBufferType:
    return _allocate(kind, array.shape, array.dtype)._filled_from(array)
