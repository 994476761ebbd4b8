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
    Completion,
    ContextState,
    FreeCheck,
    GraphAccesses,
    Hazard,
    MemorySpace,
    Mode,
    Region,
    StreamState,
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
_is_unchecked: Final[Callable[[], bool]] = session.is_unchecked.get
_capturing: Final = captures.active

session.connect(partial(judge, can_refuse=False), debug_mode)


def host_action(noun: str = "the host", kind: ActionKind = ActionKind.HOST_ACCESS) -> Action:
    return Action(noun, here(), None, FreeCheck.NONE, _is_unchecked(), kind=kind)


def replay_action(stream: StreamState) -> Action:
    return Action("a graph", here(), stream, FreeCheck.STREAM, _is_unchecked())


def submit(
    action: Action, accesses: list[Access], call: Callable[..., Result], arguments: Arguments = ()
) -> Result:
    observer, stream = _session.observer, action.stream
    if observer is not None:
        observer.report()
        call, arguments = observer.call_unguarded, (partial(call, *arguments),)
    capture = None
    if stream is not None:
        capture = captures.of_stream(stream) if _capturing else None
        if stream.may_be_captured and not capture and captures.is_captured_elsewhere(stream):
            return call(*arguments)
    if action.is_unchecked:
        _session.coverage.exempt_operations += 1
    _session.count(
        not action.is_unchecked and (len(accesses) > 0 or action.graph is not None),
        stream is not None and observer is None and _is_on_the_host(accesses),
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
        elif _tracker.is_submitting(action):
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
            _session.observer.mark_reported(_tracker.check(action, accesses) or [])


def _judged(action: Action, accesses: list[Access], hazards: list[Hazard]) -> list[Access]:
    """Judge an action, given a sample of its hazards. Returns its accesses, perhaps narrowed.

    A launch that has a part in them is narrowed for good, so that it raises less suspicion.
    """
    if len(hazards) >= SAMPLE:
        if is_enough(hazards):
            judge(hazards)
            return accesses
        hazards = _tracker.check(action, accesses) or []
    while not action.is_unchecked:
        earlier = [each.first for each in hazards if each.first.can_be_narrowed]
        ours = {each.second for each in hazards if each.second.can_be_narrowed}
        if not (earlier or ours):
            break
        for access in earlier:
            if access.can_be_narrowed:
                access.can_be_narrowed = False
                _tracker.narrow(access, narrowed(access))
        accesses = [
            part for each in accesses for part in (narrowed(each) if each in ours else [each])
        ]
        hazards = _tracker.check(action, accesses) or []
    if hazards:
        judge(hazards)
    return accesses


def transfer(
    stream: StreamState,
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
    free_check = (
        FreeCheck.NONE if not is_async else FreeCheck.STREAM if source is None else FreeCheck.COPY
    )
    outcome = completion(None if source is None else source.space, destination.space, is_async)
    action = Action(
        _noun(source, destination), here(), stream, free_check, _is_unchecked(), outcome
    )
    accesses: list[Access] = []
    _add_access(accesses, action, destination, Mode.WRITE)
    if source is not None:
        _add_access(accesses, action, source, Mode.READ)
        if stream.is_default:
            action.other_contexts = _other_context(stream, source) + _other_context(
                stream, destination
            )
        if source.space is MemorySpace.PAGEABLE or destination.space is MemorySpace.PAGEABLE:
            captures.refuse_stream(stream, "copy to or from pageable memory in a captured stream")
            if is_async and not is_typed:
                advise_on_pageable_copy(action, size)
        elif is_async and not is_typed and may_read_early(stream, destination, source):
            early_reads.warn(action, source)
    return submit(action, accesses, call, arguments)


def may_read_early(stream: StreamState, destination: Operand, source: Operand) -> bool:
    """Could the driver read this upload's source ahead of the default stream's rules?"""
    return (
        stream.needs_default_stream_order()
        and source.space is MemorySpace.PAGE_LOCKED
        and destination.space is MemorySpace.DEVICE
        and source.region.end - source.region.start <= early_reads.MAX_SIZE
    )


def launch(
    noun: str,
    stream: StreamState,
    uses: list[tuple[Operand, Mode]],
    call: Callable[..., Result],
    footprint: Footprint | None = None,
    arguments: Arguments = (),
) -> Result:
    """A kernel, or other work that is queued and no more. `uses` are what is declared."""
    free_check = FreeCheck.NONE if stream.is_default else FreeCheck.STREAM
    action = Action(noun, here(), stream, free_check, _is_unchecked())
    accesses: list[Access] = []
    for operand, mode in uses:
        _add_access(accesses, action, operand, mode)
    if footprint is not None:
        kernel_info, inferred = footprint.kernel_info, footprint.accesses(action)
        action.kind, action.may_signal = ActionKind.KERNEL_LAUNCH, kernel_info.may_signal
        if footprint.unknown_addresses:
            _session.coverage.unknown_addresses += footprint.unknown_addresses
        if inferred and kernel_info.problem is not None:
            _session.coverage.unchecked_launches += 1
            kernel_info.note_unchecked()
        for access in accesses:
            inferred += DeclaredFootprint(footprint, access).accesses_like(access)
        accesses = inferred
    return submit(action, accesses, call, arguments)


def replay(graph: GraphAccesses, stream: StreamState, call: Callable[[], None]) -> None:
    action = replay_action(stream)
    action.graph = graph
    submit(action, [], call)


def free(action: Action, allocation: Allocation, region: Region, call: Callable[[], None]) -> None:
    """An explicit free. It is for `call` to tell the tracker what became of the memory."""
    captures.refuse_free(allocation)
    action.completion = Completion.FINISHED
    submit(action, [Access(action, allocation, region, Mode.FREE)], call)


def host_read(operand: Operand) -> None:
    action = host_action()
    accesses: list[Access] = []
    _add_access(accesses, action, operand, Mode.READ)
    check_host(action, accesses)


def _add_access(accesses: list[Access], action: Action, operand: Operand, mode: Mode) -> None:
    allocation, region = operand.allocation, operand.region
    if allocation is not None and region.start < region.end:
        accesses.append(Access(action, allocation, region, mode))
    elif allocation is None and operand.space is not MemorySpace.PAGEABLE:
        _session.coverage.unknown_addresses += 1


def _is_on_the_host(accesses: list[Access]) -> bool:
    for access in accesses:  # noqa: SIM110, since a generator is slow where this is not compiled
        if access.allocation.space is not MemorySpace.DEVICE:
            return True
    return False


def _other_context(stream: StreamState, end: Operand) -> tuple[ContextState, ...]:
    """A copy in the default stream acts in that of its device memory's context too (measured)."""
    if end.allocation is None or end.space is not MemorySpace.DEVICE:
        return ()
    owner = end.allocation.context
    return () if owner is None or owner is stream.context else (owner,)


def _noun(source: Operand | None, destination: Operand) -> str:
    if source is None:
        return "a memset"
    if (source.space is MemorySpace.DEVICE) == (destination.space is MemorySpace.DEVICE):
        return "a copy"
    return "an upload" if destination.space is MemorySpace.DEVICE else "a download"
