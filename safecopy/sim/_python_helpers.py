"""The parts of `pycuda.driver` that PyCUDA writes in Python rather than C++.

Like PyCUDA's versions, these look up the driver's functions in the `pycuda.driver` module, so their
calls go through any hooks that are installed there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._memory import DeviceAllocation, Shape

driver: Any = None  # the simulator's `pycuda.driver`, which assigns itself here on import


def _variants_of(empty: str) -> tuple[Callable[..., NDArray[Any]], ...]:
    """Return `zeros`, `empty_like` and `zeros_like` for the `*_empty` function with this name."""

    def zeros(shape: Shape, dtype: DTypeLike, *args: Any, **kwargs: Any) -> NDArray[Any]:
        array: NDArray[Any] = getattr(driver, empty)(shape, dtype, *args, **kwargs)
        array.fill(0)
        return array

    def empty_like(array: NDArray[Any], *args: Any, **kwargs: Any) -> Any:
        return getattr(driver, empty)(array.shape, array.dtype, _order(array), *args, **kwargs)

    def zeros_like(array: NDArray[Any], *args: Any, **kwargs: Any) -> NDArray[Any]:
        return zeros(array.shape, array.dtype, _order(array), *args, **kwargs)

    return zeros, empty_like, zeros_like


def _order(array: NDArray[Any]) -> str:
    if not array.flags.forc:
        raise ValueError("could not detect array order")
    return "C" if array.flags.c_contiguous else "F"


pagelocked_zeros, pagelocked_empty_like, pagelocked_zeros_like = _variants_of("pagelocked_empty")
managed_zeros, managed_empty_like, managed_zeros_like = _variants_of("managed_empty")
aligned_zeros, aligned_empty_like, aligned_zeros_like = _variants_of("aligned_empty")


def mem_alloc_like(ary: NDArray[Any]) -> DeviceAllocation:
    allocation: DeviceAllocation = driver.mem_alloc(ary.nbytes)
    return allocation


def to_device(bf_obj: Any) -> DeviceAllocation:
    data = np.frombuffer(bytes(memoryview(bf_obj)), np.uint8)
    allocation = mem_alloc_like(data)
    driver.memcpy_htod(allocation, data)
    return allocation


def from_device(devptr: Any, shape: Any, dtype: DTypeLike, order: Any = "C") -> NDArray[Any]:
    array = np.empty(shape, dtype, order)
    driver.memcpy_dtoh(array, devptr)
    return array


def from_device_like(devptr: Any, other_ary: NDArray[Any]) -> NDArray[Any]:
    order = "F" if other_ary.flags.fnc else "C"
    return from_device(devptr, other_ary.shape, other_ary.dtype, order)


class ArgumentHandler:
    """The base of `In` and `Out`. They copy in the default stream, whatever the launch's stream."""

    def __init__(self, ary: NDArray[Any]) -> None:
        self.array = ary
        self.dev_alloc: DeviceAllocation | None = None

    def get_device_alloc(self) -> DeviceAllocation:
        self.dev_alloc = self.dev_alloc or mem_alloc_like(self.array)
        return self.dev_alloc


class In(ArgumentHandler):
    def pre_call(self, stream: object) -> None:
        driver.memcpy_htod(self.get_device_alloc(), self.array)


class Out(ArgumentHandler):
    def post_call(self, stream: object) -> None:
        driver.memcpy_dtoh(self.array, self.get_device_alloc())


class InOut(In, Out):
    pass
