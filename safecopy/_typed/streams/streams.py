"""`Stream` and `Event`. They share a module because each has a method that takes the other."""

from __future__ import annotations

from collections.abc import Coroutine, Generator
from numbers import Integral
from typing import Any, TypeAlias
from weakref import ref

from typing_extensions import Self

from ... import _tracking
from ..._cuda.bindings import IPC_HANDLE_SIZE
from ..._errors import ArgumentError, ContextError, DriverError, UsageError
from ..._session import registry
from ..._session.sites import here
from ..._session.state import session
from ..._submit import captures, ordering
from ..._system.finalizers import when_dropped
from .. import contexts
from ..contexts import TypedContext
from ..resources import DriverResource
from . import dropped_streams, foreign_handles, scopes, strategies
from .driver_events import BaseStream, DriverEvent, HandleEvent
from .event_pools import CompletionEvent, EventPool
from .foreign_handles import HasCudaStream, type_name
from .pending import Pending
from .strategies import Strategy


class Stream(BaseStream):
    """A queue of work on the GPU, which runs in order.

    The stream belongs to the current context (see `Device`), and may be used from any thread.
    Wherever a call takes `stream=None`, None means the default stream. Two `Stream` objects are
    equal if they stand for the same CUDA stream.

    `with stream:` and `async with stream:` wait for the stream's work however the block is left. An
    exception that is leaving the block is never replaced, and a task that is cancelled during the
    wait finishes the wait first. The block does not change what `stream=None` means.

    Args:
        name: What reports call the stream. By default they use the name of a variable.
        priority: Pending kernels of a stream with a lower number start first. The default, 0, is
            the lowest priority. A number outside the device's range becomes the nearest in it.
        blocking: If true, work in this stream is also ordered with work in the default stream. If
            false, only events and waits order it with other streams.

    Example:
        >>> first, second = sc.Stream(), sc.Stream()
        >>> device, host = sc.DeviceBuffer.empty(2, np.int32), sc.HostBuffer.empty(2, np.int32)
        >>> _ = device.fill_async(7, first)
        >>> second.wait_for(first)
        >>> with second:
        ...     _ = device.copy_to_async(host, second)
        >>> print(host)
        [7 7]
    """

    def __init__(
        self, name: str | None = None, *, priority: int = 0, blocking: bool = True
    ) -> None:
        if not isinstance(name, str | None):
            raise ArgumentError(f"a stream's name is a string, not {type_name(name)}")
        if not isinstance(priority, Integral):
            raise ArgumentError(f"a stream's priority is an integer, not {type_name(priority)}")
        context = contexts.current()
        self._bind(context, context.call(context.backend.driver.Stream, 0 if blocking else 1))
        self._safecopy.name = name or None
        if priority:
            context.call(context.backend.extras.set_priority, self._handle, int(priority))

    @classmethod
    def default(cls) -> Self:
        """Return the current context's default stream."""
        return cls._of(contexts.current(), None)

    @classmethod
    def adopt(cls, inner: Any) -> Self:
        """Wrap a PyCUDA stream, which you may go on using.

        Args:
            inner: A `pycuda.driver.Stream`, whose context must be current.

        Raises:
            ArgumentError: `inner` is not a PyCUDA stream.
            ContextError: The stream belongs to another context.
        """
        context = contexts.current()
        if not isinstance(inner, context.backend.driver.Stream):
            raise ArgumentError(f"expected a PyCUDA Stream, not {type_name(inner)}")
        context.require_owner_of(
            "the stream", registry.stream_state(inner, here()).context.identity
        )
        return cls._of(context, inner)

    @classmethod
    def _of(cls, context: TypedContext, inner: Any) -> Self:
        """Wrap the PyCUDA stream `inner`, or the default stream for None, with no validation."""
        stream = cls.__new__(cls)
        stream._bind(context, inner)
        return stream

    def _bind(self, context: TypedContext, inner: Any) -> None:
        self._resource = None if inner is None else DriverResource(inner, context)
        self._safecopy = (
            context.state.default if inner is None else registry.stream_state(inner, here())
        )
        handle = 0 if inner is None else int(context.backend.unhooked["Stream.handle"](inner))
        holder = self._resource.holder if self._resource else [None]
        super().__init__(context, self._safecopy, holder, handle)
        self._event_pool = EventPool(context)
        if self._resource:
            self._token = when_dropped(
                dropped_streams.record_last_event, self._resource, context, self._safecopy
            )

    @property
    def inner(self) -> Any:
        """The `pycuda.driver.Stream`, or None for the default stream. `adopt` is the way back.

        Unless the hooks are installed, safecopy does not see work that you queue through PyCUDA,
        and a wait that you make through PyCUDA counts only after `declare_wait`.
        """
        self._context.require_alive()
        if self._resource:
            registry.expose(self._safecopy, is_beyond_cupti=not session.has_hooks)
            registry.expose_handle(self._safecopy)
        return self._raw

    @property
    def _raw(self) -> Any:
        """The PyCUDA stream. Unlike `inner`, this does not mark the handle as exposed."""
        return self._holder[0]

    @property
    def name(self) -> str | None:
        """The name that the stream was given, if any."""
        return self._safecopy.name

    @property
    def priority(self) -> int:
        """The priority that the driver has given the stream. A lower number is more urgent."""
        return self._context.call(self._context.backend.extras.priority, self._handle)

    @property
    def blocking(self) -> bool:
        """Whether work in this stream is ordered with work in the default stream."""
        return self._safecopy.blocking

    @property
    def handle(self) -> int:
        """The `CUstream` as an integer, for another library.

        On a GPU, safecopy sees that library's work and waits through CUPTI.
        """
        self._context.require_alive()
        registry.expose_handle(self._safecopy)
        return self._handle

    def __cuda_stream__(self) -> tuple[int, int]:
        """Return the version, 0, and the `handle`, as the CUDA stream protocol specifies."""
        return 0, self.handle

    def synchronize(self, strategy: Strategy | None = None) -> None:
        """Wait for the work queued so far. In the default stream, wait for blocking streams too.

        Args:
            strategy: How to wait. None blocks in the driver.

        Raises:
            WaitTimeoutError: The strategy's timeout ran out.
            DriverError: The work failed.
            CaptureError: The stream is being captured.
        """
        # PyCUDA has no call that synchronizes the default stream, so that case uses an event too.
        if strategy is not None or self._resource is None:
            strategies.wait(self._record_event_for_host(), strategy)
        else:
            call = self._context.backend.unhooked["Stream.synchronize"]
            self._context.run(ordering.wait_for_stream, self._state, call, (self._holder[0],))

    def synchronize_async(self) -> Coroutine[Any, Any, None]:
        """Return a coroutine that waits under asyncio for the work queued before this call.

        Finishing the await counts as a wait. If the await is cancelled or times out, the work is
        still in flight.

        Raises:
            CaptureError: The stream is being captured.
        """
        return strategies.wait_async(self._record_event_for_host())

    def __enter__(self) -> Self:
        self._context.require_alive()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with scopes.keeping(error):
            self.synchronize()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await scopes.wait_despite_cancellation(self._record_event_for_host, error)

    def done(self) -> bool:
        """Return whether the work queued so far has finished. A true answer counts as a wait.

        Raises:
            CaptureError: The stream is being captured.
        """
        context = self._context
        if self._resource is None:
            call = context.backend.queries.default_stream_is_done
            return bool(context.run(ordering.wait_for_stream, self._state, call))
        poll = context.backend.unhooked["Stream.is_done"]
        return bool(context.run(ordering.wait_for_stream, self._state, poll, (self._holder[0],)))

    def record(self) -> Event:
        """Return a new `Event` that stands for the work queued so far."""
        driver_event = DriverEvent.new(self._context, _tracking.EventState(True, here())).record(
            self
        )
        return Event.__new__(Event)._bind(driver_event)

    def wait_for(self, other: Waitable) -> None:
        """Make this stream's later work wait until `other` has finished.

        The host does not wait, so the host may still not touch the memory that `other` uses.

        Args:
            other: An `Event`, a `Pending`, or a stream, which stands for the work queued in it so
                far. The stream may be a `Stream`, a `ForeignStream`, or any object that has
                `__cuda_stream__`.

        Raises:
            ArgumentError: `other` is none of those.
            CaptureError: The wait would cross the boundary of a graph's capture.
        """
        self._wait_for_event(driver_event_for(other))

    def _wait_for_event(self, driver_event: DriverEvent) -> None:
        if self._resource or isinstance(driver_event, HandleEvent):
            driver_event.make_stream_wait(self)
            return
        # PyCUDA cannot queue a wait in the default stream. So a new blocking stream waits instead,
        # and an event recorded in the default stream then follows that blocking stream.
        captures.for_wait(self._safecopy, driver_event.state.latest)
        helper_stream = self._context.call(Stream)
        driver_event.make_stream_wait(helper_stream)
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
        label = repr(self.name) if self.name else self._safecopy.number
        return f"<Stream {label}{'' if self.blocking else ', non-blocking'}>"


