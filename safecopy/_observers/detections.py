"""Turns faults and changed checksums into hazards, leaving out those already reported."""

from __future__ import annotations

import threading
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from mmap import PAGESIZE

from .._reports.sources import Location
from .._session import sites
from .._session.state import session
from .._tracking import Access, Action, ActionKind, CallSite, Hazard, HazardKind, Mode, Region
from .._tracking.hazards import conflict, precedence
from .._tracking.threads import NO_PYTHON_THREAD
from .checksums import ChangedSource
from .fault_handler import Fault

MAX_REMEMBERED = 1024  # keys in `Detections._occurrences`
# After one line has faulted this often on one access, the guard is left open until the next checked
# call.
MAX_REPEATS = 100


class Detections:
    """The hazards that the guards have detected, from their detection until they are reported."""

    def __init__(self) -> None:
        self.unreported: deque[list[Hazard]] = deque()  # one list for each racing host access
        self.is_repeating = False  # whether the latest fault exceeded `MAX_REPEATS`
        # While a wait is postponed, the faults since that wait. Otherwise None.
        self.faults_after_wait: list[Fault] | None = None
        self.are_checksums_stale = False  # the host has waited, unseen, since they were computed
        # How often each (action in flight, host's line) has conflicted. Only the first time is
        # reported. A key from `_checksum_key` marks a source whose change a fault has reported.
        self._occurrences: OrderedDict[object, int] = OrderedDict()

    def add_fault(self, fault: Fault, added: Sequence[Access], dropped: Sequence[Access]) -> None:
        """Queue the hazards between the faulting access and the work that was in flight then.

        The fault happened before the tracker's latest step. So the accesses that the step `added`
        are ignored, and those that it `dropped` still count.
        """
        # If the address is in no allocation, it may be in the padding of one on the same page.
        allocation = session.tracker.find(fault.address) or session.tracker.find(
            fault.address & -PAGESIZE
        )
        if allocation is None:
            return
        # A vector load can fault in the padding after the allocation.
        address = min(fault.address, allocation.region.end - 1)
        byte, mode = Region(address, address + 1), Mode.WRITE if fault.is_write else Mode.READ
        site = sites.from_text(fault.frames) or sites.here()
        second = Access(_action_of(fault, site), allocation, byte, mode)
        newer = {each.action for each in added}
        hazards = [
            Hazard(kind, first, second)
            for first in (*session.tracker.in_flight(allocation, byte), *dropped)
            if first.action not in newer
            and not first.action.is_unchecked
            and first.region.overlaps(byte)
            if (kind := conflict(first.mode, mode))
        ]
        # A thread that runs no Python is given the main thread's line, which can change while that
        # thread keeps faulting. So its faults are counted without a line.
        counts = [
            self._count_occurrence(each.first, site if fault.thread else None) for each in hazards
        ]
        if fault.is_write:
            # The write also changes the source's checksum, which must not be reported as well.
            for hazard in hazards:
                self._occurrences[_checksum_key(hazard.first)] = 1
        self.is_repeating = min(counts, default=0) > MAX_REPEATS
        if 1 in counts:  # at least one of the conflicts is new
            self.unreported.append(sorted(hazards, key=precedence))

    def add_changes(self, changes: Iterable[ChangedSource]) -> None:
        """Queue a hazard for each source whose checksum has changed, unless it is a repeat."""
        if self.faults_after_wait is not None or self.are_checksums_stale:
            return  # a wait may have made the change legal
        for source, region in changes:
            if _checksum_key(source) in self._occurrences:  # already reported as a fault
                continue
            first = source.with_region(region, Mode.READ)
            action = Action("something on the host", sites.here(), kind=ActionKind.CHANGED_CHECKSUM)
            second = Access(action, first.allocation, region, Mode.WRITE)
            if self._count_occurrence(first, action.site) == 1:
                self.unreported.append([Hazard(HazardKind.WRITE_AFTER_READ, first, second)])

    def next_unreported(self) -> list[Hazard] | None:
        """Remove and return the oldest access's hazards. Another thread may take the last ones."""
        try:
            return self.unreported.popleft()
        except IndexError:
            return None

    def mark_reported(self, hazard: Hazard) -> None:
        self._count_occurrence(hazard.first, hazard.second.action.site)

    def _count_occurrence(self, first: Access, site: CallSite | None) -> int:
        """Count one more conflict between this line and the access `first`. Return the total."""
        key = first.action.serial, Location.of(site) if site else None
        count = self._occurrences[key] = self._occurrences.get(key, 0) + 1
        while len(self._occurrences) > MAX_REMEMBERED:
            self._occurrences.popitem(last=False)
        return count


def _checksum_key(access: Access) -> object:
    """Return a key that is equal for accesses that `InFlight` may join under one checksum."""
    action, page = access.action, access.region.start // PAGESIZE
    return action.stream, action.sync_points, action.site, access.allocation, page


def _action_of(fault: Fault, site: CallSite | None) -> Action:
    is_main = fault.thread == threading.main_thread().ident
    if fault.is_system_call:
        noun, kind = "a system call", ActionKind.SYSTEM_CALL
    else:
        noun = "the host's code"
        kind = ActionKind.PAGE_FAULT if is_main else ActionKind.PAGE_FAULT_IN_THREAD
    # The noun is the subject of a report's sentence: "the host's code, in thread 'a', writes ...".
    subject = noun if is_main else f"{noun}, in {_thread_name(fault.thread)},"
    action = Action(subject, site, kind=kind)
    action.thread = fault.thread or NO_PYTHON_THREAD
    return action


def _thread_name(ident: int | None) -> str:
    if ident is None:
        return "a thread that runs no Python"
    names = (f"thread {each.name!r}" for each in threading.enumerate() if each.ident == ident)
    return next(names, "another thread")
