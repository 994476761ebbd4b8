"""Page-locked memory on the host."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, overload

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..errors import ArgumentError, LayoutError, PageableMemoryError, UsageError
from ..runtime import contexts, operands, twins
from ..runtime.contexts import Lease
from ..tracking import Action, Mode, Place
from . import layouts, touches
from .buffers import Owner, T
from .dispatch import Checked
from .layouts import Description, Shape
from .storage import Storage
from .tracked import TrackedArray, track

S = TypeVar("S", bound=np.generic)


class HostBuffer(Checked, Owner[T], NDArrayOperatorsMixin):
    """An array in page-locked memory, which is what an async copy needs on the host.

    Index it, or hand it to NumPy, as you would an array; each access is checked. A slice is a
    `HostBuffer` too. For ndarray's methods, use `array`.
    """

    _view: TrackedArray | None
    _is_slice = False

    @overload
    @staticmethod
    def empty(shape: Shape, dtype: type[S] | np.dtype[S]) -> HostBuffer[S]: ...
    @overload
    @staticmethod
    def empty(shape: Shape, dtype: Description) -> HostBuffer[Any]: ...
    @staticmethod
    def empty(shape: Shape, dtype: DTypeLike) -> HostBuffer[Any]:
        dtype = layouts.checked_dtype(dtype)
        shape = layouts.checked_shape(shape, dtype)
        context = contexts.current()
        inner = context.call(context.backend.plain["pagelocked_empty"], shape, dtype)
        allocation = twins.register(inner.base, twins.new_host_allocation(inner, Place.PAGE_LOCKED))
        return _whole(inner, Storage(inner, context, allocation))

    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: type[S] | np.dtype[S]) -> HostBuffer[S]: ...
    @overload
    @staticmethod
    def zeros(shape: Shape, dtype: Description) -> HostBuffer[Any]: ...
    @staticmethod
    def zeros(shape: Shape, dtype: DTypeLike) -> HostBuffer[Any]:
        buffer = HostBuffer.empty(shape, layouts.checked_dtype(dtype))
        buffer.inner.reshape(-1).view(np.uint8).fill(0)
        return buffer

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
        buffer = HostBuffer.empty(array.shape, array.dtype)
        buffer.inner[...] = array
        return buffer

    @staticmethod
    def adopt(array: NDArray[S]) -> HostBuffer[S]:
        """Wrap one of PyCUDA's page-locked arrays, or a view of one, with no copy."""
        if not isinstance(array, np.ndarray):
            raise ArgumentError(f"expected a page-locked array, not {type(array).__name__}")
        layouts.checked_dtype(array.dtype)
        if not array.flags.c_contiguous:
            raise LayoutError("only a contiguous array in C order can be adopted")
        context = contexts.current()
        allocation = twins.adopt_host(array)
        if allocation is None or allocation.place is not Place.PAGE_LOCKED:
            raise PageableMemoryError(
                "this array is not in page-locked memory that PyCUDA allocated. "
                "HostBuffer.from_array(array) makes a page-locked copy."
            )
        return _whole(array, Storage(array, context, allocation, adopted=operands.region_of(array)))

    @property
    def array(self) -> NDArray[T]:
        """An ndarray view of the buffer, which checks each access to it."""
        return self._tracked().view()

    @property
    def inner(self) -> NDArray[T]:
        """PyCUDA's page-locked array, or for a slice a view of it. Access to it is not checked."""
        inner: NDArray[T] = self._storage.lease().inner
        return self._for_driver() if self._is_slice else inner

    def to_array(self) -> NDArray[T]:
        """A copy, in an ordinary array."""
        return self._tracked().copy()

    def fill(self, value: object) -> None:
        """Set every element to `value`."""
        self._tracked(Mode.WRITE).fill(value)

    def _free(self, action: Action, defer: bool = False) -> None:
        self._require_whole()
        super()._free(action, defer)
        self._view = None

    def __enter__(self) -> HostBuffer[T]:
        self._require_whole()
        return super().__enter__()

    def _require_whole(self) -> None:
        if self._is_slice:
            raise UsageError("a slice cannot be freed; free the buffer that it was cut from")

    def __len__(self) -> int:
        return layouts.length(self._shape)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._tracked())

    @overload
    def __getitem__(self, key: slice) -> HostBuffer[T]: ...
    @overload
    def __getitem__(self, key: object) -> Any: ...
    def __getitem__(self, key: Any) -> Any:
        view = self._tracked()[key]
        if not isinstance(key, slice):
            return view
        part = _around(view, self._storage)
        part._is_slice = True
        return part

    def __setitem__(self, key: Any, value: object) -> None:
        self._tracked(Mode.WRITE)[key] = value

    def __bool__(self) -> bool:
        return bool(self._tracked())

    def __int__(self) -> int:
        return int(self._tracked())

    def __float__(self) -> float:
        return float(self._tracked())

    def __contains__(self, value: object) -> bool:
        return value in self._tracked()

    # Unlike the other operators, these two also compare structured arrays, which no ufunc does.
    def __eq__(self, other: object) -> Any:
        return self._tracked() == (other.array if isinstance(other, HostBuffer) else other)

    def __ne__(self, other: object) -> Any:
        return np.logical_not(self == other)

    def __format__(self, spec: str) -> str:
        return format(self._tracked(), spec)

    def __str__(self) -> str:
        return str(self._tracked())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[T]:
        array = self._tracked()
        if copy or (dtype is not None and np.dtype(dtype) != self._dtype):
            if copy is False:
                raise ValueError("a different dtype needs a copy")
            return array.astype(self._dtype if dtype is None else dtype)
        # `np.asarray(host)` reads nothing and `plain[:] = host` reads it all. They look the same.
        touches.check(array._touch(Mode.READ), certain=False)
        return array.view()

    def _tracked(self, mode: Mode = Mode.READ) -> TrackedArray:
        self._storage.require_alive(self._region, mode)
        assert self._view is not None
        return self._view

    def _for_driver(self) -> NDArray[T]:
        assert self._view is not None
        return self._view.view(np.ndarray)


class _Pages:
    """The base of every view of a buffer, so that the memory outlives them all."""

    def __init__(self, lease: Lease, array: NDArray[Any]) -> None:
        self._lease = lease
        address = array.__array_interface__["data"]
        self.__array_interface__ = {"data": address, "shape": (array.nbytes,), "typestr": "|u1"}

    @property
    def base(self) -> Any:
        return self._lease.inner


def _whole(inner: NDArray[Any], storage: Storage) -> HostBuffer[Any]:
    pages = np.asarray(_Pages(storage.lease(), inner))
    array: NDArray[Any] = np.ndarray(inner.shape, inner.dtype, pages)
    return _around(track(array, storage.allocation), storage)


def _around(view: TrackedArray, storage: Storage) -> HostBuffer[Any]:
    buffer: HostBuffer[Any] = HostBuffer._make(
        storage, operands.region_of(view), view.shape, view.dtype
    )
    buffer._view, buffer._is_contiguous = view, view.flags.c_contiguous
    return buffer
