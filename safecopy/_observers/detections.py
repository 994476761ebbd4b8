"""Turns faults and changed checksums into hazards, and leaves out those heard of already."""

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
from .checksums import Change
from .fault_handler import Fault

MAX_REMEMBERED = 1024
MAX_REPEATS = 100  # of one line's faults on one access, before its guard stays open for a while


class Catches:
    def __init__(self) -> None:
        self.unreported: deque[list[Hazard]] = deque()  # for each access of the host's
        self.is_looping = False  # the last fault was one of many at its line
        # While the tracker has postponed a wait: the faults that have come since that wait.
        self.after_wait: list[Fault] | None = None
        self._heard: OrderedDict[object, int] = OrderedDict()

    def add_fault(self, fault: Fault, added: Sequence[Access], dropped: Sequence[Access]) -> None:
        """It came before the tracker's last step, which added and dropped those accesses."""
        allocation = session.tracker.find(fault.address) or session.tracker.find(
            fault.address & -PAGESIZE
        )
        if allocation is None:
            return
        address = min(fault.address, allocation.region.end - 1)  # wide loads reach into the slack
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
        # A thread that runs no Python can go on faulting while the main thread's line moves on.
        counts = [self._hear(each.first, site if fault.thread else None) for each in hazards]
        for hazard in hazards if fault.is_write else ():
            self._heard[_shared_checksum(hazard.first)] = 1
        self.is_looping = min(counts, default=0) > MAX_REPEATS
        if 1 in counts:
            self.unreported.append(sorted(hazards, key=precedence))

    def add_changes(self, changes: Iterable[Change]) -> None:
        if self.after_wait is not None:  # that wait may have allowed the change
            return
        for source, region in changes:
            if _shared_checksum(source) in self._heard:  # a guard has caught it already
                continue
            first = source.with_region(region, Mode.READ)
            action = Action("something on the host", sites.here(), kind=ActionKind.CHANGED_CHECKSUM)
            second = Access(action, first.allocation, region, Mode.WRITE)
            if self._hear(first, action.site) == 1:
                self.unreported.append([Hazard(HazardKind.WRITE_AFTER_READ, first, second)])

    def mark_reported(self, hazard: Hazard) -> None:
        self._hear(hazard.first, hazard.second.action.site)

    def _hear(self, first: Access, site: CallSite | None) -> int:
        """How often this line has now met this access."""
        key = first.action.serial, Location.of(site) if site else None
        count = self._heard[key] = self._heard.get(key, 0) + 1
        while len(self._heard) > MAX_REMEMBERED:
            self._heard.popitem(last=False)
        return count


def _shared_checksum(access: Access) -> object:
    """The same for all the accesses that may have been joined, and so have one checksum."""
    action, page = access.action, access.region.start // PAGESIZE
    return action.stream, action.sync_points, action.site, access.allocation, page


def _action_of(fault: Fault, site: CallSite | None) -> Action:
    is_main = fault.thread == threading.main_thread().ident
    if fault.is_system_call:
        noun, kind = "a system call", ActionKind.SYSTEM_CALL
    else:
        noun = "the host's code"
        kind = ActionKind.PAGE_FAULT if is_main else ActionKind.PAGE_FAULT_IN_THREAD
    return Action(noun if is_main else f"{noun}, in {_thread_name(fault.thread)},", site, kind=kind)


def _thread_name(ident: int | None) -> str:
    if ident is None:
        return "a thread that runs no Python"
    names = (f"thread {each.name!r}" for each in threading.enumerate() if each.ident == ident)
    return next(names, "another thread")
