"""The hook on `Function.__call__`, which turns a launch's arguments into a block of bytes."""

from __future__ import annotations

from itertools import repeat
from typing import Any

import numpy as np

from ..ptx.arguments import offsets, pack, pycuda_layout
from ..runtime import backend, modules, operands, operations, twins
from . import Call

MAX_PACKINGS = 4096

_OPTIONS = frozenset(("grid", "block", "stream", "shared"))
_TWIN = repeat("_safecopy")
_POINTER = np.uintp(0)


def pack_arguments(original: Call) -> Call:
    """PyCUDA passes an array by pointer if its own `base` is managed memory, and else by value."""

    def checked(arg: Any) -> Any:
        if not isinstance(arg, np.ndarray):
            return arg
        managed = backend.get().driver.ManagedAllocation
        if isinstance(arg.base, managed):
            return arg
        # `np.asarray` returns an untracked array as it is, but a tracked one with one more base.
        whole = arg.base if type(arg) is np.ndarray and arg.flags.forc else None
        if (
            isinstance(whole, np.ndarray)
            and isinstance(whole.base, managed)
            and whole.size == arg.size
        ):
            return whole
        operations.host_read(operands.in_buffer(arg))
        return arg

    # To pack takes PyCUDA longer than a check takes us, so a repeated launch wins that back here.
    packings: dict[tuple[Any, ...], bytes | None] = {}

    def hook(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            key: Any = (kwargs["block"], *map(getattr, args, _TWIN, args), *map(type, args))
            packed = packings.get(key)
        except (KeyError, TypeError):
            key = packed = None
        if not packed:
            args = tuple(map(checked, args))
        profile = modules.profile_of(function)
        if profile.offsets is None or len(profile.offsets) != len(args):
            profile.offsets = offsets(pycuda_layout(map(_as_packed, args)))
        if packed and kwargs.keys() <= _OPTIONS:
            option = kwargs.get
            grid, block = option("grid", (1, 1)), kwargs["block"]
            return function._launch_kernel(
                grid, block, packed, option("shared", 0), option("stream")
            )
        result = original(function, *args, **kwargs)
        if key and all(map(_is_constant, args)):
            if len(packings) >= MAX_PACKINGS:
                packings.clear()
            packings[key] = _packed(args) if key in packings else None  # only if it is repeated
        return result

    return hook


def _as_packed(arg: Any) -> Any:
    is_managed = isinstance(getattr(arg, "base", None), backend.get().driver.ManagedAllocation)
    if is_managed or not isinstance(arg, np.generic | np.ndarray):
        return _POINTER
    return arg


def _is_constant(arg: Any) -> bool:
    """Is whatever has its type, and its twin or its value, packed as the same bytes?"""
    if isinstance(arg, np.floating):  # 0.0 equals -0.0, and PyCUDA changes a signalling NaN
        return bool(arg and arg == arg)
    if isinstance(arg, np.integer):
        return True
    driver = backend.get().driver
    is_allocation = type(arg) in (driver.DeviceAllocation, driver.PooledDeviceAllocation)
    return is_allocation and twins.allocation_of(arg) is not None


def _packed(args: tuple[Any, ...]) -> bytes:
    values = [arg if isinstance(arg, np.generic) else np.uintp(int(arg)) for arg in args]
    packed = pack(values, pycuda_layout(values))
    if not backend.get().simulated:
        return packed
    from ..sim.kernels import Arguments

    return Arguments.of(packed, values)
