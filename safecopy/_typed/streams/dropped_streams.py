"""Keeps an event for each stream that is dropped with work in flight, for others to wait for."""

from __future__ import annotations

from contextlib import suppress
from weakref import WeakKeyDictionary

from ..._errors import SafecopyError
from ..._submit import captures
from ..._tracking import EventState, StreamState, SyncPoint
from ..contexts import TypedContext
from ..resources import DriverResource
from .driver_events import DriverEvent

_last_events: WeakKeyDictionary[StreamState, tuple[int, DriverResource]] = WeakKeyDictionary()


def leave_an_event(
    resource: DriverResource, context: TypedContext, stream_state: StreamState
) -> None:
    if stream_state.waited < stream_state.ticks and stream_state not in captures.active:
        with suppress(SafecopyError):
            event = DriverEvent.new(context).resource
            context.call(
                lambda: context.backend.unhooked["Event.record"](event.inner, resource.inner)
            )
            _last_events[stream_state] = stream_state.ticks, event


def last_event(context: TypedContext, stream_state: StreamState, tick: int) -> DriverEvent | None:
    """The event that the dropped stream left, if that follows its work up to `tick`."""
    ticks, event = _last_events.get(stream_state, (0, None))
    if event is None or ticks < tick:
        return None
    return DriverEvent(
        context, event, EventState(False, latest=SyncPoint(stream_state, None, ticks))
    )
