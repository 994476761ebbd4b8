"""Hooks on launches."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..ptx.arguments import offsets, prepared_layout
from ..runtime import modules, operands, operations
from ..runtime.footprints import Footprint
from ..runtime.operands import Operand
from ..tracking import Mode
from . import Call
from .ordering import timeline_for
from .repeats import wish_for


def _prepared_offsets(function: Any) -> tuple[int, ...]:
    with suppress(AttributeError, TypeError):
        return offsets(prepared_layout(function.arg_format)[1])
    return ()


def launch(original: Call) -> Call:
    def hook(
        function: Any, grid: Any, block: Any, packed: Any, shared: Any, stream: Any, /
    ) -> None:
        call = partial(original, function, grid, block, packed, shared, stream)
        timeline, sizes = timeline_for(stream), (_sizes(grid), _sizes(block))
        if timeline is None or not all(sizes):
            call()  # which PyCUDA refuses
            return
        profile, data = modules.profile_of(function), bytes(packed)
        if profile.offsets is None:
            profile.offsets = _prepared_offsets(function)
        declared = _declared(profile, data)
        uses = [(operand, mode) for operand, mode in declared.values() if mode]
        footprint = Footprint.of(profile, *sizes, data, dict.fromkeys(declared))
        wish = wish_for("Function._launch_kernel", function, grid, block, packed, shared, stream)
        operations.launch(profile.noun, timeline, uses, call, footprint, wish)

    return hook


def _sizes(size: Any) -> tuple[int, ...]:
    is_valid = isinstance(size, tuple | list) and len(size) <= 3
    if is_valid and all(isinstance(each, int | np.integer) and 0 < each < 1 << 32 for each in size):
        return tuple(map(int, size)) or (1,)
    return ()


def _declared(profile: modules.Profile, packed: bytes) -> dict[int, tuple[Operand, Mode | None]]:
    uses, starts = {}, profile.offsets or ()
    for position, mode in profile.declared().items():
        if position >= len(starts):
            raise ArgumentError(
                f"parameter {position} of {profile.noun} is declared, but it takes {len(starts)}"
            )
        address = int.from_bytes(packed[starts[position] :][:8], "little")
        if address:
            uses[starts[position]] = operands.from_pointer_on(address), mode
    return uses
