"""The event that follows each piece of typed work. To make one is slow, so a stream reuses them."""

from __future__ import annotations

from typing import Any

from ..runtime.contexts import Context
from ..runtime.leases import Lease
from ..tracking import Event, Marker
from .signals import Signal


class Spares:
    """The events of one stream: as many as it has ever had in use at once."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.lease = Lease([], context)
        self.free: list[int] = []
        self.record = context.backend.plain["Event.record"]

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
    """One of a stream's spare events. Given a `lender`, it goes back there when this is dropped."""

    lender: Spares | None = None

    def __init__(self, spares: Spares, slot: int, marker: Marker | None = None) -> None:
        super().__init__(spares.context, spares.lease, Event(False, None, marker or Marker()))
        self._slot = slot

    @staticmethod
    def taken_from(spares: Spares) -> Trailer:
        trailer = Trailer(spares, spares.take())
        trailer.lender = spares
        return trailer

    @property
    def inner(self) -> Any:
        return self.lease.inner[self._slot]

    def __del__(self) -> None:
        if self.lender:
            self.lender.free.append(self._slot)
