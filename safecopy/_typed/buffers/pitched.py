"""Images in device memory, whose rows the driver pads so that each row is well aligned."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from ..._errors import ArgumentError, LayoutError, ShapeError
from ..._session import quarantine, registry
from ..._tracking import Region
from .. import contexts
from . import layouts
from .base import Buffer, FreeableBuffer, S, T
from .device_accessible import DeviceOnly, new_device_storage
from .layouts import AnyDtype, Shape, UntypedDtype
from .storage import Storage

_WIDEST_ACCESS = 16  # the most bytes that a kernel loads at once, for `mem_alloc_pitch`


class PitchedBuffer(DeviceOnly[T], FreeableBuffer[T]):
    """An image in device memory, whose rows lie `pitch` bytes apart.

    Its shape is (height, width) or (height, width, channels). Make one with `empty`, `zeros` or
    `from_array`. `image[a:b]` and `image[a:b, c:d]` are tiles of the same memory. The padding
    between rows is never copied or checked, and is not counted in `nbytes`. See `Buffer` for what
    all buffers have in common.

    On a GPU, pitched copies need `cuda-bindings`, which the extra `cuda` installs.

    Example:
        >>> image = sc.PitchedBuffer.zeros((2, 3), np.uint8)
        >>> image[:, 1:].fill(9)
        >>> image.to_array().tolist()
        [[0, 9, 9], [0, 9, 9]]
    """

    _pitch: int

    @overload
    @staticmethod
    def empty(shape: Shape, dtype: type[S] | np.dtype[S]) -> PitchedBuffer[S]: ...
    @overload
    @staticmethod
    def empty(shape: Shape, dtype: UntypedDtype) -> PitchedBuffer[Any]: ...
    @staticmethod
    def empty(shape: Shape, dtype: AnyDtype) -> PitchedBuffer[Any]:
        """Allocate an image, without initializing its elements.

        Args:
            shape: (height, width) or (height, width, channels).
            dtype: A NumPy dtype of a fixed size, with no objects.

        Raises:
            DtypeError: The dtype cannot be used on a GPU.
            ShapeError: The shape does not have two or three sizes, a size is negative, or the total
                overflows.
            OutOfMemoryError: The device does not have enough memory.
        """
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
        return _make_image(storage, int(inner), shape, dtype, pitch)

    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: type[S] | np.dtype[S]) -> PitchedBuffer[S]: ...
    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: UntypedDtype) -> PitchedBuffer[Any]: ...
    @staticmethod
    def zeros(shape: Shape, dtype: AnyDtype) -> PitchedBuffer[Any]:
        """Allocate an image filled with zeros. Arguments and errors are as for `empty`."""
        return PitchedBuffer.empty(shape, layouts.checked_dtype(dtype))._zeroed()

    @staticmethod
    def empty_like(other: Buffer[S] | NDArray[S]) -> PitchedBuffer[S]:
        """Call `empty` with the shape and dtype of an array, or of a buffer of any kind."""
        return PitchedBuffer.empty(*layouts.shape_and_dtype_of(other))

    @staticmethod
    def zeros_like(other: Buffer[S] | NDArray[S]) -> PitchedBuffer[S]:
        """Call `zeros` with the shape and dtype of an array, or of a buffer of any kind."""
        return PitchedBuffer.zeros(*layouts.shape_and_dtype_of(other))

    @staticmethod
    def from_array(array: NDArray[S]) -> PitchedBuffer[S]:
        """Allocate an image, and upload `array` into it. The errors are as for `empty`."""
        array = layouts.as_array(array, None)
        return PitchedBuffer.empty(array.shape, array.dtype)._filled_from(array)

    @property
    def height(self) -> int:
        """The number of rows."""
        return self._shape[0]

    @property
    def width(self) -> int:
        """The number of pixels in a row."""
        return self._shape[1]

    @property
    def channels(self) -> int:
        """The number of elements in a pixel, which is 1 for an image with two dimensions."""
        return prod(self._shape[2:])

    @property
    def pitch(self) -> int:
        """The number of bytes from the start of one row to the start of the next."""
        return self._pitch

    def __len__(self) -> int:
        return self.height

    def __getitem__(self, key: slice | tuple[slice, slice]) -> PitchedBuffer[T]:
        """Return the tile `[rows]` or `[rows, columns]`, with no copy.

        Raises:
            ArgumentError: `key` is not one slice or two.
            LayoutError: A slice has a step other than 1.
        """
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
        tile = _make_image(
            self._storage, self._region.start + offset, shape, self._dtype, self._pitch
        )
        tile._is_slice = True
        return tile


def _make_image(
    storage: Storage, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], pitch: int
) -> PitchedBuffer[Any]:
    region = Region.strided(address, prod(shape[1:]) * dtype.itemsize, [(pitch, shape[0])])
    buffer: PitchedBuffer[Any] = PitchedBuffer._make(storage, region, shape, dtype)
    buffer._pitch = pitch
    return buffer
