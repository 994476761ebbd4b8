"""Leads from a stream that the tracker knows back to an object with which to wait for its work."""

from __future__ import annotations

from typing import Any

from ..._session import registry
from ..._tracking import StreamState
from .. import contexts
from . import dropped_streams, streams
from .driver_events import DriverEvent
from .foreign import ForeignStream


def waitable_for(
    stream_state: StreamState, tick: int
) -> streams.Stream | ForeignStream | DriverEvent | None:
    """Find a stream or an event with which to wait for a tracked stream's work up to `tick`.

    Returns None if the stream or its context is gone, and no event was left.
    """
    context = contexts.with_identity(stream_state.context.identity)
    if context is None:
        return None
    if stream_state.is_default:
        return streams.Stream._of(context, None)
    stream_object: Any = registry.stream_objects.get(stream_state, lambda: None)()
    if isinstance(stream_object, context.backend.driver.Stream):
        return streams.Stream._of(context, stream_object)
    if stream_object is not None:
        return ForeignStream(stream_object)
    return dropped_streams.last_event(context, stream_state, tick)
