"""Another library's stream, to order ours after or before."""

from __future__ import annotations

import threading

from ..._errors import ContextError
from . import strategies, streams
from .driver_events import BaseStream, DriverEvent, HandleEvent
from .foreign_handles import PER_THREAD, open_stream
from .strategies import Strategy
from .streams import Awaited


class ForeignStream(BaseStream):
    """A stream of PyTorch, CuPy or any other library: an object that has `__cuda_stream__`, or its
    `CUstream` as an integer, which has to stay valid.

    Its own work is seen only if you pass this object to `declare_access`.
    """

    def __init__(self, stream: object) -> None:
        self._source = stream
        self._thread = threading.get_ident()
        opened = open_stream(stream)
        self._safecopy = opened._state
        super().__init__(opened._context, opened._state, [None], opened._handle)

    def wait_for(self, other: Awaited) -> None:
        """Hold the other library's later work in this stream back until `other` has finished."""
        self._require_usable()
        if isinstance(other, streams.Stream):
            signal: DriverEvent = HandleEvent.new(other._context).record(other)
        else:
            signal = streams.signal_for(other)
        signal.require_queued()
        (signal if isinstance(signal, HandleEvent) else signal.relayed(HandleEvent)).hold_back(self)

    def synchronize(self, strategy: Strategy | None = None) -> None:
        """Wait for the work queued so far. Unlike the library's own call, this one is seen."""
        strategies.wait(self._record_event(), strategy)

    def _record_event(self) -> DriverEvent:
        self._require_usable()
        return super()._record_event()

    def _require_usable(self) -> None:
        self._context.require_alive()
        if self._handle == PER_THREAD and threading.get_ident() != self._thread:
            raise ContextError("a per-thread default stream can be used only in its own thread")

    def __repr__(self) -> str:
        return f"<ForeignStream {self._handle:#x}>"
