"""Keeps an event for each stream that is dropped with work in flight, for others to wait for."""

from __future__ import annotations

from contextlib import suppress
from weakref import WeakKeyDictionary

from ..._errors import SafecopyError
from ..._submit import captures
from ..._tracking import Event, Marker, Timeline
from ..contexts import Context
from ..resources import Lease
from .driver_events import Signal

_last_events: WeakKeyDictionary[Timeline, tuple[int, Lease]] = WeakKeyDictionary()


def leave_an_event(lease: Lease, context: Context, timeline: Timeline) -> None:
    if timeline.waited < timeline.ticks and timeline not in captures.active:
        with suppress(SafecopyError):
            event = Signal.new(context).lease
            context.call(lambda: context.backend.plain["Event.record"](event.inner, lease.inner))
            _last_events[timeline] = timeline.ticks, event


def last_event(context: Context, timeline: Timeline, tick: int) -> Signal | None:
    """The event that the dropped stream left, if that follows its work up to `tick`."""
    ticks, event = _last_events.get(timeline, (0, None))
    if event is None or ticks < tick:
        return None
    return Signal(context, event, Event(False, latest=Marker(timeline, None, ticks)))
