"""The tracker: told of every action and wait, it answers with the hazards.

An action takes two calls, so that the driver runs between them with no lock held. `begin` finds
its hazards and changes no order. Then `commit` says that it happened, or `abandon` that it did not.
For a routine that is ready, `rerun` does it all in far fewer steps.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import count
from threading import get_ident
from typing import Any

from .accesses import ANY_MODE, Access, Action, Allocation, Hold, Mode
from .addresses import AddressMap
from .clocks import Clock, Context, Event, Marker, Site, Timeline, join, join_streams
from .exclusion import Exclusion
from .flights import Flights
from .hazards import RIVALS, Certainty, Hazard, Kind, between, invalid, precedence
from .regions import Region
from .routines import Routine
from .steps import Changes, Completion, Done, Recorded, Wait

RECENT_WAITS = 32

_serials = count(1)


class Tracker:
    """Safe to call from any thread, and from a finalizer or a signal handler that interrupts it.

    One that interrupts a step cannot be refused: its hazards go to `on_late`, just afterwards.
    """

    def __init__(
        self,
        on_late: Callable[[list[Hazard]], object],
        is_interrupt: Callable[[BaseException], bool] = lambda error: (
            not isinstance(error, Exception)
        ),
    ) -> None:
        self._is_interrupt = is_interrupt
        self.journal: deque[Done | Recorded | Wait] | None = None  # given one, it keeps it
        self._exclusion = Exclusion(on_late)
        self.lock = self._exclusion.lock
        self.exclusively = self._exclusion.read
        self._run = self._exclusion.run
        self._addresses = AddressMap()
        self._flights = Flights(self._exclusion.call_afterwards)
        self._routines = self._flights.routines
        self._underway: dict[Action, Sequence[Access]] = {}  # begun, and not yet committed
        self._waits: deque[Wait] = deque(maxlen=RECENT_WAITS)

    def watch(self, watcher: Callable[[Changes], None] | None) -> None:
        """Tell it of each step's changes, before any other thread can take a step."""
        ledger = self._flights.ledger

        def tell() -> None:
            if watcher and (changes := ledger.changes) and (changes.added or changes.dropped):
                watcher(changes)
                ledger.changes = Changes()  # only now, so that after an interrupt it is told again

        self._run(self._routines.dismiss_all, self._routines)
        ledger.changes, self._exclusion.epilogue = (Changes(), tell) if watcher else (None, None)

    def after_fork(self) -> None:
        """In a child, for which the parent took `lock`. Other threads' calls never end there."""
        self._underway.clear()
        self.lock.release()

    # Actions

    def check(self, action: Action, accesses: Sequence[Access]) -> list[Hazard] | None:
        """The hazards, the one to name first. A host read or write needs no other call."""
        return self._run(self._check, action, accesses)

    def begin(
        self, action: Action, accesses: Sequence[Access], regardless: bool = False
    ) -> list[Hazard] | None:
        """As `check`; and unless there are hazards, other threads now conflict with the action."""
        return self._run(self._begin, action, accesses, regardless)

    def commit(
        self,
        action: Action,
        accesses: Sequence[Access],
        completion: Completion,
        routine: Routine | None = None,
        acquitted: Collection[Action] = (),
    ) -> None:
        """It may be kept as a run of `routine`, which never conflicts with `acquitted`."""
        self._run(self._commit, action, accesses, completion, routine, acquitted)

    def abandon(self, action: Action) -> None:
        self._run(self._abandon, action)

    def is_underway(self, action: Action) -> bool:
        return action in self._underway

    def rerun(
        self,
        routine: Routine,
        call: Callable[..., object],
        arguments: Any,
        thread: int | None = None,
    ) -> bool:
        """Begin, call and commit, if that is sure to have no hazard. Otherwise return False.

        It takes no lock to begin. It shows itself first and looks afterwards, so of two threads at
        least one sees the other; and it looks for another's action in the order of its stages.
        """
        exclusion, underway = self._exclusion, self._underway
        if underway:
            return False
        try:
            routine.thread, routine.is_interrupted = thread, False
            underway[routine] = routine.accesses
            if (
                exclusion.is_inside
                or exclusion.postponed
                or len(underway) > 1
                or not routine.is_ready
                or (routine.rivals and not exclusion.read(routine.follows_its_rivals))
                or self._flights.replays
                or self.journal is not None
            ):
                underway.pop(routine, None)
                return False
            call(*arguments)
            with exclusion.lock:  # `Exclusion.run`, written out for speed
                if routine.is_admitted and not (exclusion.postponed or exclusion.epilogue):
                    try:
                        exclusion.is_inside = True
                        timeline = routine.timeline
                        timeline.act()
                        routine.tick, routine.behind = timeline.ticks, timeline.behind
                        routine.serial = self._routines.last_run = next(_serials)
                        del underway[routine]
                        return True
                    except KeyError:  # another thread has run it at the same moment
                        return True
                    finally:
                        exclusion.is_inside = False
            self._run(self._end_run, routine)
            return True
        except BaseException as error:
            if not self._is_interrupt(error):
                underway.pop(routine, None)
            elif routine in underway:  # the driver may have taken the call
                self._run(self._end_run, routine)
            raise

    def _check(self, action: Action, accesses: Sequence[Access]) -> list[Hazard]:
        self._enter_interrupted()
        action.serial = next(_serials)
        if timeline := action.timeline:
            action.tick, action.behind = timeline.ticks, timeline.upcoming()
            for context in action.joins:
                default = context.default
                action.behind = join(action.behind, default.upcoming(), default.clock())
        if action.batch:
            accesses = self._flights.unpack(action, action.batch, bool(self._underway))
        hazards: list[Hazard] = []
        for access in accesses:
            if hazard := invalid(access):
                hazards.append(hazard)
            elif earlier := self._unordered(access):
                hazards += filter(None, (between(each, access) for each in earlier))
        hazards.sort(key=precedence)
        return hazards

    def _unordered(self, access: Access) -> list[Access]:
        action, history, region = access.action, access.allocation.history, access.region
        modes = RIVALS[access.mode]
        unordered: list[Access] = []
        for latest in self._flights.near(history, region, modes):
            if latest.action.timeline is not action.timeline and latest.region.overlaps(region):
                unordered += latest.not_followed_by(action)
        for rival, accesses in self._underway.copy().items():  # which `rerun` adds to with no lock
            if rival.thread != get_ident() and not _take_turns(rival.timeline, action.timeline):
                unordered += (other for other in accesses if other.allocation.history is history)
                if rival.batch:
                    unordered += rival.batch.near(rival, history, region, modes)
        return unordered

    def _enter_interrupted(self) -> None:
        """For a signal handler or a finalizer that runs in the middle of its own thread's call.

        The driver may have that call already. So the handler sees a copy of it as queued, which
        the handler's waits cover. The driver may also get it later, so it is still committed.
        """
        for action, accesses in self._underway.copy().items():
            if action.thread == get_ident() and not action.is_interrupted:
                if action.timeline and not action.blocks:
                    early = replace(action, serial=next(_serials))
                    copies = [replace(each, action=early) for each in accesses]
                    self._commit(early, copies, Completion.QUEUED)
                action.is_interrupted = True

    def _begin(self, action: Action, accesses: Sequence[Access], regardless: bool) -> list[Hazard]:
        hazards = self._check(action, accesses)
        if regardless or not hazards:
            self._underway[action] = accesses
        return hazards

    def _abandon(self, action: Action) -> None:
        self._underway.pop(action, None)

    def _commit(
        self,
        action: Action,
        accesses: Sequence[Access],
        completion: Completion,
        routine: Routine | None = None,
        acquitted: Collection[Action] = (),
    ) -> None:
        if self.journal is not None:
            self.journal.append(Done(action, accesses, completion))
        if timeline := action.timeline:
            if completion is not Completion.QUEUED:
                # Only what was there at `begin`: other threads may have queued more since.
                self._flights.finish({**action.behind, timeline: action.tick})
            if completion is not Completion.FINISHED:
                timeline.act(action.behind if action.joins or action.batch else None)
                action.tick, action.behind = timeline.ticks, timeline.behind
                for context in action.joins:
                    context.default.act(timeline.clock())
                self._keep(action, accesses, routine, acquitted)
        self._underway.pop(action, None)  # only now, since `is_quiet` takes no lock

    def _keep(
        self,
        action: Action,
        accesses: Sequence[Access],
        routine: Routine | None,
        acquitted: Collection[Action],
    ) -> None:
        if routine and self._routines.admit(routine, accesses):
            routine.site = action.site
            self._routines.note_run(routine, action.serial)
            self._routines.review(routine, acquitted)
        else:
            self._flights.add(action, accesses)

    def _end_run(self, routine: Routine) -> None:
        if routine.is_admitted:
            routine.timeline.act()
            self._routines.note_run(routine, next(_serials))
        else:  # it was dismissed during the driver's call
            action, accesses = routine.as_ordinary()
            action.serial = next(_serials)
            self._commit(action, accesses, Completion.QUEUED)
        self._underway.pop(routine, None)

    # Order

    def record(self, event: Event, timeline: Timeline, site: Site | None) -> None:
        marker = Marker(None, site)
        self._run(self._record, event, marker, timeline)
        if marker.timeline is None:  # postponed, and the finalizer may be about to wait for it
            event.latest = marker

    def snapshot(self, timeline: Timeline) -> Marker:
        """What synchronizing the stream waits for. Take it before the wait, not after."""
        marker = Marker(timeline, None, timeline.ticks, timeline.behind)
        if self._underway or self._exclusion.is_inside or self._exclusion.postponed:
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
        self._run(self._wait, tuple.__new__(Wait, (next(_serials), site, waiter, marker, event)))

    def recent_waits(self) -> list[Wait]:
        return self._exclusion.read(list, self._waits)

    def recent_steps(self) -> list[Done | Recorded | Wait]:
        return self._exclusion.read(lambda: list(self.journal or ()))

    def unwaited_actions(self) -> list[Action]:
        return self._exclusion.read(self._flights.actions)

    def _record(self, event: Event, marker: Marker, timeline: Timeline) -> None:
        self._enter_interrupted()
        # With no time to take, the driver queues nothing in an ordinary stream: the event then
        # follows the default stream, but the stream itself does not.
        if event.timed or timeline.is_default:
            timeline.act()
        marker.timeline, marker.tick, marker.behind = timeline, timeline.ticks, timeline.upcoming()
        event.latest = marker  # only now, since other threads read it with no lock
        if self.journal is not None:
            self.journal.append(Recorded(event, marker))

    def _snapshot(self, marker: Marker, timeline: Timeline) -> None:
        self._enter_interrupted()
        marker.tick, marker.behind = timeline.ticks, timeline.behind

    def _snapshot_context(self, marker: Marker, context: Context) -> None:
        self._enter_interrupted()
        marker.behind = join_streams(context.unwaited)

    def _wait(self, wait: Wait) -> None:
        self._waits.append(wait)
        if self.journal is not None:
            self.journal.append(wait)
        _, _, waiter, marker, _ = wait
        if waiter:
            waiter.act(marker.clock(), is_wait=True)
        else:
            self._flights.finish(marker.clock())

    # Memory

    def find(self, address: int) -> Allocation | None:
        """The allocation that holds `address`, or the tombstone of the last one that did."""
        return self._exclusion.read(self._addresses.find, address)

    def is_quiet(self, allocation: Allocation | None) -> bool:
        """True only if no host access to the allocation can be a hazard. Takes no lock."""
        if allocation is None:
            return True
        if self._exclusion.postponed or self._underway or allocation.freed:
            return False
        return self._flights.is_idle(allocation.history)

    def holds(self, allocation: Allocation) -> bool:
        """Must the allocation be kept from the driver, for the sake of work that may be running?"""
        in_flight = self.in_flight(allocation, allocation.region)
        return any(each.action.hold for each in in_flight) or bool(self.forgotten(allocation))

    def forgotten(self, allocation: Allocation) -> Clock:
        """The forgotten work on the allocation that the host has not waited for."""
        return join(allocation.history.forgotten)

    def unfinished(self, allocation: Allocation, region: Region) -> Clock:
        """All the work on the region that the host has not waited for, forgotten or not."""
        actions = (access.action for access in self.in_flight(allocation, region))
        clocks = ({each.timeline: each.tick} for each in actions if each.timeline)
        return join(*clocks, allocation.history.forgotten)

    def in_flight(self, allocation: Allocation, region: Region) -> list[Access]:
        nearby = self._exclusion.read(self._flights.near, allocation.history, region, ANY_MODE)
        return [access for access in nearby if access.region.overlaps(region)]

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
        """Call back, with no lock held, once the host has waited for all the allocation's work."""
        self._run(self._flights.when_idle, allocation.history, callback)

    def forget(self) -> None:
        """Report no hazard with the work now in flight. Its memory stays busy until a wait."""
        self._run(self._forget)

    def _allocate(self, allocation: Allocation) -> None:
        for old in self._addresses.add(allocation):
            self._routines.evict(old.history)
            if old.history is not allocation.history:
                self._flights.clear(old.history)

    def _retire(self, allocation: Allocation, free: Action) -> None:
        allocation.freed = allocation.freed or free
        self._routines.evict(allocation.history)

    def _release(self, allocation: Allocation, free: Action) -> list[Hazard]:
        if allocation.released:
            return []
        self._retire(allocation, free)
        access = Access(free, allocation, allocation.region, Mode.FREE)
        advisories = [
            Hazard(Kind.FREE_IN_FLIGHT, earlier, access, Certainty.ADVISORY)
            for earlier in allocation.history
            if earlier.action.hold is Hold.COPY
        ]
        allocation.released = True
        self._flights.clear(allocation.history)
        self._addresses.bury(allocation)
        return sorted(advisories, key=precedence)

    def _destroy(self, context: Context, free: Action) -> None:
        self._flights.finish(join_streams(context.unwaited))
        for allocation in [each for each in self._addresses if each.context is context]:
            self._release(allocation, free)

    def _forget(self) -> None:
        self._waits.clear()
        self._flights.forget()


def _take_turns(one: Timeline | None, other: Timeline | None) -> bool:
    """Do two actions that are queued at the same moment still run one after the other?"""
    if one is None or other is None or one.context is not other.context:
        return False
    return one is other or (
        one.blocking and other.blocking and (one.is_default or other.is_default)
    )
