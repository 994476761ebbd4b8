"""`Stream` and `Event`. They share a module because each has a method that takes the other."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any, TypeAlias
from weakref import ref

from typing_extensions import Self

from ... import _tracking
from ..._cuda.bindings import IPC_HANDLE_SIZE
from ..._errors import ArgumentError, ContextError, DriverError, UsageError
from ..._session import registry
from ..._session.sites import here
from ..._submit import captures, ordering
from ..._system.finalizers import when_dropped
from .. import contexts
from ..contexts import TypedContext
from ..resources import DriverResource
from . import dropped_streams, foreign_handles, strategies
from .driver_events import BaseStream, DriverEvent, HandleEvent
from .event_pools import CompletionEvent, EventPool
from .foreign_handles import HasCudaStream, kind_of
from .pending import Pending
from .strategies import Strategy


class Stream(BaseStream):
    """A queue of work on the GPU, done in order.

    Work in a blocking stream is also ordered with work in the default stream. With
    `blocking=False`, only events and waits order it with anything else.
    """

    def __init__(self, *, blocking: bool = True) -> None:
        context = contexts.current()
        self._bind(context, context.call(context.backend.driver.Stream, 0 if blocking else 1))

    @classmethod
    def default(cls) -> Self:
        """The current context's default stream, which `stream=None` also stands for."""
        return cls._of(contexts.current(), None)

    @classmethod
    def adopt(cls, inner: Any) -> Self:
        """Wrap a `pycuda.driver.Stream` of the current context."""
        context = contexts.current()
        if not isinstance(inner, context.backend.driver.Stream):
            raise ArgumentError(f"expected a PyCUDA Stream, not {kind_of(inner)}")
        context.require_owner_of(
            "the stream", registry.stream_state(inner, here()).context.identity
        )
        return cls._of(context, inner)

    @classmethod
    def _of(cls, context: TypedContext, inner: Any) -> Self:
        stream = cls.__new__(cls)
        stream._bind(context, inner)
        return stream

    def _bind(self, context: TypedContext, inner: Any) -> None:
        self._resource = None if inner is None else DriverResource(inner, context)
        self._safecopy = (
            context.state.default if inner is None else registry.stream_state(inner, here())
        )
        handle = 0 if inner is None else int(context.backend.unhooked["Stream.handle"](inner))
        cell = self._resource.cell if self._resource else [None]
        super().__init__(context, self._safecopy, cell, handle)
        self._event_pool = EventPool(context)
        if self._resource:
            self._token = when_dropped(
                dropped_streams.leave_an_event, self._resource, context, self._safecopy
            )

    @property
    def inner(self) -> Any:
        """The `pycuda.driver.Stream`, or None for the default stream."""
        self._context.require_alive()
        if self._resource:
            registry.expose_handle(self._safecopy)
        return self._raw

    @property
    def _raw(self) -> Any:
        return self._cell[0]

    @property
    def blocking(self) -> bool:
        return self._safecopy.blocking

    @property
    def handle(self) -> int:
        """The `CUstream`, for another library. Its work there is seen only if you declare it."""
        self._context.require_alive()
        registry.expose_handle(self._safecopy)
        return self._handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def synchronize(self, strategy: Strategy | None = None) -> None:
        """Wait for all the work queued so far: in the default stream, the blocking streams' too."""
        if strategy is not None or self._resource is None:  # for which PyCUDA has no call
            strategies.wait(self._record_event_for_host(), strategy)
        else:
            call = self._context.backend.unhooked["Stream.synchronize"]
            self._context.run(ordering.wait_for_stream, self._state, call, (self._cell[0],))

    def synchronize_async(self) -> Coroutine[Any, Any, None]:
        """To await under asyncio. It covers the work that is queued by the time of this call."""
        return strategies.wait_async(self._record_event_for_host())

    def done(self) -> bool:
        """Has all the work queued so far finished? A true answer counts as a wait."""
        context = self._context
        if self._resource is None:
            call = context.backend.queries.default_stream_is_done
            return bool(context.run(ordering.wait_for_stream, self._state, call))
        poll = context.backend.unhooked["Stream.is_done"]
        return bool(context.run(ordering.wait_for_stream, self._state, poll, (self._cell[0],)))

    def record(self) -> Event:
        """A new event that stands for the work queued so far."""
        signal = DriverEvent.new(self._context, _tracking.EventState(True, here())).record(self)
        return Event.__new__(Event)._bind(signal)

    def wait_for(self, other: Awaited) -> None:
        """Hold this stream's later work back until `other`, as it stands now, has finished.

        The host is not held, and so gains no right to touch anything.
        """
        self._follow(signal_for(other))

    def _follow(self, signal: DriverEvent) -> None:
        if self._resource or isinstance(signal, HandleEvent):
            signal.hold_back(self)
            return
        # PyCUDA cannot queue a wait in the default stream, but that follows any blocking one.
        captures.for_wait(self._safecopy, signal.state.latest)
        relay = self._context.call(Stream)
        signal.hold_back(relay)
        self._record_event()

    def _record_event(self) -> DriverEvent:
        return CompletionEvent(self._event_pool).record(self)

    def _record_event_for_host(self) -> DriverEvent:
        captures.refuse_stream(self._safecopy, "wait for a captured stream")
        return self._record_event()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self._safecopy is other._safecopy

    def __hash__(self) -> int:
        return hash(self._safecopy)

    def __repr__(self) -> str:
        if self._resource is None:
            return "<Stream default>"
        return f"<Stream {self._safecopy.number}{'' if self.blocking else ', non-blocking'}>"


