"""The simulator's `pycuda.tools`, which is used only if PyCUDA's own cannot be found."""

from __future__ import annotations

import os
from collections.abc import Callable

from .._contexts import Context, Device
from .._pools import DeviceMemoryPool, PageLockedAllocator, PageLockedMemoryPool, bitlog2
from . import HOW_TO_FETCH

__all__ = [
    "DeviceMemoryPool",
    "PageLockedAllocator",
    "PageLockedMemoryPool",
    "bitlog2",
    "clear_context_caches",
    "make_default_context",
]


def make_default_context(ctx_maker: Callable[[Device], Context] | None = None) -> Context:
    device = Device(int(os.environ.get("CUDA_DEVICE", 0)))
    return ctx_maker(device) if ctx_maker else device.make_context()


def clear_context_caches() -> None:
    """Do nothing: the simulator caches nothing for a context."""


def __getattr__(name: str) -> object:
    if name.startswith("_"):
        raise AttributeError(name)
    raise ImportError(f"pycuda.tools.{name} needs PyCUDA's own Python modules: {HOW_TO_FETCH}.")
