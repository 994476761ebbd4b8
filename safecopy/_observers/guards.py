"""Keeps page guards and checksums in step with the tracker."""

from __future__ import annotations

import ctypes
import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from mmap import PAGESIZE

from .._kernels.footprints import Footprint
from .._session.state import session
from .._system.c_libraries import BuildError
from .._tracking import Access, Action, Allocation, Changes, Hazard, MemorySpace, Mode, Region
from . import devices, pages, system_calls
from .checksums import Checksums
from .detections import Catches
from .fault_handler import Handler
from .in_flight import Entry, InFlight, Span

MAX_RECENT = 256

_INSTEAD = "There, a checksum catches only a changed source"
_NO_COMPILER = "debug mode could not build its page guards, so install a C compiler or set CC"


class Guards:
    """Its methods run one at a time, under the tracker's lock, except for `prepare`."""

    def __init__(self, on_fault: Callable[[], None]) -> None:
        self.catches, self.checksums = Catches(), Checksums()
        self.recent: deque[Access] = deque(maxlen=MAX_RECENT)  # that were guarded, oldest first
        self._in_flight = InFlight()
        # Forgotten writes that may still land, which a checksum would take for the host's.
        self._forgotten: list[Access] = []
        self._is_following = False
        self.handler: Handler | None = None
        self._guarding: Handler | None = None  # the handler, once pages may be guarded
        self._has_chosen = False  # between page guards and checksums
        self._why_not = "pages that the system refused to guard"
        self._build_failure: str | None = None
        if sys.platform == "linux":
            try:
                self.handler = Handler(on_fault)
            except BuildError as error:
                self._build_failure = str(error)
        self.alarm = self.handler.alarm if self.handler else ctypes.c_int()

    def prepare(self, action: Action, accesses: list[Access]) -> None:
        """The driver is about to get this action."""
        is_on_the_host, written = False, []
        for access in accesses if action.graph is None else action.graph.summaries:
            if access.allocation.space is not MemorySpace.DEVICE:
                is_on_the_host = True
                if access.footprint is not None:
                    pages.certain(access)  # which is slow the first time
                if self.checksums.watched and _may_write(access):
                    written.append(access.region)
        if is_on_the_host:
            if not self._has_chosen:
                session.tracker.with_lock(self._choose)
            if self.handler:
                self.handler.step_in()
            for region in written:
                session.tracker.with_lock(self._make_way, region)

    def _choose(self) -> None:
        """Use page guards if they are safe and available. The driver has to be initialized."""
        if self._has_chosen:
            return
        if devices.uses_host_page_tables():
            self._build_failure = None  # a compiler would be of no use
            self._fall_back("the GPU uses the host's page tables, so a guard could fault the GPU")
        elif self.handler:
            self._guarding = self.handler
        else:
            self._fall_back(self._build_failure or "page guards need Linux")
        self._has_chosen = True

    def _fall_back(self, reason: str) -> None:
        self._why_not = f"host memory, since {reason}"
        print(
            f"safecopy: {reason}. Debug mode falls back to checksums, which catch only a source "
            "that has changed, at the next wait.",
            file=sys.stderr,
        )

    def follow(self, changes: Changes) -> None:
        """After an interrupt, it is told of the same changes again, and counts everything anew."""
        was_interrupted, self._is_following = self._is_following, True
        in_flight = self._in_flight
        in_flight.follow(changes)
        dropped = [entry.access for entry in in_flight.ended]
        if dropped and (error := sys.exc_info()[1]) and system_calls.could_be_ours(error):
            system_calls.note_suspects(error, self.recent, dropped)
        if self.alarm.value:
            self.collect(changes.added, dropped)
        if was_interrupted:
            self._lift_guards()
            in_flight.renewed = in_flight.entries()
            for entry in in_flight.renewed + in_flight.ended:
                entry.spans, entry.is_all_guarded = [], False
        if dropped:
            self._end(in_flight.ended)
        for entry in in_flight.renewed:
            if entry.is_all_guarded:
                self.recent.append(entry.access)
            elif not entry.is_over:
                self._guard(entry)
        if self.alarm.value:  # another thread has faulted meanwhile
            self.collect((), dropped)
        in_flight.renewed, in_flight.ended = [], []
        self._is_following = False

    def _guard(self, entry: Entry) -> None:
        """The entry is new, or has grown, or its access has been repeated."""
        access = entry.access
        allocation = access.allocation
        uses, is_all = pages.certain(access)
        is_guarded = allocation.space is MemorySpace.PAGE_LOCKED and self._protect(entry, uses)
        if allocation.space is MemorySpace.MANAGED:
            session.coverage.unguarded.add(f"managed memory. {_INSTEAD}")
        elif not is_guarded:
            session.coverage.unguarded.add(f"{self._why_not}. {_INSTEAD}")
            if self._build_failure:
                session.coverage.incomplete.add(_NO_COMPILER)
        elif not is_all:
            session.coverage.unguarded.add(
                "a kernel's scattered or uncertain accesses to host memory"
            )
        has_guard = has_rest = False
        sources: list[Region] = []
        for region, mode in uses:
            start = region.start + -region.start % PAGESIZE
            end = _end_of(region, allocation) & -PAGESIZE
            has_pages = is_guarded and start < end
            has_guard |= has_pages
            rests = [region]
            if has_pages and not region.steps:
                rests = [Region(region.start, start), Region(end, region.end)]
            for rest in rests:
                if rest.start < rest.end:
                    has_rest = True
                    if mode is Mode.READ and not self._may_be_written(allocation, rest):
                        sources.append(rest)
        if sources or entry in self.checksums.watched:
            self.catches.add_changes(self.checksums.renew(entry, sources))
        if has_guard:
            self.recent.append(access)
        if is_guarded and has_rest:
            session.coverage.partly_guarded += 1
        entry.is_all_guarded = has_guard and not has_rest

    def _protect(self, entry: Entry, uses: list[pages.Use]) -> bool:
        """Count these bytes in place of the entry's, which they cover. False if a guard fails."""
        handler, allocation = self._guarding, entry.access.allocation
        if handler is None:
            return False
        spans: list[Span] = []
        for region, mode in uses:
            for row in pages.rows(region) if region.steps else [region]:
                if row.start < row.end:
                    spans.append((row.start, _end_of(row, allocation), mode is not Mode.READ))
        for start, end, is_write in entry.spans:
            handler.count(start, end, is_write, -1)
        entry.spans = [span for span in spans if handler.count(*span, 1)]
        return _update(handler, spans) and len(entry.spans) == len(spans)

    def _end(self, entries: list[Entry]) -> None:
        spans: list[Span] = []
        for entry in entries:
            spans += entry.spans
            entry.spans = []
            if pages.is_forgotten(entry.access) and _may_write(entry.access):
                self._forgotten.append(entry.access)
            if entry in self.checksums.watched:
                self.catches.add_changes(self.checksums.end(entry))
        if handler := self._guarding:
            for start, end, is_write in sorted(spans, reverse=True):  # which moves the fewest edges
                handler.count(start, end, is_write, -1)
            _update(handler, spans)

    def _may_be_written(self, allocation: Allocation, region: Region) -> bool:
        if self._forgotten:
            self._forgotten = [
                each
                for each in self._forgotten
                if each.action.is_in_flight() and not each.allocation.released
            ]
            if any(each.region.overlaps(region) for each in self._forgotten):
                return True
        if allocation.history.writes.is_waited():
            return False
        return any(map(_may_write, session.tracker.in_flight(allocation, region, Mode.READ)))

    def _make_way(self, written: Region) -> None:
        self.catches.add_changes(self.checksums.make_way(written))

    def mark_reported(self, hazards: Iterable[Hazard]) -> None:
        """An access that has been judged is about to happen, and is not to be caught again."""
        for hazard in hazards:
            self.catches.mark_reported(hazard)
            if hazard.second.mode is not Mode.READ:
                self._make_way(hazard.second.region)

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
        self._lift_guards()
        self.checksums, self._in_flight = Checksums(), InFlight()
        self.recent.clear()

    def _lift_guards(self) -> None:
        if self._guarding:
            self._guarding.lift_all()


def _update(handler: Handler, spans: list[Span]) -> bool:
    """Neighbours are brought up to date together, in one system call if they are alike."""
    is_done, start, end = True, 0, 0
    for next_start, next_end, _ in sorted(spans):
        if next_start // PAGESIZE > (end - 1) // PAGESIZE + 1:
            is_done &= start == end or bool(handler.update(start, end))
            start = next_start
        end = max(end, next_end)
    return (start == end or bool(handler.update(start, end))) and is_done


def _end_of(region: Region, allocation: Allocation) -> int:
    """With the rest of its last page, if it ends the allocation and nobody else has those bytes."""
    if region.end < allocation.region.end:
        return region.end
    return region.end + min(allocation.padding, -region.end % PAGESIZE)


def _may_write(access: Access) -> bool:
    if isinstance(access.footprint, Footprint) and access.mode is Mode.UPDATE:
        return bool(access.footprint.modes(access.allocation.region) - {Mode.READ})
    return access.mode is not Mode.READ
