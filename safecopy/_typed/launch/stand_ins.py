"""Attaches a kernel's Python stand-in to a launch's arguments, for the simulator to call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._tracking import Mode
from ...sim import _arenas, _kernels
from ..buffers.base import Buffer


def attach(
    stand_in: Callable[..., object] | None,
    packed: bytes,
    given: Sequence[Any],
    values: list[Any],
    modes: Mapping[int, Mode | None],
) -> bytes:
    """Return the packed arguments as a bytes subclass that also carries the stand-in's call."""
    launch = _kernels.Arguments.of(packed, values)
    if stand_in:
        arguments = (
            _view(each, modes.get(position))
            if isinstance(each, Buffer)
            else None
            if each is None
            else value.copy()
            for position, (each, value) in enumerate(zip(given, values, strict=True))
        )
        launch.compute = partial(stand_in, *arguments)
    return launch


def _view(buffer: Buffer[Any], mode: Mode | None) -> Any:
    """Return an array over the simulated memory of `buffer`, read-only if it is only read."""
    data = _arenas.bytes_at(buffer._region.start, buffer._region.end - buffer._region.start)
    if mode is Mode.READ:
        data.flags.writeable = False
    return np.ndarray(buffer.shape, buffer.dtype, data, strides=buffer._strides())
