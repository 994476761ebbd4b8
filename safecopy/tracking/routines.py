"""Actions that the program makes again and again, and that are checked in full only once.

A routine's accesses stay indexed between its runs, and it is in flight while the host has not
waited for its latest tick. It lists its *rivals*: the other routines that it conflicts with. While
it is *ready*, it follows every other access that it conflicts with, and always will, since clocks
only advance. So a run needs no more than a look at the rivals' ticks. Any new access nearby ends
that, until the routine has had a full check again.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile

from .accesses import ANY_MODE, Access, Action, Mode
from .clocks import Timeline
from .columns import Key
from .hazards import RIVALS, invalid
from .history import History, Shape
from .ledger import Ledger
from .regions import Region

MAX_ROUTINES = 4096
MAX_NEIGHBOURS = 128  # of one access
MAX_GLANCED_AT = 16  # of an allocation's routines, to see whether it is idle


@dataclass(eq=False, slots=True)
class Routine(Action):
    """An action in a stream, which holds the site, the serial and the clock of its latest run."""

    timeline: Timeline = field(kw_only=True)
    accesses: list[Access] = field(default_factory=list, repr=False)
    rivals: list[Routine] = field(default_factory=list, repr=False)
    # Routines whose regions meet ours, but whose footprints were found not to.
    acquitted: set[Routine] = field(default_factory=set, repr=False)
    is_early: bool = False  # it may start before the default stream's rules allow
    is_admitted: bool = False
    is_ready: bool = False

    def follows_its_rivals(self) -> bool:
        behind = self.timeline.behind if self.is_early else self.timeline.upcoming()
        for rival in self.rivals:
            timeline = rival.timeline
            if rival.tick > timeline.waited and rival.tick > behind.get(timeline, 0):
                return False
        return True

    def as_ordinary(self) -> tuple[Action, list[Access]]:
        """Its latest run."""
        action = Action(self.noun, self.site, self.timeline, self.hold)
        action.serial, action.tick, action.behind = self.serial, self.tick, self.behind
        return action, [replace(access, action=action) for access in self.accesses]


class ByStream(dict[Timeline, set[Routine]]):
    def add(self, routine: Routine) -> None:
        self.setdefault(routine.timeline, set()).add(routine)

    def discard(self, routine: Routine) -> None:
        others = self.get(routine.timeline, set())
        others.discard(routine)
        if not others:
            self.pop(routine.timeline, None)


class Home(History):
    """The routines' accesses to one allocation."""

    __slots__ = ("idle_after", "routines", "streams")

    def __init__(self) -> None:
        super().__init__()
        self.routines: dict[Routine, None] = {}
        self.streams = ByStream()
        self.idle_after = -1  # the serial of a run, at which none of them was in flight

    def routines_near(self, region: Region, modes: Container[Mode] = ANY_MODE) -> list[Routine]:
        nearby = (each for each in self.near(region, modes) if each.region.overlaps(region))
        return [each.action for each in nearby if isinstance(each.action, Routine)]

    def enter(self, routine: Routine, access: Access) -> None:
        self.routines[routine] = None
        self.streams.add(routine)
        self.add(access)

    def leave(self, routine: Routine, access: Access) -> None:
        self.remove(access)
        self.streams.discard(routine)
        self.routines.pop(routine, None)

    def _locate(self, access: Access) -> tuple[Shape, int, Key]:
        """Here no access takes the place of another."""
        shape, index, _ = super()._locate(access)
        return shape, index, (access.region, access)


