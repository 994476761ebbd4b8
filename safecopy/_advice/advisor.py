"""`Advisor`, which is told of the program's calls, and gives the advice on its waits.

Every change to its state is a step of the tracker, so threads and finalizers cannot disturb it.

Work is *opaque* if it may access any memory, print, or wait for a flag. It stays ordered after all
that the host had waited for, and the first wait that covers it stays.

A *period* is a whole run, or one test. Whatever the host had waited for at the end of a period must
still be waited for. If a period has a hazard, or work that safecopy cannot see, all its waits stay.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import get_ident
from time import perf_counter_ns
from typing import TypeVar

from .._kernels.footprints import Footprint
from .._reports import advice
from .._reports.model import PAGEABLE_COPY, WAIT_KINDS, Finding, Results
from .._reports.sources import Location
from .._session import registry
from .._session.state import session
from .._session.suppression import is_suppressed
from .._tracking import (
    Access,
    Action,
    Allocation,
    CallSite,
    Certainty,
    Completion,
    EventState,
    FreeCheck,
    History,
    MemorySpace,
    Mode,
    Region,
    StreamState,
    SyncPoint,
)
from .._tracking.clocks import EMPTY_CLOCK, Clock
from .._verdicts.accepted import fingerprint, is_accepted
from . import unseen
from .choices import Choices, Requirement, WaitLine, keeping
from .device_order import DeviceOrder
from .memory import MemoryUses
from .replacements import Replacements
from .statements import WaitStatement, running_statement
from .waits import CallerWaits, Waits

Result = TypeVar("Result")

_step = session.tracker.step_lock.run


@dataclass
class _Recorded:
    """One record of an event."""

    clock: Clock
    if_timed: list[Requirement]  # these apply if the program asks for the event's time

    @staticmethod
    def of(sync_point: SyncPoint) -> _Recorded:
        found = sync_point.for_advice
        return found if isinstance(found, _Recorded) else _Recorded(EMPTY_CLOCK, [])


class Advisor:
    def __init__(self) -> None:
        self._order, self._waits = DeviceOrder(), Waits()
        self._memory = MemoryUses(self._waits)
        self._replacements = Replacements(self._order, self._waits)
        self._opaque: dict[int, Action] = {}  # for each thread, its latest opaque launch
        self._pageable: dict[int, Action] = {}  # and its latest async copy of pageable memory
        self._has_opaque_graph = False
        self._copy_times: defaultdict[tuple[str, int], int] = defaultdict(int)  # by file and line
        self._lines_of_period: set[WaitLine] = set()
        self._doubt_of_period: str | None = None
        self._lasting_doubt: str | None = None
        self._counts_before_period = unseen.counts()
        self._doubts: set[str] = set()  # those of earlier periods

    # Work

    def before_launch(self, action: Action, footprint: Footprint | None) -> None:
        if footprint is None:
            self.doubt("some work was only declared, or attached managed memory")
            return
        footprint.kernel_info.has_had_conflict = True  # so that it gets exact modes and regions
        if unseen.is_opaque(footprint.kernel_info):
            self._opaque[get_ident()] = action
            self._has_opaque_graph |= action.stream in session.capturing_streams

    def pageable_copy(self, action: Action, call: Callable[..., Result]) -> Callable[..., Result]:
        """Note an async copy of pageable memory, and return a version of `call` that is timed."""
        self._pageable[get_ident()] = action
        location = Location.of(action.site)

        def timed(*arguments: object) -> Result:
            start = perf_counter_ns()
            result = call(*arguments)
            self._copy_times[location.file, location.line] += perf_counter_ns() - start
            return result

        return timed

    def on_commit(self, action: Action, accesses: list[Access]) -> None:
        if action.stream is None:  # an explicit free
            for access in accesses:
                self._memory.require_for_free(access.allocation.history, FreeCheck.STREAM)
            return
        is_opaque = self._opaque.get(get_ident()) is action
        if action.graph is not None:
            accesses, is_opaque = action.graph.replayed_accesses(action), self._has_opaque_graph
            if unseen.is_ordered_by_its_graph(action):
                self.doubt("one graph was replayed in two streams at once")
        caller, shadow = self._waits.caller(), self._order.shadow(action.stream)
        follows, caller.last_wait = self._order.follows(shadow, action), None
        if is_opaque:
            self._waits.choices.require(self._after_all_covered_work(caller, follows))
        for each in accesses:
            # The driver may read a small upload's source before the default stream's work ends.
            reads_host = each.mode is Mode.READ and each.allocation.space is not MemorySpace.DEVICE
            order = shadow.clock() if reads_host else follows
            self._memory.require_for_access(caller, each.allocation, each.region, each.mode, order)
        # CUDA does not promise that such a copy blocks, and it stops blocking once it is fixed.
        is_pageable = self._pageable.get(get_ident()) is action
        if action.completion is not Completion.QUEUED and not is_pageable:
            self._waits.add(caller, None, follows)
            if action.completion is Completion.FINISHED:
                return
        self._order.queue(shadow, action)
        self._memory.add(caller, shadow, accesses)
        if is_opaque or is_pageable:
            self._memory.add_unknown(shadow)
        self._replacements.note_work(caller, action.site, shadow)
        self._retire_old_streams(caller)

    def on_record(self, event: EventState, stream: StreamState, sync_point: SyncPoint) -> None:
        clock = self._order.record(stream, event.timed)
        sync_point.for_advice = _Recorded(clock, self._for_timer(clock) if event.timed else [])
        self._retire_old_streams(self._waits.caller())

    def on_stream_wait(self, waiter: StreamState, sync_point: SyncPoint) -> None:
        self._order.shadow(waiter).enqueue(_Recorded.of(sync_point).clock, is_wait=True)

    def _retire_old_streams(self, caller: CallerWaits) -> None:
        for shadow in self._order.take_old_shadows():
            last = self._order.work_up_to(shadow, shadow.ticks)
            self._waits.require(caller, shadow, 1, last, EMPTY_CLOCK)
            self._order.retire(shadow)
            self._memory.retire(shadow)

    def _after_all_covered_work(self, caller: CallerWaits, follows: Clock) -> list[Requirement]:
        """Return what keeps a call ordered after all the work that the host has waited for."""
        return [
            requirement
            for stream, tick in self._order.work_in(self._waits.covered).items()
            for requirement in self._waits.requirements(caller, stream, 1, tick, follows)
        ]

    # The host's uses of memory

    def on_host_access(self, allocation: Allocation, region: Region, mode: Mode) -> None:
        caller = self._waits.caller()
        self._memory.require_for_access(caller, allocation, region, mode, EMPTY_CLOCK)
        if allocation.space is MemorySpace.MANAGED:  # some GPUs forbid this while any kernel runs
            self._waits.choices.require(self._after_all_covered_work(caller, EMPTY_CLOCK))

    def on_unseen_use(self, allocation: Allocation) -> None:
        """Note that the program has a plain view of the memory, a buffer, or its address."""
        _step(self._memory.mark_used_unseen, allocation.history)

    def on_free_when_idle(self, history: History) -> None:
        self._memory.mark_freed_when_idle(history)

    def on_release(self, history: History) -> None:
        self._memory.release(history)

    # Timers

    def on_timer(self) -> None:
        if self._waits.lines:
            _step(lambda: self._waits.choices.require(self._for_timer(EMPTY_CLOCK)))

    def on_event_timing(self, sync_point: SyncPoint) -> None:
        _step(self._waits.choices.require, _Recorded.of(sync_point).if_timed)

    def _for_timer(self, follows: Clock) -> list[Requirement]:
        caller = self._waits.caller()
        # A wait just before a timer stays even if it covered nothing: it is there to make sure.
        just_before = [keeping(caller.last_wait)] if caller.last_wait else []
        return just_before + self._after_all_covered_work(caller, follows)

    # The host's waits

    def host_wait(
        self,
        sync_point: SyncPoint,
        event: EventState | None,
        site: CallSite | None,
        call: Callable[[], Result],
    ) -> Result:
        """Make the driver call of a host wait or a poll, and note what it has covered."""
        if event:
            clock = _Recorded.of(sync_point).clock
        else:
            source = sync_point.stream or registry.current_context_state()
            clock = session.tracker.with_lock(self._order.all_of, source)
        start = perf_counter_ns()
        try:
            result = call()
        except BaseException:
            self.doubt("a wait failed")
            raise
        nanoseconds = perf_counter_ns() - start
        if result is True:
            _step(self._after_poll, clock)
        elif result is not False:
            statement = running_statement(site, event or sync_point.stream)
            _step(self._after_wait, statement, clock, nanoseconds)
        return result

    def _after_poll(self, clock: Clock) -> None:
        """A poll may succeed by chance, so it covers nothing. But it must not begin to fail."""
        for stream, tick in clock.as_dict().items():
            self._waits.require(self._waits.caller(), stream, 1, tick, EMPTY_CLOCK)

    def _after_wait(self, statement: WaitStatement | None, clock: Clock, nanoseconds: int) -> None:
        caller, line = self._waits.caller(), None
        if statement is not None:
            line = self._waits.line_at(Location.of(statement.site))
            line.count, line.nanoseconds = line.count + 1, line.nanoseconds + nanoseconds
            self._lines_of_period.add(line)
            self._memory.note_wait(caller, line, clock)
            self._replacements.note_wait(caller, line, statement, clock)
        if registry.exposed:
            self.doubt("a stream or an event was given to other code")
        self._waits.add(caller, line, clock)

    # Periods, and the advice

    def doubt(self, reason: str, lasts: bool = False) -> None:
        """Keep all the waits of this period, or also of all later ones. The summary says why."""
        self._lasting_doubt = reason if lasts else self._lasting_doubt
        self._doubt_of_period = self._doubt_of_period or reason

    def on_end_of_period(self) -> None:
        self._doubts |= self._end_period(self._waits.choices)
        self._lines_of_period, self._doubt_of_period = set(), self._lasting_doubt
        self._counts_before_period = unseen.counts()

    def _end_period(self, choices: Choices) -> set[str]:
        """Add what the end of the period requires, and return any reason to keep all its waits."""
        choices.require(self._after_all_covered_work(self._waits.caller(), EMPTY_CLOCK))
        if self._lines_of_period and (
            reason := self._doubt_of_period or unseen.reason(self._counts_before_period)
        ):
            choices.kept |= self._lines_of_period
            return {reason}
        return set()

    def add_advice(self, results: Results) -> Results:
        """Return the results with the advice that would hold if the run ended now."""
        changes, needed, results.coverage.unadvised = session.tracker.with_lock(self._decide)
        results.coverage.needed_waits = {advice.line_key(each.file, each.line) for each in needed}
        for finding in results.all_findings:
            if finding.report.kind == PAGEABLE_COPY:
                copy = finding.report.second
                finding.host_nanoseconds = self._copy_times.get((copy.file, copy.line), 0)
        slowest_first = sorted(changes, key=lambda line: -line.nanoseconds)
        findings = [_finding(line, changes[line]) for line in slowest_first]
        return replace(
            results,
            findings=results.findings + [each for each in findings if not each.is_accepted],
            accepted=results.accepted + [each for each in findings if each.is_accepted],
        )

    def _decide(self) -> tuple[dict[WaitLine, str | None], list[Location], set[str]]:
        """Return the lines to change, those to keep, and the reasons to keep whole periods'."""
        choices, lines = self._waits.choices.copy(), list(self._waits.lines.values())
        doubts = self._doubts | self._end_period(choices)
        choices.kept |= self._memory.waits_for_unseen_uses()
        for line in lines:
            if any(is_suppressed(kind, line.location) for kind in WAIT_KINDS):
                choices.kept.add(line)
        changes = choices.best(lines)
        return changes, [line.location for line in lines if line not in changes], doubts


def _finding(line: WaitLine, fix: str | None) -> Finding:
    report = advice.on_wait(line.location, fix)
    key = report.kind, Certainty.ADVISORY, line.location, line.location
    return Finding(
        report,
        line.count,
        fingerprints=(fingerprint(key),),
        is_accepted=is_accepted(key),
        host_nanoseconds=line.nanoseconds,
    )
