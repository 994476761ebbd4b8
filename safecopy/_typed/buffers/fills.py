"""Fills of typed buffers. A memset has at most four bytes, so a wider element takes several."""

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
    copies.finished(*_prepare(buffer, value, stream))


def fill_async(buffer: BufferFields, value: Any, stream: Any) -> Pending[Any]:
    return copies.pending(buffer, *_prepare(buffer, value, stream))


def _prepare(buffer: BufferFields, value: Any, given: Any) -> tuple[BaseStream, Any, Arguments]:
    element = layouts.as_array(value, buffer._dtype)
    if element.ndim:
        raise ShapeError(f"fill takes one value, not shape {element.shape}; use copy_from")
    stream: BaseStream = buffer._storage.stream_for(given)
    if buffer._storage.freed is not None:  # the end of the context is the error to name
        stream._context.require_alive()
    operand = fields.operand(buffer, Mode.WRITE, "a memset", stream._state)
    fields.for_driver(buffer)  # which refuses a stepped slice
    pattern: bytes = element.tobytes()
    if pattern.count(pattern[0]) == len(pattern):
        pattern = pattern[:1]
    return stream, _fill, (operand, pattern, stream)


def _fill(operand: Operand, pattern: bytes, stream: BaseStream) -> None:
    start, width, size = operand.region.start, operand.region.width, len(pattern)
    if not width:
        return
    pitch, height = operand.region.steps[0] if operand.region.steps else (width, 1)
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
    # Set each word of the first row's elements as a column, then double the rows.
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
    operations.transfer(stream._state, operand, None, True, _call, (stream, name, arguments))


def _call(stream: BaseStream, name: str, arguments: Arguments) -> None:
    stream._context.backend.unhooked[name](*arguments, stream._cell[0])
