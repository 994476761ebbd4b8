"""Finds the offset and the size of each kernel argument in the block that the driver is given."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._cuda.backend import Backend
from ..._kernels.modules import KernelInfo
from ..._ptx.syntax import arguments
from ..._ptx.syntax.arguments import MAX_PORTABLE_ALIGNMENT, Layout

_NON_BLOCKING = 1


def compiled_layout(backend: Backend, function: Any, kernel_info: KernelInfo) -> Layout | None:
    """Return the kernel's parameter layout from its PTX, or else from the driver, or else None."""
    parameters = kernel_info.module.parameters_of(kernel_info.symbol)
    if parameters is not None and (backend.simulated or arguments.is_portable(parameters)):
        return arguments.ptx_layout(parameters)
    stream, one = backend.driver.Stream(_NON_BLOCKING), (1, 1, 1)
    launch = partial(backend.unhooked["Function._launch_kernel"], function, one, one)
    return backend.queries.parameter_layout(
        backend.unhooked["Stream.handle"](stream), lambda packed: launch(packed, 0, stream)
    )


def assumed_layout(values: Sequence[np.generic]) -> tuple[Layout, int | None]:
    """Guess a layout from the values alone. Also return the first position whose offset is unsure.

    The dtype of a struct or a complex number does not tell how its C type is aligned: `float2` is
    aligned to 8 bytes, and `pycuda::complex<float>` to 4. But an alignment is a power of two that
    divides the size. So if the greatest such alignment needs no padding, no smaller one does, and
    the offset is certain.
    """
    alignments = [each.nbytes & -each.nbytes or 1 for each in values]
    layout = arguments.lay_out(zip((each.nbytes for each in values), alignments, strict=True))
    for position, value in enumerate(values):
        is_padded = position > 0 and layout[position].start > layout[position - 1].stop
        is_overaligned = alignments[position] > MAX_PORTABLE_ALIGNMENT
        if value.dtype.kind in "cV" and (is_padded or is_overaligned or not value.nbytes):
            return layout, position
    return layout, None
