"""The base class of page-locked and managed buffers, which the host can use like arrays."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Generic, SupportsIndex, overload

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike, NDArray
from typing_extensions import Never, Self, TypeVar

from ..._errors import ArgumentError, LayoutError, PageableMemoryError
from ..._ndarray import buffer_protocol, host_accesses, interception, plain_views
from ..._ndarray.full_check import CheckedArray
from ..._ndarray.tracked import TrackedArray, track
from ..._session import operands, registry
from ..._tracking import Action, MemorySpace, Mode
from ..._tracking.downloads import Download
from .. import contexts
from ..contexts import TypedContext
from ..resources import DriverResource
from . import fields, layouts, results
from .base import Buffer, FreeableBuffer, S, T
from .comparisons import BufferComparison
from .layouts import AnyDtype, Shape
from .storage import AdoptedStorage, Storage

# `int` if the buffer is known to have one dimension, so that `buffer[i]` is an element. Otherwise
# `Any`, and `buffer[i]` may be a row. An overload for `Never` is one that only `Any` matches.
ShapeT = TypeVar("ShapeT", bound=int, covariant=True, default=Any)
_OtherIndex = ArrayLike | Sequence[object] | SupportsIndex | EllipsisType | None  # than a slice


class HostAccessible(CheckedArray, FreeableBuffer[T], NDArrayOperatorsMixin, Generic[T, ShapeT]):
    """A buffer that the host can index and pass to NumPy. Each access goes to a `TrackedArray`."""

    _view: TrackedArray | None = None  # for a slice, created at the first access by the host

    @classmethod
    def _whole(cls, inner: NDArray[Any], storage: Storage) -> Self:
        """Make the buffer, not a slice, that covers all of the array `inner`."""
        interception.start()
        buffer_protocol.add_to(cls)
        pages = np.asarray(_ViewBase(storage.resource(), inner))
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
    def _adopt(cls, array: object, space: MemorySpace) -> Self:
        array = array.array if isinstance(array, HostAccessible) else array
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
        return cls._whole(
            array, AdoptedStorage(resource, context, allocation, operands.region_of(array))
        )

    def _filled_from(self, array: NDArray[Any]) -> Self:
        self._unchecked()[...] = array
        return self

    def _zeroed(self) -> Self:
        self._unchecked().reshape(-1).view(np.uint8).fill(0)
        return self

    @property
    def array(self) -> NDArray[T]:
        """An ndarray view of the buffer, which checks each access to it."""
        return self._tracked().view()

    @property
    def inner(self) -> NDArray[T]:
        """The underlying page-locked or managed array, or for a slice a view of that array.

        `adopt` is the way back. The host's accesses through this array are caught only by page
        guards. Unless the hooks are installed, safecopy does not see work that you queue on it
        through PyCUDA, or a free made through PyCUDA.
        """
        plain_views.note_unseen_use(self._storage.allocation)
        return self._unchecked()

    def _unchecked(self) -> NDArray[T]:
        inner: NDArray[T] = self._storage.resource().inner
        return self._tracked().view(np.ndarray) if self._is_slice else inner

    def to_array(self) -> NDArray[T]:
        """Return a copy of the elements, in an ordinary array.

        Raises:
            HazardError: A write to the buffer is in flight.
        """
        return self._tracked().copy()

    def fill(self, value: object) -> None:
        """Set every element to `value`. To fill from an array, write `buffer[...] = array`.

        Raises:
            HazardError: A read or a write of the buffer is in flight.
        """
        self._tracked(Mode.WRITE).fill(value)

    def reshape(self, shape: Shape, /, *more: SupportsIndex) -> Self:
        """Return a view of the same elements with another shape. One size may be -1, as in NumPy.

        Raises:
            ShapeError: The shape has a different number of elements.
            LayoutError: This is a stepped slice.
        """
        sizes = layouts.reshaped(self._shape, (shape, *more), self._dtype)
        view: Self = fields.host_view(self, self._contiguous_array().reshape(sizes))
        return view

    def _viewed(self, dtype: AnyDtype) -> Any:
        array, new = self._contiguous_array(), layouts.checked_dtype(dtype)
        shape = layouts.viewed(self._shape, self._dtype, new, self._region.start)
        return fields.host_view(self, array.reshape(-1).view(np.uint8).view(new).reshape(shape))

    def _contiguous_array(self) -> NDArray[Any]:
        self._storage.require_alive(self._region, Mode.READ)
        if not self._is_contiguous:
            raise LayoutError("a stepped slice has no view with another shape or dtype")
        array: NDArray[Any] = self._array
        return array

    def _result_of(self, download: Download) -> Any:
        """Return what a wait for `download`, a copy into this buffer, gives the program."""
        if (downloads := self._allocation.history.downloads) is not None:
            downloads.deliver(download)
        return results.after_overwrites(self, download) if download.overwrites else self

    def _free(self, action: Action, defer: bool = False) -> None:
        super()._free(action, defer)
        self._view = self._root = self._array = None

    def __len__(self) -> int:
        return fields.length(self)

    @overload
    def __iter__(self: HostAccessible[S, Never]) -> Iterator[Any]: ...
    @overload
    def __iter__(self: HostAccessible[S, int]) -> Iterator[S]: ...
    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self))) if self.ndim > 1 else iter(self._tracked())

    @overload
    def __getitem__(self, key: slice) -> Self: ...
    @overload
    def __getitem__(self: HostAccessible[S, Never], key: int | np.integer[Any]) -> Any: ...
    @overload
    def __getitem__(self: HostAccessible[S, int], key: int | np.integer[Any]) -> S: ...
    @overload
    def __getitem__(self, key: _OtherIndex) -> Any: ...
    def __getitem__(self, key: Any) -> Any:
        """Return a buffer over the same memory for a slice or a row, and otherwise `array[key]`."""
        if type(key) is slice or fields.is_row(self, key):
            return fields.host_rows(self, key)
        return self._tracked()[key]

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

    def __eq__(self, other: object) -> Any:
        if isinstance(other, HostAccessible):
            return BufferComparison(operator.eq, self, other, Buffer.__eq__(self, other))
        if other is None or isinstance(other, Buffer):
            return False
        # The mixin would call a ufunc, which cannot compare structured arrays.
        return self._tracked() == other

    def __ne__(self, other: object) -> Any:
        if isinstance(other, HostAccessible):
            return BufferComparison(operator.ne, self, other, not Buffer.__eq__(self, other))
        return other is None or isinstance(other, Buffer) or self._tracked() != other

    def __hash__(self) -> int:
        return Buffer.__hash__(self)

    def __buffer__(self, flags: int, /) -> memoryview:
        """Export the bytes. `file.readinto(host)` and `file.write(host)` are checked."""
        return memoryview(buffer_protocol.checked_array(self, flags))

    if not TYPE_CHECKING:  # hidden, so that a type checker still rejects a misspelt name

        def __getattr__(self, name):
            if name.startswith("_") or hasattr(type(self), name) or not hasattr(np.ndarray, name):
                return object.__getattribute__(self, name)  # raises Python's own error
            return getattr(self._tracked(), name)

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
        # The call was not intercepted. NumPy calls this method in the same way whether it will read
        # all the elements or only make a view, so any of the elements may be read, or none.
        host_accesses.check(array._touch(Mode.READ, elements=host_accesses.Share.ANY))
        return array.view()

    def _tracked(self, mode: Mode = Mode.READ) -> TrackedArray:
        """Return the buffer's tracked array. If the buffer is freed, report an access in `mode`."""
        self._storage.require_alive(self._region, mode)
        if self._view is None:
            self._view = self._root._track(self._array)
        return self._view


class _ViewBase:
    """The `base` of every view of a buffer, which keeps the memory alive while a view exists."""

    def __init__(self, resource: DriverResource, array: NDArray[Any]) -> None:
        self._resource = resource
        address = array.__array_interface__["data"]
        self.__array_interface__ = {"data": address, "shape": (array.nbytes,), "typestr": "|u1"}

    @property
    def base(self) -> Any:
        return self._resource.inner
