"""Validates and queues copies between typed buffers.

This module is compiled, and compiled code enforces annotations at run time. So arguments that come
from the program unchecked are typed as `Any`. For speed, a function is passed with a tuple of its
arguments and not as a closure, and `Final` aliases take the place of attribute lookups.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import Any, Final, TypeVar, cast

import numpy as np

from ... import _errors
from ..._ndarray import interception
from ..._session import operands
from ..._session.operands import Operand
from ..._session.state import session
from ..._submit import captures, early_reads, operations
from ..._submit.ordering import Arguments
from ..._tracking import MemorySpace, Mode, StreamState
from ..._tracking.downloads import Downloads
from ..streams.driver_events import BaseStream
from ..streams.event_pools import CompletionEvent
from ..streams.pending import Pending
from ..streams.streams import Stream
from . import fields, layouts
from .fields import BufferFields
from .storage import Storage

Result = TypeVar("Result")

_ndarray: Final = np.ndarray
_session: Final = session
_new_pending: Final[Callable[[], Any]] = partial(object.__new__, Pending)


def copy(destination: Any, source: Any, stream: Any) -> None:
    prepared = _PreparedCopy(destination, source, stream, allow_arrays=True)
    run_blocking(prepared.stream, _submit_copy, (prepared,))


def copy_async(destination: Any, source: Any, stream: Any) -> Pending[Any]:
    if not _session.has_tried_interception:  # as after `uninstall`
        interception.start()
    prepared = _PreparedCopy(destination, source, stream, allow_arrays=False)
    if not prepared.is_download():
        return run_async(destination, prepared.stream, _submit_copy, (prepared,))
    host: BufferFields = destination
    history = host._allocation.history
    if (downloads := history.downloads) is None:
        downloads = history.downloads = Downloads()
    pending = run_async(destination, prepared.stream, _submit_copy, (prepared,))
    pending._download = downloads.claim(host._region, pending, get_ident())
    return pending


def run_blocking(stream: Any, enqueue: Callable[..., object], arguments: Arguments) -> None:
    """Call `enqueue(*arguments)` in the stream's context, and then synchronize the stream."""
    captures.refuse_stream(
        stream._safecopy, "wait for work in a captured stream: use an _async call"
    )
    stream._context.run(enqueue, *arguments)
    stream.synchronize()


def run_async(
    result: Result, stream: BaseStream, enqueue: Callable[..., object], arguments: Arguments = ()
) -> Pending[Result]:
    """Call `enqueue(*arguments)`, record an event after that work, and return a `Pending` of it."""
    event: CompletionEvent = stream._context.run(_queue_and_record, stream, enqueue, arguments)
    made: Pending[Result] = _new_pending()
    made._destination, made._driver_event, made._safecopy = result, event, event.state
    return made


def _queue_and_record(
    stream: BaseStream, enqueue: Callable[..., object], arguments: Arguments
) -> CompletionEvent:
    # The event is taken first, so that nothing has been queued if creating it fails.
    event = CompletionEvent(cast(Stream, stream)._event_pool)
    enqueue(*arguments)
    event.record_in_context(stream)
    return event


class _PreparedCopy:
    """A copy whose arguments are valid. Its stream's context must be current for `submit`."""

    def __init__(self, destination: Any, source: Any, stream: Any, allow_arrays: bool) -> None:
        _check_end(destination, allow_arrays)
        _check_end(source, allow_arrays)
        check_match(destination, source)
        storage = _device_storage(destination) or _device_storage(source)
        if storage is None:
            raise _errors.ArgumentError(
                "neither end of this copy is on the device; between host arrays, write a[...] = b"
            )
        self.stream: BaseStream = storage.stream_for(stream)
        self._to = _operand(destination, Mode.WRITE, self.stream._state)
        self._origin = _operand(source, Mode.READ, self.stream._state)
        # `target` and `data` are what PyCUDA takes: an array on the host, or a device address.
        target = (
            fields.for_driver(destination) if isinstance(destination, BufferFields) else destination
        )
        data = fields.for_driver(source) if isinstance(source, BufferFields) else source
        if not isinstance(target, int):
            _require_contiguous(destination, "destination")
            if not target.flags.writeable:
                raise _errors.LayoutError("the copy's destination is read-only")
        elif not isinstance(data, int):
            if data is source and not data.flags.c_contiguous:
                source = data = layouts.as_array(source, None)
                self._origin = operands.in_buffer(data)
            _require_contiguous(source, "source")
        if self._to.region.overlaps(self._origin.region):
            raise _errors.OverlapError(
                "the two ends of this copy overlap; go through a third buffer"
            )
        self._target, self._data, self._source = target, data, source
        self._to_pitch, self._origin_pitch = _pitch(destination), _pitch(source)

    def is_download(self) -> bool:
        space = self._to.space
        return space is MemorySpace.PAGE_LOCKED or (
            space is MemorySpace.MANAGED and self._origin.space is MemorySpace.DEVICE
        )

    def submit(self) -> None:
        stream_state = self.stream._state
        operations.transfer(stream_state, self._to, self._origin, True, _call_driver, (self,), True)

    def call_driver(self) -> None:
        stream, target, data, origin = self.stream, self._target, self._data, self._origin
        size, unhooked = origin.region.end - origin.region.start, stream._context.backend.unhooked
        if not size:
            return
        if self._to_pitch or self._origin_pitch:
            _copy_rows((target, data), [self._to_pitch, self._origin_pitch], self._source, stream)
        elif not isinstance(target, int):
            unhooked["memcpy_dtoh_async"](target, data, stream._holder[0])
        elif not isinstance(data, int):
            may_be_early = operations.may_read_early(stream._state, self._to, origin)
            if may_be_early and early_reads.overtakes_work(stream._state, origin):
                stream._context.call(_follow_the_default_stream, stream)
            unhooked["memcpy_htod_async"](target, data, stream._holder[0])
        else:
            unhooked["memcpy_dtod_async"](target, data, size, stream._holder[0])


