"""Copies and fills of typed buffers: refuse what makes no sense, then queue the rest."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import errors
from ..runtime import operands, operations
from ..runtime.operands import Operand
from ..streams.signals import Signal
from ..streams.streams import Stream, resolve
from ..tracking import Mode, Place
from . import layouts

if TYPE_CHECKING:
    from .buffers import Buffer


def copy(destination: Any, source: Any, stream: Stream | None) -> None:
    stream, queue = _prepare(destination, source, stream, allow_arrays=True)
    queue()
    stream.synchronize()


def copy_async(destination: Any, source: Any, stream: Stream | None) -> Signal:
    return signalled(*_prepare(destination, source, stream, allow_arrays=False))


def signalled(stream: Stream, queue: Callable[[], object]) -> Signal:
    """Queue some work, and an event just behind it."""
    signal = Signal.new(stream._context)  # first, so that a failure here has queued nothing
    queue()
    signal.record(stream._raw, stream._safecopy)
    return signal


def _prepare(
    destination: Any, source: Any, stream: Stream | None, allow_arrays: bool
) -> tuple[Stream, Callable[[], object]]:
    ends = destination, source
    for end in ends:
        _check_end(end, allow_arrays)
    _check_match(destination, source)
    buffers = [end for end in ends if not isinstance(end, np.ndarray)]
    on_device = [each for each in buffers if each._storage.allocation.place is Place.DEVICE]
    if not on_device:
        raise errors.ArgumentError(
            "neither end of this copy is on the device; between host arrays, write a[...] = b"
        )
    stream = resolve(stream, on_device[0]._storage.context)
    context = stream._context
    to, origin = _operand(destination, Mode.WRITE, stream), _operand(source, Mode.READ, stream)
    target, data = (end if isinstance(end, np.ndarray) else end._for_driver() for end in ends)
    if isinstance(target, np.ndarray):
        _require_contiguous(target, "destination")
        if not target.flags.writeable:
            raise errors.LayoutError("the copy's destination is read-only")
        call = partial(context.backend.plain["memcpy_dtoh_async"], target, data)
    elif isinstance(data, np.ndarray):
        if isinstance(source, np.ndarray) and not source.flags.c_contiguous:
            data = layouts.as_array(source, None)
            origin = operands.in_buffer(data)
        _require_contiguous(data, "source")
        call = partial(context.backend.plain["memcpy_htod_async"], target, data)
    elif to.region.overlaps(origin.region):
        raise errors.OverlapError("the two ends of this copy overlap; go through a third buffer")
    else:
        call = partial(context.backend.plain["memcpy_dtod_async"], target, data, source.nbytes)

    def queue() -> None:
        if source.size:
            call(stream._raw)

    transfer = partial(operations.transfer, stream._safecopy, to, origin, True, queue, advise=False)
    return stream, partial(context.call, transfer)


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


def _check_match(destination: Any, source: Any) -> None:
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


def prepare_fill(
    buffer: Buffer[Any], value: object, stream: Stream | None
) -> tuple[Stream, Callable[[], object]]:
    element = layouts.as_array(value, buffer.dtype)
    if element.ndim:
        raise errors.ShapeError(f"fill takes one value, not shape {element.shape}; use copy_from")
    stream = resolve(stream, buffer._storage.context)
    return stream, partial(stream._context.call, _fill, buffer, element.tobytes(), stream)


def _fill(buffer: Buffer[Any], pattern: bytes, stream: Stream) -> None:
    operand = buffer._operand(Mode.WRITE, "a memset", stream._safecopy)
    start, plain = operand.region.start, stream._context.backend.plain
    if not buffer.size:
        return
    if len(set(pattern)) == 1:
        pattern = pattern[:1]
    unit = next(size for size in (4, 2, 1) if len(pattern) % size == start % size == 0)
    words, count = np.frombuffer(pattern, f"u{unit}").tolist(), buffer.nbytes // len(pattern)
    if len(words) == 1:
        calls = [partial(plain[f"memset_d{8 * unit}_async"], start, words[0], count, stream._raw)]
    else:  # a memset has at most four bytes, so set each word of the element as a column
        column = plain[f"memset_d2d{8 * unit}_async"]
        calls = [
            partial(column, start + unit * index, len(pattern), word, 1, count, stream._raw)
            for index, word in enumerate(words)
        ]
    for call in calls:
        operations.transfer(stream._safecopy, operand, None, True, call)
