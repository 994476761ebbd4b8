"""Fills of typed buffers. A memset has at most four bytes, so a wider element takes several."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..errors import ShapeError
from ..runtime import operations
from ..runtime.operands import Operand
from ..streams.streams import Stream, resolve
from ..tracking import Mode
from . import layouts
from .buffers import Buffer

Call = Callable[[], object]


def prepare(buffer: Buffer[Any], value: object, stream: Stream | None) -> tuple[Stream, Call]:
    element = layouts.as_array(value, buffer.dtype)
    if element.ndim:
        raise ShapeError(f"fill takes one value, not shape {element.shape}; use copy_from")
    stream = resolve(stream, buffer._storage.context)
    operand = buffer._operand(Mode.WRITE, "a memset", stream._safecopy)
    buffer._for_driver()  # which refuses a stepped slice
    return stream, partial(_fill, operand, element.tobytes(), stream)


def _fill(operand: Operand, pattern: bytes, stream: Stream) -> None:
    if operand.region.width:
        for call in _calls(operand, pattern[:1] if len(set(pattern)) == 1 else pattern, stream):
            operations.transfer(stream._safecopy, operand, None, True, call)


def _calls(operand: Operand, pattern: bytes, stream: Stream) -> Iterator[Call]:
    backend = stream._context.backend
    start, width = operand.region.start, operand.region.width
    pitch, height = operand.region.steps[0] if operand.region.steps else (width, 1)
    unit = next(size for size in (4, 2, 1) if len(pattern) % size == start % size == 0)
    words, count = np.frombuffer(pattern, f"u{unit}").tolist(), width // len(pattern)

    def memset(name: str, *arguments: int) -> Call:
        return lambda: backend.plain[f"memset_{name}{8 * unit}_async"](*arguments, stream._raw)

    if len(words) == 1 and height == 1:
        yield memset("d", start, words[0], count)
    elif len(words) == 1:
        yield memset("d2d", start, pitch, words[0], count, height)
    else:  # set each word of the first row's elements as a column, then double the rows
        for index, word in enumerate(words):
            yield memset("d2d", start + unit * index, len(pattern), word, 1, count)
        done = 1
        while done < height:
            ends = (start + done * pitch, pitch, False), (start, pitch, False)
            rows = min(done, height - done)
            yield partial(backend.extras.copy_rows, *ends, width, rows, stream._handle)
            done += rows