class Routines:
    def __init__(self, ledger: Ledger) -> None:
        self.last_run = 0  # its serial
        self.homes: dict[History, Home] = {}
        self.streams = ByStream()
        # While changes are wanted: those in flight, oldest first.
        self.watched: dict[Timeline, OrderedDict[Routine, None]] = {}
        self._ledger = ledger
        self._all: OrderedDict[Routine, None] = OrderedDict()

    def __iter__(self) -> Iterator[Routine]:
        return iter(self._all)

    def near(self, history: History, region: Region, modes: Container[Mode]) -> list[Access]:
        """As `History.near`, of those in flight."""
        nearby = self.homes[history].near(region, modes)
        return [access for access in nearby if access.action.is_in_flight()]

    def are_idle_in(self, home: Home) -> bool:
        """True only if none of its routines is in flight. It is safe with no lock."""
        last_run = self.last_run
        if home.idle_after != last_run:
            if len(home.routines) > MAX_GLANCED_AT:
                return all(each.waited == each.ticks for each in tuple(home.streams))
            for routine in tuple(home.routines):
                if routine.tick > routine.timeline.waited:
                    return False
            home.idle_after = last_run
        return True

    def disturb(self, access: Access) -> None:
        """There is a new access, which the routines near it know nothing of."""
        if home := self.homes.get(access.allocation.history):
            for routine in home.routines_near(access.region, RIVALS[access.mode]):
                routine.is_ready &= routine.timeline is access.action.timeline

    def admit(self, routine: Routine, accesses: Iterable[Access]) -> bool:
        """Index a routine, unless it is already. False if this run has to be an ordinary action."""
        if routine.is_admitted:
            return True
        ours = [replace(access, action=routine) for access in accesses]
        if any(invalid(each) or each.allocation.history.when_idle for each in ours):
            return False
        if not self._make_room(ours):
            return False
        routine.accesses = ours
        self._all[routine] = None
        self.streams.add(routine)
        for access in ours:
            self.disturb(access)
            self.homes.setdefault(access.allocation.history, Home()).enter(routine, access)
        routine.is_admitted = True
        return True

    def note_run(self, routine: Routine, serial: int) -> None:
        """It is now the last action in its stream."""
        timeline = routine.timeline
        routine.tick, routine.behind = timeline.ticks, timeline.behind
        routine.serial = self.last_run = serial
        if changes := self._ledger.changes:
            queue = self.watched.get(timeline) or self.watched.setdefault(timeline, OrderedDict())
            if routine in queue:
                queue.move_to_end(routine)
            else:
                queue[routine] = None
                changes.added += routine.accesses

    def note_wait(self, timeline: Timeline) -> None:
        for routine in list(takewhile(_is_waited, self.watched.get(timeline, ()))):
            self._unwatch(routine)

    def review(self, routine: Routine, acquitted: Collection[Action]) -> None:
        """After a run that had a full check, work out its rivals and whether it is ready."""
        nearby: set[Routine] = set()
        unordered: set[Action] = set()
        for access in routine.accesses:
            history, modes = access.allocation.history, RIVALS[access.mode]
            nearby.update(self.homes[history].routines_near(access.region, modes))
            for latest in history.near(access.region, modes):
                if latest.region.overlaps(access.region):
                    unordered.update(each.action for each in latest.not_followed_by(routine))
        # A routine's acquittal is remembered, since the next check may find the two in order.
        routine.acquitted = nearby.intersection([*routine.acquitted, *acquitted])
        suspects = nearby - routine.acquitted
        routine.rivals = [each for each in suspects if each.timeline is not routine.timeline]
        routine.is_ready = unordered.issubset(acquitted)

    def dismiss(self, routine: Routine) -> None:
        """If its latest run is in flight, that becomes an ordinary action."""
        routine.is_admitted = routine.is_ready = False
        if routine.is_in_flight():
            for access in routine.as_ordinary()[1]:
                self.disturb(access)
                self._ledger.insert(access, routine.timeline)
        for access in routine.accesses:  # only now, since `is_quiet` takes no lock
            history = access.allocation.history
            if home := self.homes.get(history):
                home.leave(routine, access)
                if not home.grids:
                    del self.homes[history]
        if routine in self.watched.get(routine.timeline, ()):
            self._unwatch(routine)
        routine.tick, routine.rivals, routine.acquitted = 0, [], set()
        self.streams.discard(routine)
        self._all.pop(routine, None)

    def evict(self, history: History) -> None:
        """Dismiss all the routines that touch an allocation."""
        if home := self.homes.get(history):
            self.dismiss_all(home.routines)

    def dismiss_all(self, routines: Iterable[Routine]) -> None:
        """Oldest first, which is the cheap way to build a trail."""
        for routine in sorted(routines, key=lambda each: each.tick):
            self.dismiss(routine)

    def _unwatch(self, routine: Routine) -> None:
        queue = self.watched[routine.timeline]
        del queue[routine]
        if not queue:
            del self.watched[routine.timeline]
        if changes := self._ledger.changes:
            changes.dropped += routine.accesses

    def _make_room(self, accesses: list[Access]) -> bool:
        """Only an idle routine gives way."""
        if len(self._all) >= MAX_ROUTINES:
            oldest = next(iter(self._all))
            if oldest.is_in_flight():
                self._all.move_to_end(oldest)
                return False
            self.dismiss(oldest)
        for access in accesses:
            home = self.homes.get(access.allocation.history)
            neighbours = set(home.routines_near(access.region)) if home else set()
            if len(neighbours) >= MAX_NEIGHBOURS:
                idle = [each for each in neighbours if not each.is_in_flight()]
                if not idle:
                    return False
                for routine in idle:
                    self.dismiss(routine)
        return True


def _is_waited(routine: Routine) -> bool:
    return routine.tick <= routine.timeline.waited
