"""Queues copies and memsets, and decides which of them block the host.

The rules for blocking were measured on a real driver, and are listed in docs/rules.md.
"""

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
class TransferOperand:
    """The source or the destination of a copy or a memset."""

    data: NDArray[np.uint8]
    block: _arenas.Block | None  # None for pageable memory

    @property
    def kind(self) -> str:
        return self.block.kind if self.block else "pageable"


def operand_at(
    address: int, shape: tuple[int, ...], strides: tuple[int, ...], on_host: bool
) -> TransferOperand:
    """Return the bytes at `address`. They must lie within one block, or be pageable host memory."""
    if 0 in shape:
        return TransferOperand(np.empty(shape, np.uint8), None)
    span = 1 + sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
    block = _arenas.find(address)
    if address + span > block.start + block.size if block else not on_host:
        raise _errors.invalid_argument("cuMemcpy")
    data = np.ndarray(shape, np.uint8, _arenas.bytes_at(address, span), 0, strides)
    return TransferOperand(data, block)


def buffer_as_array(buffer: Any, writable: bool = False, contiguous: bool = True) -> NDArray[Any]:
    """Return an array that shares a Python buffer's memory, or raise what PyCUDA would."""
    array = np.asarray(buffer if isinstance(buffer, np.ndarray) else memoryview(buffer))
    if contiguous and not array.flags.forc:
        raise ValueError("ndarray is not contiguous")
    if writable and not array.flags.writeable:
        error = ValueError if isinstance(buffer, np.ndarray) else BufferError
        raise error("the destination is not writable")
    return array


def data_address(array: NDArray[Any]) -> int:
    # `array.ctypes` would import a module, which fails while the interpreter is exiting.
    return int(array.__array_interface__["data"][0])


def copy(
    destination: TransferOperand, source: TransferOperand, cu_stream: CuStream, is_async: bool
) -> None:
    if not destination.data.size:
        return
    kinds = source.kind, destination.kind
    # The driver reads a pageable source into a staging buffer before the call returns.
    data = source.data.copy() if source.kind == "pageable" else source.data
    with _queues.atomically():
        # A copy in the default stream that accesses another context's device memory is also an
        # action in that context's default stream.
        blocks = [
            each.block for each in (source, destination) if each.block and cu_stream.is_default
        ]
        owners = dict.fromkeys(block.cu_context for block in blocks if block.kind == "device")
        other_defaults = [
            CuStream(cu_context, cu_context.default)
            for cu_context in owners
            if cu_context is not cu_stream.cu_context
        ]
        after = [
            point
            for other in other_defaults
            for point in other.implicit_dependencies() + other.end()
        ]
        # A blocking upload from pageable memory waits for earlier work, but not for its own write.
        is_staged = kinds == ("pageable", "device") and not is_async
        if is_staged:
            cu_stream.cu_context.wait(cu_stream.implicit_dependencies() + cu_stream.end() + after)
        cu_stream.enqueue(partial(destination.data.__setitem__, ..., data), after)
        for other in other_defaults:
            other.enqueue(None, cu_stream.end())
        always_blocks = destination.kind == "pageable" or set(kinds) <= {"pageable", "page-locked"}
        returns_early = is_async or is_staged or kinds == ("device", "device")
        if always_blocks or not returns_early:
            cu_stream.cu_context.wait(cu_stream.end())


def fill(destination: TransferOperand, pattern: bytes, cu_stream: CuStream, is_async: bool) -> None:
    if not destination.data.size:
        return
    elements = destination.data.view(f"u{len(pattern)}")
    run: Callable[[], None] = partial(elements.fill, np.frombuffer(pattern, elements.dtype)[0])
    cu_stream.enqueue(run)
    if not is_async and destination.kind != "device":
        cu_stream.cu_context.wait(cu_stream.end())
