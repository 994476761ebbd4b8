"""The tracker: told of every action and wait, it answers with the hazards.

An action takes two calls, so that the driver runs between them with no lock held. `begin` finds
its hazards and changes no order. Then `commit` says that it happened, or `abandon` that it did not.
An action that is learned of only afterwards takes `check` and `commit`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from threading import get_ident
from typing import Any, Final, TypeVar

from .accesses import Access, Action, Allocation, Completion, Hold, Mode, Place
from .addresses import AddressMap
from .clocks import NOTHING, Clock, Context, Event, Marker, Site, Timeline, join, join_streams
from .hazards import Certainty, Hazard, Kind, between, invalid, precedence
from .history import History
from .index import Search
from .journal import Changes, Done, Recorded, Wait
from .regions import Region
from .step_lock import Exclusion

Value = TypeVar("Value")

RECENT_WAITS = 32

_next_serial: Final[Callable[[], int]] = count(1).__next__
_HOST: Final = Action("the host", None)  # for a query, which follows only what the host does


class Tracker:
    """Safe to call from any thread, and from a finalizer or a signal handler that interrupts it.

    One that interrupts a step cannot be refused: its hazards go to `on_late`, just afterwards.
    """

    def __init__(self, on_late: Callable[[list[Hazard]], object]) -> None:
        # Recent operations, kept only when a picture has been asked for.
        self.journal: deque[Done | Recorded | Wait] | None = None
        self.exclusion = Exclusion(on_late)
        self._addresses = AddressMap()
        self._underway: dict[Action, list[Access]] = {}  # begun, and not yet committed
        self._waits: deque[Wait] = deque(maxlen=RECENT_WAITS)
        self._changes: Changes | None = None
        # For each stream, a heap of the histories with callbacks, by the tick that each waits for.
        self._awaited: dict[Timeline, list[tuple[int, int, History]]] = {}

    def exclusively(self, query: Callable[..., Value], *arguments: Any) -> Value:
        return self.exclusion.read(query, *arguments)

    def watch(self, watcher: Callable[[Changes], None] | None) -> None:
        """Tell it of each step's changes, before any other thread can take a step."""

        def tell() -> None:
            changes = self._changes
            if watcher and changes and (changes.added or changes.waited or changes.cleared):
                watcher(changes)
                self._changes = Changes()  # only now, so that after an interrupt it is told again

        self._changes, self.exclusion.epilogue = (Changes(), tell) if watcher else (None, None)

    def after_fork(self) -> None:
        """In a child, for which the parent took the lock. Other threads' calls never end there."""
        self._underway.clear()
        self.exclusion.lock.release()

    # Actions

    def check(
        self, action: Action, accesses: list[Access], is_complete: bool = True
    ) -> list[Hazard] | None:
        """The hazards, the one to name first. A host read or write needs no other call.

        Unless `is_complete`, there may be only a few of the hazards with each earlier line.
        """
        return self.exclusion.run(self._check, action, accesses, is_complete)

    def begin(
        self, action: Action, accesses: list[Access], regardless: bool = False
    ) -> list[Hazard] | None:
        """A sample of the hazards. Unless there are any, other threads now conflict with it."""
        if self._begins_alone(action, accesses):
            return []
        return self.exclusion.run(self._begin, action, accesses, regardless)

    def commit(self, action: Action, accesses: list[Access]) -> None:
        self.exclusion.run(_commit, self, action, accesses)

    def abandon(self, action: Action) -> None:
        self.exclusion.run(self._abandon, action)

    def is_underway(self, action: Action) -> bool:
        return action in self._underway

    def narrow(self, access: Access, parts: list[Access]) -> None:
        self.exclusion.run(access.allocation.history.narrow, access, parts)

    def _begins_alone(self, action: Action, accesses: list[Access]) -> bool:
        """Begin with no lock, if the action is surely clear and no other is being checked.

        The action is published before the others are counted, so of two racing threads at least
        one sees the other.
        """
        stamp, timeline = self.exclusion.stamp(), action.timeline
        if timeline is None or timeline.meets_the_default_rules() or action.joins or action.batch:
            return False
        self._place(action)
        for access in accesses:
            if not _is_apart(action, access.allocation, access.region, access.mode):
                return False
        self._underway[action] = accesses
        if len(self._underway) == 1 and self.exclusion.is_unchanged(stamp):
            return True
        del self._underway[action]
        return False

    def _place(self, action: Action) -> None:
        """Work out what the action would follow."""
        action.serial = _next_serial()
        if (timeline := action.timeline) is not None:
            is_a_wait = action.completion is not Completion.QUEUED
            action.tick = timeline.mark() if is_a_wait else timeline.ticks
            action.behind = timeline.upcoming()
            for context in action.joins:
                action.behind = join(action.behind, context.default.upcoming())
                action.behind = join(action.behind, context.default.clock())

    def _check(self, action: Action, accesses: list[Access], is_complete: bool) -> list[Hazard]:
        self._enter_interrupted()
        self._place(action)
        if (batch := action.batch) is not None:
            action.behind, accesses = join(action.behind, batch.last_replay), []
            for each in batch.outlines:
                if self._underway or not _is_apart(action, each.allocation, each.region, each.mode):
                    accesses += batch.made_by(action, each.allocation)
        hazards: list[Hazard] = []
        for access in accesses:
            if (hazard := invalid(access)) is not None:
                hazards.append(hazard)
            elif self._underway or access.allocation.history.may_conflict(action, access.mode):
                for earlier in self._rivals(access, is_complete):
                    if (hazard := between(earlier, access)) is not None:
                        hazards.append(hazard)
        if len(hazards) > 1:
            hazards.sort(key=precedence)
        return hazards

    def _rivals(self, access: Access, is_complete: bool) -> list[Access]:
        action, history = access.action, access.allocation.history
        rivals = _search(history, Search(action, access.region, access.mode, is_complete))
        for other, accesses in self._underway.copy().items():
            if other.thread != get_ident() and not _take_turns(other.timeline, action.timeline):
                rivals += [each for each in accesses if each.allocation.history is history]
                if other.batch is not None:
                    rivals += other.batch.near(other, history, access.region, access.mode)
        return rivals

    def _enter_interrupted(self) -> None:
        """For a signal handler or a finalizer that runs in the middle of its own thread's call.

        The driver may have that call already. So the handler sees a copy of it as queued, which
        the handler's waits cover. The driver may also get it later, so it is still committed.
        """
        if not self._underway:
            return
        for action, accesses in self._underway.copy().items():
            if action.thread == get_ident() and not action.is_interrupted:
                if action.timeline is not None and action.completion is not Completion.FINISHED:
                    early = action.copy_in(action.timeline)
                    early.serial, early.behind = _next_serial(), action.behind
                    copies = [
                        Access(early, each.allocation, each.region, each.mode, each.footprint)
                        for each in accesses
                    ]
                    self._commit(early, copies)
                action.is_interrupted = True

    def _begin(self, action: Action, accesses: list[Access], regardless: bool) -> list[Hazard]:
        hazards = self._check(action, accesses, False)
        if regardless or not hazards:
            self._underway[action] = accesses
        return hazards

    def _abandon(self, action: Action) -> None:
        self._underway.pop(action, None)

    def _commit(self, action: Action, accesses: list[Access]) -> None:
        if self.journal is not None:
            self.journal.append(Done(action, accesses))
        timeline = action.timeline
        if timeline is not None and action.completion is not Completion.QUEUED:
            # Only what was there at `begin`: other threads may have queued more since.
            self._finish(join(action.behind, Clock(timeline, action.tick, None, None)))
        if timeline is not None and action.completion is not Completion.FINISHED:
            self._queue(action, timeline, accesses)
        if action in self._underway:  # only now, since `is_quiet` takes no lock
            del self._underway[action]

    def _queue(self, action: Action, timeline: Timeline, accesses: list[Access]) -> None:
        batch = action.batch
        timeline.act(action.behind if action.joins or batch is not None else NOTHING)
        action.tick, action.behind, action.marks = timeline.ticks, timeline.behind, timeline.marks
        if action.may_signal:
            timeline.mark()
        for context in action.joins:
            context.default.act(timeline.clock())
        if batch is not None:
            batch.last_replay = timeline.clock()
            accesses = [outline.replayed_by(action) for outline in batch.outlines]
        own = Clock(timeline, action.tick, None, None)
        for access in accesses:
            allocation = access.allocation
            if not allocation.released:
                allocation.history.add(access, own)
                is_watched = allocation.place is not Place.DEVICE and not action.exempt
                if self._changes is not None and is_watched:
                    made = [access] if batch is None else batch.made_by(action, allocation)
                    self._changes.added += made

    # Order

    def record(self, event: Event, timeline: Timeline, site: Site | None) -> None:
        marker = Marker(None, site)
        self.exclusion.run(_record, self, event, marker, timeline)
        if marker.timeline is None:  # postponed, and the finalizer may be about to wait for it
            event.latest = marker

    def snapshot(self, timeline: Timeline) -> Marker:
        """What synchronizing the stream waits for. Take it before the wait, not after."""
        stamp = self.exclusion.stamp()
        marker = Marker(timeline, None, timeline.mark(), timeline.behind)
        if self._underway or not self.exclusion.is_unchanged(stamp):
            self.exclusion.run(self._snapshot, marker, timeline)
        return marker

    def snapshot_context(self, context: Context) -> Marker:
        marker = Marker()
        self.exclusion.run(self._snapshot_context, marker, context)
        return marker

    def wait(
        self, waiter: Timeline | None, marker: Marker, site: Site | None, event: Event | None = None
    ) -> None:
        """A stream will wait for `marker`; or with no stream, the host has done so."""
        self.exclusion.run(_wait, self, Wait(_next_serial(), site, waiter, marker, event))

    def recent_waits(self) -> list[Wait]:
        return self.exclusion.read(list, self._waits)

    def recent_steps(self) -> list[Done | Recorded | Wait]:
        return self.exclusion.read(list, self.journal or ())

    def unwaited_actions(self) -> list[Action]:
        return self.exclusion.read(self._unwaited_actions)

    def _unwaited_actions(self) -> list[Action]:
        histories = [each.history for each in self._addresses.by_start.values()]
        actions = {access.action for history in histories for access in history.accesses()}
        return sorted(actions, key=lambda action: action.serial)

    def _record(self, event: Event, marker: Marker, timeline: Timeline) -> None:
        self._enter_interrupted()
        # With no time to take, the driver queues nothing in an ordinary stream: the event then
        # follows the default stream, but the stream itself does not.
        if event.timed or timeline.is_default:
            timeline.act()
        marker.timeline, marker.tick, marker.behind = timeline, timeline.mark(), timeline.upcoming()
        marker.marks = timeline.marks
        event.latest = marker  # only now, since other threads read it with no lock
        if self.journal is not None:
            self.journal.append(Recorded(event, marker))

    def _snapshot(self, marker: Marker, timeline: Timeline) -> None:
        self._enter_interrupted()
        marker.tick, marker.behind = timeline.mark(), timeline.behind

    def _snapshot_context(self, marker: Marker, context: Context) -> None:
        self._enter_interrupted()
        marker.behind = join_streams(context.unwaited)

    def _wait(self, wait: Wait) -> None:
        self._waits.append(wait)
        if self.journal is not None:
            self.journal.append(wait)
        if wait.waiter is not None:
            wait.waiter.act(wait.marker.clock(), is_wait=True)
        else:
            self._finish(wait.marker.clock())

    def _finish(self, clock: Clock) -> None:
        """The host has waited for all that the clock stands for."""
        ticks = clock.as_dict()
        try:
            self._finish_streams(ticks)
        except BaseException:  # a signal handler's; no later wait would come back to these streams
            self._finish_streams(ticks)
            raise

    def _finish_streams(self, ticks: dict[Timeline, int]) -> None:
        for timeline, tick in ticks.items():
            timeline.finish(tick)
        if self._changes is not None:
            self._changes.waited += ticks
        for timeline in ticks if self._awaited else ():
            heap = self._awaited.get(timeline, [])
            while heap and heap[0][0] <= timeline.waited:
                self._call_back_when_idle(heap[0][2])
                heappop(heap)
            if not heap:
                self._awaited.pop(timeline, None)

    # Memory

    def find(self, address: int) -> Allocation | None:
        """The allocation that holds `address`, or the tombstone of the last one that did."""
        allocation = self._addresses.last_found
        if allocation is None or not allocation.region.start <= address < allocation.region.end:
            allocation = self._addresses.by_start.get(address)
        if allocation is not None and not (self.exclusion.postponed or self.exclusion.is_inside):
            return allocation
        is_beyond = not self._addresses.lowest <= address < self._addresses.highest
        if is_beyond and not self.exclusion.postponed:
            return None
        return self.exclusion.read(self._addresses.find, address)

    def is_quiet(self, allocation: Allocation | None, mode: Mode = Mode.WRITE) -> bool:
        """True only if no host access in `mode` to the allocation is a hazard. Takes no lock."""
        if allocation is None:
            return True
        # `_underway` is read first, since an action that is committed leaves it last.
        if self._underway or self.exclusion.postponed or allocation.freed is not None:
            return False
        return not allocation.history.may_conflict(_HOST, mode)

    def is_clear(self, allocation: Allocation, start: int, end: int, mode: Mode) -> bool:
        """True only if a host access in `mode` to these bytes is no hazard."""
        stamp, region = self.exclusion.stamp(), Region(start, end)
        if not self._underway and _is_apart(_HOST, allocation, region, mode):
            return self.exclusion.is_unchanged(stamp)
        if stamp < 0:  # a check might be postponed
            return False
        return not self.check(_HOST, [Access(_HOST, allocation, region, mode)], False)

    def holds(self, allocation: Allocation) -> bool:
        """Must the allocation be kept from the driver, for the sake of work that may be running?"""
        in_flight = self.in_flight(allocation, allocation.region)
        is_held = any(each.action.hold is not Hold.NONE for each in in_flight)
        return is_held or not allocation.history.forgotten.is_waited()

    def unfinished(self, allocation: Allocation, region: Region) -> dict[Timeline, int]:
        """Ticks that follow all the unwaited work on the region, forgotten or not."""
        ticks, covered = allocation.history.forgotten, NOTHING
        in_flight = self.in_flight(allocation, region)
        for action in sorted({each.action for each in in_flight}, key=lambda each: -each.serial):
            if action.timeline is not None and action.tick > covered.get(action.timeline):
                ticks = join(ticks, Clock(action.timeline, action.tick, None, None))
                covered = join(covered, action.behind)
        return ticks.as_dict()

    def in_flight(
        self, allocation: Allocation, region: Region, against: Mode = Mode.FREE
    ) -> list[Access]:
        """The accesses to the region; or with `against`, those that conflict with that mode."""
        search = Search(_HOST, region, against, True)
        return self.exclusion.read(_search, allocation.history, search)

    def allocate(self, allocation: Allocation) -> None:
        """A block from a pool comes with its last owner's `history`, and keeps it."""
        self.exclusion.run(_allocate, self, allocation)

    def retire(self, allocation: Allocation, free: Action) -> None:
        """The program gave the memory up, but the driver does not have it: its history stays."""
        self.exclusion.run(_retire, self, allocation, free)

    def release(self, allocation: Allocation, free: Action) -> list[Hazard] | None:
        """The driver has the memory back. Returns an advisory for each async copy in flight."""
        return self.exclusion.run(self._release, allocation, free)

    def destroy(self, context: Context, free: Action) -> None:
        """A context is gone, and with it its memory and its work."""
        self.exclusion.run(self._destroy, context, free)

    def when_idle(self, allocation: Allocation, callback: Callable[[], None]) -> None:
        """Call back, with no lock held, once the host has waited for all the allocation's work.

        The callback must be safe to repeat: if an interrupt cuts it short, it is called again.
        """
        self.exclusion.run(self._when_idle, allocation.history, callback)

    def forget(self) -> None:
        """Report no hazard with the work now in flight. Its memory stays busy until a wait."""
        self.exclusion.run(self._forget)

    def _allocate(self, allocation: Allocation) -> None:
        for old in self._addresses.add(allocation):
            if old.history is not allocation.history:
                self._clear(old.history, NOTHING)

    def _retire(self, allocation: Allocation, free: Action) -> None:
        if allocation.freed is None:
            allocation.freed = free

    def _release(self, allocation: Allocation, free: Action) -> list[Hazard]:
        if allocation.released:
            return []
        self._retire(allocation, free)
        access = Access(free, allocation, allocation.region, Mode.FREE)
        advisories = [
            Hazard(Kind.FREE_IN_FLIGHT, earlier, access, Certainty.ADVISORY)
            for earlier in allocation.history.accesses()
            if earlier.action.hold is Hold.COPY
        ]
        allocation.released = True
        self._clear(allocation.history, NOTHING)  # the driver has finished with the memory
        self._addresses.bury(allocation)
        return sorted(advisories, key=precedence)

    def _destroy(self, context: Context, free: Action) -> None:
        self._finish(join_streams(context.unwaited))
        for allocation in list(self._addresses.by_start.values()):
            if allocation.context is context:
                self._release(allocation, free)

    def _forget(self) -> None:
        self._waits.clear()
        for allocation in self._addresses.by_start.values():
            if not allocation.history.is_waited():
                self._clear(allocation.history, allocation.history.unfinished())

    def _clear(self, history: History, forgotten: Clock) -> None:
        if self._changes is not None and not history.is_waited():
            self._changes.cleared.append(history)
        history.forgotten = forgotten
        history.clear()
        self._call_back_when_idle(history)

    def _when_idle(self, history: History, callback: Callable[[], None]) -> None:
        history.when_idle.append(callback)
        self._call_back_when_idle(history)

    def _call_back_when_idle(self, history: History) -> None:
        if not history.when_idle:
            return
        for clock in history.writes, history.reads, history.forgotten:
            unwaited = clock.first_unwaited()
            if unwaited.timeline is not None:
                entry = unwaited.tick, _next_serial(), history
                heappush(self._awaited.setdefault(unwaited.timeline, []), entry)
                return
        self.exclusion.afterwards += history.when_idle
        history.when_idle = []


# To bind one of these to the tracker would take a tenth of its step's time.
_allocate: Final = Tracker._allocate
_retire: Final = Tracker._retire
_commit: Final = Tracker._commit
_record: Final = Tracker._record
_wait: Final = Tracker._wait


def _is_apart(action: Action, allocation: Allocation, region: Region, mode: Mode) -> bool:
    """True only if the access is valid, and conflicts with nothing that has been committed."""
    if allocation.freed is not None or not allocation.region.covers(region):
        return False
    return allocation.history.is_apart(action, region.start, region.end, mode)


def _search(history: History, search: Search) -> list[Access]:
    """With a replay's own accesses in place of their outline."""
    if history.may_conflict(search.action, search.mode):
        history.search(search)
    if not search.found:
        return search.found
    found: list[Access] = []
    for access in search.found:
        action = access.action
        if action.batch is None:
            found.append(access)
        else:
            found += action.batch.near(action, history, search.region, search.mode)
    return found


def _take_turns(one: Timeline | None, other: Timeline | None) -> bool:
    """Do two actions that are queued at the same moment still run one after the other?"""
    if one is None or other is None or one.context is not other.context:
        return False
    return one is other or (
        one.blocking and other.blocking and (one.is_default or other.is_default)
    )
