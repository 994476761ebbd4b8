"""Records a last event in each stream that is dropped with work in flight.

`__cuda_array_interface__` may later need to make another stream wait for that work.
"""

from __future__ import annotations

from contextlib import suppress
from weakref import WeakKeyDictionary

from ..._errors import SafecopyError
from ..._submit import captures
from ..._tracking import EventState, StreamState, SyncPoint
from ..contexts import TypedContext
from ..resources import DriverResource
from .driver_events import DriverEvent

# For each dropped stream: its tick when the event was recorded, and the event.
_last_events: WeakKeyDictionary[StreamState, tuple[int, DriverResource]] = WeakKeyDictionary()


def record_last_event(
    resource: DriverResource, context: TypedContext, stream_state: StreamState
) -> None:
    """Record the last event of a stream that is being dropped, if it has work in flight."""
    if stream_state.waited < stream_state.ticks and stream_state not in captures.active:
        with suppress(SafecopyError):
            event = DriverEvent.new(context).resource
            context.call(
                lambda: context.backend.unhooked["Event.record"](event.inner, resource.inner)
            )
            _last_events[stream_state] = stream_state.ticks, event


def last_event(context: TypedContext, stream_state: StreamState, tick: int) -> DriverEvent | None:
    """Return a dropped stream's last event, if it follows the stream's work up to `tick`."""
    ticks, event = _last_events.get(stream_state, (0, None))
    if event is None or ticks < tick:
        return None
    return DriverEvent(
        context, event, EventState(False, latest=SyncPoint(stream_state, None, ticks))
    )
