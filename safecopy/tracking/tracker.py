"""The tracker: told of every action and wait, it answers with the hazards.

An action takes two calls, so that the driver runs between them with no lock held. `begin` finds
its hazards and changes no order. Then `commit` says that it happened, or `abandon` that it did not.

An access stays in its allocation's history from its commit until the host has waited for it, or
until a later access replaces it. So whatever is in a history is in flight. A graph's replay is
kept apart, as one action with its batch.
"""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from typing import NamedTuple

from .accesses import Access, Action, Allocation, Hold, Mode
from .addresses import AddressMap
from .batches import Batch
from .clocks import Clock, Context, Event, Marker, Site, Timeline, join
from .exclusion import Exclusion
from .hazards import RIVALS, Certainty, Hazard, Kind, conflict, invalid, precedence
from .history import History
from .regions import Region

RECENT_WAITS = 32

_serials = count(1)


class Completion(Enum):
    """How far an action has got when its call returns."""

    QUEUED = auto()
    STAGED = auto()  # all that it follows is finished, but it may not be
    FINISHED = auto()


class Wait(NamedTuple):
    """A wait by a stream, or with none by the host, kept to explain why it did not help."""

    serial: int
    site: Site | None
    waiter: Timeline | None
    marker: Marker
    event: Event | None


class Done(NamedTuple):
    """An action that went ahead."""

    action: Action
    accesses: Sequence[Access]
    completion: Completion


class Recorded(NamedTuple):
    event: Event
    marker: Marker


@dataclass
class Changes:
    """What one step has done to the accesses in flight."""

    added: list[Access] = field(default_factory=list)
    dropped: list[Access] = field(default_factory=list)


