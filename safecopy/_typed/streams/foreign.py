"""`ForeignStream`, which orders another library's stream with safecopy's streams."""

from __future__ import annotations

import threading

from ..._errors import ContextError
from . import strategies, streams
from .driver_events import BaseStream, DriverEvent, HandleEvent
from .foreign_handles import PER_THREAD, open_stream
from .strategies import Strategy
from .streams import Waitable


class ForeignStream(BaseStream):
    """A stream of PyTorch, CuPy or any other library.

    Use it to order the library's work with typed work. On a GPU, foreign streams need
    `cuda-bindings`, which the extra `cuda` installs.

    Args:
        stream: An object that has `__cuda_stream__`, or a `CUstream` as an integer, which must stay
            valid. The handles 0 and 1 mean the default stream: of the current context if given as a
            number, and of the device's primary context if given by an object.

    Raises:
        ArgumentError: `stream` is neither such an object nor a possible handle.
        ContextError: The stream no longer exists, or its context is unknown and not current.

    Example:
        >>> stream, device = sc.Stream(), sc.DeviceBuffer.empty(8, np.float32)
        >>> foreign = sc.ForeignStream(sc.Stream())  # or torch.cuda.current_stream().cuda_stream
        >>> foreign.wait_for(device.fill_async(1, stream))
        >>> sc.declare_access(foreign, reads=[device])
        >>> foreign.synchronize()
    """

    def __init__(self, stream: object) -> None:
        self._source = stream  # keeps the library's stream alive
        self._thread = threading.get_ident()
        opened = open_stream(stream)
        self._safecopy = opened._state
        super().__init__(opened._context, opened._state, [None], opened._handle)

    def wait_for(self, other: Waitable) -> None:
        """Make the library's later work in this stream wait until `other` has finished.

        Args:
            other: Anything that `Stream.wait_for` accepts.

        Raises:
            ContextError: This is the per-thread default stream of another thread.
        """
        self._require_usable()
        if isinstance(other, streams.Stream):
            event: DriverEvent = HandleEvent.new(other._context).record(other)
        else:
            event = streams.driver_event_for(other)
        event.require_queued()
        (
            event if isinstance(event, HandleEvent) else event.duplicate(HandleEvent)
        ).make_stream_wait(self)

    def synchronize(self, strategy: Strategy | None = None) -> None:
        """Wait for the work queued so far.

        Args:
            strategy: How to wait. None blocks in the driver.

        Raises:
            WaitTimeoutError: The strategy's timeout ran out.
            ContextError: This is the per-thread default stream of another thread.
        """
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
