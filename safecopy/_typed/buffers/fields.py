"""The fields of a typed buffer that every call reads, in a base class that can be compiled.

The operations on them are functions and not methods. The subclasses are not compiled, so compiled
code would have to look a method up at each call, whereas it calls a function directly.
"""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from ..._errors import ArgumentError, LayoutError
from ..._session import operands
from ..._session.operands import Operand
from ..._submit import captures
from ..._tracking import Allocation, MemorySpace, Mode, Region, StreamState
from ..._tracking.mypyc_hints import mypyc_attr
from .storage import Storage

_capturing: Final = captures.active
_INTEGERS: Final = (int, np.integer)


@mypyc_attr(allow_interpreted_subclasses=True)
class BufferFields:
    """A region of a `Storage`, viewed as an array with a shape and a dtype."""

    _storage: Storage
    _allocation: Allocation  # the storage's, except in the result of an overwritten download
    _region: Region
    _shape: tuple[int, ...]
    _dtype: Any
    _is_slice = False  # true for a row and for any other view too
    _is_contiguous = True  # the padding between pitched rows does not make this false
    _pitch: int | None = None
    # These two are set only for a buffer that the host can index, and are cleared by `free`.
    _array: Any = None  # an unchecked ndarray view of the buffer
    _root: Any = None  # the tracked array of the whole buffer, of which this may be a slice


def make(kind: Any, storage: Storage, region: Region, shape: tuple[int, ...], dtype: Any) -> Any:
    """Create a buffer of the class `kind`, bypassing its `__init__`, which always raises."""
    buffer = kind.__new__(kind)
    buffer._safecopy = storage.allocation
    fields: BufferFields = buffer
    fields._storage, fields._region, fields._shape, fields._dtype = storage, region, shape, dtype
    fields._allocation = storage.allocation
    return buffer


def length(fields: BufferFields) -> int:
    if not fields._shape:
        raise ArgumentError("a buffer with no dimensions has no length")
    return fields._shape[0]


def device_rows(kind: Any, whole: BufferFields, key: Any) -> Any:
    """Return `whole[key]`, where `key` is a slice, or the index of a row."""
    row_shape = whole._shape[1:]
    if isinstance(key, slice):
        if key.step is not None and key.step != 1:
            raise LayoutError(f"a device slice is contiguous, and cannot have the step {key.step}")
        start, stop, _ = key.indices(length(whole))
        count = max(stop - start, 0)
        shape = (count, *row_shape)
    elif is_row(whole, key):
        start, count, shape = _row_number(whole, key), 1, row_shape
    else:
        raise ArgumentError(
            "device memory is cut along its first axis by a slice, or by the number of a row if it "
            f"has two or more dimensions. Shape {whole._shape} cannot be indexed by {key!r}."
        )
    row: int = whole._dtype.itemsize
    for size in row_shape:
        row *= size
    address = whole._region.start + start * row
    return view(kind, whole, Region(address, address + count * row), shape, whole._dtype)


def is_row(whole: BufferFields, key: Any) -> bool:
    """Does `whole[key]` pick one row, and not one element?"""
    return len(whole._shape) > 1 and isinstance(key, _INTEGERS) and not isinstance(key, bool)


def _row_number(whole: BufferFields, key: Any) -> int:
    number, rows = int(key), whole._shape[0]
    if not -rows <= number < rows:
        raise IndexError(f"there is no row {number} in a buffer of {rows} rows")
    return number % rows


def host_rows(whole: BufferFields, key: Any) -> Any:
    """Return `whole[key]`, where `key` is a slice, or the index of a row."""
    whole._storage.require_alive(whole._region, Mode.READ)
    return host_view(whole, whole._array[key])


def host_view(whole: BufferFields, array: Any) -> Any:
    """Return a buffer over `array`, which is a view of `whole._array`."""
    part: BufferFields = view(
        type(whole), whole, operands.region_of(array), array.shape, array.dtype
    )
    part._array, part._root, part._is_contiguous = array, whole._root, array.flags.c_contiguous
    return part


def view(kind: Any, whole: BufferFields, region: Region, shape: tuple[int, ...], dtype: Any) -> Any:
    """Return a buffer of the class `kind` over part or all of the memory of `whole`."""
    part: BufferFields = make(kind, whole._storage, region, shape, dtype)
    part._allocation, part._is_slice = whole._allocation, True
    return part


def operand(fields: BufferFields, mode: Mode, noun: str, stream_state: StreamState) -> Operand:
    """Return the buffer's memory as an operand, or raise if it cannot be used in `mode`."""
    storage = fields._storage
    storage.require_alive(fields._region, mode, noun, stream_state)
    if storage.is_read_only and mode is not Mode.READ:
        raise LayoutError(f"{noun} cannot write this buffer: its library says it is read-only")
    if _capturing:
        captures.keep(stream_state, storage)
    return Operand(fields._allocation, fields._region, storage.allocation.space)


def for_driver(fields: BufferFields) -> Any:
    """Return what PyCUDA takes for this end of a copy: a page-locked array, or else an address."""
    if fields._array is not None and fields._storage.allocation.space is MemorySpace.PAGE_LOCKED:
        return fields._array
    if not fields._is_contiguous:
        raise LayoutError("the device takes contiguous memory, not a stepped slice")
    return fields._region.start
