"""Checks the shapes, dtypes and values that buffers are made from."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from math import prod
from operator import index
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._errors import ArgumentError, DtypeError, ShapeError
from ..._ndarray.full_check import CallArguments
from ..._ndarray.host_accesses import check

Shape = SupportsIndex | Sequence[SupportsIndex]
# A dtype given as a string or a list of fields, from which a type checker cannot infer the scalar
# type. This alias must not include NumPy types or `np.dtype`. If it did, a call with such a dtype
# that fails the precise overload would match the `Any` overload, and the mistake would go
# unreported.
UntypedDtype = str | list[Any]

MAX_DIMENSIONS = 32


def checked_dtype(dtype: DTypeLike | None) -> np.dtype[Any]:
    try:
        checked = np.dtype(dtype)
    except (TypeError, ValueError) as error:
        raise DtypeError(f"{dtype!r} is not a NumPy dtype") from error
    if checked.hasobject or checked.kind == "T":
        raise DtypeError(f"the dtype {checked} holds references to objects, which a GPU cannot use")
    if not checked.itemsize or checked.subdtype:
        raise DtypeError(f"the dtype {checked} is not one element of a fixed size")
    return checked


def checked_shape(shape: Any, dtype: np.dtype[Any]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(index, shape)) if np.iterable(shape) else (index(shape),)
    except TypeError as error:
        raise ArgumentError(f"a shape is an integer or a tuple of them, not {shape!r}") from error
    if len(sizes) > MAX_DIMENSIONS:
        raise ShapeError(f"a buffer has at most {MAX_DIMENSIONS} dimensions, not {len(sizes)}")
    if any(size < 0 for size in sizes):
        raise ShapeError(f"the shape {sizes} has a negative size")
    if prod(filter(None, sizes)) * dtype.itemsize > sys.maxsize:
        raise ShapeError(f"the shape {sizes} of {dtype} has more bytes than can be addressed")
    return sizes


def checked_shape_and_dtype(shape: Any, dtype: DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any]]:
    dtype = checked_dtype(dtype)
    return checked_shape(shape, dtype), dtype


def packed_strides(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, ...]:
    """Return the strides of a contiguous array in C order."""
    return tuple(prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))


def as_array(data: object, dtype: DTypeLike | None) -> NDArray[Any]:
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
