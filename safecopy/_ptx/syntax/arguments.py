"""Lays out a kernel's arguments in the packed buffer that a launch passes to the driver."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .parser import PtxModule, PtxParameter, UnsupportedPtxError, read_parameters

Value = np.generic | NDArray[Any]
Layout = tuple[range, ...]  # the range of bytes that each argument occupies in the buffer

# ptxas aligns a parameter within constant memory, where the buffer starts at a multiple of 16 that
# depends on the GPU. So PTX does not determine the offset of a parameter with a greater alignment.
MAX_PORTABLE_ALIGNMENT = 16


def lay_out(fields: Iterable[tuple[int, int]]) -> Layout:
    """Lay out (size, alignment) fields as C lays out the members of a struct."""
    layout, end = [], 0
    for size, alignment in fields:
        start = end + -end % alignment  # `end`, rounded up
        end = start + size
        layout.append(range(start, end))
    return tuple(layout)


def offsets(layout: Layout) -> tuple[int, ...]:
    return tuple(field.start for field in layout)


def pack(values: Sequence[Value], layout: Layout) -> bytes:
    packed = b""
    for value, field in zip(values, layout, strict=True):
        packed = packed.ljust(field.start, b"\0") + value.tobytes()
    return packed


def parameters_in(ptx: PtxModule, kernel: str) -> list[PtxParameter] | None:
    """Return a kernel's parameters, or None if it is missing or they cannot be parsed."""
    function = ptx.functions.get(kernel)
    try:
        return read_parameters(function.parameters) if function else None
    except UnsupportedPtxError:
        return None


def ptx_layout(parameters: Iterable[PtxParameter]) -> Layout:
    return lay_out((each.size, each.alignment) for each in parameters)


def is_portable(parameters: Iterable[PtxParameter]) -> bool:
    """Return whether `ptx_layout` is correct for these parameters on every GPU."""
    return all(each.alignment <= MAX_PORTABLE_ALIGNMENT for each in parameters)


def pycuda_layout(values: Iterable[Value]) -> Layout:
    """Return PyCUDA's layout for a direct call. PyCUDA does not align structs or arrays."""
    return lay_out(
        (each.nbytes, _pycuda_alignment(each.dtype) if isinstance(each, np.number) else 1)
        for each in values
    )


def prepared_layout(arg_format: str) -> tuple[list[np.dtype[Any]], Layout]:
    """Return the dtypes and layout of a prepared call's arguments, from its `struct` format."""
    dtypes, layout, end = [], [], 0
    for digits, code in re.findall(r"(\d*)([^\s@])", arg_format):
        count = int(digits or 1)
        if code == "x":  # padding
            end += count
            continue
        if code in "sp":  # one string of `count` bytes
            code, count = f"V{count}", 1
        dtype = np.dtype({"n": "p", "N": "P"}.get(code, code))  # NumPy 1 lacks n and N
        end += -end % _pycuda_alignment(dtype)
        for _ in range(count):
            dtypes.append(dtype)
            layout.append(range(end, end + dtype.itemsize))
            end += dtype.itemsize
    return dtypes, tuple(layout)


def _pycuda_alignment(dtype: np.dtype[Any]) -> int:
    """Return a scalar's alignment. PyCUDA aligns a complex number as it does the real part."""
    return dtype.itemsize // 2 if dtype.kind == "c" else dtype.alignment