class Tracker:
    """Safe to call from any thread, and from a finalizer that interrupts it.

    Such a finalizer cannot be refused anything: its hazards go to `on_late`, just afterwards.
    """

    def __init__(self, on_late: Callable[[list[Hazard]], None]) -> None:
        self.journal: deque[Done | Recorded | Wait] | None = None  # given one, it keeps it
        self._exclusion = Exclusion(on_late)
        self._changes: Changes | None = None
        self.exclusively = self._exclusion.read
        self._run = self._exclusion.run
        self._addresses = AddressMap()
        self._underway: dict[Action, Sequence[Access]] = {}  # begun, and not yet committed
        self._in_flight: dict[Timeline, OrderedDict[Access, None]] = {}  # oldest first
        self._replays: list[Action] = []  # in flight; replaced and never changed, for `is_quiet`
        self._after_replays: list[tuple[History, Callable[[], None]]] = []
        self._waits: deque[Wait] = deque(maxlen=RECENT_WAITS)

    def watch(self, watcher: Callable[[Changes], None] | None) -> None:
        """Tell it of each step's changes, before any other thread can take a step."""

        def tell() -> None:
            if watcher and (changes := self._changes):
                self._changes = Changes()
                watcher(changes)

        self._changes, self._exclusion.epilogue = (Changes(), tell) if watcher else (None, None)

    # Actions

    def check(self, action: Action, accesses: Sequence[Access]) -> list[Hazard] | None:
        """The hazards, the one to name first. A host read or write needs no other call."""
        return self._run(self._check, action, accesses)

    def begin(
        self, action: Action, accesses: Sequence[Access], regardless: bool = False
    ) -> list[Hazard] | None:
        """As `check`; and unless there are hazards, other threads now conflict with the action."""
        return self._run(self._begin, action, accesses, regardless)

    def commit(self, action: Action, accesses: Sequence[Access], completion: Completion) -> None:
        self._run(self._commit, action, accesses, completion)

    def abandon(self, action: Action) -> None:
        self._run(self._abandon, action)

    def _check(self, action: Action, accesses: Sequence[Access]) -> list[Hazard]:
        action.serial = next(_serials)
        if timeline := action.timeline:
            action.tick, action.behind = timeline.ticks, timeline.upcoming()
            for default in (context.default for context in action.joins):
                action.behind = join(action.behind, default.upcoming(), default.clock())
        if action.batch:
            accesses = self._unpack(action, action.batch)
        hazards = []
        for access in accesses:
            if hazard := invalid(access):
                hazards.append(hazard)
                continue
            for earlier in self._unordered(access):
                kind = conflict(earlier.mode, access.mode)
                if kind is Kind.FREE_IN_FLIGHT and earlier.action.hold is Hold.NONE:
                    continue
                if kind and earlier.region.overlaps(access.region):
                    hazards.append(Hazard(kind, earlier, access))
        hazards.sort(key=precedence)
        return hazards

    def _unordered(self, access: Access) -> list[Access]:
        action, history = access.action, access.allocation.history
        rivals = RIVALS[access.mode]
        nearby = history.near(access.region, rivals)
        unordered = []
        for latest in nearby:
            for earlier in latest.with_trail():
                if _follows(action, earlier.action) or _is_waited(earlier.action):
                    break
                unordered.append(earlier)
        replays = [replay for replay in self._replays if not _follows(action, replay)]
        for rival, accesses in self._underway.items():
            if not _take_turns(rival.timeline, action.timeline):
                unordered += (other for other in accesses if other.allocation.history is history)
                replays += [rival] if rival.batch else []
        return unordered + _replayed(replays, history, access.region, rivals)

    def _unpack(self, replay: Action, batch: Batch) -> list[Access]:
        """Put a replay behind the last one of its graph, and list the accesses worth checking."""
        is_contested = bool(self._underway)
        for other in self._replays:
            assert other.timeline and other.batch
            if other.batch is batch:
                replay.behind = join(replay.behind, other.behind, {other.timeline: other.tick})
            elif not _follows(replay, other) and batch.meets(other.batch):
                is_contested = True
        return batch.made_by(replay, everything=is_contested)

    def _begin(self, action: Action, accesses: Sequence[Access], regardless: bool) -> list[Hazard]:
        hazards = self._check(action, accesses)
        if regardless or not hazards:
            self._underway[action] = accesses
        return hazards

    def _abandon(self, action: Action) -> None:
        self._underway.pop(action, None)

    def _commit(self, action: Action, accesses: Sequence[Access], completion: Completion) -> None:
        self._underway.pop(action, None)
        if self.journal is not None:
            self.journal.append(Done(action, accesses, completion))
        timeline = action.timeline
        if timeline is None:
            return
        if completion is not Completion.QUEUED:
            # Only what was there at `begin`: other threads may have queued more since.
            self._finish({**action.behind, timeline: action.tick})
        if completion is Completion.FINISHED:
            return
        timeline.act(action.behind if action.joins or action.batch else None)
        action.tick, action.behind = timeline.ticks, timeline.behind
        for context in action.joins:
            context.default.act(timeline.clock())
        if action.batch:
            self._replays = [*self._replays, action]
            same = action.batch, action.exempt
            self._keep_replays(lambda each: each is action or (each.batch, each.exempt) != same)
            if self._changes:
                self._changes.added += action.batch.made_by(action, everything=True)
        for access in accesses:
            if not access.allocation.released:
                self._remember(access, timeline)

    def _remember(self, access: Access, timeline: Timeline) -> None:
        history = access.allocation.history
        in_flight = self._in_flight.get(timeline)
        if in_flight is None:
            in_flight = self._in_flight[timeline] = OrderedDict()
        in_flight[access] = None
        if repeated := history.add(access):
            del in_flight[repeated]
        if self._changes:
            self._changes.added.append(access)
            self._changes.dropped += [repeated] if repeated else []
        while access.trail and _is_waited(next(iter(access.trail.values())).action):
            access.trail.popitem(last=False)
        if access.mode in (Mode.WRITE, Mode.UPDATE) and not access.footprint:
            for earlier in history.near(access.region, RIVALS[access.mode]):
                if earlier is not access and _replaces(access, earlier):
                    self._drop(earlier)

    def _drop(self, access: Access) -> None:
        history, timeline = access.allocation.history, access.action.timeline
        assert timeline is not None
        del self._in_flight[timeline][access]
        if not self._in_flight[timeline]:
            del self._in_flight[timeline]
        history.remove(access)
        if self._changes:
            self._changes.dropped += access.with_trail()
        if history.when_empty and not history.grids:
            self._exclusion.afterwards += history.when_empty
            history.when_empty = []

    # Order

    def record(self, event: Event, timeline: Timeline, site: Site | None) -> None:
        marker = Marker(site=site)
        self._run(self._record, event, marker, timeline)
        if marker.timeline is None:  # postponed, and the finalizer may be about to wait for it
            event.latest = marker

    def snapshot(self, timeline: Timeline) -> Marker:
        """What synchronizing the stream waits for. Take it before the wait, not after."""
        marker = Marker(timeline)
        self._run(self._snapshot, marker, timeline)
        return marker

    def snapshot_context(self, context: Context) -> Marker:
        marker = Marker()
        self._run(self._snapshot_context, marker, context)
        return marker

    def wait(
        self, waiter: Timeline | None, marker: Marker, site: Site | None, event: Event | None = None
    ) -> None:
        """A stream will wait for `marker`; or with no stream, the host has done so."""
        self._run(self._wait, Wait(next(_serials), site, waiter, marker, event))

    def recent_waits(self) -> list[Wait]:
        return self._exclusion.read(list, self._waits)

    def unwaited_actions(self) -> list[Action]:
        def listed() -> list[Action]:
            accesses = [each for group in self._in_flight.values() for each in group]
            return list(dict.fromkeys([*(each.action for each in accesses), *self._replays]))

        return self._exclusion.read(listed)

    def recent_steps(self) -> list[Done | Recorded | Wait]:
        return self._exclusion.read(lambda: list(self.journal or ()))

    def _record(self, event: Event, marker: Marker, timeline: Timeline) -> None:
        # With no time to take, the driver queues nothing in an ordinary stream: the event then
        # follows the default stream, but the stream itself does not.
        if event.timed or timeline.is_default:
            timeline.act()
        marker.timeline, marker.tick, marker.behind = timeline, timeline.ticks, timeline.upcoming()
        event.latest = marker  # only now, since other threads read it with no lock
        if self.journal is not None:
            self.journal.append(Recorded(event, marker))

    def _snapshot(self, marker: Marker, timeline: Timeline) -> None:
        marker.tick, marker.behind = timeline.ticks, timeline.behind

    def _snapshot_context(self, marker: Marker, context: Context) -> None:
        marker.behind = join(*(timeline.clock() for timeline in context.unwaited))

    def _wait(self, wait: Wait) -> None:
        self._waits.append(wait)
        if self.journal is not None:
            self.journal.append(wait)
        if wait.waiter:
            wait.waiter.wait_for(wait.marker.clock())
        else:
            self._finish(wait.marker.clock())

    def _finish(self, clock: Clock) -> None:
        for timeline, tick in clock.items():
            timeline.finish(tick)
            while in_flight := self._in_flight.get(timeline):
                oldest = next(iter(in_flight))
                if oldest.action.tick > tick:
                    break
                self._drop(oldest)
        if self._replays:
            self._keep_replays(lambda each: not _is_waited(each))

    def _keep_replays(self, is_kept: Callable[[Action], object]) -> None:
        for replay in self._replays if self._changes else ():
            if self._changes and replay.batch and not is_kept(replay):
                self._changes.dropped += replay.batch.made_by(replay, everything=True)
        self._replays = list(filter(is_kept, self._replays))
        waiting, self._after_replays = self._after_replays, []
        for history, callback in waiting:
            self._when_idle(history, callback)

    # Memory

    def find(self, address: int) -> Allocation | None:
        """The allocation that holds `address`, or the tombstone of the last one that did."""
        return self._exclusion.read(self._addresses.find, address)

    def is_quiet(self, allocation: Allocation) -> bool:
        """True only if no host access to the allocation can be a hazard. Takes no lock."""
        in_doubt = self._exclusion.postponed or self._underway
        if self._replays and self._is_in_a_replay(allocation.history):
            return False
        return not (in_doubt or allocation.history.grids or allocation.freed)

    def holds(self, allocation: Allocation) -> bool:
        """Is anything in flight that would make a free of the allocation a hazard?"""
        return any(each.action.hold for each in self.in_flight(allocation, allocation.region))

    def in_flight(self, allocation: Allocation, region: Region) -> list[Access]:
        return self._exclusion.read(self._in_flight_in, allocation.history, region)

    def allocate(self, allocation: Allocation) -> None:
        """A block from a pool comes with its last owner's `history`, and keeps it."""
        self._run(self._allocate, allocation)

    def retire(self, allocation: Allocation, free: Action) -> None:
        """The program gave the memory up, but the driver does not have it: its history stays."""
        self._run(self._retire, allocation, free)

    def release(self, allocation: Allocation, free: Action) -> list[Hazard] | None:
        """The driver has the memory back. Returns an advisory for each async copy in flight."""
        return self._run(self._release, allocation, free)

    def destroy(self, context: Context, free: Action) -> None:
        """A context is gone, and with it its memory and its work."""
        self._run(self._destroy, context, free)

    def when_idle(self, allocation: Allocation, callback: Callable[[], None]) -> None:
        """Call back, with no lock held, as soon as nothing is in flight in the allocation."""
        self._run(self._when_idle, allocation.history, callback)

    def forget(self) -> None:
        """Drop every access in flight, as if it had never been made."""
        self._run(self._forget)

    def _in_flight_in(self, history: History, region: Region) -> list[Access]:
        modes = set(Mode)
        nearby = history.near(region, modes) + _replayed(self._replays, history, region, modes)
        return [access for access in nearby if access.region.overlaps(region)]

    def _is_in_a_replay(self, history: History) -> bool:
        return any(each.batch and each.batch.touches(history) for each in self._replays)

    def _allocate(self, allocation: Allocation) -> None:
        for old in self._addresses.add(allocation):
            if old.history is not allocation.history:
                self._clear(old.history)

    def _retire(self, allocation: Allocation, free: Action) -> None:
        allocation.freed = allocation.freed or free

    def _release(self, allocation: Allocation, free: Action) -> list[Hazard]:
        if allocation.released:
            return []
        access = Access(free, allocation, allocation.region, Mode.FREE)
        advisories = [
            Hazard(Kind.FREE_IN_FLIGHT, earlier, access, Certainty.ADVISORY)
            for earlier in allocation.history
            if earlier.action.hold is Hold.COPY
        ]
        self._retire(allocation, free)
        allocation.released = True
        self._clear(allocation.history)
        self._addresses.bury(allocation)
        return sorted(advisories, key=precedence)

    def _destroy(self, context: Context, free: Action) -> None:
        self._finish({timeline: timeline.ticks for timeline in context.unwaited})
        for allocation in [each for each in self._addresses if each.context is context]:
            self._release(allocation, free)

    def _when_idle(self, history: History, callback: Callable[[], None]) -> None:
        if self._is_in_a_replay(history):
            self._after_replays.append((history, callback))
        else:
            (history.when_empty if history.grids else self._exclusion.afterwards).append(callback)

    def _forget(self) -> None:
        self._waits.clear()
        self._keep_replays(lambda _: False)
        for access in [each for accesses in self._in_flight.values() for each in accesses]:
            self._drop(access)

    def _clear(self, history: History) -> None:
        for access in list(history):
            self._drop(access)


def _replayed(
    replays: list[Action], history: History, region: Region, modes: Container[Mode]
) -> list[Access]:
    return [
        access
        for replay in replays
        if replay.batch
        for access in replay.batch.near(replay, history, region, modes)
    ]


def _follows(action: Action, earlier: Action) -> bool:
    """Is `action` ordered after `earlier`, which is in flight?"""
    timeline = earlier.timeline
    assert timeline is not None
    return timeline is action.timeline or action.behind.get(timeline, 0) >= earlier.tick


def _is_waited(action: Action) -> bool:
    assert action.timeline is not None
    return action.tick <= action.timeline.waited


def _take_turns(one: Timeline | None, other: Timeline | None) -> bool:
    """Do two actions that are queued at the same moment still run one after the other?"""
    if one is None or other is None or one.context is not other.context:
        return False
    return one is other or (
        one.blocking and other.blocking and (one.is_default or other.is_default)
    )


def _replaces(write: Access, earlier: Access) -> bool:
    """Would whatever conflicts with `earlier`, a free included, conflict with `write` as well?"""
    return (
        write.region.covers(earlier.region)
        and _follows(write.action, earlier.action)
        and write.action.hold >= earlier.action.hold
        and not write.action.exempt
    )
