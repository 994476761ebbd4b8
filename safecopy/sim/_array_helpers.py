"""PyCUDA's functions that create a CUDA array and copy a NumPy array or a `GPUArray` into it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._arrays import Array, ArrayDescriptor3D
from ._constants import array3d_flags, array_format
from ._errors import LogicError
from ._strided_copies import Memcpy3D

_FORMATS = {
    np.dtype(np.float32): array_format.FLOAT,
    **{np.dtype(f"int{bits}"): array_format[f"SIGNED_INT{bits}"] for bits in (8, 16, 32)},
    **{np.dtype(f"uint{bits}"): array_format[f"UNSIGNED_INT{bits}"] for bits in (8, 16, 32)},
}
# CUDA has no format for these types, so PyCUDA stores each element as several 32-bit channels.
_WIDE_TYPES = (np.float64, np.complex64, np.complex128)


def dtype_to_array_format(dtype: DTypeLike) -> array_format:
    if (found := _FORMATS.get(np.dtype(dtype))) is None:
        raise TypeError(f"cannot convert dtype '{dtype}' to array format")
    return found


def matrix_to_array(matrix: NDArray[Any], order: Any, allow_double_hack: bool = False) -> Array:
    in_c_order = _in_c_order(np.asarray(matrix, order=_checked(order.upper())), order)
    height, width = in_c_order.shape
    shape = _shape(matrix.dtype, allow_double_hack and matrix.dtype == np.float64, width, height)
    return _filled(shape, in_c_order, in_c_order.strides[0])


def make_multichannel_2d_array(ndarray: NDArray[Any], order: str) -> Array:
    in_c_order = _in_c_order(ndarray, _checked(order.upper()))
    height, width, channels = in_c_order.shape
    shape = ArrayDescriptor3D(width, height, dtype_to_array_format(ndarray.dtype), channels)
    return _filled(shape, ndarray, in_c_order.strides[0])


def np_to_array(nparray: Any, order: str, allowSurfaceBind: bool = False) -> Array:
    _checked(order)
    if len(nparray.shape) not in (2, 3):
        raise LogicError("only 2 or 3 dimensions can be copied to a CUDA array")
    sizes = map(int, reversed(nparray.shape))
    shape = _shape(nparray.dtype, nparray.dtype in _WIDE_TYPES, *sizes)
    if allowSurfaceBind:
        shape.flags = array3d_flags.SURFACE_LDST | (
            0 if shape.depth else array3d_flags.ARRAY3D_LAYERED
        )
        shape.depth = shape.depth or 1
    return _filled(shape, nparray, nparray.strides[1 if order == "F" else -2])


def gpuarray_to_array(gpuarray: Any, order: str, allowSurfaceBind: bool = False) -> Array:
    return np_to_array(gpuarray, order, allowSurfaceBind)


def _checked(order: Any) -> Any:
    if order not in ("C", "F"):
        raise LogicError("order must be either F or C")
    return order


def _in_c_order(array: NDArray[Any], order: str) -> NDArray[Any]:
    return array if order.upper() == "C" else array.T


def _shape(
    dtype: np.dtype[Any], is_wide: bool, width: int, height: int, depth: int = 0
) -> ArrayDescriptor3D:
    if is_wide:
        return ArrayDescriptor3D(
            width, height, array_format.SIGNED_INT32, dtype.itemsize // 4, depth
        )
    return ArrayDescriptor3D(width, height, dtype_to_array_format(dtype), 1, depth)


def _filled(shape: ArrayDescriptor3D, source: Any, row_bytes: int) -> Array:
    array, copy = Array(shape), Memcpy3D()
    if isinstance(source, np.ndarray):
        copy.set_src_host(source)
    else:
        copy.set_src_device(source.ptr)
    copy.set_dst_array(array)
    copy.width_in_bytes, copy.height, copy.depth = row_bytes, shape.height, shape.depth or 1
    copy()
    return array
