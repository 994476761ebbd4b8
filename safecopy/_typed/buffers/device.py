"""Memory on the device: buffers, slices of them, and boxes of one value."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from operator import index
from typing import Any, NoReturn, SupportsIndex, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..._errors import ArgumentError, LayoutError, OutOfMemoryError, ShapeError
from ..._session import operands, quarantine, registry
from ..._tracking import MemorySpace
from .. import contexts
from ..resources import DriverResource
from ..streams.streams import Stream
from . import cuda_array_interface, fields, layouts
from .base import Buffer, FreeableBuffer, S, T
from .device_accessible import DeviceOnly, new_device_storage
from .host import HostBuffer
from .layouts import Description, Shape
from .storage import Adopted

Made = TypeVar("Made", bound="DeviceOnly[Any]")


class DeviceSlice(DeviceOnly[T]):
    """Some rows of a `DeviceBuffer`, with no copy. It keeps the buffer's memory alive."""

    def __len__(self) -> int:
        return fields.length(self)

    def __getitem__(self, rows: slice) -> DeviceSlice[T]:
        part: DeviceSlice[T] = fields.device_slice(DeviceSlice, self, rows)
        return part

    def split_at(self, row: SupportsIndex) -> tuple[DeviceSlice[T], DeviceSlice[T]]:
        """The rows before `row`, and the rest."""
        if not 0 <= index(row) <= len(self):
            raise ShapeError(f"cannot split {len(self)} rows at {row}")
        return self[:row], self[row:]

    def chunks(self, rows: SupportsIndex) -> list[DeviceSlice[T]]:
        """Consecutive slices of `rows` rows each. The last may be shorter."""
        rows = index(rows)
        if rows <= 0:
            raise ShapeError(f"a chunk has at least one row, not {rows}")
        return [self[start : start + rows] for start in range(0, len(self), rows)]


class DeviceBuffer(DeviceSlice[T], FreeableBuffer[T]):
    """An array in device memory. It serves wherever a `DeviceSlice` does."""

    @overload
    @staticmethod
    def empty(shape: Shape, dtype: type[S] | np.dtype[S]) -> DeviceBuffer[S]: ...
    @overload
    @staticmethod
    def empty(shape: Shape, dtype: Description) -> DeviceBuffer[Any]: ...
    @staticmethod
    def empty(shape: Shape, dtype: DTypeLike) -> DeviceBuffer[Any]:
        return _allocate(DeviceBuffer, shape, dtype)

    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: type[S] | np.dtype[S]) -> DeviceBuffer[S]: ...
    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: Description) -> DeviceBuffer[Any]: ...
    @staticmethod
    def zeros(shape: Shape, dtype: DTypeLike) -> DeviceBuffer[Any]:
        return _allocate(DeviceBuffer, shape, dtype)._zeroed()

    @overload
    @staticmethod
    def from_array(data: NDArray[S] | HostBuffer[S], dtype: None = None) -> DeviceBuffer[S]: ...
    @overload
    @staticmethod
    def from_array(data: ArrayLike, dtype: type[S] | np.dtype[S]) -> DeviceBuffer[S]: ...
    @overload
    @staticmethod
    def from_array(data: ArrayLike, dtype: Description) -> DeviceBuffer[Any]: ...
    @overload
    @staticmethod
    def from_array(data: Sequence[Any], dtype: None = None) -> DeviceBuffer[Any]: ...
    @staticmethod
    def from_array(data: ArrayLike, dtype: DTypeLike | None = None) -> DeviceBuffer[Any]:
        """An uploaded copy of an array or a sequence."""
        return _upload(DeviceBuffer, layouts.as_array(data, dtype))

    @overload
    @staticmethod
    def adopt(inner: Any, shape: Shape, dtype: type[S] | np.dtype[S]) -> DeviceBuffer[S]: ...
    @overload
    @staticmethod
    def adopt(
        inner: Any, shape: Shape | None = None, dtype: Description | None = None
    ) -> DeviceBuffer[Any]: ...
    @staticmethod
    def adopt(
        inner: Any, shape: Shape | None = None, dtype: DTypeLike | None = None
    ) -> DeviceBuffer[Any]:
        """Wrap a `GPUArray`, or with a shape and a dtype a PyCUDA allocation, with no copy."""
        context = contexts.current()
        pointer = owner = inner
        if hasattr(inner, "gpudata"):
            if not inner.flags.c_contiguous:
                raise LayoutError("only a contiguous GPUArray in C order can be adopted")
            shape = inner.shape if shape is None else shape
            dtype = inner.dtype if dtype is None else dtype
            if inner.gpudata is None:
                return _allocate(DeviceBuffer, inner.shape, inner.dtype)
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
        storage = Adopted(DriverResource(inner, context, allocation), context, allocation, region)
        return DeviceBuffer._make(storage, region, shape, dtype)

    @overload
    @staticmethod
    def wrap(array: object, dtype: type[S] | np.dtype[S]) -> DeviceBuffer[S]: ...
    @overload
    @staticmethod
    def wrap(array: object, dtype: Description | None = None) -> DeviceBuffer[Any]: ...
    @staticmethod
    def wrap(array: object, dtype: DTypeLike | None = None) -> DeviceBuffer[Any]:
        """Wrap anything that has `__cuda_array_interface__`, with no copy, and keep it alive.

        If it names a stream, this waits for that, as the protocol asks. `dtype` is only checked.
        """
        parts = cuda_array_interface.borrow(array, dtype)
        if parts.storage is None:
            return _allocate(DeviceBuffer, parts.shape, parts.dtype)
        return DeviceBuffer._make(parts.storage, parts.region, parts.shape, parts.dtype)


