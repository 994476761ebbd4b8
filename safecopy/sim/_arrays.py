"""CUDA arrays, and their one-dimensional copies.

A simulated array is a block of device memory with tightly packed rows. No kernel can use it: CUDA
12 removed texture and surface references, and PyCUDA has no call that creates a texture object.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from . import _errors
from ._constants import array_format
from ._contexts import handles
from ._copies import Address, memcpy_dtod, memcpy_dtoh, memcpy_htod
from ._errors import checked, unsigned
from ._memory import BaseAllocation, allocate_block
from ._transfers import buffer_as_array

_CHANNEL_BYTES = {
    each: {"INT8": 1, "INT16": 2, "HALF": 2}.get(each.name.rpartition("_")[2], 4)
    for each in array_format
}


@dataclass
class ArrayDescriptor:
    width: int = 0
    height: int = 0
    format: array_format | None = None
    num_channels: int = 0


@dataclass
class ArrayDescriptor3D:
    width: int = 0
    height: int = 0
    format: array_format | None = None
    num_channels: int = 0
    depth: int = 0
    flags: int = 0


class Array(BaseAllocation):
    def __init__(self, descriptor: ArrayDescriptor | ArrayDescriptor3D, /) -> None:
        if not isinstance(descriptor, ArrayDescriptor | ArrayDescriptor3D):
            raise TypeError(f"expected an array descriptor, not {type(descriptor).__name__}")
        shape = self._shape = ArrayDescriptor3D(**vars(descriptor))
        if (
            shape.format not in _CHANNEL_BYTES
            or shape.num_channels not in (1, 2, 4)
            or not shape.width
        ):
            raise _errors.invalid_argument("cuArrayCreate")
        self._pitch = unsigned(shape.width) * shape.num_channels * _CHANNEL_BYTES[shape.format]
        self._rows, self._slices = unsigned(shape.height) or 1, unsigned(shape.depth) or 1
        self._handle = next(handles)
        super().__init__(*allocate_block(self._pitch * self._rows * self._slices, "device"))

    @property
    def handle(self) -> int:
        return self._handle

    def free(self) -> None:
        if self._pending_free:  # unlike an allocation, an array may be freed twice
            super().free()

    def get_descriptor(self) -> ArrayDescriptor:
        shape = self._shape
        return ArrayDescriptor(shape.width, shape.height, shape.format, shape.num_channels)

    def get_descriptor_3d(self) -> ArrayDescriptor3D:
        return replace(self._shape)

    def _address_of_box(self, x: int, width: int, y: range = range(1), z: range = range(1)) -> int:
        """Return the address of a box's first byte, or raise if the box is not inside the array.

        The box has `width` bytes from byte `x`, in each of the rows `y` of the slices `z`.
        """
        if not self._pending_free:
            raise _errors.invalid_handle("cuMemcpy")
        if (
            unsigned(x) + unsigned(width) > self._pitch
            or y.stop > self._rows
            or z.stop > self._slices
        ):
            raise _errors.invalid_argument("cuMemcpy")
        return self._address + (z.start * self._rows + y.start) * self._pitch + x


def _linear(ary: Array, index: int, size: int) -> int:
    """Return the address of `size` bytes at `index`, counting through the rows of a 2-D array."""
    if unsigned(index, 32) + unsigned(size) > checked(ary, Array)._pitch * ary._rows:
        raise _errors.invalid_argument("cuMemcpy")
    return ary._address_of_box(0, 0) + index


def memcpy_dtoa(ary: Array, index: int, src: Address, len: int) -> None:
    memcpy_dtod(_linear(ary, index, len), src, len)


def memcpy_atod(dest: Address, ary: Array, index: int, len: int) -> None:
    memcpy_dtod(dest, _linear(ary, index, len), len)


def memcpy_atoa(dest: Array, dest_index: int, src: Array, src_index: int, len: int) -> None:
    memcpy_dtod(_linear(dest, dest_index, len), _linear(src, src_index, len), len)


def py_memcpy_htoa(ary: Array, index: int, src: Any) -> None:
    memcpy_htod(_linear(ary, index, buffer_as_array(src).nbytes), src)


def py_memcpy_atoh(dest: Any, ary: Array, index: int) -> None:
    memcpy_dtoh(dest, _linear(ary, index, buffer_as_array(dest).nbytes))
