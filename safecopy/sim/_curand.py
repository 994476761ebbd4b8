"""The tables from which `pycuda.curandom` starts its Sobol generators.

The generators themselves are kernels, compiled from cuRAND's headers. The tables come from cuRAND's
library, which hands them out with no GPU.
"""

from __future__ import annotations

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .._ptx.compiler import nvidia_wheels
from .._ptx.compiler.recipes import find_nvcc
from . import _arenas, _errors
from ._constants import direction_vector_set
from ._transfers import buffer_as_array

_LIBRARY = "libcurand.so.10"
_DIMENSIONS = 20_000  # the entries in each table. PyCUDA repeats a table if it needs more.


def get_curand_version() -> tuple[int, int, int]:
    return 10, 40, 0  # how PyCUDA splits the number of CUDA 13.0's cuRAND, which is 10400


def _get_direction_vectors(set: direction_vector_set, dst: Any, count: int) -> None:
    bits = 64 if set.name.endswith("64") else 32
    _copy_table(f"curandGetDirectionVectors{bits}", bits * bits // 8, dst, count, int(set))


def _get_scramble_constants32(dst: Any, count: int) -> None:
    _copy_table("curandGetScrambleConstants32", 4, dst, count)


def _get_scramble_constants64(dst: Any, count: int) -> None:
    _copy_table("curandGetScrambleConstants64", 8, dst, count)


def _copy_table(function: str, entry_size: int, dst: Any, count: int, *arguments: int) -> None:
    destination = buffer_as_array(dst, writable=True).ravel("K").view(np.uint8)
    table, size = ctypes.c_void_p(), count * entry_size
    if not 0 <= size <= destination.size:
        raise _errors.invalid_argument(function)
    if status := _library()[function](ctypes.byref(table), *arguments):
        raise _errors.LogicError(f"{function} failed with status {status}")
    entries = _arenas.bytes_at(table.value or 0, _DIMENSIONS * entry_size)
    destination[:size] = np.resize(entries, size)


@cache
def _library() -> ctypes.PyDLL:
    nvcc = find_nvcc()
    in_toolkit = nvcc and Path(nvcc).resolve().parent.with_name("lib64") / _LIBRARY
    for path in filter(None, [nvidia_wheels.find(f"lib/{_LIBRARY}"), in_toolkit, _LIBRARY]):
        try:
            return ctypes.PyDLL(str(path))
        except OSError:
            continue
    raise _errors.NotSimulatedError(
        f"Sobol generators need cuRAND's {_LIBRARY}: install {nvidia_wheels.EXTRA}"
    )