class Event:
    """A point in a stream, which the host or another stream can wait for.

    An event that was never recorded stands for no work. The event belongs to the current context
    (see `Device`), may be used from any thread, and is destroyed with its last reference.

    Args:
        shared: If true, the event has a `handle` for other libraries and an `ipc_handle()` for
            other processes, but no `inner` and no `milliseconds_since`. On a GPU, shared events
            need `cuda-bindings`, which the extra `cuda` installs.

    Example:
        >>> stream, device = sc.Stream(), sc.DeviceBuffer.empty(1024, np.float32)
        >>> start = stream.record()
        >>> _ = device.fill_async(0, stream)
        >>> end = sc.Event().record(stream)
        >>> end.milliseconds_since(start) >= 0
        True
    """

    def __init__(self, *, shared: bool = False) -> None:
        context, state = contexts.current(), _tracking.EventState(not shared, here())
        self._bind(
            HandleEvent.new(context, state, True) if shared else DriverEvent.new(context, state)
        )

    @classmethod
    def adopt(cls, inner: Any) -> Self:
        """Wrap a PyCUDA event, which you may go on using.

        Args:
            inner: A `pycuda.driver.Event`, whose context must be current.

        Raises:
            ArgumentError: `inner` is not a PyCUDA event.
        """
        context = contexts.current()
        if not isinstance(inner, context.backend.driver.Event):
            raise ArgumentError(f"expected a PyCUDA Event, not {type_name(inner)}")
        return cls.__new__(cls)._bind(
            DriverEvent(context, DriverResource(inner, context), registry.event_state(inner))
        )

    @classmethod
    def from_ipc_handle(cls, handle: bytes | bytearray) -> Self:
        """Open a shared event that another process exported.

        The other process must keep its event alive while this process uses it. Each process checks
        only its own work, so use `declare_wait` if your work is ordered only by way of the other
        process.

        Args:
            handle: The 64 bytes that `ipc_handle` returned in the other process.

        Raises:
            UsageError: `handle` is not 64 bytes.
            DriverError: The handle is not that of a live event in another process.
        """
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
        driver_event = HandleEvent.owning(context, opened, _tracking.EventState(False, here()))
        return cls.__new__(cls)._bind(driver_event)

    def _bind(self, driver_event: DriverEvent) -> Self:
        self._driver_event, self._safecopy = driver_event, driver_event.state
        self._snapshots: set[ref[DriverEvent]] = set()
        return self

    @property
    def inner(self) -> Any:
        """The `pycuda.driver.Event`. `adopt` is the way back.

        Unless the hooks are installed, safecopy does not see calls that you make on it, and a wait
        that you make through it counts only after `declare_wait`.

        Raises:
            UsageError: The event is shared. PyCUDA cannot wrap a raw handle.
        """
        if isinstance(self._driver_event, HandleEvent):
            raise UsageError(
                "a shared event has no PyCUDA object, since PyCUDA cannot wrap a handle"
            )
        registry.expose(self, is_beyond_cupti=not session.has_hooks)
        return self._live_inner()

    @property
    def handle(self) -> int:
        """The `CUevent` as an integer, which is valid for as long as this object lives.

        Raises:
            UsageError: The event is not shared. PyCUDA does not reveal its events' handles.
        """
        if not isinstance(self._driver_event, HandleEvent):
            raise UsageError(
                "this is one of PyCUDA's events, which keep their CUevent in private memory and "
                "have no call that gives it. Event(shared=True) makes one with a handle."
            )
        return int(self._live_inner())

    def ipc_handle(self) -> bytes:
        """Return the 64 bytes that another process passes to `from_ipc_handle`.

        Keep this event alive while the other process uses it.

        Raises:
            UsageError: The event was made without `shared=True`.
        """
        context = self._driver_event.context
        if isinstance(self._driver_event, HandleEvent):
            registry.expose(self, is_beyond_cupti=True)
            return context.call(context.backend.extras.export_event, self._live_inner())
        if self._safecopy.timed and self._safecopy.created:
            raise UsageError("only an Event(shared=True) can be used by another process")
        return bytes(context.call(lambda: self.inner.ipc_handle()))

    def _live_inner(self) -> Any:
        self._driver_event.context.require_alive()
        return self._driver_event.inner

    def record(self, stream: Stream | None = None) -> Self:
        """Make the event stand for the work queued in `stream` so far, in place of any other.

        A wait that has already begun still waits for the earlier record.

        Args:
            stream: The stream to record in. None means the default stream.

        Returns:
            This event.

        Raises:
            ContextError: `stream` belongs to another context.
        """
        driver_event = self._driver_event
        if not isinstance(stream, Stream) or stream._context is not driver_event.context:
            driver_event.context.require_alive()
            stream = resolve(stream, driver_event.context)
        if stream._context.state is not driver_event.context.state:
            raise ContextError("an event can be recorded only in a stream of its own context")
        # A wait that has begun must not be affected by the new record, so it gets its own event.
        for weak in list(self._snapshots):
            if snapshot := weak():
                duplicate = driver_event.duplicate(type(driver_event))
                snapshot.resource, snapshot.state = duplicate.resource, duplicate.state
        self._snapshots.clear()
        driver_event.record(stream)
        if isinstance(driver_event, HandleEvent):
            registry.expose_handle(stream._safecopy)
        return self

    def synchronize(self, strategy: Strategy | None = None) -> None:
        """Wait for the work that the event stands for.

        Args:
            strategy: How to wait. None blocks in the driver.

        Raises:
            WaitTimeoutError: The strategy's timeout ran out.
            DriverError: The work failed.
            CaptureError: The event was recorded in a captured stream.
        """
        strategies.wait(self._driver_event if strategy is None else self._snapshot(), strategy)

    def synchronize_async(self) -> Coroutine[Any, Any, None]:
        """Return a coroutine that waits under asyncio for the work that the event stands for now.

        Finishing the await counts as a wait. If the await is cancelled or times out, the work is
        still in flight.

        Raises:
            CaptureError: The event was recorded in a captured stream.
        """
        return strategies.wait_async(self._snapshot())

    def __await__(self) -> Generator[Any, None, None]:
        """`await event` is short for `await event.synchronize_async()`."""
        return self.synchronize_async().__await__()

    def _snapshot(self) -> DriverEvent:
        """Return a `DriverEvent` that stands for the latest record, even after another `record`.

        The result shares the CUDA event until `record` is called, which gives it one of its own.
        """
        self._driver_event.require_queued()
        driver_event = type(self._driver_event)(
            self._driver_event.context, self._driver_event.resource, self._safecopy
        )
        # Other code may record the event in any stream, so the waiter thread polls it separately.
        driver_event.stream_key = object()
        self._snapshots.add(ref(driver_event, self._snapshots.discard))
        return driver_event

    def done(self) -> bool:
        """Return whether the event's work has finished. A true answer counts as a wait.

        Raises:
            CaptureError: The event was recorded in a captured stream.
        """
        return self._driver_event.done()

    def milliseconds_since(self, start: Event) -> float:
        """Wait for both events, and return the GPU's time between them, in milliseconds.

        Args:
            start: The earlier event.

        Raises:
            UsageError: Either event is shared, or was never recorded.
        """
        if not isinstance(start, Event):
            raise ArgumentError(f"expected an Event, not {type_name(start)}")
        for each in (start, self):
            each._driver_event.require_queued()
            if isinstance(each._driver_event, HandleEvent):
                raise UsageError("a shared event has timing disabled, as CUDA requires")
            if each._safecopy.created and not each._safecopy.latest.stream:
                raise UsageError(
                    "both events must be recorded before the time between them is taken"
                )
        for each in (start, self):
            each.synchronize()
            ordering.note_timing(each._safecopy.latest, each._safecopy)
        context = self._driver_event.context
        time_since = context.backend.unhooked["Event.time_since"]
        return float(context.call(time_since, self._live_inner(), start._live_inner()))


# What a stream can wait for. `BaseStream` is the base of `Stream` and `ForeignStream`.
Waitable: TypeAlias = Event | Pending[object] | BaseStream | HasCudaStream


def resolve(stream: Stream | None, context: TypedContext) -> Stream:
    """Return the stream that a `stream` argument means. None means `context`'s default stream."""
    if stream is None:
        return Stream._of(context, None)
    if not isinstance(stream, Stream):
        raise ArgumentError(f"expected a safecopy Stream or None, not {type_name(stream)}")
    stream._context.require_alive()
    return stream


def driver_event_for(other: object) -> DriverEvent:
    """Return an event for the work that `other`, an argument of `wait_for`, stands for now."""
    if isinstance(other, BaseStream):
        return other._record_event()
    if isinstance(driver_event := getattr(other, "_driver_event", None), DriverEvent):
        return driver_event
    if foreign_handles.is_stream(other):
        return foreign_handles.open_stream(other)._record_event()
    hint = ": wrap a handle in a ForeignStream" if isinstance(other, int) else ""
    raise ArgumentError(f"expected an Event, a Stream or a Pending, not {type_name(other)}{hint}")
