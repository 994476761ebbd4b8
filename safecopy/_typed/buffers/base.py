"""What all typed buffers have in common: a dtype, a shape, and the four ways to copy."""

from __future__ import annotations

import sys
from math import prod
from typing import Any, Generic, NoReturn, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from ..._errors import ArgumentError, UsageError
from ..._session.operands import Operand
from ..._submit import captures, operations
from ..._tracking import Action, ActionKind, Allocation, Mode, Region, StreamState
from ..streams.pending import Pending
from ..streams.streams import Stream
from . import copies, fields, layouts
from .fields import BufferFields
from .storage import Storage

T = TypeVar("T", bound=np.generic, covariant=True)
T_contra = TypeVar("T_contra", bound=np.generic, contravariant=True)
S = TypeVar("S", bound=np.generic)  # the scalar type of a buffer that a function makes
B = TypeVar("B")
B_co = TypeVar("B_co", covariant=True)


class BufferOf(Protocol[T_contra, B_co]):
    """Any buffer whose dtype is `T` and whose own class is `B_co`.

    `copy_to_async` must return its argument's exact type, and also require that argument's dtype to
    match. A `TypeVar` cannot have the generic bound `Buffer[T]`, so this protocol does that job.
    """

    def copy_from_async(
        self, source: Buffer[T_contra], stream: Stream | None = None
    ) -> Pending[B_co]: ...


