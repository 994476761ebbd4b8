"""The tracker: told of every action and wait, it answers with the hazards.

An action takes two calls, so that the driver runs between them with no lock held. `begin` finds
its hazards and changes no order. Then `commit` says that it happened, or `abandon` that it did not.
An action that is learned of only afterwards takes `check` and `commit`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import count
from threading import get_ident
from typing import Any, Final, TypeVar

from .accesses import Access, Action, Allocation, Completion, FreeCheck, MemorySpace, Mode
from .addresses import AddressMap
from .call_sites import CallSite
from .checks import are_serialized, committed_conflicts, is_surely_safe
from .clocks import (
    EMPTY_CLOCK,
    Clock,
    ContextState,
    EventState,
    StreamState,
    SyncPoint,
    join,
    join_streams,
)
from .hazards import (
    Certainty,
    Hazard,
    HazardKind,
    hazard_between,
    invalid_memory_hazard,
    precedence,
)
from .history import History
from .idle_callbacks import IdleCallbacks
from .index import Search
from .journal import Changes, CommittedAction, EventRecord, Wait
from .regions import Region
from .step_lock import StepLock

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
        self.journal: deque[CommittedAction | EventRecord | Wait] | None = None
        self.step_lock = StepLock(on_late)
        self._addresses = AddressMap()
        self._submitting: dict[Action, list[Access]] = {}  # begun, and not yet committed
        self._waits: deque[Wait] = deque(maxlen=RECENT_WAITS)
        self._changes: Changes | None = None
        self._idle_callbacks = IdleCallbacks(self.step_lock)

    def with_lock(self, query: Callable[..., Value], *arguments: Any) -> Value:
        return self.step_lock.read(query, *arguments)

    def watch(self, listener: Callable[[Changes], None] | None) -> None:
        """Tell it of each step's changes, before any other thread can take a step."""

        def notify() -> None:
            changes = self._changes
            if listener and changes and (changes.added or changes.waited or changes.cleared):
                listener(changes)
                self._changes = Changes()  # only now, so that after an interrupt it is told again

        self._changes, self.step_lock.epilogue = (Changes(), notify) if listener else (None, None)

    def after_fork(self) -> None:
        """In a child, for which the parent took the lock. Other threads' calls never end there."""
        self._submitting.clear()
        self.step_lock.lock.release()

    # Actions

    def check(
        self, action: Action, accesses: list[Access], is_complete: bool = True
    ) -> list[Hazard] | None:
        """The hazards, the one to name first. A host read or write needs no other call.

        Unless `is_complete`, there may be only a few of the hazards with each earlier line.
        """
        return self.step_lock.run(self._check, action, accesses, is_complete)

    def begin(
        self, action: Action, accesses: list[Access], regardless: bool = False
    ) -> list[Hazard] | None:
        """A sample of the hazards. Unless there are any, other threads now conflict with it."""
        if self._try_begin_without_lock(action, accesses):
            return []
        return self.step_lock.run(self._begin, action, accesses, regardless)

    def commit(self, action: Action, accesses: list[Access]) -> None:
        self.step_lock.run(_commit, self, action, accesses)

    def abandon(self, action: Action) -> None:
        self.step_lock.run(self._abandon, action)

    def is_submitting(self, action: Action) -> bool:
        return action in self._submitting

    def narrow(self, access: Access, parts: list[Access]) -> None:
        self.step_lock.run(access.allocation.history.narrow, access, parts)

    def _try_begin_without_lock(self, action: Action, accesses: list[Access]) -> bool:
        """Begin with no lock, if the action is surely clear and no other is being checked.

        The action is published before the others are counted, so of two racing threads at least
        one sees the other.
        """
        version, stream = self.step_lock.version(), action.stream
        if (
            stream is None
            or stream.needs_default_stream_order()
            or action.other_contexts
            or action.graph
        ):
            return False
        self._assign_order(action)
        for access in accesses:
            if not is_surely_safe(action, access.allocation, access.region, access.mode):
                return False
        self._submitting[action] = accesses
        if len(self._submitting) == 1 and self.step_lock.is_unchanged(version):
            return True
        del self._submitting[action]
        return False

    def _assign_order(self, action: Action) -> None:
        """Work out what the action would follow."""
        action.serial = _next_serial()
        if (stream := action.stream) is not None:
            host_waits = action.completion is not Completion.QUEUED
            action.tick = stream.add_sync_point() if host_waits else stream.ticks
            action.ordered_after = stream.next_ordered_after()
            for context in action.other_contexts:
                action.ordered_after = join(
                    action.ordered_after, context.default.next_ordered_after()
                )
                action.ordered_after = join(action.ordered_after, context.default.clock())

    def _check(self, action: Action, accesses: list[Access], is_complete: bool) -> list[Hazard]:
        self._commit_interrupted_calls()
        self._assign_order(action)
        if (graph := action.graph) is not None:
            action.ordered_after, accesses = join(action.ordered_after, graph.last_replay), []
            for each in graph.summaries:
                if self._submitting or not is_surely_safe(
                    action, each.allocation, each.region, each.mode
                ):
                    accesses += graph.replayed_accesses(action, each.allocation)
        hazards: list[Hazard] = []
        for access in accesses:
            if (hazard := invalid_memory_hazard(access)) is not None:
                hazards.append(hazard)
            elif self._submitting or access.allocation.history.may_conflict(action, access.mode):
                for earlier in self._unordered_accesses(access, is_complete):
                    if (hazard := hazard_between(earlier, access)) is not None:
                        hazards.append(hazard)
        if len(hazards) > 1:
            hazards.sort(key=precedence)
        return hazards

    def _unordered_accesses(self, access: Access, is_complete: bool) -> list[Access]:
        action, history = access.action, access.allocation.history
        unordered = committed_conflicts(
            history, Search(action, access.region, access.mode, is_complete)
        )
        for other, accesses in self._submitting.copy().items():
            if other.thread != get_ident() and not are_serialized(other.stream, action.stream):
                unordered += [each for each in accesses if each.allocation.history is history]
                if other.graph is not None:
                    unordered += other.graph.near(other, history, access.region, access.mode)
        return unordered

    def _commit_interrupted_calls(self) -> None:
        """For a signal handler or a finalizer that runs in the middle of its own thread's call.

        The driver may have that call already. So the handler sees a copy of it as queued, which
        the handler's waits cover. The driver may also get it later, so it is still committed.
        """
        if not self._submitting:
            return
        for action, accesses in self._submitting.copy().items():
            if action.thread == get_ident() and not action.is_interrupted:
                if action.stream is not None and action.completion is not Completion.FINISHED:
                    duplicate = action.copy_in(action.stream)
                    duplicate.serial, duplicate.ordered_after = _next_serial(), action.ordered_after
                    copies = [
                        Access(duplicate, each.allocation, each.region, each.mode, each.footprint)
                        for each in accesses
                    ]
                    self._commit(duplicate, copies)
                action.is_interrupted = True

    def _begin(self, action: Action, accesses: list[Access], regardless: bool) -> list[Hazard]:
        hazards = self._check(action, accesses, False)
        if regardless or not hazards:
            self._submitting[action] = accesses
        return hazards

    def _abandon(self, action: Action) -> None:
        self._submitting.pop(action, None)

    def _commit(self, action: Action, accesses: list[Access]) -> None:
        if self.journal is not None:
            self.journal.append(CommittedAction(action, accesses))
        stream = action.stream
        if stream is not None and action.completion is not Completion.QUEUED:
            # Only what was there at `begin`: other threads may have queued more since.
            self._finish(join(action.ordered_after, Clock(stream, action.tick, None, None)))
        if stream is not None and action.completion is not Completion.FINISHED:
            self._log_action(action, stream, accesses)
        if action in self._submitting:  # only now, since `is_allocation_safe` takes no lock
            del self._submitting[action]

    def _log_action(self, action: Action, stream: StreamState, accesses: list[Access]) -> None:
        graph = action.graph
        stream.enqueue(
            action.ordered_after if action.other_contexts or graph is not None else EMPTY_CLOCK
        )
        action.tick, action.ordered_after, action.sync_points = (
            stream.ticks,
            stream.ordered_after,
            stream.sync_points,
        )
        if action.may_signal:
            stream.add_sync_point()
        for context in action.other_contexts:
            context.default.enqueue(stream.clock())
        if graph is not None:
            graph.last_replay = stream.clock()
            accesses = [summary.replayed_by(action) for summary in graph.summaries]
        action_clock = Clock(stream, action.tick, None, None)
        for access in accesses:
            allocation = access.allocation
            if not allocation.released:
                allocation.history.add(access, action_clock)
                is_of_interest = (
                    allocation.space is not MemorySpace.DEVICE and not action.is_unchecked
                )
                if self._changes is not None and is_of_interest:
                    made = (
                        [access] if graph is None else graph.replayed_accesses(action, allocation)
                    )
                    self._changes.added += made

    # Order

    def record(self, event: EventState, stream: StreamState, site: CallSite | None) -> None:
        sync_point = SyncPoint(None, site)
        self.step_lock.run(_record, self, event, sync_point, stream)
        if sync_point.stream is None:  # postponed, and the finalizer may be about to wait for it
            event.latest = sync_point

    def snapshot(self, stream: StreamState) -> SyncPoint:
        """What synchronizing the stream waits for. Take it before the wait, not after."""
        version = self.step_lock.version()
        sync_point = SyncPoint(stream, None, stream.add_sync_point(), stream.ordered_after)
        if self._submitting or not self.step_lock.is_unchanged(version):
            self.step_lock.run(self._snapshot, sync_point, stream)
        return sync_point

    def snapshot_context(self, context: ContextState) -> SyncPoint:
        sync_point = SyncPoint()
        self.step_lock.run(self._snapshot_context, sync_point, context)
        return sync_point

    def wait(
        self,
        waiter: StreamState | None,
        sync_point: SyncPoint,
        site: CallSite | None,
        event: EventState | None = None,
    ) -> None:
        """A stream will wait for `marker`; or with no stream, the host has done so."""
        self.step_lock.run(_wait, self, Wait(_next_serial(), site, waiter, sync_point, event))

    def recent_waits(self) -> list[Wait]:
        return self.step_lock.read(list, self._waits)

    def recent_steps(self) -> list[CommittedAction | EventRecord | Wait]:
        return self.step_lock.read(list, self.journal or ())

    def unwaited_actions(self) -> list[Action]:
        return self.step_lock.read(self._unwaited_actions)

    def _unwaited_actions(self) -> list[Action]:
        histories = [each.history for each in self._addresses.by_start.values()]
        actions = {access.action for history in histories for access in history.accesses()}
        return sorted(actions, key=lambda action: action.serial)

    def _record(self, event: EventState, sync_point: SyncPoint, stream: StreamState) -> None:
        self._commit_interrupted_calls()
        # With no time to take, the driver queues nothing in an ordinary stream: the event then
        # follows the default stream, but the stream itself does not.
        if event.timed or stream.is_default:
            stream.enqueue()
        sync_point.stream, sync_point.tick, sync_point.ordered_after = (
            stream,
            stream.add_sync_point(),
            stream.next_ordered_after(),
        )
        sync_point.sync_points = stream.sync_points
        event.latest = sync_point  # only now, since other threads read it with no lock
        if self.journal is not None:
            self.journal.append(EventRecord(event, sync_point))

    def _snapshot(self, sync_point: SyncPoint, stream: StreamState) -> None:
        self._commit_interrupted_calls()
        sync_point.tick, sync_point.ordered_after = stream.add_sync_point(), stream.ordered_after

    def _snapshot_context(self, sync_point: SyncPoint, context: ContextState) -> None:
        self._commit_interrupted_calls()
        sync_point.ordered_after = join_streams(context.unwaited)

    def _wait(self, wait: Wait) -> None:
        self._waits.append(wait)
        if self.journal is not None:
            self.journal.append(wait)
        if wait.waiter is not None:
            wait.waiter.enqueue(wait.sync_point.clock(), is_wait=True)
        else:
            self._finish(wait.sync_point.clock())

    def _finish(self, clock: Clock) -> None:
        """The host has waited for all that the clock stands for."""
        ticks = clock.as_dict()
        try:
            self._finish_streams(ticks)
        except BaseException:  # a signal handler's; no later wait would come back to these streams
            self._finish_streams(ticks)
            raise

    def _finish_streams(self, ticks: dict[StreamState, int]) -> None:
        for stream, tick in ticks.items():
            stream.finish(tick)
        if self._changes is not None:
            self._changes.waited += ticks
        if self._idle_callbacks.waiting:
            self._idle_callbacks.after_wait(ticks)

    # Memory

    def find(self, address: int) -> Allocation | None:
        """The allocation that holds `address`, or the tombstone of the last one that did."""
        allocation = self._addresses.last_found
        if allocation is None or not allocation.region.start <= address < allocation.region.end:
            allocation = self._addresses.by_start.get(address)
        if allocation is not None and not (self.step_lock.postponed or self.step_lock.is_inside):
            return allocation
        is_outside_all = not self._addresses.lowest <= address < self._addresses.highest
        if is_outside_all and not self.step_lock.postponed:
            return None
        return self.step_lock.read(self._addresses.find, address)

    def is_allocation_safe(self, allocation: Allocation | None, mode: Mode = Mode.WRITE) -> bool:
        """True only if no host access in `mode` to the allocation is a hazard. Takes no lock."""
        if allocation is None:
            return True
        # `_submitting` is read first, since an action that is committed leaves it last.
        if self._submitting or self.step_lock.postponed or allocation.freed is not None:
            return False
        return not allocation.history.may_conflict(_HOST, mode)

    def is_range_safe(self, allocation: Allocation, start: int, end: int, mode: Mode) -> bool:
        """True only if a host access in `mode` to these bytes is no hazard."""
        version, region = self.step_lock.version(), Region(start, end)
        if not self._submitting and is_surely_safe(_HOST, allocation, region, mode):
            return self.step_lock.is_unchanged(version)
        if version < 0:  # a check might be postponed
            return False
        return not self.check(_HOST, [Access(_HOST, allocation, region, mode)], False)

    def is_in_use(self, allocation: Allocation) -> bool:
        """Must the allocation be kept from the driver, for the sake of work that may be running?"""
        in_flight = self.in_flight(allocation, allocation.region)
        forbids_free = any(each.action.free_check is not FreeCheck.NONE for each in in_flight)
        return forbids_free or not allocation.history.forgotten.is_waited()

    def unfinished(self, allocation: Allocation, region: Region) -> dict[StreamState, int]:
        """Ticks that follow all the unwaited work on the region, forgotten or not."""
        ticks, covered = allocation.history.forgotten, EMPTY_CLOCK
        in_flight = self.in_flight(allocation, region)
        for action in sorted({each.action for each in in_flight}, key=lambda each: -each.serial):
            if action.stream is not None and action.tick > covered.get(action.stream):
                ticks = join(ticks, Clock(action.stream, action.tick, None, None))
                covered = join(covered, action.ordered_after)
        return ticks.as_dict()

    def in_flight(
        self, allocation: Allocation, region: Region, against: Mode = Mode.FREE
    ) -> list[Access]:
        """The accesses to the region; or with `against`, those that conflict with that mode."""
        search = Search(_HOST, region, against, True)
        return self.step_lock.read(committed_conflicts, allocation.history, search)

    def allocate(self, allocation: Allocation) -> None:
        """A block from a pool comes with its last owner's `history`, and keeps it."""
        self.step_lock.run(_allocate, self, allocation)

    def mark_freed(self, allocation: Allocation, free: Action) -> None:
        """The program gave the memory up, but the driver does not have it: its history stays."""
        self.step_lock.run(_mark_freed, self, allocation, free)

    def release(self, allocation: Allocation, free: Action) -> list[Hazard] | None:
        """The driver has the memory back. Returns an advisory for each async copy in flight."""
        return self.step_lock.run(self._release, allocation, free)

    def destroy(self, context: ContextState, free: Action) -> None:
        """A context is gone, and with it its memory and its work."""
        self.step_lock.run(self._destroy, context, free)

    def when_idle(self, allocation: Allocation, callback: Callable[[], None]) -> None:
        """Call back, with no lock held, once the host has waited for all the allocation's work.

        The callback must be safe to repeat: if an interrupt cuts it short, it is called again.
        """
        self.step_lock.run(self._idle_callbacks.add, allocation.history, callback)

    def forget(self) -> None:
        """Report no hazard with the work now in flight. Its memory stays busy until a wait."""
        self.step_lock.run(self._forget)

    def _allocate(self, allocation: Allocation) -> None:
        for old in self._addresses.add(allocation):
            if old.history is not allocation.history:
                self._clear(old.history, EMPTY_CLOCK)

    def _mark_freed(self, allocation: Allocation, free: Action) -> None:
        if allocation.freed is None:
            allocation.freed = free

    def _release(self, allocation: Allocation, free: Action) -> list[Hazard]:
        if allocation.released:
            return []
        self._mark_freed(allocation, free)
        access = Access(free, allocation, allocation.region, Mode.FREE)
        advisories = [
            Hazard(HazardKind.FREE_IN_FLIGHT, earlier, access, Certainty.ADVISORY)
            for earlier in allocation.history.accesses()
            if earlier.action.free_check is FreeCheck.COPY
        ]
        allocation.released = True
        self._clear(allocation.history, EMPTY_CLOCK)  # the driver has finished with the memory
        self._addresses.add_tombstone(allocation)
        return sorted(advisories, key=precedence)

    def _destroy(self, context: ContextState, free: Action) -> None:
        self._finish(join_streams(context.unwaited))
        for allocation in list(self._addresses.by_start.values()):
            if allocation.context is context:
                self._release(allocation, free)

    def _forget(self) -> None:
        self._waits.clear()
        for allocation in self._addresses.by_start.values():
            if not allocation.history.is_waited():
                self._clear(allocation.history, allocation.history.all_work())

    def _clear(self, history: History, forgotten: Clock) -> None:
        if self._changes is not None and not history.is_waited():
            self._changes.cleared.append(history)
        history.forgotten = forgotten
        history.clear()
        self._idle_callbacks.update(history)


# To bind one of these to the tracker would take a tenth of its step's time.
_allocate: Final = Tracker._allocate
_mark_freed: Final = Tracker._mark_freed
_commit: Final = Tracker._commit
_record: Final = Tracker._record
_wait: Final = Tracker._wait
