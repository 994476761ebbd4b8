"""The hook on `Function._launch_kernel`, through which PyCUDA makes every launch."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from .._errors import ArgumentError
from .._kernels import modules
from .._kernels.footprints import Footprint, Size
from .._ptx.syntax.arguments import offsets, prepared_layout
from .._session import operands
from .._session.operands import Operand
from .._submit import operations
from .._submit.ordering import Arguments
from .._tracking import Mode, Region
from . import Call
from .streams import checked_stream_state


def _prepared_offsets(function: Any) -> tuple[int, ...]:
    """Return the byte offset of each argument of a prepared function, or () if it is not one."""
    with suppress(AttributeError, TypeError):
        _, layout = prepared_layout(function.arg_format)
        return offsets(layout)
    return ()


def launch(original: Call) -> Call:
    def hook(
        function: Any, grid: Any, block: Any, packed: Any, shared: Any, stream: Any, /
    ) -> None:
        arguments: Arguments = function, grid, block, packed, shared, stream
        stream_state = checked_stream_state(stream)
        grid_size, block_size = _size(grid), _size(block)
        if stream_state is None or not (grid_size[0] and block_size[0]):
            # The hooks are uninstalled, or PyCUDA will reject the stream or a size (0 here).
            original(*arguments)
            return
        kernel_info = modules.kernel_info_of(function)
        data = packed if isinstance(packed, bytes) else bytes(packed)
        if kernel_info.offsets is None:
            kernel_info.offsets = _prepared_offsets(function)
        # A declared pointer is checked as declared, and is left out of the inferred footprint.
        uses: list[tuple[Operand, Mode]] = []
        # By its offset in `data`, None for each pointer that `Footprint` is to leave out.
        extents: dict[int, Region | None] = {}
        for position, mode in kernel_info.declared().items():
            offset = _offset_of(position, kernel_info)
            if address := int.from_bytes(data[offset : offset + 8], "little"):
                extents[offset] = None
                if mode is not None:  # None means that it is declared as not accessed
                    uses.append((operands.to_end_of_allocation(address), mode))
        footprint = Footprint(kernel_info, grid_size, block_size, data, extents)
        operations.launch(kernel_info.noun, stream_state, uses, original, footprint, arguments)

    return hook


def _size(size: Any) -> Size:
    """Return a grid or block size in three dimensions. The first is 0 if the size is invalid."""
    if isinstance(size, list):
        size = tuple(size)
    if not isinstance(size, tuple) or len(size) > 3:
        return 0, 0, 0
    x, y, z = _dimension(size, 0), _dimension(size, 1), _dimension(size, 2)
    return x if y and z else 0, y, z


def _dimension(size: tuple[Any, ...], axis: int) -> int:
    """Return a grid's or block's length on one axis: 1 if it is left out, 0 if it is invalid."""
    if axis >= len(size):
        return 1
    given = size[axis]
    length = given if isinstance(given, int) else int(given) if isinstance(given, np.integer) else 0
    return length if 0 < length < 1 << 32 else 0


def _offset_of(position: int, kernel_info: modules.KernelInfo) -> int:
    """Return the byte offset of a declared parameter among the packed arguments."""
    starts = kernel_info.offsets or ()
    if position >= len(starts):
        raise ArgumentError(
            f"parameter {position} of {kernel_info.noun} is declared, but it takes {len(starts)}"
        )
    return starts[position]
