"""Streams and events."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from typing_extensions import Self

from .. import tracking
from ..errors import ArgumentError, ContextError, UsageError
from ..runtime import contexts, operations, twins
from ..runtime.contexts import Context, Lease
from ..runtime.policy import tracker
from ..runtime.sites import here
from .pending import Pending
from .signals import Signal


class Stream:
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
            raise ArgumentError(f"expected a PyCUDA Stream, not {_kind(inner)}")
        context.require_owner_of("the stream", context.backend.queries.stream_context(inner))
        return cls._of(context, inner)

    @classmethod
    def _of(cls, context: Context, inner: Any) -> Self:
        stream = cls.__new__(cls)
        stream._bind(context, inner)
        return stream

    def _bind(self, context: Context, inner: Any) -> None:
        self._context = context
        self._lease = None if inner is None else Lease(inner, context)
        self._safecopy = context.twin.default if inner is None else twins.timeline_of(inner, here())

    @property
    def inner(self) -> Any:
        """The `pycuda.driver.Stream`, or None for the default stream."""
        if self._lease:
            twins.escape(self._safecopy)
        return self._raw

    @property
    def _raw(self) -> Any:
        return self._lease.inner if self._lease else None

    @property
    def blocking(self) -> bool:
        return self._safecopy.blocking

    def synchronize(self) -> None:
        """Wait for all the work queued so far: in the default stream, the blocking streams' too."""
        if self._lease is None:  # PyCUDA has no call for it
            self._mark().synchronize()
        else:
            self._wait(lambda: self._context.backend.plain["Stream.synchronize"](self._raw))

    def done(self) -> bool:
        """Has all the work queued so far finished? A true answer counts as a wait."""
        backend = self._context.backend
        if self._lease is None:
            return bool(self._wait(backend.queries.default_stream_is_done))
        return bool(self._wait(lambda: backend.plain["Stream.is_done"](self._raw)))

    def record(self) -> Event:
        """A new event that stands for the work queued so far."""
        return self._context.call(Event).record(self)

    def wait_for(self, other: Event | Stream | Pending[object]) -> None:
        """Hold this stream's later work back until `other`, as it stands now, has finished.

        The host is not held, and so gains no right to touch anything.
        """
        if not isinstance(other, Event | Stream | Pending):
            raise ArgumentError(f"expected an Event, a Stream or a Pending, not {_kind(other)}")
        context = self._context
        signal = other._mark() if isinstance(other, Stream) else other._signal
        if signal.context is not context:
            signal.context.require_alive()
        if self._lease is None:
            # PyCUDA cannot queue a wait in the default stream, but that follows any blocking one.
            relay = context.call(Stream)
            relay._follow(signal)
            self._mark()
        else:
            self._follow(signal)

    def _follow(self, signal: Signal) -> None:
        marker, wait = signal.twin.latest, self._context.backend.plain["Stream.wait_for_event"]
        self._context.call(wait, self._raw, signal.lease.inner)
        tracker.wait(self._safecopy, marker, here(), signal.twin)

    def _mark(self) -> Signal:
        signal = Signal.new(self._context)
        signal.record(self._raw, self._safecopy)
        return signal

    def _wait(self, call: Callable[[], object]) -> object:
        return self._context.call(operations.host_wait, tracker.snapshot(self._safecopy), call)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self._safecopy is other._safecopy

    def __hash__(self) -> int:
        return hash(self._safecopy)

    def __repr__(self) -> str:
        if self._lease is None:
            return "<Stream default>"
        return f"<Stream {self._safecopy.number}{'' if self.blocking else ', non-blocking'}>"


class Event:
    """A point in a stream, to wait for. Until it is recorded, it stands for nothing.

    Share it freely: it is destroyed with its last reference.
    """

    def __init__(self) -> None:
        self._signal = Signal.new(contexts.current(), tracking.Event(created=here()))
        self._safecopy = self._signal.twin

    @classmethod
    def adopt(cls, inner: Any) -> Self:
        """Wrap a `pycuda.driver.Event` of the current context."""
        context = contexts.current()
        if not isinstance(inner, context.backend.driver.Event):
            raise ArgumentError(f"expected a PyCUDA Event, not {_kind(inner)}")
        event = cls.__new__(cls)
        event._signal = Signal(context, inner, twins.event_of(inner))
        event._safecopy = event._signal.twin
        return event

    @property
    def inner(self) -> Any:
        """The `pycuda.driver.Event`."""
        return self._signal.lease.inner

    def record(self, stream: Stream | None = None) -> Self:
        """From now on, stand for the work queued in `stream` so far."""
        stream = resolve(stream, self._signal.context)
        if stream._context.twin is not self._signal.context.twin:
            raise ContextError("an event can be recorded only in a stream of its own context")
        self._signal.record(stream._raw, stream._safecopy)
        return self

    def synchronize(self) -> None:
        self._signal.synchronize()

    def done(self) -> bool:
        """Has the work that it stands for finished? A true answer counts as a wait."""
        return self._signal.done()

    def milliseconds_since(self, start: Event) -> float:
        """Wait for both events, and return the GPU's time from `start` to this one."""
        if not isinstance(start, Event):
            raise ArgumentError(f"expected an Event, not {_kind(start)}")
        if any(
            each._safecopy.created and not each._safecopy.latest.timeline for each in (start, self)
        ):
            raise UsageError("both events must be recorded before the time between them is taken")
        start.synchronize()
        self.synchronize()
        context = self._signal.context
        return float(
            context.call(context.backend.plain["Event.time_since"], self.inner, start.inner)
        )


def resolve(stream: Stream | None, context: Context) -> Stream:
    """The stream that a `stream` argument stands for, where None is `context`'s default stream."""
    if stream is None:
        return Stream._of(context, None)
    if not isinstance(stream, Stream):
        raise ArgumentError(f"expected a safecopy Stream or None, not {_kind(stream)}")
    return stream


def _kind(thing: object) -> str:
    """For an error message. Both libraries have a class called Stream, and one called Event."""
    name = type(thing).__name__
    if isinstance(thing, Stream | Event):
        return f"safecopy's {name}"
    if name in ("Stream", "Event"):
        return f"PyCUDA's {name}, which {name}.adopt can wrap"
    return name
