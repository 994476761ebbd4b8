"""The result of `==` or `!=` between two host buffers, which has two uses.

A list, a dictionary or a dataclass takes its truth, and means "is it the same buffer?". That must
not raise while a buffer is in flight. NumPy code, such as `np.mean(a == b)`, takes its elements,
and would get a wrong answer with no error from a plain `bool`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from ..._ndarray.bounds_check import is_safe
from ..._tracking import Mode


class BufferComparison(NDArrayOperatorsMixin):
    """Its truth compares the two buffers themselves. Any use as an array compares elements."""

    def __init__(self, compare: Callable[[Any, Any], Any], one: Any, other: Any, truth: bool):
        self._compare, self._buffers, self._truth = compare, (one, other), truth
        self._elements: NDArray[np.bool_] | None = None
        # The program may change a buffer before it uses the elements, so they are compared now
        # wherever that cannot fail.
        is_alike = one.shape == other.shape and one.dtype == other.dtype
        if is_alike and one._region != other._region and _is_readable(one) and _is_readable(other):
            self._array()

    def _array(self) -> NDArray[np.bool_]:
        if self._elements is None:
            self._elements = np.asarray(self._compare(*(each.array for each in self._buffers)))
            del self._buffers
        return self._elements

    def __bool__(self) -> bool:
        return self._truth

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self._array().astype(dtype or bool, copy=bool(copy))

    def __array_ufunc__(self, ufunc: Any, method: str, /, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = _unwrapped(options["out"])
        if "where" in options:
            (options["where"],) = _unwrapped([options["where"]])
        return getattr(ufunc, method)(*_unwrapped(inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._array(), name)

    def __getitem__(self, key: Any) -> Any:
        return self._array()[key]

    def __len__(self) -> int:
        return len(self._array())

    def __repr__(self) -> str:
        return repr(self._truth if self._elements is None else self._elements)


def _unwrapped(values: Any) -> tuple[Any, ...]:
    return tuple(each._array() if isinstance(each, BufferComparison) else each for each in values)


def _is_readable(buffer: Any) -> bool:
    if buffer._storage.freed or buffer._storage.allocation.freed:
        return False
    return is_safe(buffer._array, buffer._allocation, Mode.READ)
