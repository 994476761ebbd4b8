"""The fields of a typed buffer that every call reads, in a base class that can be compiled.

There are functions here and no methods, since compiled code has to look up each method of a class
whose subclasses are not compiled.
"""

from __future__ import annotations

from typing import Any, Final

from ..._errors import ArgumentError, LayoutError
from ..._session import operands
from ..._session.operands import Operand
from ..._submit import captures
from ..._tracking import MemorySpace, Mode, Region, StreamState
from ..._tracking.mypyc_hints import mypyc_attr
from .storage import Storage

_capturing: Final = captures.active


@mypyc_attr(allow_interpreted_subclasses=True)
class BufferFields:
    """Some or all of a storage's memory, as an array."""

    _storage: Storage
    _region: Region
    _shape: tuple[int, ...]
    _dtype: Any
    _is_slice = False
    _is_contiguous = True  # but for the padding of pitched rows
    _pitch: int | None = None
    # Where the host can index it, and until it is freed:
    _array: Any = None  # a plain view of it
    _root: Any = None  # the tracked array of the whole buffer that it was cut from


def make(kind: Any, storage: Storage, region: Region, shape: tuple[int, ...], dtype: Any) -> Any:
    buffer = kind.__new__(kind)
    buffer._safecopy = storage.allocation
    span: BufferFields = buffer
    span._storage, span._region, span._shape, span._dtype = storage, region, shape, dtype
    return buffer


def length(span: BufferFields) -> int:
    if not span._shape:
        raise ArgumentError("a buffer with no dimensions has no length")
    return span._shape[0]


def device_slice(kind: Any, whole: BufferFields, rows: Any) -> Any:
    if not isinstance(rows, slice):
        raise ArgumentError(
            f"device memory is cut along its first axis by a slice, not indexed by {rows!r}"
        )
    if rows.step is not None and rows.step != 1:
        raise LayoutError(f"a device slice is contiguous, and cannot have the step {rows.step}")
    start, stop, _ = rows.indices(length(whole))
    count, row_shape = max(stop - start, 0), whole._shape[1:]
    row: int = whole._dtype.itemsize
    for size in row_shape:
        row *= size
    address = whole._region.start + start * row
    region = Region(address, address + count * row)
    return make(kind, whole._storage, region, (count, *row_shape), whole._dtype)


def host_slice(whole: BufferFields, rows: slice) -> Any:
    whole._storage.require_alive(whole._region, Mode.READ)
    array = whole._array[rows]
    part: BufferFields = make(
        type(whole), whole._storage, operands.region_of(array), array.shape, whole._dtype
    )
    part._array, part._root, part._is_slice = array, whole._root, True
    part._is_contiguous = array.flags.c_contiguous
    return part


def operand(span: BufferFields, mode: Mode, noun: str, stream_state: StreamState) -> Operand:
    storage = span._storage
    storage.require_alive(span._region, mode, noun, stream_state)
    if storage.is_read_only and mode is not Mode.READ:
        raise LayoutError(f"{noun} cannot write this buffer: its library says it is read-only")
    if _capturing:
        captures.keep(stream_state, storage)
    return Operand(storage.allocation, span._region, storage.allocation.space)


def for_driver(span: BufferFields) -> Any:
    """What PyCUDA takes for this end of a copy: an array, or an address."""
    if span._array is not None and span._storage.allocation.space is MemorySpace.PAGE_LOCKED:
        return span._array
    if not span._is_contiguous:
        raise LayoutError("the device takes contiguous memory, not a stepped slice")
    return span._region.start
