"""The memory behind a typed buffer and all its slices, and the end of its life."""

from __future__ import annotations

from typing import Any

from ..errors import DoubleFreeError
from ..reports.sources import Location
from ..runtime import operations
from ..runtime.contexts import Context, Lease
from ..runtime.policy import refusal, tracker
from ..tracking import Access, Action, Allocation, Hazard, Kind, Mode, Place, Region


class Storage:
    def __init__(self, inner: Any, context: Context, allocation: Allocation, adopted: bool) -> None:
        self.context = context
        self.allocation = allocation
        self._adopted = adopted  # then the program may still use `inner`, and we never free it
        self._lease: Lease | None = Lease(inner, context, allocation)
        self.freed: Action | None = None

    def lease(self, region: Region, mode: Mode = Mode.READ) -> Lease:
        """The hold on the PyCUDA object, for a use of `region`."""
        if self._lease is None:  # whatever the policy: there is no memory to go on with
            assert self.freed is not None
            free = Access(self.freed, self.allocation, self.allocation.region, Mode.FREE)
            use = Access(operations.host_action(), self.allocation, region, mode)
            raise refusal([Hazard(Kind.USE_AFTER_FREE, free, use)])
        return self._lease

    def free(self) -> None:
        if self.freed:
            raise DoubleFreeError(
                f"this buffer was already freed, at {Location.of(self.freed.site)}"
            )
        self.context.call(operations.free, self.allocation, self._free)

    def free_later(self) -> None:
        """Give the buffer up now, and its memory once nothing is in flight in it."""
        self._give_up(operations.host_action())

    def _free(self, action: Action) -> None:
        allocation = self.allocation
        # A hazard that was only warned of must not become real. Host memory goes with its last
        # view, so that a plain array which the program has kept can never dangle.
        if self._adopted or allocation.place is not Place.DEVICE or tracker.holds(allocation):
            self._give_up(action)
        else:
            self.context.backend.plain["DeviceAllocation.free"](self.lease(allocation.region).inner)
            tracker.release(allocation, action)
            self._give_up(action)

    def _give_up(self, action: Action) -> None:
        if not self._adopted:
            tracker.retire(self.allocation, action)
        self.freed, self._lease = action, None
