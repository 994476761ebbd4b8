"""What page-locked and managed buffers share: the host can index them, and hand them to NumPy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, overload

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray
from typing_extensions import Self

from ..._errors import ArgumentError, LayoutError, PageableMemoryError
from ..._ndarray import host_accesses
from ..._ndarray.full_check import CheckedArray
from ..._ndarray.tracked import TrackedArray, track
from ..._session import operands, registry
from ..._tracking import Action, MemorySpace, Mode
from .. import contexts
from ..contexts import TypedContext
from ..resources import DriverResource
from . import fields, layouts
from .base import FreeableBuffer, T
from .storage import Adopted, Storage


class HostAccessible(CheckedArray, FreeableBuffer[T], NDArrayOperatorsMixin):
    _view: TrackedArray | None = None  # which a slice makes only when the host uses it

    @classmethod
    def _whole(cls, inner: NDArray[Any], storage: Storage) -> Self:
        pages = np.asarray(_Pages(storage.resource(), inner))
        array: NDArray[Any] = np.ndarray(inner.shape, inner.dtype, pages)
        buffer = cls._make(storage, operands.region_of(array), array.shape, array.dtype)
        buffer._view = buffer._root = view = track(array, storage.allocation)
        buffer._array = view.view(np.ndarray)
        return buffer

    @classmethod
    def _owning(
        cls, inner: NDArray[Any], owner: object, context: TypedContext, space: MemorySpace
    ) -> Self:
        """Make a buffer for the new PyCUDA array `inner`, whose memory is held by `owner`."""
        allocation = registry.register(owner, registry.new_host_allocation(inner, space))
        return cls._whole(inner, Storage(inner, context, allocation))

    @classmethod
    def _adopt(cls, array: NDArray[Any], space: MemorySpace) -> Self:
        kind = "managed" if space is MemorySpace.MANAGED else "page-locked"
        if not isinstance(array, np.ndarray):
            raise ArgumentError(f"expected a {kind} array, not {type(array).__name__}")
        layouts.checked_dtype(array.dtype)
        if not array.flags.c_contiguous:
            raise LayoutError("only a contiguous array in C order can be adopted")
        context = contexts.current()
        allocation = registry.allocation_of(array) or registry.adopt_host(array)
        if allocation is None or allocation.space is not space:
            raise PageableMemoryError(
                f"this array is not in {kind} memory that PyCUDA allocated. "
                f"{cls.__name__}.from_array(array) makes a {kind} copy."
            )
        resource = DriverResource(array, context, allocation)
        return cls._whole(array, Adopted(resource, context, allocation, operands.region_of(array)))

    def _filled_from(self, array: NDArray[Any]) -> Self:
        self.inner[...] = array
        return self

    def _zeroed(self) -> Self:
        self.inner.reshape(-1).view(np.uint8).fill(0)
        return self

    @property
    def array(self) -> NDArray[T]:
        """An ndarray view of the buffer, which checks each access to it."""
        return self._tracked().view()

    @property
    def inner(self) -> NDArray[T]:
        """PyCUDA's array, or for a slice a view of it. Access to it is not checked."""
        inner: NDArray[T] = self._storage.resource().inner
        return self._tracked().view(np.ndarray) if self._is_slice else inner

    def to_array(self) -> NDArray[T]:
        """A copy, in an ordinary array."""
        return self._tracked().copy()

    def fill(self, value: object) -> None:
        """Set every element to `value`."""
        self._tracked(Mode.WRITE).fill(value)

    def _free(self, action: Action, defer: bool = False) -> None:
        super()._free(action, defer)
        self._view = self._root = self._array = None

    def __len__(self) -> int:
        return fields.length(self)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._tracked())

    @overload
    def __getitem__(self, key: slice) -> Self: ...
    @overload
    def __getitem__(self, key: object) -> Any: ...
    def __getitem__(self, key: Any) -> Any:
        return fields.host_slice(self, key) if type(key) is slice else self._tracked()[key]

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
        return self._tracked() == (other.array if isinstance(other, HostAccessible) else other)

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
        host_accesses.check(array._touch(Mode.READ, elements=host_accesses.Share.ANY))
        return array.view()

    def _tracked(self, mode: Mode = Mode.READ) -> TrackedArray:
        self._storage.require_alive(self._region, mode)
        if self._view is None:
            self._view = self._root._track(self._array)
        return self._view


class _Pages:
    """The base of every view of a buffer, so that the memory outlives them all."""

    def __init__(self, resource: DriverResource, array: NDArray[Any]) -> None:
        self._resource = resource
        address = array.__array_interface__["data"]
        self.__array_interface__ = {"data": address, "shape": (array.nbytes,), "typestr": "|u1"}

    @property
    def base(self) -> Any:
        return self._resource.inner
