"""The block of bytes in which a launch passes its arguments."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def pack(values: Iterable[np.generic | NDArray[Any]]) -> bytes:
    """Lay the values out as C lays out the fields of a struct."""
    packed = bytearray()
    for value in values:
        packed += bytes(-len(packed) % _alignment(value.dtype))
        packed += value.tobytes()
    return bytes(packed)


def offsets(values: Iterable[np.generic | NDArray[Any]]) -> tuple[int, ...]:
    """Where `pack` puts each value."""
    starts, end = [], 0
    for value in values:
        starts.append(end + -end % _alignment(value.dtype))
        end = starts[-1] + value.nbytes
    return tuple(starts)


def as_pycuda_aligns(value: np.generic | NDArray[Any]) -> NDArray[Any]:
    """It aligns a complex number as one of its parts, which is how its own C++ type lies."""
    array = np.asarray(value)
    return array.reshape(-1).view(array.real.dtype) if array.dtype.kind == "c" else array


def dtype_of_code(code: str) -> np.dtype[Any]:
    """For a character of a prepared call's format. NumPy 1 lacks those for `size_t` and its kin."""
    return np.dtype({"n": "p", "N": "P"}.get(code, code))


def _alignment(dtype: np.dtype[Any]) -> int:
    if dtype.names:  # NumPy says 1 unless the dtype was made with align=True
        return max(_alignment(dtype[name].base) for name in dtype.names)
    return dtype.itemsize if dtype.kind == "c" else dtype.alignment
