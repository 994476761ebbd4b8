"""The tracker, which is told of every action, wait, allocation and free, and returns the hazards.

An action takes two calls, so that the driver can be called between them with no lock held:

1. `begin` returns the action's hazards, and changes no order. If there are none, the action is
   now *submitting*: it is in no history yet, but other threads' accesses are checked against it.
2. `commit` says that the driver accepted the action. It gives the action a tick and logs its
   accesses. Or `abandon` says that the action did not happen.

An action that safecopy learns of only afterwards takes `check` and `commit`, through `observed`. A
read or write by the host is over at once, so it takes only `check`.

Most public methods hand a private method of the same name to `StepLock`, which runs it as a *step*.
The most frequent calls first try to answer without the lock: `begin`, `snapshot`, `find`,
`is_allocation_safe` and `is_range_safe`.

A KeyboardInterrupt may cut a step short. Only two steps then need repair, and both are simply run
again: a commit, by the caller, since logging an access twice does no harm; and a host wait, by
`_finish`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import count
from threading import get_ident
from typing import Any, Final, TypeVar

from .accesses import Access, Action, Allocation, Completion, FreeCheck, MemorySpace, Mode
from .addresses import AddressMap
from .advice import AdvisorInterface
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
from .downloads import has_downloads, is_write_noted, note_write
from .hazards import (
    Certainty,
    Hazard,
    HazardKind,
    hazard_between,
    invalid_memory_hazard,
    overwritten_result_hazards,
    precedence,
    without_hand_off,
)
from .history import History
from .idle_callbacks import IdleCallbacks
from .index import Search
from .journal import Changes, CommittedAction, EventRecord, ThreadLabel, Wait
from .regions import Region
from .step_lock import StepLock
from .threads import ThreadClocks, label_of

Value = TypeVar("Value")

RECENT_WAITS = 32  # how many waits are kept for reports

next_serial: Final[Callable[[], int]] = count(1).__next__
_HOST: Final = Action("the host", None)  # a host access that follows only settled work


class Tracker:
    """May be called from any thread, and from a finalizer or a signal handler.

    If such code interrupts a step, its own steps are postponed, and return None in place of their
    hazards. Its actions therefore cannot be refused. The hazards go to `on_late` just after the
    interrupted step.
    """

    def __init__(self, on_late: Callable[[list[Hazard]], object]) -> None:
        # Recent operations, kept only when a picture has been asked for.
        self.journal: deque[CommittedAction | EventRecord | Wait] | None = None
        self.advisor: AdvisorInterface | None = None  # set only with the setting `advise`
        self.step_lock = StepLock(on_late)
        self.threads: ThreadClocks | None = None  # if None, a wait in one thread counts for all
        self._is_observing = False  # the calls are another library's, from unknown threads
        self._addresses = AddressMap()
        self._submitting: dict[Action, list[Access]] = {}  # begun, and not yet committed
        self._waits: deque[Wait] = deque(maxlen=RECENT_WAITS)
        self._changes: Changes | None = None  # collected only while there is a listener
        self._idle_callbacks = IdleCallbacks(self.step_lock)

    def with_lock(self, query: Callable[..., Value], *arguments: Any) -> Value:
        """Call `query` while no other thread can run a step, and return its result."""
        return self.step_lock.read(query, *arguments)

    def set_change_listener(self, listener: Callable[[Changes], None] | None) -> None:
        """Pass each step's changes to `listener`, before the lock is released. None stops that."""

        def notify() -> None:
            changes = self._changes
            if listener and changes and (changes.added or changes.waited or changes.cleared):
                listener(changes)
                # Reset last, so that if the listener is interrupted, it gets the changes again.
                self._changes = Changes()

        self._changes, self.step_lock.epilogue = (Changes(), notify) if listener else (None, None)

    def set_thread_clocks(self, threads: ThreadClocks | None) -> None:
        """Start or stop keeping a clock for each thread. All the waits so far are settled."""
        self.step_lock.read(self._set_thread_clocks, threads)

    def _set_thread_clocks(self, threads: ThreadClocks | None) -> None:
        self._settle_all()
        self.threads = threads

    def _settle_all(self) -> None:
        if self.threads is not None:
            self.threads.all_waited.settle()

    def _callers_clock(self) -> Clock:
        """Return the unsettled work that the thread which made the call is ordered after."""
        threads = self.threads
        if threads is None:
            return EMPTY_CLOCK
        return threads.all_waited if self._is_observing else threads.current().clock

    def _callers_label(self) -> ThreadLabel | None:
        return None if self._is_observing else label_of(get_ident())

    def _host(self) -> Action:
        """Return an action that stands for an access by the calling thread."""
        threads = self.threads
        return _HOST if threads is None else threads.current().action

    def after_fork(self) -> None:
        """Release, in a child process, the lock that the parent took before it forked.

        The child has no other threads, so the actions that they were submitting are dropped.
        """
        self._submitting.clear()
        self._settle_all()
        self.step_lock.lock.release()

    # Actions

    def check(
        self, action: Action, accesses: list[Access], is_complete: bool = True
    ) -> list[Hazard] | None:
        """Return the action's hazards, with the one that a report should name first.

        Unless `is_complete`, the list may have only a few of the hazards with each earlier call
        site.
        """
        return self.step_lock.run(self._check, action, accesses, is_complete)

    def begin(
        self, action: Action, accesses: list[Access], despite_hazards: bool = False
    ) -> list[Hazard] | None:
        """Return the action's hazards, as `check` does when `is_complete` is false.

        If there are none, or if `despite_hazards` is true, the action is submitting until
        `commit` or `abandon`.
        """
        if self._try_begin_without_lock(action, accesses):
            return []
        return self.step_lock.run(self._begin, action, accesses, despite_hazards)

    def commit(self, action: Action, accesses: list[Access]) -> None:
        """Note that the driver accepted the action, and any wait that the call implies."""
        self.step_lock.run(_commit, self, action, accesses)

    def abandon(self, action: Action) -> None:
        """Note that the action was refused, or that its driver call failed."""
        self.step_lock.run(self._abandon, action)

    def note_host_writes(self, action: Action, writes: list[Access]) -> None:
        """Note writes by the host that have passed `check`, for the downloads that they replace."""
        self.step_lock.run(_note_writes, action, writes)

    def is_submitting(self, action: Action) -> bool:
        """Is the action between `begin` and its `commit` or `abandon`? Asked after an interrupt."""
        return action in self._submitting

    def may_be_in_a_driver_call(self, allocation: Allocation) -> bool:
        """Might an action that is between `begin` and `commit` use the allocation?"""
        return any(
            action.graph is not None or any(each.allocation is allocation for each in accesses)
            for action, accesses in self._submitting.copy().items()
        )

    def narrow(self, access: Access, parts: list[Access]) -> None:
        """Replace a logged access with `parts`, which must hold every byte that it can touch."""
        self.step_lock.run(access.allocation.history.narrow, access, parts)

    def _try_begin_without_lock(self, action: Action, accesses: list[Access]) -> bool:
        """The fast path of `begin`. Return true if the action has no hazard and is now submitting.

        This checks the histories without the lock, adds the action to `_submitting`, and only then
        looks for other threads. No action of another thread can be missed:

        - If it was committed before `version` was taken, it is in the histories.
        - If it has been committed or checked under the lock since, the version has changed.
        - If it is submitting, `_submitting` has more than one entry.
        - If it starts submitting later, its own thread finds this action in `_submitting`.

        False means that `begin` must take the lock. That includes every action whose order takes
        more than reading its own stream's clock.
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
        """Fill in what the action would follow if it were queued now."""
        action.serial = next_serial()
        if (stream := action.stream) is not None:
            host_waits = action.completion is not Completion.QUEUED
            # A blocking call waits for the stream's current tick, which makes that a sync point.
            action.tick = stream.add_sync_point() if host_waits else stream.ticks
            action.ordered_after = stream.next_ordered_after()
            # A copy between contexts is also an action in each other context's default stream.
            for context in action.other_contexts:
                action.ordered_after = join(
                    action.ordered_after, context.default.next_ordered_after()
                )
                action.ordered_after = join(action.ordered_after, context.default.clock())
        if self.threads is not None:
            action.ordered_after = join(action.ordered_after, self._callers_clock())

    def _check(self, action: Action, accesses: list[Access], is_complete: bool) -> list[Hazard]:
        self._commit_interrupted_calls()
        self._assign_order(action)
        if (graph := action.graph) is not None:
            # CUDA orders each replay of a graph after the previous one.
            action.ordered_after, accesses = join(action.ordered_after, graph.last_replay), []
            # Check the graph's individual accesses only where a summary may conflict.
            for each in graph.summaries:
                if self._submitting or not is_surely_safe(
                    action, each.allocation, each.region, each.mode
                ):
                    accesses += graph.replayed_accesses(action, each.allocation)
        hazards: list[Hazard] = []
        for access in accesses:
            if (overwritten := access.allocation.overwritten) is not None:
                access.allocation.freed = overwritten.original.freed
                if access.allocation.freed is None:
                    hazards += overwritten_result_hazards(access)
            if (hazard := invalid_memory_hazard(access)) is not None:
                hazards.append(hazard)
            elif self._submitting or access.allocation.history.may_conflict(action, access.mode):
                for earlier in self._unordered_accesses(access, is_complete):
                    if (hazard := hazard_between(earlier, access)) is None:
                        continue
                    if earlier.action.is_in_flight() or earlier.action in self._submitting:
                        hazards.append(hazard)
                    elif earlier.allocation.freed is None:  # else a pool has handed the block over
                        hazards.append(without_hand_off(hazard))
        if len(hazards) > 1:
            hazards.sort(key=precedence)
        return hazards

    def _unordered_accesses(self, access: Access, is_complete: bool) -> list[Access]:
        """Return the committed accesses that conflict, and those that other threads are submitting.

        The latter may not overlap `access`, so the caller must test each one.
        """
        action, history = access.action, access.allocation.history
        unordered = committed_conflicts(
            history, Search(action, access.region, access.mode, is_complete)
        )
        for other, accesses in self._submitting.copy().items():
            if other.thread != get_ident() and not are_serialized(other.stream, action.stream):
                unordered += [each for each in accesses if each.allocation.history is history]
                if other.graph is not None:
                    unordered += other.graph.conflicting(other, history, access.region, access.mode)
        return unordered

    def _commit_interrupted_calls(self) -> None:
        """Commit a duplicate of any action that this thread is in the middle of submitting.

        There is such an action only if a signal handler or a finalizer is using CUDA between its
        `begin` and its `commit`. The driver may already have the action, so the duplicate makes the
        handler's accesses conflict with it and the handler's waits cover it. The driver may instead
        get the action after the handler returns, so the original is still committed as usual.
        """
        if not self._submitting:
            return
        for action, accesses in self._submitting.copy().items():
            if action.thread == get_ident() and not action.is_interrupted:
                if action.stream is not None and action.completion is not Completion.FINISHED:
                    duplicate = action.copy_in(action.stream)
                    duplicate.serial, duplicate.ordered_after = next_serial(), action.ordered_after
                    copies = [
                        Access(duplicate, each.allocation, each.region, each.mode, each.footprint)
                        for each in accesses
                    ]
                    self._commit(duplicate, copies)
                action.is_interrupted = True

    def _begin(self, action: Action, accesses: list[Access], despite_hazards: bool) -> list[Hazard]:
        hazards = self._check(action, accesses, is_complete=False)
        if despite_hazards or not hazards:
            self._submitting[action] = accesses
        return hazards

    def _abandon(self, action: Action) -> None:
        self._submitting.pop(action, None)

    def _commit(self, action: Action, accesses: list[Access]) -> None:
        if self.journal is not None:
            self.journal.append(CommittedAction(action, accesses, self._callers_label()))
        if self.advisor is not None:
            self.advisor.on_commit(action, accesses)
        stream = action.stream
        if stream is not None and action.completion is not Completion.QUEUED:
            # The call blocked, so it was also a wait. It covers only the work that was queued at
            # `begin`, because other threads may have queued more since.
            clock = join(action.ordered_after, Clock(stream, action.tick, None, None))
            wait = None
            if self.threads is not None:
                sync_point = SyncPoint(stream, None, action.tick, action.ordered_after)
                wait = Wait(action.serial, action.site, None, sync_point, None)
                wait.thread = self._callers_label()
            self._finish(clock, wait)
        if stream is not None and action.completion is not Completion.FINISHED:
            self._log_action(action, stream, accesses)
        _note_writes(action, accesses)
        # This comes last, so that a reader with no lock always finds the action either here or in
        # the histories.
        if action in self._submitting:
            del self._submitting[action]

    def _log_action(self, action: Action, stream: StreamState, accesses: list[Access]) -> None:
        """Give the action its stream's next tick, and add its accesses to their histories."""
        graph = action.graph
        follows_more = action.other_contexts or graph is not None or self.threads is not None
        stream.enqueue(action.ordered_after if follows_more else EMPTY_CLOCK)
        action.tick, action.ordered_after = stream.ticks, stream.ordered_after
        action.sync_points = stream.sync_points
        if action.may_signal:  # other work may wait for this kernel by way of a flag in memory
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
                host_can_touch = allocation.space is not MemorySpace.DEVICE
                if self._changes is not None and host_can_touch and not action.is_unchecked:
                    added = (
                        [access] if graph is None else graph.replayed_accesses(action, allocation)
                    )
                    self._changes.added += added

    # Events and waits

    def record(self, event: EventState, stream: StreamState, site: CallSite | None) -> None:
        """Note that the event was recorded in the stream, and give it a new sync point."""
        sync_point = SyncPoint(None, site)
        self.step_lock.run(_record, self, event, sync_point, stream)
        if sync_point.stream is None:
            # The step was postponed, but the calling finalizer may be about to wait for the event.
            # That wait is postponed too, so the sync point is filled in before it is used.
            event.latest = sync_point

    def snapshot(self, stream: StreamState) -> SyncPoint:
        """Return the work that synchronizing the stream would wait for.

        Call this before the wait, because other threads may queue more work during the wait.
        """
        version = self.step_lock.version()
        sync_point = SyncPoint(stream, None, stream.add_sync_point(), stream.ordered_after)
        if self._submitting or not self.step_lock.is_unchanged(version):
            # A step may have run between the reads, or this thread may have interrupted an action
            # that it is submitting. Take the values again, under the lock.
            self.step_lock.run(self._snapshot, sync_point, stream)
        return sync_point

    def snapshot_context(self, context: ContextState) -> SyncPoint:
        """Like `snapshot`, for all the streams of a context."""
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
        """Note a wait for `sync_point`: queued in the stream `waiter`, or finished by the host.

        `waiter` is None for the host. `site` and `event` are kept only for reports.
        """
        self.step_lock.run(_wait, self, Wait(next_serial(), site, waiter, sync_point, event))

    def recent_waits(self) -> list[Wait]:
        """Return the latest waits, and any that only some threads follow yet, oldest first."""
        return self.step_lock.read(self._recent_waits)

    def _recent_waits(self) -> list[Wait]:
        unsettled = [] if self.threads is None else self.threads.unsettled_waits()
        return sorted({*self._waits, *unsettled}, key=lambda wait: wait.serial)

    def recent_steps(self) -> list[CommittedAction | EventRecord | Wait]:
        """Return the actions, event records and waits in `journal`, oldest first."""
        return self.step_lock.read(list, self.journal or ())

    def unwaited_actions(self) -> list[Action]:
        """Return the actions that have logged accesses in flight, oldest first."""
        actions = {access.action for access in self.accesses_in_flight()}
        return sorted(actions, key=lambda action: action.serial)

    def accesses_in_flight(self) -> list[Access]:
        return self.step_lock.read(self._accesses_in_flight)

    def _accesses_in_flight(self) -> list[Access]:
        histories = [each.history for each in self._addresses.by_start.values()]
        return [each for history in histories for each in history.accesses() if each.is_in_flight()]

    def _record(self, event: EventState, sync_point: SyncPoint, stream: StreamState) -> None:
        self._commit_interrupted_calls()
        # For an event with `DISABLE_TIMING`, the driver queues nothing, except in the default
        # stream. The event then follows the default stream's work, but its stream does not.
        if event.timed or stream.is_default:
            stream.enqueue(self._callers_clock())
        sync_point.stream, sync_point.tick, sync_point.ordered_after = (
            stream,
            stream.add_sync_point(),
            stream.next_ordered_after(),
        )
        if self.threads is not None:
            sync_point.ordered_after = join(sync_point.ordered_after, self._callers_clock())
        sync_point.sync_points = stream.sync_points
        if self.advisor is not None:
            self.advisor.on_record(event, stream, sync_point)
        event.latest = sync_point  # set last, because other threads read it with no lock
        if self.journal is not None:
            self.journal.append(EventRecord(event, sync_point, self._callers_label()))

    def _snapshot(self, sync_point: SyncPoint, stream: StreamState) -> None:
        self._commit_interrupted_calls()
        sync_point.tick, sync_point.ordered_after = stream.add_sync_point(), stream.ordered_after

    def _snapshot_context(self, sync_point: SyncPoint, context: ContextState) -> None:
        self._commit_interrupted_calls()
        sync_point.ordered_after = join_streams(context.unsettled)

    def _wait(self, wait: Wait) -> None:
        self._waits.append(wait)
        if self.journal is not None:
            self.journal.append(wait)
        if self.journal is not None or self.threads is not None:
            wait.thread = self._callers_label()
        clock = wait.sync_point.clock()
        if wait.waiter is None:
            self._finish(clock, wait)
        else:
            after = clock if self.threads is None else join(clock, self._callers_clock())
            wait.waiter.enqueue(after, is_wait=True)
            if self.advisor is not None:
                self.advisor.on_stream_wait(wait.waiter, wait.sync_point)

    def _finish(self, clock: Clock, wait: Wait | None) -> None:
        """Note that the host has waited for all the work in `clock`.

        If threads have clocks, `wait` is the calling thread's. With None, it counts for all.
        """
        ticks = clock.as_dict()
        try:
            self._finish_streams(ticks, clock, wait)
        except BaseException:
            # A signal handler raised. Finish the job now: a stream that is already marked as waited
            # for is left out of later waits, so its callbacks would never run.
            self._finish_streams(ticks, clock, wait)
            raise

    def _finish_streams(
        self, ticks: dict[StreamState, int], clock: Clock, wait: Wait | None
    ) -> None:
        settled, threads = clock, self.threads
        if threads is not None and wait is not None and not self._is_observing:
            settled = threads.add_wait(wait, clock)
        for stream, tick in ticks.items():
            stream.waited = tick
        settled.settle()
        if self._changes is not None:
            self._changes.waited += ticks
        if self._idle_callbacks.waiting:
            self._idle_callbacks.after_wait(ticks)

    # Memory

    def find(self, address: int) -> Allocation | None:
        """Return the allocation that holds `address`, or the released one that held it last."""
        # Without the lock, try the last allocation found, and then one that starts at `address`.
        allocation = self._addresses.last_found
        if allocation is None or not allocation.region.start <= address < allocation.region.end:
            allocation = self._addresses.by_start.get(address)
        # A step that is running or postponed may be replacing that allocation.
        is_behind = self.step_lock.is_behind()
        if allocation is not None and not (is_behind or self.step_lock.is_inside):
            return allocation
        is_outside_all = not self._addresses.lowest <= address < self._addresses.highest
        if is_outside_all and not is_behind:
            return None
        return self.step_lock.read(self._addresses.find, address)

    def address_span(self) -> Region:
        """Return a region that holds every allocation that has ever been added."""
        return Region(self._addresses.lowest, self._addresses.highest)

    def is_allocation_safe(self, allocation: Allocation | None, mode: Mode = Mode.WRITE) -> bool:
        """Return true only if no host access in `mode` to the allocation is a hazard.

        This never takes the lock. False means only that a closer check is needed.
        """
        if allocation is None:
            return True
        # Read `_submitting` before the history. A commit adds an action to the history before it
        # removes the action from `_submitting`, so one of the two reads sees the action.
        if self._submitting or self.step_lock.is_behind() or allocation.freed is not None:
            return False
        # The advisor has to be told of every access, which `is_range_safe` does.
        if allocation.overwritten is not None or self.advisor is not None:
            return False
        history = allocation.history
        if mode is not Mode.READ and history.has_undelivered_downloads():
            return False
        return not history.may_conflict(_HOST if self.threads is None else self._host(), mode)

    def is_range_safe(self, allocation: Allocation, start: int, end: int, mode: Mode) -> bool:
        """Return true only if a host access in `mode` from `start` to `end` is no hazard.

        A write that `note_host_writes` must be told of is not safe either.
        """
        if self.advisor is not None:
            self.step_lock.run(self.advisor.on_host_access, allocation, Region(start, end), mode)
        if mode is not Mode.READ and is_write_noted(allocation, start, end):
            return False
        version, region = self.step_lock.version(), Region(start, end)
        if not self._submitting and is_surely_safe(self._host(), allocation, region, mode):
            return self.step_lock.is_unchanged(version)
        if version < 0:  # a step is running or postponed, so `check` might be postponed too
            return False
        action = Action("the host", None)
        return not self.check(action, [Access(action, allocation, region, mode)], is_complete=False)

    def is_in_use(self, allocation: Allocation) -> bool:
        """Return whether freeing the allocation must wait for work that may still be running."""
        in_flight = self.in_flight(allocation, allocation.region)
        forbids_free = any(each.action.free_check is not FreeCheck.NONE for each in in_flight)
        return forbids_free or not allocation.history.forgotten.is_waited()

    def ticks_to_wait_for(
        self, allocation: Allocation, region: Region, with_foreign: bool = True
    ) -> dict[StreamState, int]:
        """Return, for each stream, the tick to wait for so that no work on `region` is running.

        This includes the work that `forget_work_in_flight` dropped. An action is left out if a
        later action that is included already follows it. Unless `with_foreign`, so is the work in
        streams whose handles only other libraries have.
        """
        if self.advisor is not None:  # the caller goes on as if all other work had finished
            self.step_lock.run(self.advisor.on_free_when_idle, allocation.history)
        ticks, covered = allocation.history.forgotten, EMPTY_CLOCK
        in_flight = self.in_flight(allocation, region)
        for action in sorted({each.action for each in in_flight}, key=lambda each: -each.serial):
            stream = action.stream
            is_wanted = stream is not None and (with_foreign or not stream.is_foreign)
            if stream is not None and is_wanted and action.tick > covered.get(stream):
                ticks = join(ticks, Clock(stream, action.tick, None, None))
                covered = join(covered, action.ordered_after)
        found = ticks.as_dict()
        return {each: found[each] for each in found if with_foreign or not each.is_foreign}

    def in_flight(
        self, allocation: Allocation, region: Region, against: Mode = Mode.FREE
    ) -> list[Access]:
        """Return the accesses in flight that overlap `region` and conflict with mode `against`.

        The default is a free, which conflicts with every access. `Mode.READ` gives all but reads.
        """
        return self.step_lock.read(self._in_flight, allocation.history, region, against)

    def _in_flight(self, history: History, region: Region, against: Mode) -> list[Access]:
        if history.is_waited():
            return []
        found = committed_conflicts(history, Search(_HOST, region, against, is_complete=True))
        return [access for access in found if access.action.is_in_flight()]

    def waited_for_by_others(self, allocation: Allocation, region: Region) -> list[Access]:
        """Return the accesses that overlap `region` and that only other threads have waited for."""
        if self.threads is None:
            return []
        search = Search(self._host(), region, Mode.FREE, is_complete=True)
        found: list[Access] = self.step_lock.read(committed_conflicts, allocation.history, search)
        return [each for each in found if not (each.action.is_in_flight() or each.allocation.freed)]

    def follow_other_threads(self, allocation: Allocation, region: Region) -> None:
        """Order this thread after the work on `region` that only other threads have waited for."""
        for access in self.waited_for_by_others(allocation, region):
            if (threads := self.threads) is not None:
                threads.current().follow(
                    Clock(access.action.stream, access.action.tick, None, None)
                )

    def allocate(self, allocation: Allocation) -> None:
        """Add an allocation, in place of any that it overlaps.

        The histories of those are cleared, unless the new allocation shares one. A block from a
        pool does, because its previous owner's work may still be running.
        """
        self.step_lock.run(_allocate, self, allocation)

    def adopt(self, allocation: Allocation) -> None:
        """Add an allocation that was made earlier, unless it overlaps one that is not released."""
        self.step_lock.run(self._adopt, allocation)

    def mark_freed(self, allocation: Allocation, free: Action) -> None:
        """Note that the program freed the memory, but that the driver does not have it back yet.

        The history is kept, as for a block that has returned to a pool.
        """
        self.step_lock.run(_mark_freed, self, allocation, free)

    def release(self, allocation: Allocation, free: Action) -> list[Hazard] | None:
        """Note that the driver has the memory back.

        Return an advisory hazard for each async copy to or from the memory that is still in flight.
        """
        return self.step_lock.run(self._release, allocation, free)

    def destroy(self, context: ContextState, free: Action) -> None:
        """Note that a context is gone: its work is finished, and its memory is released."""
        self.step_lock.run(self._destroy, context, free)

    def when_idle(self, allocation: Allocation, callback: Callable[[], None]) -> None:
        """Call `callback`, with no lock held, once the host has waited for the allocation's work.

        The callback must be safe to repeat: if an interrupt cuts it short, it is called again.
        """
        if self.advisor is not None:
            self.step_lock.run(self.advisor.on_free_when_idle, allocation.history)
        self.step_lock.run(self._idle_callbacks.add, allocation.history, callback)

    def forget_work_in_flight(self) -> None:
        """Stop reporting hazards with the work that is now in flight, as between two tests.

        That work may still be running, so its memory stays in use until the host waits for it.
        """
        self.step_lock.run(self._forget)

    def forget_foreign_work(self) -> None:
        """Like `forget_work_in_flight`, and also stop tracking other libraries' memory."""
        self.step_lock.run(self._forget_foreign)

    def _allocate(self, allocation: Allocation) -> None:
        for old in self._addresses.add(allocation):
            if old.history is not allocation.history:
                self._drop(old.history)

    def _adopt(self, allocation: Allocation) -> None:
        if all(each.released for each in self._addresses.overlapping(allocation)):
            self._allocate(allocation)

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
            if earlier.action.free_check is FreeCheck.COPY and earlier.is_in_flight()
        ]
        allocation.released = True
        self._drop(allocation.history)
        self._addresses.add_tombstone(allocation)
        return sorted(advisories, key=precedence)

    def _destroy(self, context: ContextState, free: Action) -> None:
        self._finish(join_streams(context.unsettled), None)
        for allocation in list(self._addresses.by_start.values()):
            if allocation.context is context:
                self._release(allocation, free)

    def _forget(self) -> None:
        if self.advisor is not None:
            self.advisor.on_end_of_period()
        self._waits.clear()
        self._settle_all()
        for allocation in self._addresses.by_start.values():
            if not allocation.history.is_waited():
                self._clear(allocation.history, allocation.history.all_work())

    def _forget_foreign(self) -> None:
        self._forget()
        self._addresses.remove_foreign()

    def _drop(self, history: History) -> None:
        """Empty the history of memory that the driver has finished with."""
        if self.advisor is not None:
            self.advisor.on_release(history)
        self._clear(history, EMPTY_CLOCK)

    def _clear(self, history: History, forgotten: Clock) -> None:
        """Empty a history. `forgotten` is the work on its memory that may still be running."""
        if self._changes is not None and not history.is_waited():
            self._changes.cleared.append(history)
        history.forgotten, history.downloads = forgotten, None
        history.clear()
        self._idle_callbacks.update(history)


def _note_writes(action: Action, accesses: list[Access]) -> None:
    """Pass on the action's writes to any memory that typed downloads have gone to."""
    graph = action.graph
    for access in accesses if graph is None else graph.summaries:
        allocation = access.allocation
        if access.mode is Mode.READ or not has_downloads(allocation):
            continue
        if graph is None:
            note_write(access)
            continue
        for replayed in graph.replayed_accesses(action, allocation):
            if replayed.mode is not Mode.READ:
                note_write(replayed)


# The most frequent steps, as plain functions. Making a bound method for each call would take a
# tenth of the step's time.
_allocate: Final = Tracker._allocate
_mark_freed: Final = Tracker._mark_freed
_commit: Final = Tracker._commit
_record: Final = Tracker._record
_wait: Final = Tracker._wait
