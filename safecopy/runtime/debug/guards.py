"""Keeps page guards and checksums in step with the tracker, and notes what they catch."""

from __future__ import annotations

import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ...reports.advice import BEFORE_A_WAIT, GUARDED
from ...reports.sources import Location
from ...tracking import Access, Action, Changes, Hazard, Kind, Mode, Place, Region, Site
from ...tracking.hazards import conflict, precedence
from .. import sites
from ..footprints import Footprint
from ..policy import coverage, tracker
from . import pages
from .checksums import Checksums
from .native import Fault, Handler, UnavailableError

MAX_REMEMBERED = 1024


class Guards:
    """Its methods run one at a time, under the tracker's lock."""

    def __init__(self, on_fault: Callable[[], None]) -> None:
        self.caught: deque[list[Hazard]] = deque()  # for each access of the host's
        self.exempt_threads: Counter[int] = Counter()
        self.latest: Access | None = None  # to be guarded
        self.checksums = Checksums()
        self._heard: OrderedDict[tuple[int, Location], None] = OrderedDict()
        self._why_not = ""
        self.handler: Handler | None = None
        try:
            self.handler = Handler(on_fault)
        except UnavailableError as error:
            self._why_not = str(error)
            print(
                f"safecopy: {error}. Debug mode falls back to checksums, which catch only a source "
                "that has changed, at the next wait.",
                file=sys.stderr,
            )

    def follow(self, changes: Changes) -> None:
        added, dropped = (_on_the_host(each) for each in (changes.added, changes.dropped))
        if not (added or dropped):
            return
        self.collect(added, dropped)
        for access in dropped:
            self._changed(self.checksums.end(access))
            if not any(each.region == access.region for each in added):
                self._protect(access)
        for access in added:
            self._add(access)

    def _add(self, access: Access) -> None:
        allocation, runs = access.allocation, self._protect(access)
        if runs is None:
            is_managed = allocation.place is Place.MANAGED
            coverage.unguarded.add(
                "managed memory cannot be guarded"
                if is_managed
                else self._why_not or "the system refused to guard some pages"
            )
        loose: list[tuple[Region, Mode]] = []
        for region, mode in pages.certain([replace(access, trail=None)]):
            inner = pages.inside(region, allocation)
            if runs is None or region.steps or not inner:
                loose.append((region, mode))
            else:
                edges = Region(region.start, inner.start), Region(inner.stop, region.end)
                loose += [(edge, mode) for edge in edges if edge.start < edge.end]
        if runs is not None:
            coverage.partly_guarded += bool(loose)
            if any(protection != pages.OPEN for *_, protection in runs):
                self.latest = access
        for region, mode in loose:
            if mode is Mode.READ and not any(
                map(_may_write, tracker.in_flight(allocation, region))
            ):
                self.checksums.add(access, region)

    def _protect(self, access: Access) -> list[tuple[int, int, int]] | None:
        """Bring the pages around an access up to date. None if they cannot be guarded."""
        allocation = access.allocation
        if self.handler is None or allocation.place is not Place.PAGE_LOCKED:
            return None
        around, own = pages.around(access.region), pages.inside(allocation.region, allocation)
        span = range(max(around.start, own.start), min(around.stop, own.stop))
        if not span:
            return []
        uses = pages.certain(tracker.in_flight(allocation, Region(span.start, span.stop)))
        runs = pages.protections(span, allocation, list(uses))
        outcomes = [self.handler.protect(*run) for run in runs]
        return runs if all(outcomes) else None

    def before(self, action: Action, accesses: Sequence[Access]) -> None:
        """An action is about to write: what it overwrites, it changes legally."""
        for access in accesses:
            if _may_write(access):
                history = access.allocation.history
                self._changed(self.checksums.end_where(history, access.region.overlaps))
        for history in (
            filter(action.batch.touches, self.checksums.histories()) if action.batch else ()
        ):
            self._changed(self.checksums.end_where(history, lambda _: True))

    def overlook(self, hazards: Iterable[Hazard]) -> None:
        """An access that has been judged is about to happen, and is not to be caught again."""
        for hazard in hazards:
            self._is_news(hazard)
            if hazard.second.mode is not Mode.READ:
                self.checksums.end(hazard.first)

    def collect(self, added: Sequence[Access] = (), dropped: Sequence[Access] = ()) -> None:
        """Turn the faults into hazards, against the accesses that were in flight until now."""
        for fault in self.handler.take_faults() if self.handler else ():
            allocation, byte = tracker.find(fault.address), Region(fault.address, fault.address + 1)
            if allocation is None or self.exempt_threads[fault.thread]:
                continue
            mode, newer = (
                Mode.WRITE if fault.is_write else Mode.READ,
                {each.action for each in added},
            )
            second = Access(Action(GUARDED, _site_of(fault)), allocation, byte, mode)
            hazards = [
                Hazard(kind, first, second)
                for latest in (*tracker.in_flight(allocation, byte), *dropped)
                for first in latest.with_trail()
                if first.action not in newer and first.region.overlaps(byte)
                if (kind := conflict(first.mode, mode))
            ]
            if [each for each in hazards if self._is_news(each)]:
                self.caught.append(sorted(hazards, key=precedence))

    def stop(self) -> None:
        if self.handler:
            self.handler.lift_all()
        self.checksums.clear()

    def _changed(self, sources: Iterable[Access]) -> None:
        for first in sources:
            action = Action(BEFORE_A_WAIT, sites.here())
            first = replace(first, mode=Mode.READ, footprint=None, trail=None)
            second = Access(action, first.allocation, first.region, Mode.WRITE)
            if self._is_news(hazard := Hazard(Kind.WRITE_AFTER_READ, first, second)):
                self.caught.append([hazard])

    def _is_news(self, hazard: Hazard) -> bool:
        key = hazard.first.action.serial, Location.of(hazard.second.action.site)
        is_news, self._heard[key] = key not in self._heard, None
        if len(self._heard) > MAX_REMEMBERED:
            self._heard.popitem(last=False)
        return is_news


def _on_the_host(accesses: Iterable[Access]) -> list[Access]:
    return [access for access in accesses if access.allocation.place.is_on_the_host]


def _may_write(access: Access) -> bool:
    if isinstance(access.footprint, Footprint) and access.mode is Mode.UPDATE:
        return bool(access.footprint.modes(access.allocation.region) - {Mode.READ})
    return access.mode is not Mode.READ


def _site_of(fault: Fault) -> Site | None:
    """A thread with no Python stack, such as OpenMP's, works for the line that we have reached."""
    return sites.from_text(fault.frames) or sites.here()
