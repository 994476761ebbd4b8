"""A CUDA event paired with the tracker's state for it: the core of `Event` and `Pending`."""

from __future__ import annotations

from functools import partial
from itertools import count
from typing import Any, Final

from typing_extensions import Self

from ... import _tracking
from ..._session import foreign
from ..._session.state import session
from ..._submit import captures, ordering
from ..._tracking.mypyc_hints import mypyc_attr
from ..contexts import TypedContext
from ..resources import DriverResource

_record_numbers: Final = count(1)


@mypyc_attr(allow_interpreted_subclasses=True)
class BaseStream:
    """The fields of a `Stream` or a `ForeignStream`, in a compiled class for fast access."""

    def __init__(
        self,
        context: TypedContext,
        stream_state: _tracking.StreamState,
        holder: list[Any],
        handle: int,
    ) -> None:
        self._context = context
        self._state = stream_state
        self._holder = holder  # one item: the PyCUDA stream, or None if there is none
        self._handle = handle

    def _record_event(self) -> DriverEvent:
        """Record a new event after the work that is queued so far."""
        return HandleEvent.new(self._context).record(self)

    def __copy__(self) -> Self:
        return self  # in the compiled build, the default copy would omit a subclass's attributes


@mypyc_attr(weakrefs=True)
class DriverEvent:
    """A PyCUDA event and its tracked state. With no raw handle, it works only in PyCUDA streams."""

    def __init__(
        self, context: TypedContext, resource: DriverResource, state: _tracking.EventState
    ) -> None:
        self.context = context
        self.resource = resource
        self.state = state
        # Events with the same `stream_key` finish in the order of their `record_number`, so the
        # waiter thread has to poll only the oldest of them.
        self.stream_key: object = state
        self.record_number = 0

    @classmethod
    def new(cls, context: TypedContext, state: _tracking.EventState | None = None) -> Self:
        """Create an event. With no `state`, it is for safecopy's own use and has no timing."""
        state = state or _tracking.EventState(timed=False)
        driver = context.backend.driver
        inner = context.call(driver.Event, 0 if state.timed else driver.event_flags.DISABLE_TIMING)
        inner._safecopy = state
        return cls(context, DriverResource(inner, context), state)

    @property
    def inner(self) -> Any:
        return self.resource.inner

    # Operations that the tracker is told of, and that therefore give order.

    def record(self, stream: BaseStream) -> Self:
        self.context.run(self.record_in_context, stream)
        return self

    def record_in_context(self, stream: BaseStream) -> None:
        """Record the event. The caller must have made the event's context current."""
        ordering.record(self.state, stream._state, self._record, (stream,))
        self.stream_key, self.record_number = stream._state, next(_record_numbers)

    def make_stream_wait(self, stream: BaseStream) -> None:
        context, stream_state = stream._context, stream._state
        if context is not self.context:
            self.context.require_alive()
        context.run(ordering.stream_waits, stream_state, self.state, self._stream_wait, (stream,))

    def synchronize(self) -> None:
        self.context.run(ordering.wait_for_event, self.state, self._host_wait, (True,))

    def done(self) -> bool:
        return bool(
            self.context.run(ordering.wait_for_event, self.state, self._host_wait, (False,))
        )

    # Operations that the tracker is not told of, and that give no order.

    def block(self) -> None:
        self._wait_untracked(blocking=True)

    def poll(self) -> bool:
        return self._wait_untracked(blocking=False)

    def require_queued(self) -> None:
        """Raise if the event cannot be waited for: its context is gone, or it was only captured."""
        self.context.require_alive()
        captures.refuse_sync_point(self.state.latest)

    def duplicate(self, kind: type[DriverEvent]) -> DriverEvent:
        """Return a new event of class `kind` that finishes after this event's latest record.

        CUDA cannot copy an event, so a helper stream waits for this one and records the new one.
        """
        self.require_queued()
        event = kind.new(self.context, _tracking.EventState(False, latest=self.state.latest))

        def chain_events() -> None:
            stream = _new_helper_stream(self.context)
            self._stream_wait(stream)
            event._record(stream)

        self.context.call(chain_events)
        return event

    def _wait_untracked(self, blocking: bool) -> bool:
        return bool(self.context.call(self._host_wait, blocking, in_any_context=True))

    # The driver calls, which `HandleEvent` overrides.

    def _record(self, stream: BaseStream) -> None:
        self.context.backend.unhooked["Event.record"](self.inner, stream._holder[0])

    def _stream_wait(self, stream: BaseStream) -> None:
        self.context.backend.unhooked["Stream.wait_for_event"](stream._holder[0], self.inner)

    def _host_wait(self, blocking: bool) -> object:
        name = "Event.synchronize" if blocking else "Event.query"
        return self.context.backend.unhooked[name](self.inner)


class HandleEvent(DriverEvent):
    """An event that is a raw `CUevent` handle, and so works in any stream. It has no timing."""

    @classmethod
    def new(
        cls,
        context: TypedContext,
        state: _tracking.EventState | None = None,
        interprocess: bool = False,
    ) -> Self:
        handle = context.call(context.backend.extras.new_event, interprocess)
        return cls.owning(context, handle, state or _tracking.EventState(timed=False))

    @classmethod
    def owning(cls, context: TypedContext, handle: int, state: _tracking.EventState) -> Self:
        """Wrap `handle`, and destroy it when the result is dropped."""
        foreign.events[handle] = state  # another library may record the event, or wait for it
        destroy = partial(_destroy, context.backend.extras, handle)
        return cls(context, DriverResource(handle, context, on_release=destroy), state)

    def _record(self, stream: BaseStream) -> None:
        self.context.backend.extras.record(self.inner, stream._handle)

    def _stream_wait(self, stream: BaseStream) -> None:
        self.context.backend.extras.wait_in(stream._handle, self.inner)

    def _host_wait(self, blocking: bool) -> object:
        extras = self.context.backend.extras
        return (extras.synchronize if blocking else extras.query)(self.inner)


def _destroy(extras: Any, handle: int) -> None:
    session.tracker.with_lock(foreign.events.pop, handle, None)  # after the calls that used it
    extras.destroy_event(handle)


def _new_helper_stream(context: TypedContext) -> BaseStream:
    """Create a non-blocking stream, used only to wait for one event and record another."""
    inner = context.backend.driver.Stream(1)
    handle = context.backend.unhooked["Stream.handle"](inner)
    return BaseStream(
        context, _tracking.StreamState(context.state, blocking=False), [inner], handle
    )
