"""Reuses the events that are recorded after typed work, because creating an event is slow."""

from __future__ import annotations

from typing import Any

from ..._tracking import EventState
from ..contexts import TypedContext
from ..resources import DriverResource
from .driver_events import DriverEvent


class EventPool:
    """The reusable events of one stream: as many as it has ever had in use at once.

    `resource` holds the list of PyCUDA events, and must have the only references to them. So events
    are handed out as indexes into that list, and `free` has the indexes not in use.
    """

    def __init__(self, context: TypedContext) -> None:
        self.context = context
        self.resource = DriverResource([], context)
        self.free: list[int] = []

    def take(self) -> int:
        try:
            return self.free.pop()
        except IndexError:
            return self._grow()

    def _grow(self) -> int:
        driver, events = self.context.backend.driver, self.resource.inner
        event = self.context.call(driver.Event, driver.event_flags.DISABLE_TIMING)
        events.append(event)
        index = len(events) - 1
        while events[index] is not event:  # another thread has appended an event since
            index -= 1
        return index


class CompletionEvent(DriverEvent):
    """An event from a stream's `EventPool`, to which it returns when this object is dropped."""

    _index: int | None = None

    def __init__(self, pool: EventPool) -> None:
        super().__init__(pool.context, pool.resource, EventState(False))
        self._event_pool = pool
        self._index = pool.take()

    @property
    def inner(self) -> Any:
        return self.resource.holder[0][self._index]

    def __del__(self) -> None:
        if self._index is not None:
            self._event_pool.free.append(self._index)
            self.state.latest.withdraw()
