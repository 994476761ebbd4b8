"""Declarations of what other libraries do, which safecopy cannot see for itself."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._errors import ArgumentError
from .._session import operands, registry
from .._session.operands import Operand
from .._session.state import get_backend
from .._tracking import EventState, Mode, StreamState
from . import operations, ordering

_NOUN = "foreign work"


def declare_access(
    stream: object, *, reads: Iterable[object] = (), writes: Iterable[object] = ()
) -> None:
    """Say that other code is about to queue work in `stream` that reads and writes this memory.

    The work is checked like a kernel of your own. `stream` is a typed, PyCUDA or foreign stream, or
    None for the default one. Memory is a typed buffer, a PyCUDA allocation, a GPUArray, a
    page-locked array, an (address, nbytes) pair, or an address, for the rest of its allocation.
    """
    stream_state = _state_of(stream)
    if not isinstance(stream_state, StreamState):
        raise ArgumentError("foreign work is queued in a stream, not in an event")
    uses = []
    for keyword, items, mode in (("reads", reads, Mode.READ), ("writes", writes, Mode.WRITE)):
        if hasattr(items, "dtype") or not isinstance(items, Iterable):
            raise ArgumentError(f"{keyword} takes a list: write {keyword}=[buffer]")
        uses += [(_operand(item, mode, stream_state), mode) for item in items]
    operations.launch(_NOUN, stream_state, uses, lambda: None)


def declare_wait(source: object, *, by: object = None) -> None:
    """Say that other code has waited for `source`: a stream, an event, or None for the default one.

    With `by`, it is that stream that waits. Otherwise it is the host, and the wait is over.
    """
    awaited, waiter = _state_of(source), None if by is None else _state_of(by)
    if isinstance(waiter, EventState):
        raise ArgumentError("`by` is the stream that waits, and cannot be an event")
    if isinstance(awaited, StreamState):
        if waiter is None and not awaited.is_default:
            ordering.wait_for_stream(awaited, lambda: None)
            return
        # Waiting for the default stream means waiting for the blocking streams too.
        stream, awaited = awaited, EventState(timed=False)
        ordering.record(awaited, stream, lambda: None)
    if waiter:
        ordering.stream_waits(waiter, awaited, lambda: None)
    else:
        ordering.wait_for_event(awaited, lambda: None)


def _state_of(thing: object) -> StreamState | EventState:
    driver = get_backend().driver
    if thing is None or isinstance(thing, driver.Stream):
        return registry.stream_state(thing)
    if isinstance(thing, driver.Event):
        return registry.event_state(thing)
    state = getattr(thing, "_safecopy", None)
    if not isinstance(state, StreamState | EventState):
        raise ArgumentError(
            f"expected a stream or an event (not its handle), but got {thing!r}. "
            "Another library's stream goes in a ForeignStream."
        )
    return state


def _operand(item: Any, mode: Mode, stream_state: StreamState) -> Operand:
    if hasattr(item, "_operand"):  # a typed buffer
        item._storage.context.require_alive()
        operand: Operand = item._operand(mode, _NOUN, stream_state)
        return operand
    if isinstance(item, np.ndarray):
        return operands.in_buffer(item)
    if hasattr(item, "gpudata"):
        axes = list(zip(item.strides, item.shape, strict=True))
        return operands.at_pointer(item.gpudata or 0).select(0, item.dtype.itemsize, axes)
    try:
        if isinstance(item, tuple):
            pointer, size = item
            if int(size) < 0:
                raise ValueError("its size is negative")
            return operands.at_pointer(pointer).select(0, int(size))
        return operands.from_pointer_on(item)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"cannot tell which memory {item!r} stands for: {error}") from error
