"""Events, ours and those that are shared with other libraries and processes."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any
from weakref import ref

from typing_extensions import Self

from ... import _tracking
from ..._cuda.bindings import IPC_HANDLE_SIZE
from ..._errors import ArgumentError, ContextError, DriverError, UsageError
from ..._session import registry
from ..._session.sites import here
from .. import contexts
from ..resources import Lease
from . import strategies, streams
from .driver_events import RawSignal, Signal
from .strategies import Strategy


class Event:
    """A point in a stream, to wait for. Until it is recorded, it stands for nothing.

    It is destroyed with its last reference. With `shared=True` it has a `handle` for other
    libraries and an `ipc_handle()` for other processes, but takes no time and has no `inner`.
    """

    def __init__(self, *, shared: bool = False) -> None:
        context, twin = contexts.current(), _tracking.Event(not shared, here())
        self._bind(RawSignal.new(context, twin, True) if shared else Signal.new(context, twin))

    @classmethod
    def adopt(cls, inner: Any) -> Self:
        """Wrap a `pycuda.driver.Event` of the current context."""
        context = contexts.current()
        if not isinstance(inner, context.backend.driver.Event):
            raise ArgumentError(f"expected a PyCUDA Event, not {streams.kind_of(inner)}")
        return cls.__new__(cls)._bind(
            Signal(context, Lease(inner, context), registry.event_of(inner))
        )

    @classmethod
    def from_ipc_handle(cls, handle: bytes | bytearray) -> Self:
        """The event that another process exported. Keep it alive there while you use it here."""
        if not isinstance(handle, bytes | bytearray):
            raise ArgumentError(f"an IPC handle is bytes, not {type(handle).__name__}")
        if len(handle) != IPC_HANDLE_SIZE:
            raise UsageError(f"an IPC handle has {IPC_HANDLE_SIZE} bytes, not {len(handle)}")
        context = contexts.current()
        try:
            opened = context.call(context.backend.extras.import_event, bytes(handle))
        except DriverError as error:
            raise DriverError(
                f"{error}. The handle has to come from a live event of another process."
            ) from error.__cause__
        signal = RawSignal.owning(context, opened, _tracking.Event(False, here()))
        return cls.__new__(cls)._bind(signal)

    def _bind(self, signal: Signal) -> Self:
        self._signal, self._safecopy = signal, signal.twin
        self._awaited: set[ref[Signal]] = set()
        return self

    @property
    def inner(self) -> Any:
        """The `pycuda.driver.Event`."""
        if isinstance(self._signal, RawSignal):
            raise UsageError(
                "a shared event has no PyCUDA object, since PyCUDA cannot wrap a handle"
            )
        return self._held()

    @property
    def handle(self) -> int:
        """The `CUevent`, which is valid for as long as this object lives."""
        if not isinstance(self._signal, RawSignal):
            raise UsageError(
                "this is one of PyCUDA's events, which keep their CUevent in private memory and "
                "have no call that gives it. Event(shared=True) makes one with a handle."
            )
        return int(self._held())

    def ipc_handle(self) -> bytes:
        """What `from_ipc_handle` takes, in another process."""
        context = self._signal.context
        if isinstance(self._signal, RawSignal):
            return context.call(context.backend.extras.export_event, self._held())
        if self._safecopy.timed and self._safecopy.created:
            raise UsageError("only an Event(shared=True) can be used by another process")
        return bytes(context.call(lambda: self.inner.ipc_handle()))

    def _held(self) -> Any:
        self._signal.context.require_alive()
        return self._signal.inner

    def record(self, stream: streams.Stream | None = None) -> Self:
        """From now on, stand for the work queued in `stream` so far."""
        signal = self._signal
        if not isinstance(stream, streams.Stream) or stream._context is not signal.context:
            signal.context.require_alive()
            stream = streams.resolve(stream, signal.context)
        if stream._context.twin is not signal.context.twin:
            raise ContextError("an event can be recorded only in a stream of its own context")
        for weak in list(self._awaited):  # a wait under way keeps to the record of its moment
            if awaited := weak():
                relayed = signal.relayed(type(signal))
                awaited.lease, awaited.twin = relayed.lease, relayed.twin
        self._awaited.clear()
        signal.record(stream)
        if isinstance(signal, RawSignal):
            registry.escape(stream._safecopy)
        return self

    def synchronize(self, strategy: Strategy | None = None) -> None:
        strategies.wait(self._signal if strategy is None else self._as_it_stands(), strategy)

    def synchronize_async(self) -> Coroutine[Any, Any, None]:
        """To await under asyncio. It covers what the event stands for at the time of this call."""
        return strategies.wait_async(self._as_it_stands())

    def _as_it_stands(self) -> Signal:
        self._signal.require_queued()
        signal = type(self._signal)(self._signal.context, self._signal.lease, self._safecopy)
        signal.lane = object()  # others may record it too, in any stream
        self._awaited.add(ref(signal, self._awaited.discard))
        return signal

    def done(self) -> bool:
        """Has the work that it stands for finished? A true answer counts as a wait."""
        return self._signal.done()

    def milliseconds_since(self, start: Event) -> float:
        """Wait for both events, and return the GPU's time from `start` to this one."""
        if not isinstance(start, Event):
            raise ArgumentError(f"expected an Event, not {streams.kind_of(start)}")
        for each in (start, self):
            each._signal.require_queued()
            if isinstance(each._signal, RawSignal):
                raise UsageError("a shared event takes no time, as CUDA requires")
            if each._safecopy.created and not each._safecopy.latest.timeline:
                raise UsageError(
                    "both events must be recorded before the time between them is taken"
                )
        start.synchronize()
        self.synchronize()
        context = self._signal.context
        return float(
            context.call(context.backend.plain["Event.time_since"], self.inner, start.inner)
        )
