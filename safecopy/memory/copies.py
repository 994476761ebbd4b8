"""Copies between typed buffers: refuse what makes no sense, then queue the rest."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import errors
from ..runtime import captures, early_reads, operands, operations
from ..runtime.contexts import Context
from ..runtime.operands import Operand
from ..runtime.shortcuts import Wish, known, take
from ..streams.pending import Pending
from ..streams.signals import Signal, ranks
from ..streams.streams import Stream, resolve
from ..streams.trailers import Trailer
from ..tracking import Mode, Place
from . import layouts
from .storage import Storage


def copy(destination: Any, source: Any, stream: Stream | None) -> None:
    finished(*prepare(destination, source, stream, allow_arrays=True))


def copy_async(destination: Any, source: Any, stream: Any) -> Pending[Any]:
    try:
        if stream is None:
            stream = _default_stream(destination, source)
        shortcut = known[destination._key, source._key, stream._key]
    except (AttributeError, KeyError):
        pass
    else:
        spares = stream._spares
        context, is_freed = spares.context, destination._storage.freed or source._storage.freed
        if context.current_identity() == context.identity and not is_freed:
            slot, raw = spares.take(), stream._cell[0]  # first, in case that fails
            try:
                if take(shortcut, shortcut.plan, (destination._end, source._end, raw)):
                    # The record orders nothing new, and so the tracker need not hear of it.
                    lane = shortcut.timeline
                    parts = spares, slot, next(ranks), lane, shortcut.site, lane.ticks, lane.behind
                    spares.record(spares.lease.cell[0][slot], raw)
                    return Pending(destination, None, parts)
            except BaseException as error:
                spares.free.append(slot)
                if isinstance(error, context.backend.driver.Error):
                    raise context.translated(error) from error
                raise
            spares.free.append(slot)
    return Pending(destination, signalled(*prepare(destination, source, stream, False)))


def _default_stream(*ends: Any) -> Stream:
    """That of the first end's context, of those on the device."""
    storage = min((end._storage for end in ends), key=_is_page_locked)
    stream: Stream = storage.default_stream
    return stream


def _is_page_locked(storage: Storage) -> bool:
    return storage.allocation.place is Place.PAGE_LOCKED


def finished(stream: Stream, queue: Callable[[], object]) -> None:
    """Queue some work, and wait for it."""
    captures.refuse_stream(
        stream._safecopy, "wait for work in a captured stream: use an _async call"
    )
    queue()
    stream.synchronize()


def signalled(stream: Stream, queue: Callable[[], object]) -> Signal:
    """Queue some work, and an event just behind it."""
    signal = Trailer.taken_from(stream._spares)  # first, in case that fails
    queue()
    return signal.record(stream)


def prepare(
    destination: Any, source: Any, stream: Stream | None, allow_arrays: bool
) -> tuple[Stream, Callable[[], object]]:
    ends = destination, source
    for end in ends:
        _check_end(end, allow_arrays)
    check_match(destination, source)
    storages = [end._storage for end in ends if not isinstance(end, np.ndarray)]
    on_device = [each for each in storages if not _is_page_locked(each)]
    if not on_device:
        raise errors.ArgumentError(
            "neither end of this copy is on the device; between host arrays, write a[...] = b"
        )
    stream = resolve(
        on_device[0].default_stream if stream is None else stream, on_device[0].context
    )
    to, origin = _operand(destination, Mode.WRITE, stream), _operand(source, Mode.READ, stream)
    target, data = (end if isinstance(end, np.ndarray) else end._end for end in ends)
    if isinstance(target, np.ndarray):
        _require_contiguous(target, "destination")
        if not target.flags.writeable:
            raise errors.LayoutError("the copy's destination is read-only")
    elif isinstance(data, np.ndarray):
        if isinstance(source, np.ndarray) and not source.flags.c_contiguous:
            data = layouts.as_array(source, None)
            origin = operands.in_buffer(data)
        _require_contiguous(data, "source")
    if to.region.overlaps(origin.region):
        raise errors.OverlapError("the two ends of this copy overlap; go through a third buffer")

    pitches = [getattr(end, "_pitch", None) for end in ends]
    copy_bytes, wish = _copier(target, data, source.nbytes, stream._context), None
    if [each.context for each in storages] == [stream._context] * 2 and not any(pitches):
        wish = Wish((destination._key, source._key, stream._key), copy_bytes)

    may_be_early = early_reads.is_possible(stream._safecopy, to, origin) and not any(pitches)
    if wish:
        wish.is_early = may_be_early

    def queue() -> None:
        if may_be_early and early_reads.overtakes_work(stream._safecopy, origin):
            _follow_the_default_stream(stream)
        if source.size and any(pitches):
            _copy_rows((target, data), pitches, source, stream)
        elif source.size:
            copy_bytes(target, data, stream._raw)

    transfer = partial(
        operations.transfer, stream._safecopy, to, origin, True, queue, wish, is_typed=True
    )
    return stream, partial(stream._context.call, transfer)


def _follow_the_default_stream(stream: Stream) -> None:
    """Record a timed event, which the default stream's rules order exactly as they do an upload.

    The stream is then busy, and so the driver reads the upload's source in its turn (measured).
    """
    backend = stream._context.backend
    backend.plain["Event.record"](backend.driver.Event(), stream._raw)


def _copier(target: Any, data: Any, size: int, context: Context) -> Callable[..., object]:
    plain = context.backend.plain
    if isinstance(target, np.ndarray):
        return plain["memcpy_dtoh_async"]
    if isinstance(data, np.ndarray):
        return plain["memcpy_htod_async"]
    return lambda target, data, stream: plain["memcpy_dtod_async"](target, data, size, stream)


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
    if isinstance(end, np.ndarray):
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
    has_box = any(getattr(end, "_is_box", False) for end in (destination, source))
    if destination.shape != source.shape and not (has_box and destination.size == source.size):
        raise errors.ShapeError(f"cannot copy shape {source.shape} into shape {destination.shape}")


def _require_contiguous(array: Any, which: str) -> None:
    if not array.flags.c_contiguous:
        raise errors.LayoutError(f"the copy's {which} must be contiguous, in C order and unstepped")
