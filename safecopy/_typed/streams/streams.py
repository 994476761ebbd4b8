"""Streams."""

from __future__ import annotations

from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from typing_extensions import Self

from ... import _tracking
from ..._errors import ArgumentError, SafecopyError
from ..._session import registry
from ..._session.sites import here
from ..._submit import captures, ordering
from ..._system.finalizers import when_dropped
from ..._tracking import Marker, Timeline
from .. import contexts
from ..contexts import Context
from ..resources import Lease
from . import events, foreign, strategies
from .driver_events import Queue, RawSignal, Signal
from .event_pools import Spares, Trailer
from .strategies import Strategy

if TYPE_CHECKING:
    from .foreign import Awaited

# A stream that is dropped with work in flight leaves an event, so that others can still follow it.
_last_events: WeakKeyDictionary[Timeline, tuple[int, Lease]] = WeakKeyDictionary()


class Stream(Queue):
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
        context.require_owner_of("the stream", registry.timeline_of(inner, here()).context.identity)
        return cls._of(context, inner)

    @classmethod
    def _of(cls, context: Context, inner: Any) -> Self:
        stream = cls.__new__(cls)
        stream._bind(context, inner)
        return stream

    def _bind(self, context: Context, inner: Any) -> None:
        self._lease = None if inner is None else Lease(inner, context)
        self._safecopy = (
            context.twin.default if inner is None else registry.timeline_of(inner, here())
        )
        handle = 0 if inner is None else int(context.backend.plain["Stream.handle"](inner))
        cell = self._lease.cell if self._lease else [None]
        super().__init__(context, self._safecopy, cell, handle)
        self._spares = Spares(context)
        if self._lease:
            self._token = when_dropped(_leave_an_event, self._lease, context, self._safecopy)

    @property
    def inner(self) -> Any:
        """The `pycuda.driver.Stream`, or None for the default stream."""
        self._context.require_alive()
        if self._lease:
            registry.escape(self._safecopy)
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
        registry.escape(self._safecopy)
        return self._handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def synchronize(self, strategy: Strategy | None = None) -> None:
        """Wait for all the work queued so far: in the default stream, the blocking streams' too."""
        if strategy is not None or self._lease is None:  # for which PyCUDA has no call
            strategies.wait(self._mark_for_the_host(), strategy)
        else:
            call = self._context.backend.plain["Stream.synchronize"]
            self._context.run(ordering.wait_for_stream, self._timeline, call, (self._cell[0],))

    def synchronize_async(self) -> Coroutine[Any, Any, None]:
        """To await under asyncio. It covers the work that is queued by the time of this call."""
        return strategies.wait_async(self._mark_for_the_host())

    def done(self) -> bool:
        """Has all the work queued so far finished? A true answer counts as a wait."""
        context = self._context
        if self._lease is None:
            call = context.backend.queries.default_stream_is_done
            return bool(context.run(ordering.wait_for_stream, self._timeline, call))
        poll = context.backend.plain["Stream.is_done"]
        return bool(context.run(ordering.wait_for_stream, self._timeline, poll, (self._cell[0],)))

    def record(self) -> events.Event:
        """A new event that stands for the work queued so far."""
        signal = Signal.new(self._context, _tracking.Event(True, here())).record(self)
        return events.Event.__new__(events.Event)._bind(signal)

    def wait_for(self, other: Awaited) -> None:
        """Hold this stream's later work back until `other`, as it stands now, has finished.

        The host is not held, and so gains no right to touch anything.
        """
        self._follow(signal_for(other))

    def _follow(self, signal: Signal) -> None:
        if self._lease or isinstance(signal, RawSignal):
            signal.hold_back(self)
            return
        # PyCUDA cannot queue a wait in the default stream, but that follows any blocking one.
        captures.for_wait(self._safecopy, signal.twin.latest)
        relay = self._context.call(Stream)
        signal.hold_back(relay)
        self._mark()

    def _mark(self) -> Signal:
        return Trailer(self._spares).record(self)

    def _mark_for_the_host(self) -> Signal:
        captures.refuse_stream(self._safecopy, "wait for a captured stream")
        return self._mark()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self._safecopy is other._safecopy

    def __hash__(self) -> int:
        return hash(self._safecopy)

    def __repr__(self) -> str:
        if self._lease is None:
            return "<Stream default>"
        return f"<Stream {self._safecopy.number}{'' if self.blocking else ', non-blocking'}>"


def resolve(stream: Stream | None, context: Context) -> Stream:
    """The stream that a `stream` argument stands for, where None is `context`'s default stream."""
    if stream is None:
        return Stream._of(context, None)
    if not isinstance(stream, Stream):
        raise ArgumentError(f"expected a safecopy Stream or None, not {kind_of(stream)}")
    stream._context.require_alive()
    return stream


def signal_for(other: object) -> Signal:
    """What stands, at this moment, for anything that a stream can wait for."""
    if isinstance(other, Stream | foreign.ForeignStream):
        return other._mark()
    if isinstance(signal := getattr(other, "_signal", None), Signal):
        return signal
    if foreign.is_stream(other):
        return foreign.ForeignStream(other)._mark()
    hint = ": wrap a handle in a ForeignStream" if isinstance(other, int) else ""
    raise ArgumentError(f"expected an Event, a Stream or a Pending, not {kind_of(other)}{hint}")


def _leave_an_event(lease: Lease, context: Context, timeline: Timeline) -> None:
    if timeline.waited < timeline.ticks and timeline not in captures.active:
        with suppress(SafecopyError):
            event = Signal.new(context).lease
            context.call(lambda: context.backend.plain["Event.record"](event.inner, lease.inner))
            _last_events[timeline] = timeline.ticks, event


def revisit(timeline: Timeline, tick: int) -> Stream | foreign.ForeignStream | Signal | None:
    """A way to wait for a stream's work up to `tick`, given only its twin."""
    context = contexts.with_identity(timeline.context.identity)
    if context is None:
        return None
    if timeline.is_default:
        return Stream._of(context, None)
    holder: Any = registry.holders.get(timeline, lambda: None)()
    if isinstance(holder, context.backend.driver.Stream):
        return Stream._of(context, holder)
    if holder is not None:
        return foreign.ForeignStream(holder)
    ticks, event = _last_events.get(timeline, (0, None))
    if event is None or ticks < tick:
        return None
    return Signal(context, event, _tracking.Event(False, latest=Marker(timeline, None, ticks)))


def kind_of(thing: object) -> str:
    """For an error message. Several libraries have a class called Stream, and one called Event."""
    name, package = type(thing).__name__, type(thing).__module__
    if name not in ("Stream", "Event"):
        return name
    if package.startswith(("pycuda", "safecopy.sim")):
        return f"PyCUDA's {name}, which {name}.adopt can wrap"
    return f"{package.partition('.')[0]}'s {name}"
