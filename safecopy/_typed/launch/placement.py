"""Where each argument of a typed launch goes in the block of bytes that the driver is given."""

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
    """From the kernel's PTX, or else from the driver. None if neither can tell."""
    parameters = kernel_info.module.parameters_of(kernel_info.name)
    if parameters is not None and (backend.simulated or arguments.is_portable(parameters)):
        return arguments.ptx_layout(parameters)
    stream, one = backend.driver.Stream(_NON_BLOCKING), (1, 1, 1)
    launch = partial(backend.unhooked["Function._launch_kernel"], function, one, one)
    return backend.queries.parameter_layout(
        backend.unhooked["Stream.handle"](stream), lambda packed: launch(packed, 0, stream)
    )


def assumed_layout(values: Sequence[np.generic]) -> tuple[Layout, int | None]:
    """A layout from the values alone, and the position of the first whose place is in doubt.

    The dtype of a struct or a complex number does not tell how its C type is aligned: `float2` is
    aligned to 8 bytes, and `pycuda::complex<float>` to 4. But an alignment divides the size, so the
    place is beyond doubt if the greatest such alignment needs no padding.
    """
    alignments = [each.nbytes & -each.nbytes or 1 for each in values]
    layout = arguments.lay_out(zip((each.nbytes for each in values), alignments, strict=True))
    for position, value in enumerate(values):
        is_padded = position > 0 and layout[position].start > layout[position - 1].stop
        is_overaligned = alignments[position] > MAX_PORTABLE_ALIGNMENT
        if value.dtype.kind in "cV" and (is_padded or is_overaligned or not value.nbytes):
            return layout, position
    return layout, None
