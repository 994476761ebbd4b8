"""The base classes of the buffers that have a device address."""

from __future__ import annotations

from typing import Any, NoReturn, overload

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from ..._errors import ArgumentError
from ..._session import registry
from ..._tracking import MemorySpace
from ..contexts import TypedContext
from ..streams.pending import Pending
from ..streams.streams import Stream
from . import cuda_array_interface, dlpack, fills, requests
from .base import Buffer, T
from .host import HostBuffer
from .pools import HostPool
from .requests import Request
from .storage import Storage


class DeviceAccessible(Buffer[T]):
    """A buffer in device or managed memory."""

    @property
    def address(self) -> int:
        """The device address of the first element."""
        self._storage.resource()  # raises if the memory is gone
        return self._region.start

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """The description with which other libraries use this buffer: version 3 of the interface.

        Its `stream` is None if nothing is in flight in the buffer's bytes. Otherwise it is one
        stream that follows all that work, and lives as long as the buffer. A consumer that ignores
        the stream, as PyTorch does, needs `ForeignStream.wait_for`.
        """
        return cuda_array_interface.describe(self)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Lend the memory to another library's `from_dlpack`, with no copy.

        The consumer's `stream` is made to wait for the work in flight on the buffer, and the host
        does not wait. The memory stays valid for as long as the consumer holds it.

        Raises:
            BufferError: The consumer asked for a copy or for another device, or DLPack cannot
                describe the dtype.
            HazardError: The buffer is managed and is being written, and no stream was given.
        """
        return dlpack.export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        """Return DLPack's device type and the device's ordinal."""
        return dlpack.device_of(self)

    def fill_async(self, value: object, stream: Stream | None = None) -> Pending[Self]:
        """Queue a fill that sets every element to `value`.

        Args:
            value: One value, which is converted to the buffer's dtype.
            stream: The stream to fill in. None means the default stream.

        Returns:
            A `Pending` of this buffer.

        Raises:
            HazardError: The fill races with work in flight.
            ShapeError: `value` is not a single value.
            DtypeError: `value` cannot be converted.
            LayoutError: The buffer is read-only, or is a stepped slice.
        """
        return fills.fill_async(self, value, stream)


class DeviceOnly(DeviceAccessible[T]):
    """A buffer in device memory, which the host cannot read or write directly."""

    @property
    def inner(self) -> Any:
        """The PyCUDA allocation, or the adopted or wrapped array. A slice gives its `address`.

        `DeviceBuffer.adopt` is the way back. Unless the hooks are installed, safecopy does not see
        work that you queue on this object through PyCUDA, or a free made through PyCUDA.
        """
        return self.address if self._is_slice else self._storage.resource().inner

    def to_array(self, stream: Stream | None = None) -> NDArray[T]:
        """Download the buffer into a new, ordinary array, and then synchronize `stream`.

        Args:
            stream: The stream to copy in. None means the default stream.

        Raises:
            HazardError: The download races with work in flight.
        """
        array = np.empty(self._shape, self._dtype)
        self.copy_to(array, stream)
        return array

    def fill(self, value: object, stream: Stream | None = None) -> None:
        """Set every element to `value`, and then synchronize `stream`.

        Arguments and errors are as for `fill_async`.
        """
        fills.fill(self, value, stream)

    @overload
    def submit_download(
        self, stream: Stream | None = None, *, into: HostBuffer[T] | HostPool | None = None
    ) -> Request[HostBuffer[T]]: ...
    @overload
    def submit_download(
        self, stream: Stream | None = None, *, into: NDArray[T]
    ) -> Request[NDArray[T]]: ...
    def submit_download(self, stream: Stream | None = None, *, into: Any = None) -> Request[Any]:
        """Queue a download, and return a `Request` whose result is the destination.

        If the driver fails, now or later, the request ends in a `TransferError`.

        Args:
            stream: The stream to copy in. None means the default stream.
            into: The destination. None allocates a new `HostBuffer`, and a `HostPool` provides one.
                You may also give a `HostBuffer`, its `array`, or a page-locked array made while the
                hooks were installed.

        Raises:
            HazardError: The download races with work in flight.
            PageableMemoryError: `into` is any other array. Reading such an array too early would go
                unnoticed.
            PoolExhaustedError: `into` is a pool that is at its limit.
            UsageError: The two ends break one of the rules listed under `Buffer`, or `stream` is
                being captured.

        Example:
            >>> request = sc.DeviceBuffer.from_array([1, 2]).submit_download(sc.Stream())
            >>> print(request.result())
            [1 2]
        """
        return requests.download(self, into, stream)

    @overload
    def submit_upload(
        self, source: HostBuffer[T], stream: Stream | None = None
    ) -> Request[HostBuffer[T]]: ...
    @overload
    def submit_upload(
        self, source: NDArray[T], stream: Stream | None = None
    ) -> Request[NDArray[T]]: ...
    def submit_upload(self, source: Any, stream: Stream | None = None) -> Request[Any]:
        """Queue an upload, and return a `Request` whose result is `source`.

        If the driver fails, now or later, the request ends in a `TransferError`.

        Args:
            source: A `HostBuffer` or a page-locked array, which must not change until you have
                waited. Or an ordinary array of any layout, which is first copied to a page-locked
                staging buffer, and so may be changed at once.
            stream: The stream to copy in. None means the default stream.

        Raises:
            HazardError: The upload races with work in flight.
            UsageError: The two ends break one of the rules listed under `Buffer`, or `stream` is
                being captured.
        """
        return requests.upload(self, source, stream)

    def _filled_from(self, array: NDArray[Any]) -> Self:
        self.copy_from(array, _private_stream())
        return self

    def _zeroed(self) -> Self:
        self.fill(np.zeros((), self._dtype), _private_stream())
        return self

    def _no_host_access(self, *_: object, **__: object) -> NoReturn:
        raise ArgumentError("the host cannot touch device memory: use to_array, copy_from or fill")

    # Set through `vars()`, so that a type checker does not see these methods and rejects their use.
    vars().update(__array__=_no_host_access, __iter__=_no_host_access, __setitem__=_no_host_access)


def new_device_storage(inner: Any, size: int, contents: str, context: TypedContext) -> Storage:
    """Start tracking a new PyCUDA device allocation, which reports describe as `contents`."""
    allocation = registry.new_allocation(int(inner), size, MemorySpace.DEVICE, contents)
    return Storage(inner, context, registry.register(inner, allocation))


def _private_stream() -> Stream:
    """Return a stream for a constructor's work. The default stream would wait for the program's."""
    return Stream(blocking=False)