class DeviceBox(DeviceOnly[T], FreeableBuffer[T]):
    """One value in device memory, such as a kernel's counter or its result."""

    _is_box = True

    @overload
    @staticmethod
    def from_value(value: S, dtype: None = None) -> DeviceBox[S]: ...
    @overload
    @staticmethod
    def from_value(value: object, dtype: type[S] | np.dtype[S]) -> DeviceBox[S]: ...
    @overload
    @staticmethod
    def from_value(value: object, dtype: Description) -> DeviceBox[Any]: ...
    @overload
    @staticmethod
    def from_value(value: complex, dtype: None = None) -> DeviceBox[Any]: ...
    @staticmethod
    def from_value(value: object, dtype: DTypeLike | None = None) -> DeviceBox[Any]:
        array = layouts.as_array(value, dtype)
        if array.ndim:
            raise ShapeError(f"a box holds one value, not shape {array.shape}")
        return _upload(DeviceBox, array)

    def get(self, stream: Stream | None = None) -> T:
        """Download the value, and synchronize `stream`. To change the value, use `fill`."""
        return self.to_array(stream).flat[0]

    def __bool__(self) -> NoReturn:
        raise ArgumentError("a box's value is on the device: test box.get() instead")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, complex | float | int | np.generic):
            raise ArgumentError("a box's value is on the device: compare box.get() instead")
        return self is other

    def __hash__(self) -> int:
        return id(self)


def _allocate(kind: type[Made], shape: Shape, dtype: DTypeLike) -> Made:
    shape, dtype = layouts.checked_shape_and_dtype(shape, dtype)
    size, contents = prod(shape) * dtype.itemsize, registry.describe(shape, dtype)
    context = contexts.current()
    try:
        allocate = partial(context.backend.unhooked["mem_alloc"], max(size, 1))  # 0 is refused
        inner = context.call(quarantine.allocate, allocate)
    except OutOfMemoryError as error:
        raise OutOfMemoryError(
            f"the device has no room for {contents} ({size:,} bytes). A buffer that was dropped in "
            "flight is freed only once a wait has covered its work."
        ) from error.__cause__
    storage = new_device_storage(inner, size, contents, context)
    return kind._make(storage, storage.allocation.region, shape, dtype)


def _upload(kind: type[Made], array: NDArray[Any]) -> Made:
    return _allocate(kind, array.shape, array.dtype)._filled_from(array)