class Buffer(BufferFields, Generic[T]):
    """The base class of every typed buffer. Use `Buffer[T]` to annotate a buffer of any kind.

    Buffers are made by static methods of the subclasses, such as `DeviceBuffer.empty`. Those
    methods return with nothing in flight, and do not wait for your streams. A buffer belongs to the
    current context (see `Device`), and may be used from any thread.

    A buffer is generic in its NumPy dtype, which may be any dtype of a fixed size, structured ones
    too, but not one that holds objects. For a type checker, give the dtype as a NumPy type or an
    `np.dtype`: a string makes `T` be `Any`. `Buffer[np.generic]` accepts a buffer of any dtype. A
    shape is an integer or a tuple, and may have no elements. Every buffer but a `DeviceBox` has a
    `len()`.

    Two buffers are equal if they are the same memory with the same shape and dtype, whatever they
    hold. So a buffer can be in a list, a set or a dataclass, even while it is in flight.

    These rules hold for every copy:

    - Both ends have the same dtype, or `DtypeError` is raised.
    - Both ends have the same shape, or `ShapeError` is raised. A `DeviceBox` matches any shape with
      one element.
    - At least one end is device or managed memory, or `ArgumentError` is raised.
    - Both ends are contiguous or pitched, and the destination is writable, or `LayoutError` is
      raised. A source that is an ordinary array may have any layout.
    - The ends share no bytes, or `OverlapError` is raised.

    Using a buffer after it was freed raises `UseAfterFreeError`, even if the setting `on_hazard` is
    "warn".
    """

    _dtype: np.dtype[T]
    _safecopy: Allocation | None
    _is_box = False

    def __init__(self, *_: NoReturn, **__: NoReturn) -> None:
        raise ArgumentError(f"a {type(self).__name__} is made by one of its class's own methods")

    @classmethod
    def _make(
        cls, storage: Storage, region: Region, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Self:
        buffer: Self = fields.make(cls, storage, region, shape, dtype)
        return buffer

    @property
    def dtype(self) -> np.dtype[T]:
        """The NumPy dtype of the elements."""
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension, as in NumPy."""
        return self._shape

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self._shape)

    @property
    def nbytes(self) -> int:
        """The number of bytes in the elements, without any padding between rows."""
        return self.size * self._dtype.itemsize

    def copy_from(self, source: Buffer[T] | NDArray[T], stream: Stream | None = None) -> None:
        """Copy `source` into this buffer, and then synchronize `stream`.

        Args:
            source: A buffer or an ordinary array, with the same dtype and shape.
            stream: The stream to copy in. None means the default stream.

        Raises:
            HazardError: The copy races with work in flight.
            UsageError: The two ends break one of the rules listed under `Buffer`.
        """
        copies.copy(self, source, stream)

    def copy_to(self, destination: Buffer[T] | NDArray[T], stream: Stream | None = None) -> None:
        """Copy this buffer into `destination`, and then synchronize `stream`.

        Args:
            destination: A buffer or a contiguous ordinary array, with the same dtype and shape.
            stream: The stream to copy in. None means the default stream.

        Raises:
            HazardError: The copy races with work in flight.
            UsageError: The two ends break one of the rules listed under `Buffer`.
        """
        copies.copy(destination, self, stream)

    def copy_from_async(self, source: Buffer[T], stream: Stream | None = None) -> Pending[Self]:
        """Queue a copy of `source` into this buffer.

        Until a wait covers the copy, do not read or write this buffer, write `source`, or free
        either. Work that is ordered after the copy, such as later work in `stream`, may use both.

        Args:
            source: A buffer with the same dtype and shape.
            stream: The stream to copy in. None means the default stream.

        Returns:
            A `Pending` of this buffer.

        Raises:
            HazardError: The copy races with work in flight.
            PageableMemoryError: `source` is an ordinary array.
            UsageError: The two ends break one of the rules listed under `Buffer`.

        Example:
            >>> host, device = sc.HostBuffer.from_array([1, 2]), sc.DeviceBuffer.empty(2, int)
            >>> pending = device.copy_from_async(host, sc.Stream())
            >>> pending.wait().to_array().tolist()
            [1, 2]
        """
        return copies.copy_async(self, source, stream)

    def copy_to_async(
        self, destination: BufferOf[T, B], stream: Stream | None = None
    ) -> Pending[B]:
        """Queue a copy of this buffer into `destination`.

        Until a wait covers the copy, do not read or write `destination`, write this buffer, or free
        either. Work that is ordered after the copy, such as later work in `stream`, may use both.

        Args:
            destination: A buffer with the same dtype and shape.
            stream: The stream to copy in. None means the default stream.

        Returns:
            A `Pending` of `destination`.

        Raises:
            HazardError: The copy races with work in flight.
            PageableMemoryError: `destination` is an ordinary array.
            UsageError: The two ends break one of the rules listed under `Buffer`.

        Example:
            >>> device, host = sc.DeviceBuffer.from_array([1, 2]), sc.HostBuffer.empty(2, int)
            >>> pending = device.copy_to_async(host, sc.Stream())
            >>> print(pending.wait())
            [1 2]
        """
        return copies.copy_async(destination, self, stream)

    def free_when_done(self) -> None:
        """Give up the buffer now, and free its memory once a wait has covered its work.

        This method does not wait, and is never a hazard. Work that is in flight goes on, but any
        new use of the buffer raises `UseAfterFreeError`. If the buffer was freed already, nothing
        happens, so the call suits cleanup code.

        Raises:
            CaptureError: A graph that is being captured uses the buffer.
            UsageError: This is a slice, a row or another view of a buffer.

        Example:
            >>> stream, scratch = sc.Stream(), sc.DeviceBuffer.empty(1024, np.float32)
            >>> pending = scratch.fill_async(0, stream)
            >>> scratch.free_when_done()
            >>> stream.synchronize()  # the memory is freed here
        """
        self._require_whole()
        if not self._storage.freed:
            if not _is_handling_an_exception():
                captures.refuse_free(self._storage.allocation)
            self._free(operations.host_action(), defer=True)

    def _free(self, action: Action, defer: bool = False) -> None:
        self._require_whole()
        (self._storage.free_when_idle if defer else self._storage.free)(action)

    def _require_whole(self) -> None:
        if self._is_slice:
            raise UsageError(
                "a slice or a view cannot be freed; free the buffer that it was made from"
            )

    def _operand(self, mode: Mode, noun: str, stream_state: StreamState) -> Operand:
        return fields.operand(self, mode, noun, stream_state)

    def _strides(self) -> tuple[int, ...]:
        strides = layouts.packed_strides(self._shape, self._dtype)
        return strides if self._pitch is None else (self._pitch, *strides[1:])

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, Buffer):
            return NotImplemented
        return (
            self._storage is other._storage
            and (self._region, self._shape) == (other._region, other._shape)
            and self._dtype == other._dtype
        )

    def __hash__(self) -> int:
        return hash(self._region)

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(f"a {type(self).__name__} cannot be pickled or copied; use .to_array()")

    def __repr__(self) -> str:
        freed = ", freed" if self._storage.freed else ""
        return f"<{type(self).__name__} of {self._dtype}, shape {self._shape}{freed}>"


class FreeableBuffer(Buffer[T]):
    """A buffer that can be freed, by `free()` or at the end of a `with` block."""

    def free(self) -> None:
        """Free the buffer's memory.

        The end of a `with` block on the buffer does the same, and raises the same hazard. But a
        hazard never replaces another exception: while one is passing through a `with` block or a
        `finally`, or is being handled by an `except`, the buffer is freed as by `free_when_done`.
        A buffer that is simply dropped is freed in that way too.

        Page-locked and managed memory goes back to the driver only with its last slice or view, so
        a plain array never dangles. Adopted or wrapped memory stays yours: this method only drops
        the buffer's reference to it.

        Raises:
            FreeInFlightError: Work on the buffer is in flight. A buffer from a `HostPool` may be
                freed in flight.
            DoubleFreeError: The buffer was freed already.
            CaptureError: A graph that is being captured uses the buffer.
            UsageError: This is a slice of another buffer.
        """
        defer = _is_handling_an_exception() and not self._storage.freed
        self._free(operations.host_action(), defer)

    def __enter__(self) -> Self:
        self._require_whole()
        self._storage.resource()  # raises if the memory is gone
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not self._storage.freed:
            # If an exception is leaving the block, the free is deferred, so that a
            # `FreeInFlightError` cannot replace that exception.
            free = operations.host_action("the end of a `with` block", ActionKind.END_OF_BLOCK)
            self._free(free, defer=kind is not None)


def _is_handling_an_exception() -> bool:
    """Is the caller inside an `except`, or a `finally` that an exception is passing through?"""
    return sys.exc_info()[1] is not None
