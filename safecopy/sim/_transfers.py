"""Moves bytes, and decides how long the host is held, as measured on a real driver."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arenas, _errors, _queues
from ._streams import CuStream


@dataclass(frozen=True)
class End:
    """One end of a transfer: its bytes, and their block unless they are pageable."""

    data: NDArray[np.uint8]
    block: _arenas.Block | None

    @property
    def kind(self) -> str:
        return self.block.kind if self.block else "pageable"


def end_at(address: int, shape: tuple[int, ...], strides: tuple[int, ...], on_host: bool) -> End:
    if 0 in shape:
        return End(np.empty(shape, np.uint8), None)
    span = 1 + sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
    block = _arenas.find(address)
    if address + span > block.start + block.size if block else not on_host:
        raise _errors.invalid_argument("cuMemcpy")
    return End(np.ndarray(shape, np.uint8, _arenas.bytes_at(address, span), 0, strides), block)


def exported(buffer: Any, writable: bool = False, contiguous: bool = True) -> NDArray[Any]:
    """An array over a Python buffer's own memory."""
    array = np.asarray(buffer if isinstance(buffer, np.ndarray) else memoryview(buffer))
    if contiguous and not array.flags.forc:
        raise ValueError("ndarray is not contiguous")
    if writable and not array.flags.writeable:
        error = ValueError if isinstance(buffer, np.ndarray) else BufferError
        raise error("the destination is not writable")
    return array


def start_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])  # `ctypes` imports, which fails during exit


def copy(destination: End, source: End, cu_stream: CuStream, is_async: bool) -> None:
    if not destination.data.size:
        return
    kinds = source.kind, destination.kind
    data = source.data.copy() if source.kind == "pageable" else source.data
    with _queues.atomically():
        # A copy in the default stream acts in that of its memory's context as well.
        blocks = [end.block for end in (source, destination) if end.block and cu_stream.is_default]
        owners = dict.fromkeys(block.cu_context for block in blocks if block.kind == "device")
        others = [
            CuStream(cu_context, cu_context.default)
            for cu_context in owners
            if cu_context is not cu_stream.cu_context
        ]
        after = [point for other in others for point in other.implied() + other.end()]
        is_staged = kinds == ("pageable", "device") and not is_async
        if is_staged:
            cu_stream.cu_context.wait(cu_stream.implied() + cu_stream.end() + after)
        cu_stream.enqueue(partial(destination.data.__setitem__, ..., data), after)
        for other in others:
            other.enqueue(None, cu_stream.end())
        needs_the_host = destination.kind == "pageable" or set(kinds) <= {"pageable", "page-locked"}
        returns_early = is_async or is_staged or kinds == ("device", "device")
        if needs_the_host or not returns_early:
            cu_stream.cu_context.wait(cu_stream.end())


def fill(destination: End, pattern: bytes, cu_stream: CuStream, is_async: bool) -> None:
    if not destination.data.size:
        return
    elements = destination.data.view(f"u{len(pattern)}")
    run: Callable[[], None] = partial(elements.fill, np.frombuffer(pattern, elements.dtype)[0])
    cu_stream.enqueue(run)
    if not is_async and destination.kind != "device":
        cu_stream.cu_context.wait(cu_stream.end())
