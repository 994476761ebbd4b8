"""Checks the shapes, dtypes and values that buffers are made from."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from math import prod
from operator import index
from typing import Any, Protocol, SupportsIndex, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._errors import ArgumentError, DtypeError, LayoutError, ShapeError
from ..._ndarray.full_check import CallArguments
from ..._ndarray.host_accesses import check


class _HasDtype(Protocol):
    @property
    def dtype(self) -> np.dtype[Any]: ...


class _HasNumpyDtype(Protocol):
    @property
    def __numpy_dtype__(self) -> np.dtype[Any]: ...


Shape = SupportsIndex | Sequence[SupportsIndex]
# A shape that is one size. With a plain `int` in its place, a shape of the type `Any` would match
# two overloads that differ, and the result would lose its dtype.
Length = TypeVar("Length", bound=int)
# The members of `DTypeLike` from which a type checker cannot infer the scalar type. This alias must
# not include NumPy types or `np.dtype`. If it did, a call with such a dtype that fails the precise
# overload would match the `Any` overload, and the mistake would go unreported.
UntypedDtype = (
    str | list[Any] | tuple[Any, Any] | Mapping[str, object] | _HasDtype | _HasNumpyDtype | None
)
AnyDtype = DTypeLike | UntypedDtype  # for the implementation of such overloads

MAX_DIMENSIONS = 32


def checked_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        checked: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError) as error:
        raise DtypeError(f"{dtype!r} is not a NumPy dtype") from error
    if checked.hasobject or checked.kind == "T":
        raise DtypeError(f"the dtype {checked} holds references to objects, which a GPU cannot use")
    if not checked.itemsize or checked.subdtype:
        raise DtypeError(f"the dtype {checked} is not one element of a fixed size")
    return checked


def _sizes(shape: Any) -> tuple[int, ...]:
    try:
        return tuple(map(index, shape)) if np.iterable(shape) else (index(shape),)
    except TypeError as error:
        raise ArgumentError(f"a shape is an integer or a tuple of them, not {shape!r}") from error


def checked_shape(shape: Any, dtype: np.dtype[Any]) -> tuple[int, ...]:
    sizes = _sizes(shape)
    if len(sizes) > MAX_DIMENSIONS:
        raise ShapeError(f"a buffer has at most {MAX_DIMENSIONS} dimensions, not {len(sizes)}")
    if any(size < 0 for size in sizes):
        raise ShapeError(f"the shape {sizes} has a negative size")
    if prod(filter(None, sizes)) * dtype.itemsize > sys.maxsize:
        raise ShapeError(f"the shape {sizes} of {dtype} has more bytes than can be addressed")
    return sizes


def checked_shape_and_dtype(shape: Any, dtype: AnyDtype) -> tuple[tuple[int, ...], np.dtype[Any]]:
    dtype = checked_dtype(dtype)
    return checked_shape(shape, dtype), dtype


def shape_and_dtype_of(other: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return the shape and the dtype of a buffer or an array, without reading its elements."""
    if not (hasattr(other, "shape") and hasattr(other, "dtype")):
        raise ArgumentError(f"expected a buffer or an array, not {type(other).__name__}")
    return checked_shape_and_dtype(other.shape, other.dtype)


def reshaped(old: tuple[int, ...], given: tuple[Any, ...], dtype: np.dtype[Any]) -> tuple[int, ...]:
    """Return the shape that `reshape(*given)` asks for, with any size of -1 worked out."""
    asked = sizes = _sizes(given[0] if len(given) == 1 else given)
    if sizes.count(-1) > 1:
        raise ShapeError(f"only one size can be -1, and the shape {asked} has more")
    if -1 in sizes:
        missing = prod(old) // max(abs(prod(sizes)), 1)
        sizes = tuple(missing if size == -1 else size for size in sizes)
    if prod(checked_shape(sizes, dtype)) != prod(old):
        raise ShapeError(f"cannot reshape the {prod(old)} elements of shape {old} into {asked}")
    return sizes


def viewed(
    shape: tuple[int, ...], old: np.dtype[Any], new: np.dtype[Any], address: int
) -> tuple[int, ...]:
    """Return the shape that elements of `old` at `address` have when they are seen as `new`."""
    if address % new.alignment and prod(shape):
        raise LayoutError(
            f"a view as {new} has to start at a multiple of {new.alignment} bytes, and this slice "
            f"starts {address % new.alignment} past one"
        )
    if new.itemsize == old.itemsize:
        return shape
    row_bytes = prod(shape[-1:]) * old.itemsize
    if not shape or row_bytes % new.itemsize:
        raise ShapeError(
            f"cannot view shape {shape} of {old} as {new}: it needs a last axis whose bytes are a "
            f"multiple of {new.itemsize}"
        )
    return (*shape[:-1], row_bytes // new.itemsize)


def packed_strides(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, ...]:
    """Return the strides of a contiguous array in C order."""
    return tuple(prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))


def as_array(data: object, dtype: AnyDtype) -> NDArray[Any]:
    """Return `data` as a C-contiguous array, and check a host read of any tracked memory in it."""
    call = CallArguments()
    plain = call.unwrap(data)
    check(call.touches)
    wanted = None if dtype is None else checked_dtype(dtype)
    try:
        array = np.asarray(plain, wanted, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        if isinstance(error, ArgumentError):
            raise
        raise DtypeError(f"the data cannot be made into an array: {error}") from error
    if wanted is None:
        checked_dtype(array.dtype)
    return array
