"""Updates the page guards and checksums to match the accesses that the tracker has in flight.

An *entry* is one access in flight, or several that have been joined. Its *spans* are the byte
ranges for which it is counted as a reader or a writer. The C library derives each page's protection
from those counts, so to *lift* an entry's guards is to subtract its spans and update their pages.

A *source* is host memory that work in flight reads. Where a source has no guard it gets a
*checksum*, a CRC that is computed when the work is queued. If the CRC differs when the host waits
for the work, the host has written to the source.

An access is *forgotten* once `Tracker.forget_work_in_flight` has dropped it, as between two tests.
It causes no more hazards and loses its guards, although the GPU may still be running it.
"""

from __future__ import annotations

import ctypes
import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from mmap import PAGESIZE
from typing import Final

from .._kernels.footprints import Footprint
from .._session.state import session
from .._system.c_libraries import BuildError
from .._tracking import Access, Action, Allocation, Changes, Hazard, MemorySpace, Mode, Region
from . import devices, pages, system_calls
from .checksums import Checksums
from .detections import Detections
from .fault_handler import FaultHandler
from .in_flight import InFlight, InFlightEntry, Span

MAX_RECENT = 256  # the length of `Guards.recently_guarded`

_ADD: Final = 1  # the changes that `FaultHandler.count_span` can make to a count
_SUBTRACT: Final = -1

# The summary lists the memory that had no guards. This sentence follows an item such as "managed
# memory."
_CHECKSUM_LIMIT = "There, C code is caught only if it changes a copy's source"
_NO_COMPILER = "debug mode could not build its page guards, so install a C compiler or set CC"


