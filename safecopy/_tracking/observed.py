"""The tracker's steps for calls that have already happened, such as another library's.

A `Backlog` applies many such calls within one step, where the tracker's public methods would only
be postponed. So it uses these instead.
"""

from __future__ import annotations

from .accesses import Access, Action, Allocation
from .call_sites import CallSite
from .clocks import ContextState, EventState, StreamState, SyncPoint
from .hazards import Hazard
from .journal import Wait
from .tracker import Tracker, next_serial


class ObservedSteps:
    """Each method does what the `Tracker` method of the same name does."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker

    def set_observing(self, is_observing: bool) -> None:
        """Mark the start or the end of the calls. Any thread may have made them."""
        self._tracker._is_observing = is_observing

    def check(self, action: Action, accesses: list[Access]) -> list[Hazard]:
        return self._tracker._check(action, accesses, True)

    def commit(self, action: Action, accesses: list[Access]) -> None:
        self._tracker._commit(action, accesses)

    def record(self, event: EventState, stream: StreamState, site: CallSite | None) -> None:
        self._tracker._record(event, SyncPoint(None, site), stream)

    def snapshot(self, stream: StreamState) -> SyncPoint:
        sync_point = SyncPoint(stream)
        self._tracker._snapshot(sync_point, stream)
        return sync_point

    def snapshot_context(self, context: ContextState) -> SyncPoint:
        sync_point = SyncPoint()
        self._tracker._snapshot_context(sync_point, context)
        return sync_point

    def wait(
        self,
        waiter: StreamState | None,
        sync_point: SyncPoint,
        site: CallSite | None,
        event: EventState | None,
    ) -> None:
        self._tracker._wait(Wait(next_serial(), site, waiter, sync_point, event))

    def find(self, address: int) -> Allocation | None:
        return self._tracker._addresses.find(address)

    def allocate(self, allocation: Allocation) -> None:
        self._tracker._allocate(allocation)

    def adopt(self, allocation: Allocation) -> None:
        self._tracker._adopt(allocation)

    def release(self, allocation: Allocation, free: Action) -> list[Hazard]:
        return self._tracker._release(allocation, free)

    def forget_foreign_work(self) -> None:
        self._tracker._forget_foreign()
