"""Reads and edits the C structs in a DLPack capsule. They are those of dlpack.h, version 1."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p as pointer
from typing import Any

from ..._errors import ArgumentError, DtypeError, UsageError

VERSION = (1, 0)
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13  # values of `DLDeviceType`

_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}  # NumPy's letter for each `DLDataTypeCode`
_TYPESTRS = "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16 b1".split()
_READ_ONLY = 1  # a bit of `flags`

# These prototypes leave the functions of `ctypes.pythonapi`, which other code shares, as they are.
_is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_get_pointer = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    """`DLTensor`, with which the unversioned `DLManagedTensor` starts."""

    _fields_ = (
        *(("data", pointer), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


class _Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("manager", pointer), ("deleter", pointer)),
        *(("flags", c_uint64), ("tensor", Tensor)),
    )


def tensor_in(capsule: object) -> tuple[Tensor, bool]:
    """Return the capsule's tensor, valid while the capsule lives, and whether it is read-only."""
    if _is_valid(capsule, b"dltensor"):
        return Tensor.from_address(_get_pointer(capsule, b"dltensor")), False
    if not _is_valid(capsule, b"dltensor_versioned"):
        raise ArgumentError(f"__dlpack__ should give an unused DLPack capsule, not {capsule!r}")
    managed = _Versioned.from_address(_get_pointer(capsule, b"dltensor_versioned"))
    if managed.major != VERSION[0]:
        raise UsageError(f"the array uses version {managed.major} of DLPack, not {VERSION[0]}")
    return managed.tensor, bool(managed.flags & _READ_ONLY)


class CapsuleArray:
    """Describes a capsule's tensor by `__cuda_array_interface__`, and keeps its memory alive.

    The capsule is never marked as used, so its own destructor calls the producer's deleter.
    """

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule
        tensor, is_read_only = tensor_in(capsule)
        size, axes = tensor.bits // 8, range(tensor.ndim)
        typestr = f"{_KINDS.get(tensor.code)}{size}"
        if typestr not in _TYPESTRS or tensor.lanes != 1 or tensor.bits % 8:
            raise DtypeError(
                f"NumPy has no dtype for DLPack's type code {tensor.code} with {tensor.bits} bits "
                f"and {tensor.lanes} lanes. View the array as integers of that size first."
            )
        self.__cuda_array_interface__: dict[str, Any] = {
            "version": 3,
            "typestr": typestr,
            "shape": tuple(tensor.shape[axis] for axis in axes),
            "strides": [tensor.strides[axis] * size for axis in axes] if tensor.strides else None,
            "data": ((tensor.data or 0) + tensor.byte_offset, is_read_only),
        }
