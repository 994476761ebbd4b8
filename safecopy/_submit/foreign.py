"""`declare_access` and `declare_wait`, which tell safecopy what other libraries do."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._errors import ArgumentError
from .._session import foreign, operands, registry
from .._session.operands import Operand
from .._session.state import get_backend
from .._tracking import EventState, Mode, StreamState
from . import operations, ordering

_NOUN = "foreign work"  # what reports call the work that `declare_access` declares


def declare_access(
    stream: object, *, reads: Iterable[object] = (), writes: Iterable[object] = ()
) -> None:
    """Declare that other code is about to queue work that reads and writes some memory.

    CUPTI shows only which addresses a kernel of cuBLAS or TensorRT is given, so a race with one is
    only possible. Call this just before the library's call, to say exactly what it accesses. The
    work is checked and recorded like a launch of your own kernel, and is in flight until you wait
    for it. Nothing is sent to the driver.

    Args:
        stream: The stream that the work goes in: a `Stream`, a `ForeignStream`, a PyCUDA stream, or
            None for the default stream.
        reads: A list of the memory that the work reads. Each item is a typed buffer, a PyCUDA
            allocation, a `GPUArray`, a page-locked array, an `(address, nbytes)` pair, or an
            address, which stands for the rest of its allocation.
        writes: A list of the memory that the work writes, in the same forms.

    Raises:
        HazardError: The work would race with work in flight, or uses memory that is freed or out of
            bounds.
        ArgumentError: `stream` is not a stream (an integer handle is not accepted), `reads` or
            `writes` is not a list, or an item does not stand for memory.
        CaptureError: `stream` is the default stream, and a blocking stream is being captured.

    Example:
        >>> stream = sc.Stream()
        >>> host = sc.HostBuffer.zeros(4, np.float32)
        >>> sc.declare_access(stream, reads=[host])  # a library is about to upload `host`
        >>> stream.synchronize()  # without this, the next line raises WriteAfterReadError
        >>> host[0] = 1
    """
    stream_state = _state_of(stream)
    if not isinstance(stream_state, StreamState):
        raise ArgumentError("foreign work is queued in a stream, not in an event")
    uses = []
    for keyword, items, mode in (("reads", reads, Mode.READ), ("writes", writes, Mode.WRITE)):
        # An array or a buffer is iterable too, but here it means that the list was left out.
        if hasattr(items, "dtype") or not isinstance(items, Iterable):
            raise ArgumentError(f"{keyword} takes a list: write {keyword}=[buffer]")
        uses += [(_operand(item, mode, stream_state), mode) for item in items]
    operations.launch(_NOUN, stream_state, uses, lambda: None)
    foreign.note_declared(stream_state, [operand.region for operand, _ in uses])


def declare_wait(source: object, *, by: object = None) -> None:
    """Declare that other code has waited for a stream or an event.

    This is for a wait that CUPTI does not show, as in another process, or when CUPTI is not in use.
    safecopy could otherwise report a race that the wait prevents. Call this just after the wait.
    This function does not wait itself, and safecopy takes the declaration on trust.

    Args:
        source: What was waited for: a typed or PyCUDA stream or event, a `ForeignStream`, or None
            for the default stream. A wait for the default stream covers the blocking streams too.
        by: The stream that was made to wait. If None, the host waited, and the wait is over.

    Raises:
        ArgumentError: `source` is not a stream or an event (an integer handle is not accepted), or
            `by` is not a stream.
        CaptureError: CUDA forbids such a wait during a graph capture, as it does a host wait for
            the captured stream.

    Example:
        >>> stream = sc.Stream()
        >>> host = sc.HostBuffer.zeros(4, np.float32)
        >>> sc.declare_access(stream, reads=[host])  # a library uploads `host`,
        >>> sc.declare_wait(stream)  # and then synchronizes the stream
        >>> host[0] = 1
    """
    awaited, waiter = _state_of(source), None if by is None else _state_of(by)
    if isinstance(waiter, EventState):
        raise ArgumentError("`by` is the stream that waits, and cannot be an event")
    if isinstance(awaited, StreamState):
        if waiter is None and not awaited.is_default:
            ordering.wait_for_stream(awaited, lambda: True)
            return
        # Model the wait as a wait for an event that is recorded in the stream now. In the default
        # stream, such an event follows the work of the blocking streams too.
        stream, awaited = awaited, EventState(timed=False)
        ordering.record(awaited, stream, lambda: None)
    if waiter:
        ordering.stream_waits(waiter, awaited, lambda: None)
    else:
        ordering.wait_for_event(awaited, lambda: True)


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
    """Return the memory that one item of `reads` or `writes` stands for."""
    if hasattr(item, "_operand"):  # a typed buffer
        item._storage.context.require_alive()
        operand: Operand = item._operand(mode, _NOUN, stream_state)
        return operand
    if isinstance(item, np.ndarray):
        return operands.in_buffer(item)
    if hasattr(item, "gpudata"):  # a GPUArray
        axes = list(zip(item.strides, item.shape, strict=True))
        return operands.at_pointer(item.gpudata or 0).select(0, item.dtype.itemsize, axes)
    try:
        if isinstance(item, tuple):
            pointer, size = item
            if int(size) < 0:
                raise ValueError("its size is negative")
            return operands.at_pointer(pointer).select(0, int(size))
        return operands.to_end_of_allocation(item)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"cannot tell which memory {item!r} stands for: {error}") from error
