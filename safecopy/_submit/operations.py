"""Check, call the driver, commit. The typed API and the hooks both go through here."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import Final, TypeVar

from .._kernels.footprints import DeclaredFootprint, Footprint, narrowed
from .._observers import debug_mode
from .._session.operands import Operand
from .._session.sites import here
from .._session.state import session
from .._tracking import (
    Access,
    Action,
    ActionKind,
    Allocation,
    Batch,
    Completion,
    Context,
    Hazard,
    Hold,
    Mode,
    Place,
    Region,
    Timeline,
)
from .._tracking.accesses import completion
from .._tracking.index import SAMPLE
from .._verdicts.policy import advise_on_pageable_copy, is_enough, judge
from . import captures, early_reads, ordering
from .interrupts import is_interrupt
from .ordering import Arguments

Result = TypeVar("Result")

_session: Final = session
_tracker: Final = session.tracker
_is_exempt: Final[Callable[[], bool]] = session.is_exempt.get
_capturing: Final = captures.active

session.connect(partial(judge, can_refuse=False), debug_mode)


def host_action(noun: str = "the host", kind: ActionKind = ActionKind.HOST_ACCESS) -> Action:
    return Action(noun, here(), None, Hold.NONE, _is_exempt(), kind=kind)


def replay_action(timeline: Timeline) -> Action:
    return Action("a graph", here(), timeline, Hold.STREAM, _is_exempt())


def perform(
    action: Action, accesses: list[Access], call: Callable[..., Result], arguments: Arguments = ()
) -> Result:
    observer, timeline = _session.observer, action.timeline
    if observer is not None:
        observer.report()
        call, arguments = observer.excused, (partial(call, *arguments),)
    capture = None
    if timeline is not None:
        capture = captures.of_stream(timeline) if _capturing else None
        if timeline.may_be_captured and not capture and captures.is_captured_elsewhere(timeline):
            return call(*arguments)
    if action.exempt:
        _session.coverage.exempt_operations += 1
    _session.count(
        not action.exempt and (len(accesses) > 0 or action.batch is not None),
        timeline is not None and observer is None and _is_on_the_host(accesses),
    )
    if capture is not None:
        return capture.add(action, accesses, partial(call, *arguments))
    is_queued, action.thread = action.completion is Completion.QUEUED, get_ident()
    try:
        if hazards := _tracker.begin(action, accesses):
            accesses = _judged(action, accesses, hazards)
            _tracker.begin(action, accesses, regardless=True)
        if observer is not None:
            observer.prepare(action, accesses)
        result = call(*arguments)
        _tracker.commit(action, accesses)
    except BaseException as error:
        # Python runs a signal handler once the driver has returned, or else before it is called.
        # So work that a handler's exception cuts short counts as queued, and gives no order.
        if not is_interrupt(error):
            _tracker.abandon(action)
            if not is_queued:
                ordering.note_failed_wait()
        elif _tracker.is_underway(action):
            action.completion = Completion.QUEUED
            _tracker.commit(action, accesses)
        raise
    if observer is not None and not is_queued:
        observer.report()
    return result


def check_host(action: Action, accesses: list[Access]) -> None:
    """For accesses that call no driver, and are over at once."""
    if hazards := _tracker.check(action, accesses, is_complete=False):
        _judged(action, accesses, hazards)
        if _session.observer is not None:
            _session.observer.overlook(_tracker.check(action, accesses) or [])


def _judged(action: Action, accesses: list[Access], hazards: list[Hazard]) -> list[Access]:
    """Judge an action, given a sample of its hazards. Returns its accesses, perhaps narrowed.

    A launch that has a part in them is narrowed for good, so that it raises less suspicion.
    """
    if len(hazards) >= SAMPLE:
        if is_enough(hazards):
            judge(hazards)
            return accesses
        hazards = _tracker.check(action, accesses) or []
    while not action.exempt:
        earlier = [each.first for each in hazards if each.first.is_rough]
        ours = {each.second for each in hazards if each.second.is_rough}
        if not (earlier or ours):
            break
        for access in earlier:
            if access.is_rough:
                access.is_rough = False
                _tracker.narrow(access, narrowed(access))
        accesses = [
            part for each in accesses for part in (narrowed(each) if each in ours else [each])
        ]
        hazards = _tracker.check(action, accesses) or []
    if hazards:
        judge(hazards)
    return accesses


def transfer(
    timeline: Timeline,
    destination: Operand,
    source: Operand | None,
    is_async: bool,
    call: Callable[..., Result],
    arguments: Arguments = (),
    is_typed: bool = False,
) -> Result:
    """A copy, or with no source a memset. The driver ignores an empty one, and so do we."""
    size = destination.region.end - destination.region.start
    if not size:
        return call(*arguments)
    hold = Hold.NONE if not is_async else Hold.STREAM if source is None else Hold.COPY
    outcome = completion(None if source is None else source.place, destination.place, is_async)
    action = Action(_noun(source, destination), here(), timeline, hold, _is_exempt(), outcome)
    accesses: list[Access] = []
    _add_access(accesses, action, destination, Mode.WRITE)
    if source is not None:
        _add_access(accesses, action, source, Mode.READ)
        if timeline.is_default:
            action.joins = _other_context(timeline, source) + _other_context(timeline, destination)
        if source.place is Place.PAGEABLE or destination.place is Place.PAGEABLE:
            captures.refuse_stream(timeline, "copy to or from pageable memory in a captured stream")
            if is_async and not is_typed:
                advise_on_pageable_copy(action, size)
        elif is_async and not is_typed and may_read_early(timeline, destination, source):
            early_reads.warn(action, source)
    return perform(action, accesses, call, arguments)


def may_read_early(timeline: Timeline, destination: Operand, source: Operand) -> bool:
    """Could the driver read this upload's source ahead of the default stream's rules?"""
    return (
        timeline.meets_the_default_rules()
        and source.place is Place.PAGE_LOCKED
        and destination.place is Place.DEVICE
        and source.region.end - source.region.start <= early_reads.MAX_SIZE
    )


def launch(
    noun: str,
    timeline: Timeline,
    uses: list[tuple[Operand, Mode]],
    call: Callable[..., Result],
    footprint: Footprint | None = None,
    arguments: Arguments = (),
) -> Result:
    """A kernel, or other work that is queued and no more. `uses` are what is declared."""
    hold = Hold.NONE if timeline.is_default else Hold.STREAM
    action = Action(noun, here(), timeline, hold, _is_exempt())
    accesses: list[Access] = []
    for operand, mode in uses:
        _add_access(accesses, action, operand, mode)
    if footprint is not None:
        profile, inferred = footprint.profile, footprint.accesses(action)
        action.kind, action.may_signal = ActionKind.KERNEL_LAUNCH, profile.may_signal
        if footprint.unknown_addresses:
            _session.coverage.unknown_addresses += footprint.unknown_addresses
        if inferred and profile.problem is not None:
            _session.coverage.unchecked_launches += 1
            profile.note_unchecked()
        for access in accesses:
            inferred += DeclaredFootprint(footprint, access).accesses_like(access)
        accesses = inferred
    return perform(action, accesses, call, arguments)


def replay(batch: Batch, timeline: Timeline, call: Callable[[], None]) -> None:
    action = replay_action(timeline)
    action.batch = batch
    perform(action, [], call)


def free(action: Action, allocation: Allocation, region: Region, call: Callable[[], None]) -> None:
    """An explicit free. It is for `call` to tell the tracker what became of the memory."""
    captures.refuse_free(allocation)
    action.completion = Completion.FINISHED
    perform(action, [Access(action, allocation, region, Mode.FREE)], call)


def host_read(operand: Operand) -> None:
    action = host_action()
    accesses: list[Access] = []
    _add_access(accesses, action, operand, Mode.READ)
    check_host(action, accesses)


def _add_access(accesses: list[Access], action: Action, operand: Operand, mode: Mode) -> None:
    allocation, region = operand.allocation, operand.region
    if allocation is not None and region.start < region.end:
        accesses.append(Access(action, allocation, region, mode))
    elif allocation is None and operand.place is not Place.PAGEABLE:
        _session.coverage.unknown_addresses += 1


def _is_on_the_host(accesses: list[Access]) -> bool:
    for access in accesses:  # noqa: SIM110, since a generator is slow where this is not compiled
        if access.allocation.place is not Place.DEVICE:
            return True
    return False


def _other_context(timeline: Timeline, end: Operand) -> tuple[Context, ...]:
    """A copy in the default stream acts in that of its device memory's context too (measured)."""
    if end.allocation is None or end.place is not Place.DEVICE:
        return ()
    owner = end.allocation.context
    return () if owner is None or owner is timeline.context else (owner,)


def _noun(source: Operand | None, destination: Operand) -> str:
    if source is None:
        return "a memset"
    if (source.place is Place.DEVICE) == (destination.place is Place.DEVICE):
        return "a copy"
    return "an upload" if destination.place is Place.DEVICE else "a download"
