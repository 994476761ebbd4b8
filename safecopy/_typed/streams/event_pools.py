"""The event that follows each piece of typed work. To make one is slow, so a stream reuses them."""

from __future__ import annotations

from typing import Any

from ..._tracking import Event
from ..contexts import Context
from ..resources import Lease
from .driver_events import Signal


class Spares:
    """The events of one stream: as many as it has ever had in use at once."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.lease = Lease([], context)
        self.free: list[int] = []

    def take(self) -> int:
        try:
            return self.free.pop()
        except IndexError:
            return self._grow()

    def _grow(self) -> int:
        driver, events = self.context.backend.driver, self.lease.inner
        event = self.context.call(driver.Event, driver.event_flags.DISABLE_TIMING)
        events.append(event)
        slot = len(events) - 1
        while events[slot] is not event:  # another thread has added one since
            slot -= 1
        return slot


class Trailer(Signal):
    """One of a stream's spare events, which goes back there when this is dropped."""

    _slot: int | None = None

    def __init__(self, spares: Spares) -> None:
        super().__init__(spares.context, spares.lease, Event(False))
        self._spares = spares
        self._slot = spares.take()

    @property
    def inner(self) -> Any:
        return self.lease.cell[0][self._slot]

    def __del__(self) -> None:
        if self._slot is not None:
            self._spares.free.append(self._slot)
            self.twin.latest.withdraw()
