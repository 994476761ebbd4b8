"""What the buffers that the device addresses have in common."""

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
from . import cuda_array_interface, fills, requests
from .base import Buffer, FreeableBuffer, T
from .host import HostBuffer
from .pools import HostPool
from .requests import Request
from .storage import Storage


class DeviceAccessible(Buffer[T]):
    @property
    def address(self) -> int:
        """The device address of the first element."""
        self._storage.resource()
        return self._region.start

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return cuda_array_interface.describe(self)

    def fill_async(self, value: object, stream: Stream | None = None) -> Pending[Self]:
        """Queue the setting of every element to `value`."""
        return fills.fill_async(self, value, stream)


class DeviceOnly(DeviceAccessible[T]):
    """A buffer that the host cannot touch."""

    @property
    def inner(self) -> Any:
        """The object that holds the memory; for a slice, as in PyCUDA, just an address."""
        is_whole = isinstance(self, FreeableBuffer) and not self._is_slice
        return self._storage.resource().inner if is_whole else self.address

    def to_array(self, stream: Stream | None = None) -> NDArray[T]:
        """Download into a new, ordinary array, and synchronize `stream`."""
        array = np.empty(self._shape, self._dtype)
        self.copy_to(array, stream)
        return array

    def fill(self, value: object, stream: Stream | None = None) -> None:
        """Set every element to `value`, and synchronize `stream`."""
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
        """Queue a download, for a `Future` of its destination: `into`, one from that pool, or new.

        An array serves as `into` only if it checks its reads, as `HostBuffer.array` does.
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
        """Queue an upload, for a `Future` of its source. An ordinary array is free at once."""
        return requests.upload(self, source, stream)

    def _filled_from(self, array: NDArray[Any]) -> Self:
        self.copy_from(array, _private_stream())
        return self

    def _zeroed(self) -> Self:
        self.fill(np.zeros((), self._dtype), _private_stream())
        return self

    def _no_host_access(self, *_: object, **__: object) -> NoReturn:
        raise ArgumentError("the host cannot touch device memory: use to_array, copy_from or fill")

    vars().update(__array__=_no_host_access, __iter__=_no_host_access, __setitem__=_no_host_access)


def new_device_storage(inner: Any, size: int, contents: str, context: TypedContext) -> Storage:
    """Start tracking a new PyCUDA device allocation, which reports describe as `contents`."""
    allocation = registry.new_allocation(int(inner), size, MemorySpace.DEVICE, contents)
    return Storage(inner, context, registry.register(inner, allocation))


def _private_stream() -> Stream:
    """For a constructor's own work: the default stream would wait for the program's, unasked."""
    return Stream(blocking=False)
