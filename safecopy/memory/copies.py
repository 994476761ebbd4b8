"""Copies between typed buffers: refuse what makes no sense, then queue the rest.

Compiled code checks annotations as it runs, so whatever comes from the program is `Any` here.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Final, TypeVar

import numpy as np

from .. import errors
from ..runtime import captures, early_reads, operands, operations, ordering
from ..runtime.operands import Operand
from ..streams.pending import Pending
from ..streams.signals import ranks
from ..streams.streams import Stream, resolve
from ..streams.trailers import Trailer
from ..tracking import Mode, Place
from . import layouts
from .storage import Storage

Result = TypeVar("Result")

_ndarray: Final = np.ndarray


def copy(destination: Any, source: Any, stream: Any) -> None:
    prepared = _Copy(destination, source, stream, allow_arrays=True)
    finished(prepared.stream, prepared.queue)


def copy_async(destination: Any, source: Any, stream: Any) -> Pending[Any]:
    prepared = _Copy(destination, source, stream, allow_arrays=False)
    return pending(destination, prepared.stream, prepared.queue)


def finished(stream: Stream, queue: Callable[[], object]) -> None:
    """Queue some work, and wait for it."""
    captures.refuse_stream(
        stream._safecopy, "wait for work in a captured stream: use an _async call"
    )
    stream._context.run(queue)
    stream.synchronize()


def pending(result: Result, stream: Stream, queue: Callable[[], object]) -> Pending[Result]:
    """Queue some work, and an event just behind it."""
    return Pending(result, stream._context.run(_queue_and_record, stream, queue))


def _queue_and_record(stream: Stream, queue: Callable[[], object]) -> Trailer:
    signal = Trailer(stream._spares)  # first, in case that fails
    queue()
    ordering.record(signal.twin, stream._safecopy, partial(signal._record, stream))
    signal.lane, signal.rank = stream._safecopy, next(ranks)
    return signal


class _Copy:
    """A copy that makes sense. To queue it, its stream's context has to be current."""

    def __init__(self, destination: Any, source: Any, stream: Any, allow_arrays: bool) -> None:
        _check_end(destination, allow_arrays)
        _check_end(source, allow_arrays)
        check_match(destination, source)
        storage = _device_storage(destination) or _device_storage(source)
        if storage is None:
            raise errors.ArgumentError(
                "neither end of this copy is on the device; between host arrays, write a[...] = b"
            )
        if not isinstance(stream, Stream):
            stream = storage.default_stream if stream is None else resolve(stream, storage.context)
        self.stream: Stream = stream
        self._to = _operand(destination, Mode.WRITE, stream)
        self._origin = _operand(source, Mode.READ, stream)
        target = destination if isinstance(destination, _ndarray) else destination._end
        data = source if isinstance(source, _ndarray) else source._end
        if isinstance(target, _ndarray):
            _require_contiguous(target, "destination")
            if not target.flags.writeable:
                raise errors.LayoutError("the copy's destination is read-only")
        elif isinstance(data, _ndarray):
            if data is source and not data.flags.c_contiguous:
                data = layouts.as_array(source, None)
                self._origin = operands.in_buffer(data)
            _require_contiguous(data, "source")
        if self._to.region.overlaps(self._origin.region):
            raise errors.OverlapError(
                "the two ends of this copy overlap; go through a third buffer"
            )
        self._target, self._data, self._source = target, data, source
        self._pitches = getattr(destination, "_pitch", None), getattr(source, "_pitch", None)

    def queue(self) -> None:
        timeline = self.stream._safecopy
        operations.transfer(timeline, self._to, self._origin, True, self._call, is_typed=True)

    def _call(self) -> None:
        stream, target, data, origin = self.stream, self._target, self._data, self._origin
        size, plain = origin.region.end - origin.region.start, stream._context.backend.plain
        if not size:
            return
        if self._pitches[0] or self._pitches[1]:
            _copy_rows((target, data), list(self._pitches), self._source, stream)
        elif isinstance(target, _ndarray):
            plain["memcpy_dtoh_async"](target, data, stream._cell[0])
        elif isinstance(data, _ndarray):
            may_be_early = operations.may_read_early(stream._safecopy, self._to, origin)
            if may_be_early and early_reads.overtakes_work(stream._safecopy, origin):
                stream._context.call(_follow_the_default_stream, stream)
            plain["memcpy_htod_async"](target, data, stream._cell[0])
        else:
            plain["memcpy_dtod_async"](target, data, size, stream._cell[0])


def _device_storage(end: Any) -> Storage | None:
    storage: Storage | None = getattr(end, "_storage", None)
    return None if storage is None or storage.allocation.place is Place.PAGE_LOCKED else storage


def _follow_the_default_stream(stream: Stream) -> None:
    """Record a timed event, which the default stream's rules order exactly as they do an upload.

    The stream is then busy, and so the driver reads the upload's source in its turn (measured).
    """
    backend = stream._context.backend
    backend.plain["Event.record"](backend.driver.Event(), stream._raw)


def _copy_rows(ends: tuple[Any, Any], pitches: list[Any], source: Any, stream: Stream) -> None:
    height = source.shape[0] if source.shape else 1
    width = source.nbytes // height
    to, origin = (
        (operands.region_of(end).start, width, True)
        if isinstance(end, np.ndarray)
        else (end, pitch or width, False)
        for end, pitch in zip(ends, pitches, strict=True)
    )
    stream._context.backend.extras.copy_rows(to, origin, width, height, stream._handle)


def _operand(end: Any, mode: Mode, stream: Stream) -> Operand:
    if isinstance(end, _ndarray):
        return operands.in_buffer(end)
    operand: Operand = end._operand(mode, "a copy", stream._safecopy)
    return operand


def _check_end(end: object, allow_arrays: bool) -> None:
    if hasattr(end, "_storage") or (allow_arrays and isinstance(end, np.ndarray)):
        return
    if not isinstance(end, np.ndarray):
        kind = type(end).__name__
        hint = ": call .wait() on it first" if kind == "Pending" else ""
        raise errors.ArgumentError(f"cannot copy to or from a {kind}{hint}")
    if operands.in_buffer(end).place is not Place.PAGEABLE:
        raise errors.ArgumentError(
            "an async copy takes a HostBuffer, which it keeps alive, and not an array. Slice the "
            "HostBuffer itself, or wrap a page-locked array with HostBuffer.adopt(array)."
        )
    raise errors.PageableMemoryError(
        "an async copy needs page-locked memory, and this array is pageable. Pin a copy of it with "
        "HostBuffer.from_array(array), or use copy_from or copy_to, which take any array."
    )


def check_match(destination: Any, source: Any) -> None:
    if destination.dtype != source.dtype:
        raise errors.DtypeError(
            f"cannot copy {source.dtype} into {destination.dtype}: a copy moves bytes, and never "
            "converts them"
        )
    if destination.shape == source.shape:
        return
    has_box = any(getattr(end, "_is_box", False) for end in (destination, source))
    if not (has_box and destination.size == source.size):
        raise errors.ShapeError(f"cannot copy shape {source.shape} into shape {destination.shape}")


def _require_contiguous(array: Any, which: str) -> None:
    if not array.flags.c_contiguous:
        raise errors.LayoutError(f"the copy's {which} must be contiguous, in C order and unstepped")
