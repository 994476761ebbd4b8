"""Images on the device: rows that the driver has padded, so that each starts well aligned."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._errors import ArgumentError, LayoutError, ShapeError
from ..._session import quarantine, registry
from ..._tracking import Region
from .. import contexts
from . import layouts
from .base import FreeableBuffer, S, T
from .device_accessible import DeviceOnly, new_device_storage
from .layouts import Description, Shape
from .storage import Storage

_WIDEST_ACCESS = 16  # bytes that a kernel may load at once


class PitchedBuffer(DeviceOnly[T], FreeableBuffer[T]):
    """A (height, width) or (height, width, channels) array whose rows lie `pitch` bytes apart.

    The padding is no part of it: it is not in `nbytes`, not copied, and never part of an access.
    `image[a:b]` and `image[a:b, c:d]` are tiles of the same memory.
    """

    _pitch: int

    @overload
    @staticmethod
    def empty(shape: Shape, dtype: type[S] | np.dtype[S]) -> PitchedBuffer[S]: ...
    @overload
    @staticmethod
    def empty(shape: Shape, dtype: Description) -> PitchedBuffer[Any]: ...
    @staticmethod
    def empty(shape: Shape, dtype: DTypeLike) -> PitchedBuffer[Any]:
        shape, dtype = layouts.checked_shape_and_dtype(shape, dtype)
        if len(shape) not in (2, 3):
            raise ShapeError(
                f"the shape is (height, width) or (height, width, channels), not {shape}"
            )
        context = contexts.current()
        allocate = context.backend.unhooked["mem_alloc_pitch"]
        row_bytes = prod(shape[1:]) * dtype.itemsize
        allocate = partial(allocate, max(row_bytes, 1), max(shape[0], 1), _WIDEST_ACCESS)
        inner, pitch = context.call(quarantine.allocate, allocate)
        contents = f"{registry.describe(shape, dtype)} with a pitch of {pitch}"
        storage = new_device_storage(inner, pitch * shape[0], contents, context)
        return _at(storage, int(inner), shape, dtype, pitch)

    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: type[S] | np.dtype[S]) -> PitchedBuffer[S]: ...
    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: Description) -> PitchedBuffer[Any]: ...
    @staticmethod
    def zeros(shape: Shape, dtype: DTypeLike) -> PitchedBuffer[Any]:
        return PitchedBuffer.empty(shape, layouts.checked_dtype(dtype))._zeroed()

    @staticmethod
    def from_array(array: NDArray[S]) -> PitchedBuffer[S]:
        """An uploaded copy of an array."""
        array = layouts.as_array(array, None)
        return PitchedBuffer.empty(array.shape, array.dtype)._filled_from(array)

    @property
    def height(self) -> int:
        return self._shape[0]

    @property
    def width(self) -> int:
        return self._shape[1]

    @property
    def channels(self) -> int:
        return prod(self._shape[2:])

    @property
    def pitch(self) -> int:
        """The bytes from the start of one row to the start of the next."""
        return self._pitch

    def __len__(self) -> int:
        return self.height

    def __getitem__(self, key: slice | tuple[slice, slice]) -> PitchedBuffer[T]:
        cuts = key if isinstance(key, tuple) else (key, slice(None))
        if len(cuts) != 2 or not all(isinstance(each, slice) for each in cuts):
            raise ArgumentError(
                f"a tile is cut by [rows] or [rows, columns] as slices, not {key!r}"
            )
        rows, columns = range(self.height)[cuts[0]], range(self.width)[cuts[1]]
        if rows.step != 1 or columns.step != 1:
            raise LayoutError("a tile's rows and columns are consecutive, and cannot have a step")
        offset = rows.start * self._pitch + columns.start * self.channels * self._dtype.itemsize
        shape = (len(rows), len(columns), *self._shape[2:])
        tile = _at(self._storage, self._region.start + offset, shape, self._dtype, self._pitch)
        tile._is_slice = True
        return tile


def _at(
    storage: Storage, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], pitch: int
) -> PitchedBuffer[Any]:
    region = Region.strided(address, prod(shape[1:]) * dtype.itemsize, [(pitch, shape[0])])
    buffer: PitchedBuffer[Any] = PitchedBuffer._make(storage, region, shape, dtype)
    buffer._pitch = pitch
    return buffer