class Guards:
    """The guards of a process. Hold the tracker's lock, except for `prepare` and `is_idle`."""

    def __init__(self, on_fault: Callable[[], None]) -> None:
        self.detections, self.checksums = Detections(), Checksums()
        # The candidates for the cause of a failed system call, oldest first.
        self.recently_guarded: deque[Access] = deque(maxlen=MAX_RECENT)
        self._in_flight = InFlight()
        # Writes that the tracker has forgotten, but that may still be running. A checksum would
        # mistake their effect for a write by the host.
        self._forgotten_writes: list[Access] = []
        self._is_applying_changes = False  # stays true if `apply_changes` is interrupted
        # The C library, or None if it could not be built or this is not Linux.
        self.handler: FaultHandler | None = None
        # Equal to `handler` if pages are being guarded. None until `_choose_method` has run, and
        # for good if that chose checksums alone.
        self._handler_if_guarding: FaultHandler | None = None
        self._has_chosen_method = False  # between page guards and checksums
        # The summary's words for the page-locked memory that got no guard.
        self._unguarded_memory = "pages that the system refused to guard"
        self.build_failure: str | None = None  # why the C library could not be built
        if sys.platform == "linux":
            try:
                self.handler = FaultHandler(on_fault)
            except BuildError as error:
                self.build_failure = str(error)
        # A variable of the C library, nonzero while there are faults to collect or guards to close.
        self.needs_attention = self.handler.needs_attention if self.handler else ctypes.c_int()

    def prepare(self, action: Action, accesses: list[Access]) -> None:
        """Get ready for an action that is about to be passed to the driver.

        If the action uses host memory, this makes sure that faults will be handled. It also drops
        the checksums of the bytes that the action may write, which would otherwise blame the host.
        """
        uses_host_memory, written = False, []
        for access in accesses if action.graph is None else action.graph.summaries:
            if access.allocation.space is not MemorySpace.DEVICE:
                uses_host_memory = True
                if access.footprint is not None:
                    pages.certain_uses(access)  # fill the cache now, outside the tracker's lock
                if self.checksums.by_entry and _may_write(access):
                    written.append(access.region)
        if uses_host_memory:
            if not self._has_chosen_method:
                session.tracker.with_lock(self._choose_method)
            if self.handler:
                self.handler.ensure_installed()
            for region in written:
                session.tracker.with_lock(self.exclude_from_checksums, region)

    def _choose_method(self) -> None:
        """Choose page guards if they are safe and available. The driver must be initialized."""
        if self._has_chosen_method:
            return
        if devices.uses_host_page_tables():
            self.build_failure = None  # a compiler would not help, so do not ask for one
            self._fall_back("the GPU uses the host's page tables, so a guard could fault the GPU")
        elif self.handler:
            self._handler_if_guarding = self.handler
        else:
            self._fall_back(self.build_failure or "page guards need Linux")
        self._has_chosen_method = True

    def _fall_back(self, reason: str) -> None:
        """Tell the user why there will be checksums only. `reason` is a clause in lower case."""
        self._unguarded_memory = f"host memory, since {reason}"
        print(
            f"safecopy: {reason}. Debug mode falls back to checksums, which catch only a source "
            "that has changed, at the next wait.",
            file=sys.stderr,
        )

    def apply_changes(self, changes: Changes) -> None:
        """Update the guards and checksums after a step of the tracker.

        If an interrupt cuts this call short, the tracker passes the same changes again. The counts
        of readers and writers are then unreliable, so all guards are lifted and rebuilt.
        """
        was_interrupted, self._is_applying_changes = self._is_applying_changes, True
        in_flight = self._in_flight
        in_flight.apply_changes(changes)
        dropped = [entry.access for entry in in_flight.ended]
        # This step may be a wait in a `finally` block, after a system call failed on a guard.
        if dropped and (error := sys.exc_info()[1]) and system_calls.is_efault(error):
            system_calls.remember_ended_actions(error, self.recently_guarded, dropped)
        if self.needs_attention.value:
            self.collect_faults(changes.added, dropped)
        if was_interrupted:
            self._unprotect_all_pages()
            in_flight.updated = in_flight.entries()
            for entry in in_flight.updated + in_flight.ended:
                entry.spans, entry.is_fully_guarded = [], False
        if dropped:
            self._stop_watching(in_flight.ended)
        for entry in in_flight.updated:
            if entry.is_fully_guarded:  # a repeat of an access whose guards are already in place
                self.recently_guarded.append(entry.access)
            elif not entry.has_ended:
                self._guard(entry)
        if self.needs_attention.value:  # another thread has faulted meanwhile
            self.collect_faults((), dropped)
        in_flight.updated, in_flight.ended = [], []
        self._is_applying_changes = False

    def add(self, access: Access) -> bool:
        """Guard one access of a sample. Return whether any of its pages is guarded."""
        if self.is_guarded(access.action):
            return True
        changes = Changes()
        changes.added.append(access)
        self.apply_changes(changes)
        self._in_flight.sort()  # the access may be older than one that was added before it
        is_guarded = self.is_guarded(access.action)
        session.coverage.guarded_transfers += int(is_guarded)
        return is_guarded

    def is_guarded(self, action: Action) -> bool:
        return any(each.action is action for each in self.recently_guarded)

    def is_idle(self) -> bool:
        """Return whether nothing is guarded, and nothing is left to report."""
        is_pending = self.needs_attention.value or self.detections.unreported
        return self._in_flight.is_empty() and not is_pending

    def _guard(self, entry: InFlightEntry) -> None:
        """Guard an entry that is new, has grown or has been repeated.

        The *remainder* of a source, which is the bytes outside its guarded pages, gets checksums.
        """
        access = entry.access
        allocation = access.allocation
        uses, is_complete = pages.certain_uses(access)
        is_guarded = allocation.space is MemorySpace.PAGE_LOCKED and self._protect(entry, uses)
        if allocation.space is MemorySpace.MANAGED:
            session.coverage.unguarded.add(f"managed memory. {_CHECKSUM_LIMIT}")
        elif not is_guarded:
            session.coverage.unguarded.add(f"{self._unguarded_memory}. {_CHECKSUM_LIMIT}")
            if self.build_failure:
                session.coverage.incomplete.add(_NO_COMPILER)
        elif not is_complete:
            session.coverage.unguarded.add(
                "a kernel's scattered or uncertain accesses to host memory"
            )
        has_guard = has_remainder = False
        sources: list[Region] = []
        for region, mode in uses:
            # Round inwards, to the whole pages in the region.
            start = region.start + -region.start % PAGESIZE
            end = _padded_end(region, allocation) & -PAGESIZE
            has_whole_pages = is_guarded and start < end
            has_guard |= has_whole_pages
            remainders = [region]
            if has_whole_pages and not region.steps:
                remainders = [Region(region.start, start), Region(end, region.end)]
            for remainder in remainders:
                if remainder.start < remainder.end:
                    has_remainder = True
                    if mode is Mode.READ and not self._may_be_written(allocation, remainder):
                        sources.append(remainder)
        if sources or entry in self.checksums.by_entry:
            self.detections.add_changes(self.checksums.replace(entry, sources))
        if has_guard:
            self.recently_guarded.append(access)
        # A sampled copy with no guard at all is listed by its line instead.
        if is_guarded and has_remainder and (has_guard or session.is_debug):
            session.coverage.partly_guarded += 1
        entry.is_fully_guarded = has_guard and not has_remainder

    def _protect(self, entry: InFlightEntry, uses: list[pages.Use]) -> bool:
        """Give the entry new spans for the (region, mode) pairs in `uses`, and protect their pages.

        The new spans must cover the old ones, because only the new spans' pages are updated.
        Return False if page guards are not in use, or if some page could not be guarded.
        """
        handler, allocation = self._handler_if_guarding, entry.access.allocation
        if handler is None:
            return False
        spans: list[Span] = []
        for region, mode in uses:
            for row in pages.guardable_rows(region) if region.steps else [region]:
                if row.start < row.end:
                    spans.append((row.start, _padded_end(row, allocation), mode is not Mode.READ))
        for start, end, is_write in entry.spans:
            handler.count_span(start, end, is_write, _SUBTRACT)
        entry.spans = [span for span in spans if handler.count_span(*span, _ADD)]
        return _update_pages(handler, spans) and len(entry.spans) == len(spans)

    def _stop_watching(self, entries: list[InFlightEntry]) -> None:
        """Lift the guards of entries that were waited for, freed or forgotten.

        Their checksums are compared one last time, and each difference is queued as a hazard.
        """
        spans: list[Span] = []
        for entry in entries:
            spans += entry.spans
            entry.spans = []
            if pages.is_forgotten(entry.access) and _may_write(entry.access):
                # The GPU may still be writing, so later sources must get no checksum here.
                self._forgotten_writes.append(entry.access)
            if entry in self.checksums.by_entry:
                self.detections.add_changes(self.checksums.end(entry))
        if handler := self._handler_if_guarding:  # otherwise no entry has any spans
            # Highest address first, so that counts.c shifts the fewest array elements.
            for start, end, is_write in sorted(spans, reverse=True):
                handler.count_span(start, end, is_write, _SUBTRACT)
            _update_pages(handler, spans)

    def _may_be_written(self, allocation: Allocation, region: Region) -> bool:
        """Return whether GPU work may still write to the region, which rules out a checksum."""
        if self._forgotten_writes:
            self._forgotten_writes = [
                each
                for each in self._forgotten_writes
                if each.action.is_in_flight() and not each.allocation.released
            ]
            if any(each.region.overlaps(region) for each in self._forgotten_writes):
                return True
        # Outside debug mode, `_forgotten_writes` lacks the writes that were not in the sample.
        if not session.is_debug and not allocation.history.forgotten.is_waited():
            return True
        if allocation.history.writes.is_waited():
            return False
        return any(map(_may_write, session.tracker.in_flight(allocation, region, Mode.READ)))

    def exclude_from_checksums(self, written: Region) -> None:
        self.detections.add_changes(self.checksums.exclude(written))

    def mark_reported(self, hazards: Iterable[Hazard]) -> None:
        """Note hazards that were reported before the host's access, so they are not repeated."""
        for hazard in hazards:
            self.detections.mark_reported(hazard)
            if hazard.second.mode is not Mode.READ:
                self.exclude_from_checksums(hazard.second.region)

    def collect_faults(self, added: Sequence[Access] = (), dropped: Sequence[Access] = ()) -> None:
        """Pass the recorded faults to `Detections.add_fault`, which explains the arguments."""
        faults = self.handler.take_faults() if self.handler else []
        if self.detections.faults_after_wait is not None:
            # A postponed wait may make these faults legal, so they are examined after that wait.
            self.detections.faults_after_wait += faults
            return
        for fault in faults:
            self.detections.add_fault(fault, added, dropped)

    def verify(self) -> None:
        """Collect the faults and compare every checksum now, without waiting for the GPU."""
        self.collect_faults()
        self.detections.add_changes(self.checksums.verify())

    def lift_all(self) -> None:
        """Lift every guard, and drop every entry and checksum without comparing the checksums."""
        self._unprotect_all_pages()
        self.checksums, self._in_flight = Checksums(), InFlight()
        self.recently_guarded.clear()

    def _unprotect_all_pages(self) -> None:
        """Unprotect every page and reset the C library's counts, but keep the entries."""
        if self._handler_if_guarding:
            self._handler_if_guarding.lift_all()


def _update_pages(handler: FaultHandler, spans: list[Span]) -> bool:
    """Update the protection of the spans' pages. Return False if some could not be guarded.

    Spans on the same or adjacent pages are updated together, so that a run of pages with one
    protection costs one `mprotect`.
    """
    succeeded, start, end = True, 0, 0
    for next_start, next_end, _ in sorted(spans):
        if next_start // PAGESIZE > (end - 1) // PAGESIZE + 1:
            succeeded &= start == end or bool(handler.update_pages(start, end))
            start = next_start
        end = max(end, next_end)
    return (start == end or bool(handler.update_pages(start, end))) and succeeded


def _padded_end(region: Region, allocation: Allocation) -> int:
    """Return the region's end, plus the padding on its last page if it ends the allocation."""
    if region.end < allocation.region.end:
        return region.end
    return region.end + min(allocation.padding, -region.end % PAGESIZE)


def _may_write(access: Access) -> bool:
    """Could the access change its bytes? For a kernel, the footprint may show that it cannot."""
    if isinstance(access.footprint, Footprint) and access.mode is Mode.UPDATE:
        return bool(access.footprint.modes(access.allocation.region) - {Mode.READ})
    return access.mode is not Mode.READ
