"""What all typed buffers have in common: a dtype, a shape, and the four ways to copy."""

from __future__ import annotations

from math import prod
from typing import Any, Generic, NoReturn, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from ..._errors import ArgumentError, UsageError
from ..._session.operands import Operand
from ..._submit import operations
from ..._tracking import Action, ActionKind, Allocation, Mode, Region, StreamState
from ..streams.pending import Pending
from ..streams.streams import Stream
from . import copies, fields, layouts
from .fields import BufferFields
from .storage import Storage

T = TypeVar("T", bound=np.generic)
S = TypeVar("S", bound=np.generic)  # the scalar type of a buffer that a function makes
B = TypeVar("B")
B_co = TypeVar("B_co", covariant=True)


class BufferOf(Protocol[T, B_co]):
    """Any buffer whose dtype is `T` and whose own class is `B_co`.

    A `TypeVar` cannot have the bound `Buffer[T]`, so this is how a method returns its argument's
    exact type and also requires its dtype to match.
    """

    def copy_from_async(self, source: Buffer[T], stream: Stream | None = None) -> Pending[B_co]: ...


class Buffer(BufferFields, Generic[T]):
    """The base of every typed buffer, on the host or on the device.

    Both ends of a copy have the same dtype and shape, except that a box goes with any one element.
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
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    def copy_from(self, source: Buffer[T] | NDArray[T], stream: Stream | None = None) -> None:
        """Copy from a buffer or an ordinary array, and synchronize `stream`."""
        copies.copy(self, source, stream)

    def copy_to(self, destination: Buffer[T] | NDArray[T], stream: Stream | None = None) -> None:
        """Copy to a buffer or an ordinary array, and synchronize `stream`."""
        copies.copy(destination, self, stream)

    def copy_from_async(self, source: Buffer[T], stream: Stream | None = None) -> Pending[Self]:
        """Queue a copy. Until a wait covers it, leave this buffer alone and `source` unchanged."""
        return copies.copy_async(self, source, stream)

    def copy_to_async(
        self, destination: BufferOf[T, B], stream: Stream | None = None
    ) -> Pending[B]:
        """Queue a copy. Until a wait covers it, leave `destination` alone and this unchanged."""
        return copies.copy_async(destination, self, stream)

    def _operand(self, mode: Mode, noun: str, stream_state: StreamState) -> Operand:
        return fields.operand(self, mode, noun, stream_state)

    def _strides(self) -> tuple[int, ...]:
        strides = layouts.packed_strides(self._shape, self._dtype)
        return strides if self._pitch is None else (self._pitch, *strides[1:])

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(f"a {type(self).__name__} cannot be pickled or copied; use .to_array()")

    def __repr__(self) -> str:
        freed = ", freed" if self._storage.freed else ""
        return f"<{type(self).__name__} of {self._dtype}, shape {self._shape}{freed}>"


class FreeableBuffer(Buffer[T]):
    """A buffer that can be freed, by `free()` or at the end of a `with` block."""

    def free(self) -> None:
        """Give the memory up. A buffer that is simply dropped is freed once its work is done."""
        self._free(operations.host_action())

    def _free(self, action: Action, defer: bool = False) -> None:
        self._require_whole()
        (self._storage.give_up if defer else self._storage.free)(action)

    def _require_whole(self) -> None:
        if self._is_slice:
            raise UsageError("a slice cannot be freed; free the buffer that it was cut from")

    def __enter__(self) -> Self:
        self._require_whole()
        self._storage.resource()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not self._storage.freed:
            # With an exception on its way out, a hazard would take the place of what matters.
            free = operations.host_action("the end of a `with` block", ActionKind.END_OF_BLOCK)
            self._free(free, defer=kind is not None)
