"""A PyCUDA event together with its twin: what `Event` and `Pending` are both made of."""

from __future__ import annotations

from typing import Any

from .. import tracking
from ..runtime import operations
from ..runtime.contexts import Context, Lease
from ..runtime.policy import tracker
from ..runtime.sites import here


class Signal:
    def __init__(self, context: Context, inner: Any, twin: tracking.Event) -> None:
        self.context = context
        self.lease = Lease(inner, context)
        self.twin = vars(inner)["_safecopy"] = twin

    @staticmethod
    def new(context: Context, twin: tracking.Event | None = None) -> Signal:
        """With no twin given, an event of safecopy's own, which takes no time."""
        twin = twin or tracking.Event(timed=False)
        driver = context.backend.driver
        flags = 0 if twin.timed else driver.event_flags.DISABLE_TIMING
        return Signal(context, context.call(driver.Event, flags), twin)

    def record(self, stream: Any, timeline: tracking.Timeline) -> None:
        self.context.call(self.context.backend.plain["Event.record"], self.lease.inner, stream)
        tracker.record(self.twin, timeline, here())

    def synchronize(self) -> None:
        self._wait("Event.synchronize")

    def done(self) -> bool:
        return bool(self._wait("Event.query"))

    def _wait(self, name: str) -> object:
        def call() -> object:
            return self.context.backend.plain[name](self.lease.inner)

        return self.context.call(operations.host_wait, self.twin.latest, call, self.twin)
