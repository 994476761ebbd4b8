"""Fills typed buffers by memsets, which set at most 4 bytes: a wider element takes several."""

from __future__ import annotations

from typing import Any

from ..._errors import ShapeError
from ..._session.operands import Operand
from ..._submit import operations
from ..._submit.ordering import Arguments
from ..._tracking import Mode
from ..streams.driver_events import BaseStream
from ..streams.pending import Pending
from . import copies, fields, layouts
from .fields import BufferFields


def fill(buffer: BufferFields, value: Any, stream: Any) -> None:
    copies.run_blocking(*_prepare(buffer, value, stream))


def fill_async(buffer: BufferFields, value: Any, stream: Any) -> Pending[Any]:
    return copies.run_async(buffer, *_prepare(buffer, value, stream))


def _prepare(buffer: BufferFields, value: Any, given: Any) -> tuple[BaseStream, Any, Arguments]:
    """Validate a fill, and return its stream, the function that queues it, and its arguments."""
    element = layouts.as_array(value, buffer._dtype)
    if element.ndim:
        raise ShapeError(f"fill takes one value, not shape {element.shape}; use copy_from")
    stream: BaseStream = buffer._storage.stream_for(given)
    # If the buffer is freed and the context is gone too, the error should be about the context.
    if buffer._storage.freed is not None:
        stream._context.require_alive()
    operand = fields.operand(buffer, Mode.WRITE, "a memset", stream._state)
    fields.for_driver(buffer)  # raises for a stepped slice
    pattern: bytes = element.tobytes()
    if pattern.count(pattern[0]) == len(pattern):
        pattern = pattern[:1]  # all its bytes are equal, so one 8-bit memset is enough
    return stream, _fill, (operand, pattern, stream)


def _fill(operand: Operand, pattern: bytes, stream: BaseStream) -> None:
    """Queue the memsets and copies that repeat `pattern` over the operand's region."""
    start, width, size = operand.region.start, operand.region.width, len(pattern)
    if not width:
        return
    pitch, height = operand.region.steps[0] if operand.region.steps else (width, 1)
    # The widest memset unit, in bytes, that divides both the pattern's size and the address.
    unit = 1 if (size | start) & 1 else 2 if (size | start) & 2 else 4
    words = [int.from_bytes(pattern[at : at + unit], "little") for at in range(0, size, unit)]
    count = width // size
    if len(words) == 1 and height == 1:
        _memset(operand, stream, f"memset_d{8 * unit}_async", (start, words[0], count))
        return
    name = f"memset_d2d{8 * unit}_async"
    if len(words) == 1:
        _memset(operand, stream, name, (start, pitch, words[0], count, height))
        return
    # Fill the first row with one 2-D memset for each word of the pattern, whose pitch is the
    # element size. Then copy the filled rows to the following ones, doubling their number each
    # time.
    for index, word in enumerate(words):
        _memset(operand, stream, name, (start + unit * index, size, word, 1, count))
    done, copy_rows = 1, stream._context.backend.extras.copy_rows
    while done < height:
        rows = min(done, height - done)
        ends = (start + done * pitch, pitch, False), (start, pitch, False)
        arguments = (*ends, width, rows, stream._handle)
        operations.transfer(stream._state, operand, None, True, copy_rows, arguments)
        done += rows


def _memset(operand: Operand, stream: BaseStream, name: str, arguments: Arguments) -> None:
    operations.transfer(stream._state, operand, None, True, _call_driver, (stream, name, arguments))


def _call_driver(stream: BaseStream, name: str, arguments: Arguments) -> None:
    stream._context.backend.unhooked[name](*arguments, stream._holder[0])
