"""The event that follows each piece of typed work. To make one is slow, so a stream reuses them."""

from __future__ import annotations

from typing import Any

from ..._tracking import EventState
from ..contexts import TypedContext
from ..resources import DriverResource
from .driver_events import DriverEvent


class EventPool:
    """The events of one stream: as many as it has ever had in use at once."""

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
        slot = len(events) - 1
        while events[slot] is not event:  # another thread has added one since
            slot -= 1
        return slot


class CompletionEvent(DriverEvent):
    """One of a stream's spare events, which goes back there when this is dropped."""

    _slot: int | None = None

    def __init__(self, pool: EventPool) -> None:
        super().__init__(pool.context, pool.resource, EventState(False))
        self._event_pool = pool
        self._slot = pool.take()

    @property
    def inner(self) -> Any:
        return self.resource.cell[0][self._slot]

    def __del__(self) -> None:
        if self._slot is not None:
            self._event_pool.free.append(self._slot)
            self.state.latest.withdraw()
