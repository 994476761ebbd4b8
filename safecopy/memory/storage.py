"""The memory behind a typed buffer and all its slices, and the end of its life."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..errors import DoubleFreeError
from ..reports.sources import Location
from ..runtime import operations
from ..runtime.contexts import Context, Lease
from ..runtime.policy import refusal, tracker
from ..runtime.sites import here
from ..tracking import Access, Action, Allocation, Hazard, Kind, Mode, Place, Region, Timeline


class Storage:
    def __init__(
        self, inner: Any, context: Context, allocation: Allocation, adopted: Region | None = None
    ) -> None:
        self.context = context
        self.allocation = allocation
        self.freed: Action | None = None
        self._adopted = adopted  # the program may go on using it, so we only ever let go of it
        self._lease: Lease | None = Lease(inner, context, allocation)

    def lease(self) -> Lease:
        """The hold on the PyCUDA object, which has to be alive."""
        self.require_alive(self.allocation.region, Mode.READ)
        assert self._lease is not None
        return self._lease

    def require_alive(
        self, region: Region, mode: Mode, noun: str = "the host", timeline: Timeline | None = None
    ) -> None:
        """Refuse a use of memory that is gone, whatever the policy: there is no going on."""
        if self.freed:
            free = Access(self.freed, self.allocation, self.allocation.region, Mode.FREE)
            use = Access(Action(noun, here(), timeline), self.allocation, region, mode)
            raise refusal([Hazard(Kind.USE_AFTER_FREE, free, use)])
        if not self.context.is_current():
            self.context.require_alive()

    def free(self, action: Action) -> None:
        if self.freed:
            where = Location.of(self.freed.site)
            raise DoubleFreeError(f"this buffer was already freed, at {where}")
        region = self._adopted or self.allocation.region
        call = partial(self._free, action)
        self.context.call(operations.free, action, self.allocation, region, call)

    def give_up(self, action: Action) -> None:
        """End the buffer's use now, and let its memory go once nothing is in flight in it."""
        if not self._adopted:
            tracker.retire(self.allocation, action)
        self.freed, self._lease = action, None

    def _free(self, action: Action) -> None:
        allocation = self.allocation
        # A hazard that was only warned of must not become real. Host memory goes with its last
        # view, so that a plain array which the program has kept can never dangle.
        is_ours_on_device = not self._adopted and allocation.place is Place.DEVICE
        if is_ours_on_device and not tracker.holds(allocation):
            self.context.backend.plain["DeviceAllocation.free"](self.lease().inner)
            tracker.release(allocation, action)
        self.give_up(action)
