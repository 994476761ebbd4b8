"""DLPack: lending typed buffers to other libraries, and importing their device arrays.

The consumer names a stream, and the producer makes that stream wait for its work on the array.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._errors import ArgumentError
from ..._session.operands import Operand
from ..._session.state import session
from ..._submit import captures, operations
from ..._tracking import MemorySpace, Mode, Region
from .. import contexts
from ..streams.foreign import ForeignStream
from ..streams.foreign_handles import LEGACY
from ..streams.streams import Stream, resolve
from . import cuda_array_interface
from .base import Buffer
from .cuda_array_interface import ImportedArray
from .dlpack_capsules import CPU, CUDA, CUDA_MANAGED, VERSION, CapsuleArray, tensor_in
from .layouts import AnyDtype
from .storage import Storage

_NO_WAIT = -1  # as a consumer's stream: the consumer orders the work itself


def device_of(buffer: Buffer[Any]) -> tuple[int, int]:
    space = buffer._storage.allocation.space
    if space is MemorySpace.PAGE_LOCKED:
        return CPU, 0  # and not `CUDA_HOST`, which some consumers refuse
    kind = CUDA if space is MemorySpace.DEVICE else CUDA_MANAGED
    return kind, contexts.ordinal_of(buffer._storage.context)


def export(
    buffer: Buffer[Any], stream: Any, max_version: Any, dl_device: Any, copy: bool | None
) -> object:
    """Return the capsule for `buffer.__dlpack__`."""
    storage = buffer._storage
    storage.require_alive(buffer._region, Mode.READ)
    own = device_of(buffer)
    device = own if dl_device is None else tuple(dl_device)
    if device != own and not (own[0] == CUDA_MANAGED and device in [(CPU, 0), (CUDA, own[1])]):
        raise BufferError(
            f"the buffer is on the DLPack device {own}, and is not copied to {device}"
        )
    if copy and device[0] != CPU:
        raise BufferError("device memory is lent through DLPack, and never copied")
    if stream is not None and (device[0] == CPU or type(stream) is not int or stream == 0):
        allowed = "None, on the CPU" if device[0] == CPU else "None, -1, 1, 2 or a stream's handle"
        raise ArgumentError(f"a DLPack consumer's stream is {allowed}, not {stream!r}")
    # With no stream, the consumer of managed memory may be the host, which cannot be made to wait.
    is_for_the_host = stream is None and device[0] != CUDA
    if is_for_the_host:
        operations.host_read(Operand(buffer._allocation, buffer._region, storage.allocation.space))

    # NumPy makes the capsule and its deleter, from an array at the buffer's address.
    array: Any = np.asarray(_Loan(buffer))
    array = array.copy() if copy else array
    capsule = _capsule_of(array, max_version=max_version)
    tensor, _ = tensor_in(capsule)
    tensor.device_type, tensor.device_id = device
    if not is_for_the_host and stream != _NO_WAIT:
        consumer = storage.context.call(ForeignStream, stream or LEGACY)
        _order_after_work(consumer, storage, buffer._region)
    storage.is_lent = True
    return capsule


class _Loan:
    """Keeps a buffer's memory alive for a consumer, and shows NumPy where that memory is."""

    def __init__(self, buffer: Buffer[Any]) -> None:
        if buffer.dtype.kind not in "biufc":
            raise BufferError(f"DLPack has only numbers and booleans, and not {buffer.dtype}")
        self._resource = buffer._storage.resource()
        on_host = buffer._array
        address = buffer._region.start if on_host is None else on_host.ctypes.data
        self.__array_interface__ = {
            "version": 3,
            "data": (address, buffer._storage.is_read_only or not _is_writable(on_host)),
            "shape": buffer.shape,
            "typestr": buffer.dtype.str,
            "strides": buffer._strides() if on_host is None else on_host.strides,
        }


def _is_writable(on_host: Any) -> bool:
    return on_host is None or bool(on_host.flags.writeable)


def _capsule_of(array: Any, max_version: Any, **options: Any) -> object:
    try:
        return array.__dlpack__(max_version=max_version, **options)
    except TypeError:  # the producer is older than `max_version`
        return array.__dlpack__(**options)


def _order_after_work(waiter: Stream | ForeignStream, storage: Storage, region: Region) -> None:
    """Make `waiter` wait for the work in flight on the region."""
    if (handle := cuda_array_interface.stream_for(storage, region)) is not None:
        waiter.wait_for(storage.context.call(ForeignStream, handle))


def import_array(array: Any, wanted: AnyDtype, stream: Stream | None) -> ImportedArray:
    """Take the array's capsule, and track its memory. `stream`, or else the host, waits for it."""
    if not (hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__")):
        raise ArgumentError(f"a {type(array).__name__} has no __dlpack__ and __dlpack_device__")
    kind, ordinal = array.__dlpack_device__()
    if kind not in (CUDA, CUDA_MANAGED):
        raise ArgumentError(
            f"the array is not in CUDA device memory: its DLPack device type is {int(kind)}. For "
            "an array on the host, pass np.from_dlpack(array) to from_array or HostBuffer.register."
        )
    if stream is None:
        context = contexts.current()
        context = context if contexts.ordinal_of(context) == ordinal else contexts.primary(ordinal)
        waiter = context.call(lambda: Stream(blocking=False))
    else:
        waiter = resolve(stream, contexts.current())
        captures.refuse_stream(waiter._safecopy, "import an array in a captured stream")
    capsule = _capsule_of(array, VERSION, stream=waiter.handle or LEGACY)
    parts = cuda_array_interface.import_array(CapsuleArray(capsule), wanted)
    if stream is None:
        waiter.synchronize()
    elif (storage := parts.storage) is not None:
        _note_producers_work(waiter, storage, parts.region)
    return parts


def _note_producers_work(stream: Stream, storage: Storage, region: Region) -> None:
    """Tell the tracker that only `stream` is ordered after the producer's work on the region."""
    allocation = storage.allocation
    if session.tracker.in_flight(allocation, region):
        # The memory is shared with a typed buffer, so a new write would race with that one's work.
        _order_after_work(stream, storage, region)
    else:
        uses = [(Operand(allocation, region, allocation.space), Mode.WRITE)]
        operations.launch("another library's work", stream._safecopy, uses, lambda: None)
