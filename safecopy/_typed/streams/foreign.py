"""Another library's stream, to order ours after or before."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from ..._errors import ArgumentError, ContextError
from ..._session import registry
from ..._session.sites import here
from .. import contexts
from . import strategies, streams
from .driver_events import Queue, RawSignal, Signal
from .strategies import Strategy

if TYPE_CHECKING:
    from .events import Event
    from .pending import Pending

    class _HasCudaStream(Protocol):
        def __cuda_stream__(self) -> tuple[int, int]: ...

    Awaited: TypeAlias = "Event | Pending[object] | ForeignStream | _HasCudaStream"

LEGACY, PER_THREAD = 1, 2  # with 0, the handles that stand for a default stream
_LOWEST_ADDRESS = 4096


class ForeignStream(Queue):
    """A stream of PyTorch, CuPy or any other library: an object that has `__cuda_stream__`, or its
    `CUstream` as an integer, which has to stay valid.

    Its own work is seen only if you pass this object to `declare_access`.
    """

    def __init__(self, stream: object) -> None:
        self._source = stream
        handle = _handle_of(stream)
        self._thread = threading.get_ident()
        context: contexts.Context | None = contexts.current()
        assert context is not None
        if handle > PER_THREAD:
            context = contexts.with_identity(context.backend.queries.stream_context(handle))
        elif isinstance(stream, streams.Stream):
            context = stream._context
        elif not isinstance(stream, int):  # other libraries work in a device's primary context
            context = contexts.primary(_device_of(stream, context))
        if context is None:
            raise ContextError(f"the stream {handle:#x} is gone, or its context has to be current")
        if handle <= LEGACY:
            self._safecopy = context.twin.default
        else:
            self._safecopy = context.call(registry.timeline_at, handle, here())
            registry.holders.setdefault(self._safecopy, lambda: stream)
        registry.escape(self._safecopy)
        super().__init__(context, self._safecopy, [None], handle)

    def wait_for(self, other: Awaited) -> None:
        """Hold the other library's later work in this stream back until `other` has finished."""
        self._require_usable()
        if isinstance(other, streams.Stream):
            signal: Signal = RawSignal.new(other._context).record(other)
        else:
            signal = streams.signal_for(other)
        signal.require_queued()
        (signal if isinstance(signal, RawSignal) else signal.relayed(RawSignal)).hold_back(self)

    def synchronize(self, strategy: Strategy | None = None) -> None:
        """Wait for the work queued so far. Unlike the library's own call, this one is seen."""
        strategies.wait(self._mark(), strategy)

    def _mark(self) -> Signal:
        self._require_usable()
        return RawSignal.new(self._context).record(self)

    def _require_usable(self) -> None:
        self._context.require_alive()
        if self._handle == PER_THREAD and threading.get_ident() != self._thread:
            raise ContextError("a per-thread default stream can be used only in its own thread")

    def __repr__(self) -> str:
        return f"<ForeignStream {self._handle:#x}>"


def is_stream(thing: object) -> bool:
    return hasattr(thing, "__cuda_stream__")


def _handle_of(stream: Any) -> int:
    handle = stream
    if is_stream(stream):
        answer = stream.__cuda_stream__
        answer = answer() if callable(answer) else answer  # its first form was an attribute
        if not (isinstance(answer, tuple) and len(answer) == 2 and answer[0] == 0):
            raise ArgumentError(f"__cuda_stream__ should give (0, handle), and gave {answer!r}")
        handle = answer[1]
    if type(handle) is not int:
        raise ArgumentError(
            f"expected an object with __cuda_stream__, or a handle, not {streams.kind_of(handle)}"
        )
    if not (0 <= handle <= PER_THREAD or _LOWEST_ADDRESS <= handle < 1 << 63):
        raise ArgumentError(f"{handle} cannot be a stream's handle")
    return handle


def _device_of(stream: object, current: contexts.Context) -> int:
    """PyTorch's streams have a `device_index`, and CuPy's a `device_id`, which may be -1."""
    for name in ("device_index", "device_id"):
        if isinstance(ordinal := getattr(stream, name, None), int) and ordinal >= 0:
            return ordinal
    return contexts.ordinal_of(current)
