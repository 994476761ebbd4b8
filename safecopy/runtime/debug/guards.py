"""Keeps page guards and checksums in step with the tracker."""

from __future__ import annotations

import ctypes
import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from ...c_libraries import BuildError
from ...tracking import Access, Action, Allocation, Changes, Hazard, Mode, Place, Region
from ..footprints import Footprint
from ..session import session
from . import devices, pages, system_calls
from .catches import Catches
from .checksums import Checksums
from .claims import Claims
from .in_flight import InFlight
from .native import Handler

MAX_RECENT = 256

_INSTEAD = "There, a checksum catches only a changed source"
_NO_COMPILER = "debug mode could not build its page guards, so install a C compiler or set CC"


class Guards:
    """Its methods run one at a time, under the tracker's lock."""

    def __init__(self, on_fault: Callable[[], None]) -> None:
        self.catches, self.checksums = Catches(), Checksums()
        self.recent: deque[Access] = deque(maxlen=MAX_RECENT)  # that were guarded, oldest first
        self._in_flight = InFlight()
        # Forgotten writes that may still land, which a checksum would take for the host's.
        self._forgotten: list[Access] = []
        self._last_told: Changes | None = None
        self.handler: Handler | None = None
        self._claims: Claims | None = None  # None for as long as no page may be guarded
        self.has_chosen = False  # between page guards and checksums
        self._why_not = "pages that the system refused to guard"
        self._build_failure: str | None = None
        if sys.platform == "linux":
            try:
                self.handler = Handler(on_fault)
            except BuildError as error:
                self._build_failure = str(error)
        self.alarm = self.handler.alarm if self.handler else ctypes.c_int()

    def choose(self) -> None:
        """Use page guards if they are safe and available. The driver has to be initialized."""
        if self.has_chosen:
            return
        if devices.uses_host_page_tables():
            self._build_failure = None  # a compiler would be of no use
            self._fall_back("the GPU uses the host's page tables, so a guard could fault the GPU")
        elif self.handler:
            self._claims = Claims(self.handler)
        else:
            self._fall_back(self._build_failure or "page guards need Linux")
        self.has_chosen = True

    def _fall_back(self, reason: str) -> None:
        self._why_not = f"host memory, since {reason}"
        print(
            f"safecopy: {reason}. Debug mode falls back to checksums, which catch only a source "
            "that has changed, at the next wait.",
            file=sys.stderr,
        )

    def follow(self, changes: Changes) -> None:
        """After an interrupt, it is told of the same changes again."""
        is_repeated, self._last_told = changes is self._last_told, changes
        self._in_flight.follow(changes)
        dropped = self._in_flight.dropped
        if (error := sys.exc_info()[1]) and system_calls.could_be_ours(error):
            system_calls.note_suspects(error, self.recent, dropped)
        (self._repair if is_repeated else self._follow)(changes.added, dropped)
        self._in_flight.dropped = []

    def _follow(self, added: list[Access], dropped: list[Access]) -> None:
        claims = self._claims
        if self.alarm.value:
            self.collect(added, dropped)
        unclaimed_added, unclaimed_dropped = [], []
        for access in added:
            if claims and claims.add(access):
                self.recent.append(access)
            else:
                unclaimed_added.append(access)
        for access in dropped:
            if pages.is_forgotten(access) and _may_write(access):
                self._forgotten.append(access)
            if not (claims and claims.drop(access)):
                unclaimed_dropped.append(access)
        if claims and claims.vacated:
            claims.lift_vacated()
        if unclaimed_added or unclaimed_dropped:
            self._follow_in_general(unclaimed_added, unclaimed_dropped)
        if self.alarm.value:  # another thread has faulted meanwhile
            self.collect((), dropped)

    def _repair(self, added: list[Access], dropped: list[Access]) -> None:
        """Follow changes again, after an interrupt. Only the general way is safe to repeat."""
        if self._claims and self._claims.vacated:
            self._claims.lift_vacated()
        self._follow_in_general([each for each in added if each.action.is_in_flight()], dropped)

    def _follow_in_general(self, added: list[Access], dropped: list[Access]) -> None:
        for access in added:
            self._add(access)
        up_to_date = {(each.allocation, each.region) for each in added}
        for access in dropped:
            self.catches.add_changes(self.checksums.end(access))
            if (place := (access.allocation, access.region)) not in up_to_date:
                up_to_date.add(place)
                self._protect(access)

    def _add(self, access: Access) -> None:
        allocation, is_guarded = access.allocation, self._protect(access)
        uses, is_all = pages.certain(access)
        if allocation.place is Place.MANAGED:
            session.coverage.unguarded.add(f"managed memory. {_INSTEAD}")
        elif not is_guarded:
            session.coverage.unguarded.add(f"{self._why_not}. {_INSTEAD}")
            if self._build_failure:
                session.coverage.incomplete.add(_NO_COMPILER)
        elif not is_all:
            session.coverage.unguarded.add(
                "a kernel's scattered or uncertain accesses to host memory"
            )
        loose: list[pages.Use] = []
        for region, mode in uses:
            inner = pages.inside(region, allocation) if is_guarded else None
            if inner and not (self.recent and self.recent[-1] is access):
                self.recent.append(access)
            if inner and not region.steps:
                edges = Region(region.start, inner.start), Region(inner.stop, region.end)
                loose += [(edge, mode) for edge in edges if edge.start < edge.end]
            elif region.start < region.end:
                loose.append((region, mode))
        session.coverage.partly_guarded += is_guarded and bool(loose)
        for region in (region for region, mode in loose if mode is Mode.READ):
            if not self._may_be_written(allocation, region):
                self.checksums.add(access, region)

    def _may_be_written(self, allocation: Allocation, region: Region) -> bool:
        self._forgotten = [
            each
            for each in self._forgotten
            if not (pages.is_waited(each.action) or each.allocation.released)
        ]
        return any(each.region.overlaps(region) for each in self._forgotten) or any(
            map(_may_write, session.tracker.in_flight(allocation, region))
        )

    def _protect(self, access: Access) -> bool:
        """Bring the pages around an access up to date. False if they cannot be guarded."""
        allocation = access.allocation
        if not (self.handler and self._claims) or allocation.place is not Place.PAGE_LOCKED:
            return False
        self._claims.give_up(access)
        around, own = pages.around(access.region), pages.inside(allocation.region, allocation)
        span = range(max(around.start, own.start), min(around.stop, own.stop))
        if not span:
            return True
        heir = session.tracker.find(allocation.region.start) if allocation.freed else None
        if heir and heir.history is allocation.history:  # a pool has handed the block out again
            allocation = heir
        uses: list[pages.Use] = []
        for each in session.tracker.in_flight(allocation, Region(span.start, span.stop)):
            if not each.action.exempt:
                self._claims.give_up(each)
                uses += pages.certain(each).uses
        outcomes = [self.handler.protect(*run) for run in pages.protections(span, allocation, uses)]
        return all(outcomes)

    def before(self, action: Action, accesses: Sequence[Access]) -> None:
        """An action is about to write: what it overwrites, it changes legally."""
        sums = self.checksums
        for access in accesses:
            history = access.allocation.history
            if history in sums.watched and _may_write(access):
                self.catches.add_changes(sums.make_way(history, access.region.overlaps))
        for history in list(filter(action.batch.touches, sums.watched)) if action.batch else ():
            self.catches.add_changes(sums.make_way(history, lambda _: True))

    def overlook(self, hazards: Iterable[Hazard]) -> None:
        """An access that has been judged is about to happen, and is not to be caught again."""
        for hazard in hazards:
            self.catches.overlook(hazard)
            if hazard.second.mode is not Mode.READ:
                history, region = hazard.first.allocation.history, hazard.second.region
                self.catches.add_changes(self.checksums.make_way(history, region.overlaps))

    def collect(self, added: Sequence[Access] = (), dropped: Sequence[Access] = ()) -> None:
        faults = self.handler.take_faults() if self.handler else []
        if self.catches.after_wait is not None:
            self.catches.after_wait += faults
            return
        for fault in faults:
            self.catches.add_fault(fault, added, dropped)

    def verify(self) -> None:
        """Catch all that can be caught without a wait."""
        self.collect()
        self.catches.add_changes(self.checksums.verify())

    def lift_all(self) -> None:
        if self.handler and self._claims:
            self.handler.lift_all()
            self._claims.clear()
        self.checksums.watched.clear()
        self._in_flight = InFlight()
        self.recent.clear()


def _may_write(access: Access) -> bool:
    if isinstance(access.footprint, Footprint) and access.mode is Mode.UPDATE:
        return bool(access.footprint.modes(access.allocation.region) - {Mode.READ})
    return access.mode is not Mode.READ