class Event:
    """A point in a stream, to wait for. Until it is recorded, it stands for nothing.

    It is destroyed with its last reference. With `shared=True` it has a `handle` for other
    libraries and an `ipc_handle()` for other processes, but takes no time and has no `inner`.
    """

    def __init__(self, *, shared: bool = False) -> None:
        context, state = contexts.current(), _tracking.EventState(not shared, here())
        self._bind(
            HandleEvent.new(context, state, True) if shared else DriverEvent.new(context, state)
        )

    @classmethod
    def adopt(cls, inner: Any) -> Self:
        """Wrap a `pycuda.driver.Event` of the current context."""
        context = contexts.current()
        if not isinstance(inner, context.backend.driver.Event):
            raise ArgumentError(f"expected a PyCUDA Event, not {kind_of(inner)}")
        return cls.__new__(cls)._bind(
            DriverEvent(context, DriverResource(inner, context), registry.event_state(inner))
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
        signal = HandleEvent.owning(context, opened, _tracking.EventState(False, here()))
        return cls.__new__(cls)._bind(signal)

    def _bind(self, signal: DriverEvent) -> Self:
        self._signal, self._safecopy = signal, signal.state
        self._awaited: set[ref[DriverEvent]] = set()
        return self

    @property
    def inner(self) -> Any:
        """The `pycuda.driver.Event`."""
        if isinstance(self._signal, HandleEvent):
            raise UsageError(
                "a shared event has no PyCUDA object, since PyCUDA cannot wrap a handle"
            )
        return self._held()

    @property
    def handle(self) -> int:
        """The `CUevent`, which is valid for as long as this object lives."""
        if not isinstance(self._signal, HandleEvent):
            raise UsageError(
                "this is one of PyCUDA's events, which keep their CUevent in private memory and "
                "have no call that gives it. Event(shared=True) makes one with a handle."
            )
        return int(self._held())

    def ipc_handle(self) -> bytes:
        """What `from_ipc_handle` takes, in another process."""
        context = self._signal.context
        if isinstance(self._signal, HandleEvent):
            return context.call(context.backend.extras.export_event, self._held())
        if self._safecopy.timed and self._safecopy.created:
            raise UsageError("only an Event(shared=True) can be used by another process")
        return bytes(context.call(lambda: self.inner.ipc_handle()))

    def _held(self) -> Any:
        self._signal.context.require_alive()
        return self._signal.inner

    def record(self, stream: Stream | None = None) -> Self:
        """From now on, stand for the work queued in `stream` so far."""
        signal = self._signal
        if not isinstance(stream, Stream) or stream._context is not signal.context:
            signal.context.require_alive()
            stream = resolve(stream, signal.context)
        if stream._context.state is not signal.context.state:
            raise ContextError("an event can be recorded only in a stream of its own context")
        for weak in list(self._awaited):  # a wait under way keeps to the record of its moment
            if awaited := weak():
                relayed = signal.relayed(type(signal))
                awaited.resource, awaited.state = relayed.resource, relayed.state
        self._awaited.clear()
        signal.record(stream)
        if isinstance(signal, HandleEvent):
            registry.expose_handle(stream._safecopy)
        return self

    def synchronize(self, strategy: Strategy | None = None) -> None:
        strategies.wait(self._signal if strategy is None else self._as_it_stands(), strategy)

    def synchronize_async(self) -> Coroutine[Any, Any, None]:
        """To await under asyncio. It covers what the event stands for at the time of this call."""
        return strategies.wait_async(self._as_it_stands())

    def _as_it_stands(self) -> DriverEvent:
        self._signal.require_queued()
        signal = type(self._signal)(self._signal.context, self._signal.resource, self._safecopy)
        signal.lane = object()  # others may record it too, in any stream
        self._awaited.add(ref(signal, self._awaited.discard))
        return signal

    def done(self) -> bool:
        """Has the work that it stands for finished? A true answer counts as a wait."""
        return self._signal.done()

    def milliseconds_since(self, start: Event) -> float:
        """Wait for both events, and return the GPU's time from `start` to this one."""
        if not isinstance(start, Event):
            raise ArgumentError(f"expected an Event, not {kind_of(start)}")
        for each in (start, self):
            each._signal.require_queued()
            if isinstance(each._signal, HandleEvent):
                raise UsageError("a shared event takes no time, as CUDA requires")
            if each._safecopy.created and not each._safecopy.latest.stream:
                raise UsageError(
                    "both events must be recorded before the time between them is taken"
                )
        start.synchronize()
        self.synchronize()
        context = self._signal.context
        return float(
            context.call(context.backend.unhooked["Event.time_since"], self.inner, start.inner)
        )


# What a stream can wait for. `BaseStream` is the base of `Stream` and `ForeignStream`.
Awaited: TypeAlias = Event | Pending[object] | BaseStream | HasCudaStream


def resolve(stream: Stream | None, context: TypedContext) -> Stream:
    """The stream that a `stream` argument stands for, where None is `context`'s default stream."""
    if stream is None:
        return Stream._of(context, None)
    if not isinstance(stream, Stream):
        raise ArgumentError(f"expected a safecopy Stream or None, not {kind_of(stream)}")
    stream._context.require_alive()
    return stream


def signal_for(other: object) -> DriverEvent:
    """What stands, at this moment, for anything that a stream can wait for."""
    if isinstance(other, BaseStream):
        return other._record_event()
    if isinstance(signal := getattr(other, "_signal", None), DriverEvent):
        return signal
    if foreign_handles.is_stream(other):
        return foreign_handles.open_stream(other)._record_event()
    hint = ": wrap a handle in a ForeignStream" if isinstance(other, int) else ""
    raise ArgumentError(f"expected an Event, a Stream or a Pending, not {kind_of(other)}{hint}")