_submit_copy: Final = _PreparedCopy.submit
_call_driver: Final = _PreparedCopy.call_driver


def _device_storage(end: object) -> Storage | None:
    if (
        isinstance(end, BufferFields)
        and end._storage.allocation.space is not MemorySpace.PAGE_LOCKED
    ):
        return end._storage
    return None


def _pitch(end: object) -> int | None:
    return end._pitch if isinstance(end, BufferFields) else None


def _follow_the_default_stream(stream: BaseStream) -> None:
    """Keep a small upload from reading its source ahead of earlier work in the default stream.

    The driver reads the source during the call if the upload's stream is idle. So this function
    records a timed event, which the default stream's rules order exactly as they order an upload.
    The stream is then busy, and the driver reads the source in stream order (measured on a GPU).
    """
    backend = stream._context.backend
    backend.unhooked["Event.record"](backend.driver.Event(), stream._holder[0])


def _copy_rows(ends: tuple[Any, Any], pitches: list[Any], source: Any, stream: BaseStream) -> None:
    """Queue a 2-D copy. `ends` and `pitches` each give the destination first, then the source."""
    height = source.shape[0] if source.shape else 1
    width = source.nbytes // height
    to, origin = (
        (operands.region_of(end).start, width, True)
        if isinstance(end, np.ndarray)
        else (end, pitch or width, False)
        for end, pitch in zip(ends, pitches, strict=True)
    )
    stream._context.backend.extras.copy_rows(to, origin, width, height, stream._handle)


def _operand(end: Any, mode: Mode, stream_state: StreamState) -> Operand:
    if isinstance(end, BufferFields):
        return fields.operand(end, mode, "a copy", stream_state)
    return operands.in_buffer(end)


def _check_end(end: object, allow_arrays: bool) -> None:
    """Raise unless `end` is a typed buffer, or an array where `allow_arrays` permits one."""
    if isinstance(end, BufferFields) or (allow_arrays and isinstance(end, _ndarray)):
        return
    if not isinstance(end, np.ndarray):
        kind = type(end).__name__
        hint = ": call .wait() on it first" if kind == "Pending" else ""
        raise _errors.ArgumentError(f"cannot copy to or from a {kind}{hint}")
    if operands.in_buffer(end).space is not MemorySpace.PAGEABLE:
        raise _errors.ArgumentError(
            "an async copy takes a HostBuffer, which it keeps alive, and not an array. Slice the "
            "HostBuffer itself, or wrap a page-locked array with HostBuffer.adopt(array)."
        )
    raise _errors.PageableMemoryError(
        "an async copy needs page-locked memory, and this array is pageable. Pin a copy of it with "
        "HostBuffer.from_array(array), or use copy_from or copy_to, which take pageable arrays."
    )


def check_match(destination: Any, source: Any) -> None:
    """Raise unless the two ends of a copy have the same dtype and matching shapes."""
    to, origin = _dtype(destination), _dtype(source)
    if to is not origin and to != origin:
        raise _errors.DtypeError(
            f"cannot copy {origin} into {to}: a copy moves bytes, and never converts them"
        )
    if _shape(destination) == _shape(source):
        return
    has_box = any(getattr(end, "_is_box", False) for end in (destination, source))
    if not (has_box and destination.size == source.size):
        raise _errors.ShapeError(f"cannot copy shape {source.shape} into shape {destination.shape}")


def _dtype(end: Any) -> Any:
    return end._dtype if isinstance(end, BufferFields) else end.dtype


def _shape(end: Any) -> object:
    return end._shape if isinstance(end, BufferFields) else end.shape


def _require_contiguous(end: Any, which: str) -> None:
    if not (end._is_contiguous if isinstance(end, BufferFields) else end.flags.c_contiguous):
        raise _errors.LayoutError(
            f"the copy's {which} must be contiguous, in C order and unstepped"
        )
