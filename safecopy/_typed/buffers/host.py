"""Page-locked memory on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..._errors import ArgumentError, LayoutError, UsageError
from ..._ndarray import padding
from ..._session import operands, registry
from ..._session.state import session
from ..._tracking import MemorySpace
from .. import contexts
from . import layouts
from .base import S, T
from .host_accessible import HostAccessible
from .layouts import Description, Shape
from .storage import Loan


class HostBuffer(HostAccessible[T]):
    """An array in page-locked memory, which is what an async copy needs on the host.

    Index it, or hand it to NumPy, as you would an array; each access is checked. A slice is a
    `HostBuffer` too. For ndarray's methods, use `array`.
    """

    @overload
    @staticmethod
    def empty(shape: Shape, dtype: type[S] | np.dtype[S]) -> HostBuffer[S]: ...
    @overload
    @staticmethod
    def empty(shape: Shape, dtype: Description) -> HostBuffer[Any]: ...
    @staticmethod
    def empty(shape: Shape, dtype: DTypeLike) -> HostBuffer[Any]:
        shape, dtype = layouts.checked_shape_and_dtype(shape, dtype)
        context = contexts.current()
        inner = context.call(
            padding.allocate, context.backend.unhooked["pagelocked_empty"], False, shape, dtype
        )
        return HostBuffer._owning(inner, inner.base, context, MemorySpace.PAGE_LOCKED)

    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: type[S] | np.dtype[S]) -> HostBuffer[S]: ...
    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: Description) -> HostBuffer[Any]: ...
    @staticmethod
    def zeros(shape: Shape, dtype: DTypeLike) -> HostBuffer[Any]:
        return HostBuffer.empty(shape, layouts.checked_dtype(dtype))._zeroed()

    @overload
    @staticmethod
    def from_array(data: NDArray[S] | HostBuffer[S], dtype: None = None) -> HostBuffer[S]: ...
    @overload
    @staticmethod
    def from_array(data: ArrayLike, dtype: type[S] | np.dtype[S]) -> HostBuffer[S]: ...
    @overload
    @staticmethod
    def from_array(data: ArrayLike, dtype: Description) -> HostBuffer[Any]: ...
    @overload
    @staticmethod
    def from_array(data: Sequence[Any], dtype: None = None) -> HostBuffer[Any]: ...
    @staticmethod
    def from_array(data: ArrayLike, dtype: DTypeLike | None = None) -> HostBuffer[Any]:
        """A page-locked copy of an array or a sequence."""
        array = layouts.as_array(data, dtype)
        return HostBuffer.empty(array.shape, array.dtype)._filled_from(array)

    @staticmethod
    def adopt(array: NDArray[S]) -> HostBuffer[S]:
        """Wrap one of PyCUDA's page-locked arrays, or a view of one, with no copy."""
        return HostBuffer._adopt(array, MemorySpace.PAGE_LOCKED)

    @staticmethod
    def register(array: NDArray[S]) -> HostBuffer[S]:
        """Page-lock an ordinary array where it lies. `free()` undoes that, and keeps the data.

        Go through the buffer until then: an access through `array` itself is not checked.
        """
        if not isinstance(array, np.ndarray):
            raise ArgumentError(f"expected an array, not {type(array).__name__}")
        layouts.checked_dtype(array.dtype)
        if not (array.flags.c_contiguous and array.flags.writeable):
            raise LayoutError("only a contiguous, writable array in C order can be registered")
        if not array.size:
            return HostBuffer.empty(array.shape, array.dtype)
        context, start = contexts.current(), operands.region_of(array).start
        extras, kind_at = context.backend.extras, context.backend.queries.memory_type
        if kind_at(start) or kind_at(start + array.nbytes - 1):
            raise UsageError("this array, or a part of it, is page-locked or managed already")
        context.call(extras.register, start, array.nbytes)
        allocation = registry.new_host_allocation(array, MemorySpace.PAGE_LOCKED)
        session.tracker.allocate(allocation)

        def unregister() -> None:
            registry.collected(allocation)
            if kind_at(start):  # this may be the repeat of an interrupted call
                extras.unregister(start)

        return HostBuffer._whole(array, Loan(array, context, allocation, unregister))
