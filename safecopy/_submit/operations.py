"""Checks copies, memsets, launches and frees, and passes them to the driver.

The typed API and the hooks both call `transfer`, `launch`, `replay` and `free`. Each of those
describes its call as an `Action` with a list of `Access` objects, and hands them to `submit`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import Final, TypeVar

from .._kernels import overruns
from .._kernels.footprints import DeclaredFootprint, Footprint, narrow_logged, narrowed
from .._observers import guard_control, sample_counts, sampling
from .._session.operands import Operand
from .._session.sites import here
from .._session.state import session
from .._tracking import (
    Access,
    Action,
    ActionKind,
    Allocation,
    Completion,
    FreeCheck,
    Hazard,
    MemorySpace,
    Mode,
    Region,
    StreamState,
)
from .._tracking.accesses import completion, other_contexts, transfer_noun
from .._tracking.index import SAMPLE
from .._verdicts.policy import advise_on_pageable_copy, is_sample_sufficient, judge
from . import captures, early_reads, ordering, stored_pointers
from .indirect_launches import IndirectLaunch
from .interrupts import is_interrupt
from .ordering import Arguments
from .replays import CapturedWork

Result = TypeVar("Result")

# Compiled code reads a `Final` name without a lookup.
_session: Final = session
_tracker: Final = session.tracker
_is_unchecked: Final[Callable[[], bool]] = session.is_unchecked.get
_capturing: Final = captures.active
_note_transfer: Final = stored_pointers.note_transfer

# The session is in a lower layer, so it cannot import these two itself.
session.connect(partial(judge, can_refuse=False), guard_control)


def host_action(noun: str = "the host", kind: ActionKind = ActionKind.HOST_ACCESS) -> Action:
    """Return an action for something that the host does itself, at the program's current line."""
    return Action(noun, here(), None, FreeCheck.NONE, _is_unchecked(), kind=kind)


def replay_action(stream: StreamState) -> Action:
    return Action("a graph", here(), stream, FreeCheck.STREAM, _is_unchecked())


def submit(
    action: Action, accesses: list[Access], call: Callable[..., Result], arguments: Arguments = ()
) -> Result:
    """Check an action for hazards, make its driver call, and record the action in the tracker.

    Every copy, memset, launch, graph replay and explicit free takes these three steps:

    1. Check. `Tracker.begin` compares the action's accesses with the earlier accesses that are
       still in flight and that the action is not ordered after. If a hazard raises, it does so
       here, before the driver has been called, so nothing has been queued, written or freed.
    2. Call. `call(*arguments)` makes the real driver call. No lock is held, so a blocking call does
       not stall other threads. They can already see the action, and conflict with it.
    3. Commit. `Tracker.commit` records what the call did. Queued accesses are in flight until the
       host waits for them. A blocking call also counts as a wait for the work before it.

    If the check or the call fails, the action is abandoned, and later checks do not see it. Work in
    a stream that is being captured into a graph does not run yet, so it takes a different path.

    Args:
        action: The call as the tracker sees it: its stream, its call site, and whether it blocks.
        accesses: The regions of memory that the call reads, writes or frees.
        call: The function that calls the driver.
        arguments: The arguments for `call`.

    Returns:
        The result of `call`.

    Raises:
        HazardError: The action has a definite hazard, and the `on_hazard` setting is "raise". It
            may also be for an earlier access that a page guard or CUPTI has only just detected.
    """
    _session.report_observed()
    stream = action.stream
    capture = None
    if stream is not None:
        capture = captures.of_stream(stream) if _capturing else None
        if stream.may_be_captured and not capture and captures.is_captured_elsewhere(stream):
            # The work goes into another library's graph, whose launches safecopy cannot see.
            return call(*arguments)
    # Count the operation for the summary of what was and was not checked.
    if action.is_unchecked:
        _session.coverage.exempt_operations += 1
    is_checked = not action.is_unchecked and (len(accesses) > 0 or action.graph is not None)
    is_queued, action.thread = action.completion is Completion.QUEUED, get_ident()
    # Outside debug mode, only a sample of the work that leaves host memory in flight is guarded.
    on_host = None
    if is_checked and is_queued and capture is None and not _session.is_debug:
        on_host = _host_allocation(accesses if action.graph is None else action.graph.summaries)
    _session.count(is_checked, on_host is not None)
    if capture is not None:
        # The work goes into a `Graph`. It is checked only against the rest of that graph.
        return capture.add(action, accesses, partial(call, *arguments))
    try:
        # Step 1: check. If there are hazards, `begin` does not register the action.
        if hazards := _tracker.begin(action, accesses):
            accesses = _handle_hazards(action, accesses, hazards)
            # Nothing was raised: each hazard was dismissed, suppressed or issued as a warning.
            _tracker.begin(action, accesses, despite_hazards=True)
        # Step 2: call the driver. Another thread may have set a guard before the action was begun,
        # but none sets one on its memory from now on.
        if (observer := _session.observer) is None:
            result = call(*arguments)
        else:
            observer.prepare(action, accesses)
            # The driver may touch guarded pages, which must not count as host accesses.
            result = observer.call_unguarded(partial(call, *arguments))
        # Step 3: commit.
        _tracker.commit(action, accesses)
    except BaseException as error:
        if not is_interrupt(error):
            # The action was refused, or the driver call failed.
            _tracker.abandon(action)
            if not is_queued:
                ordering.note_failed_wait()
        elif _tracker.is_submitting(action):
            # A signal handler raised, as on Ctrl-C. Python runs a handler either before the driver
            # is called or after it has returned, and there is no telling which. So assume that the
            # work was queued, and that the call did not wait for anything.
            action.completion = Completion.QUEUED
            _tracker.commit(action, accesses)
        raise
    if observer is not None and not is_queued:
        # The call was also a wait, and a checksum detects a host write only at a wait.
        observer.report()
    if on_host is not None and sample_counts.is_chosen(action.site, on_host):
        sampling.guard(action, accesses)
    return result


def check_host(action: Action, accesses: list[Access]) -> None:
    """Check reads and writes by the host. They finish at once, so there is nothing to commit."""
    if hazards := _tracker.check(action, accesses, is_complete=False):
        if _session.cupti is not None:
            _session.cupti.report()  # those hazards came first
        _handle_hazards(action, accesses, hazards)
        if _session.observer is not None:
            # The access goes ahead. Keep the page guards from reporting its hazards again.
            _session.observer.mark_reported(_tracker.check(action, accesses) or [])


def _handle_hazards(action: Action, accesses: list[Access], hazards: list[Hazard]) -> list[Access]:
    """Raise, warn of or dismiss an action's hazards, and return the accesses to commit.

    `hazards` comes from a quick search, which stops after `SAMPLE` conflicts with any one line.

    A kernel launch starts out with conservative accesses, which may cover whole allocations. Any
    such access that is part of a hazard is narrowed to the bytes that the kernel can touch, and the
    check is repeated. The narrower accesses replace the old ones permanently, so the same false
    conflict does not come up again.
    """
    # The search may have stopped early. Do a full search, unless that cannot change the outcome.
    if len(hazards) >= SAMPLE:
        if is_sample_sufficient(hazards):
            judge(hazards)
            return accesses
        hazards = _tracker.check(action, accesses) or []
    while not action.is_unchecked:
        earlier = [each.first for each in hazards if each.first.can_be_narrowed]
        current = {each.second for each in hazards if each.second.can_be_narrowed}
        if not (earlier or current):
            break
        for access in earlier:
            narrow_logged(access)
        accesses = [
            part for each in accesses for part in (narrowed(each) if each in current else [each])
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
    """Submit a copy, or a memset if `source` is None.

    `is_typed` is true for the typed API, which deals with pageable memory and early reads itself,
    and so needs no warning of either.
    """
    size = destination.region.end - destination.region.start
    if not size:  # the driver ignores an empty transfer, so there is nothing to check
        return call(*arguments)
    free_check = (
        FreeCheck.NONE if not is_async else FreeCheck.STREAM if source is None else FreeCheck.COPY
    )
    source_space = None if source is None else source.space
    noun = transfer_noun(source_space, destination.space)
    outcome = completion(source_space, destination.space, is_async)
    action = Action(noun, here(), stream, free_check, _is_unchecked(), outcome)
    accesses: list[Access] = []
    _add_access(accesses, action, destination, Mode.WRITE)
    if source is not None:
        _add_access(accesses, action, source, Mode.READ)
        if stream.is_default:
            action.other_contexts = other_contexts(stream, source.allocation) + other_contexts(
                stream, destination.allocation
            )
        if source.space is MemorySpace.PAGEABLE or destination.space is MemorySpace.PAGEABLE:
            captures.refuse_stream(stream, "copy to or from pageable memory in a captured stream")
            if is_async and not is_typed:
                advise_on_pageable_copy(action, size)
            if is_async and _tracker.advisor is not None:
                call = _tracker.advisor.pageable_copy(action, call)
        elif is_async and not is_typed and may_read_early(stream, destination, source):
            early_reads.warn(action, source)
    result = submit(action, accesses, call, arguments)
    if destination.space is MemorySpace.DEVICE or destination.space is MemorySpace.MANAGED:
        if _capturing and (captured := captures.captured_call(action)):
            captured.transfer = destination, source
        else:
            _note_transfer(destination, source)
    return result


def may_read_early(stream: StreamState, destination: Operand, source: Operand) -> bool:
    """Is this an upload whose source the driver could read too early? See `early_reads`."""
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
    """Submit a kernel launch, or work that another library queues.

    `noun` names the work in reports. `uses` lists the declared accesses. For a kernel, `footprint`
    gives the accesses of the undeclared arguments, and narrows the declared ones to the bytes that
    the PTX shows.
    """
    free_check = FreeCheck.NONE if stream.is_default else FreeCheck.STREAM
    action = Action(noun, here(), stream, free_check, _is_unchecked())
    accesses: list[Access] = []
    for operand, mode in uses:
        _add_access(accesses, action, operand, mode)
    if _tracker.advisor is not None:
        _tracker.advisor.before_launch(action, footprint)
    if footprint is not None:
        kernel_info, inferred = footprint.kernel_info, footprint.accesses(action)
        action.kind, action.may_signal = ActionKind.KERNEL_LAUNCH, kernel_info.may_signal
        if footprint.unknown_addresses:
            _session.coverage.unknown_addresses += footprint.unknown_addresses
        if inferred and kernel_info.problem is not None:  # the kernel could not be analysed
            _session.coverage.unchecked_launches += 1
            kernel_info.note_unchecked()
        for access in accesses:
            inferred += DeclaredFootprint(footprint, access).declared_accesses(access)
        accesses = inferred
        if footprint.suspicions and (hazards := overruns.hazards(footprint, action)):
            judge(hazards)
        indirect: IndirectLaunch | None = None
        if _session.backend_in_use == "sim" and not action.is_unchecked:
            from . import recordings  # it imports the simulator

            indirect = recordings.recorder_for(footprint, arguments)
        if indirect is None and (kernel := kernel_info.cached_analysis) and kernel.wild:
            indirect = IndirectLaunch(footprint)
        if indirect is not None:
            return _launch_indirect(action, stream, accesses, indirect, partial(call, *arguments))
    return submit(action, accesses, call, arguments)


def _launch_indirect(
    action: Action,
    stream: StreamState,
    accesses: list[Access],
    indirect: IndirectLaunch,
    call: Callable[[], Result],
) -> Result:
    """Submit a launch that has further accesses. In a graph, they are added at each replay."""
    if _capturing and (capture := captures.of_stream(stream)) is not None:
        result = submit(action, accesses, call)
        capture.calls[action].launch = indirect
        return result
    if indirect.footprint.is_recorded:
        call = _run_recorded(action, accesses, [indirect], call)
    return submit(action, indirect.accesses(action, accesses), call)


def replay(work: CapturedWork, stream: StreamState, call: Callable[[], None]) -> None:
    """Submit one replay of a captured graph."""
    action = replay_action(stream)
    if work.recorded_launches:
        action.graph = work.certain()
        call = _run_recorded(action, [], work.recorded_launches, call)
    action.graph = work.next_replay()
    submit(action, [], call)


def _run_recorded(
    action: Action,
    accesses: list[Access],
    launches: list[IndirectLaunch],
    call: Callable[[], Result],
) -> Callable[[], Result]:
    """Have the simulator run the work now. Return what `submit` is to call in place of `call`."""
    from . import recordings

    result = recordings.run(action, accesses, launches, call)
    return lambda: result


def free(action: Action, allocation: Allocation, region: Region, call: Callable[[], None]) -> None:
    """Submit an explicit free. `call` must itself tell the tracker that the memory is freed."""
    captures.refuse_free(allocation)
    action.completion = Completion.FINISHED
    submit(action, [Access(action, allocation, region, Mode.FREE)], call)


def host_read(operand: Operand, kind: ActionKind = ActionKind.HOST_ACCESS) -> None:
    """Check a read of the operand by the host."""
    action = host_action("the host", kind)
    accesses: list[Access] = []
    _add_access(accesses, action, operand, Mode.READ)
    check_host(action, accesses)


def _add_access(accesses: list[Access], action: Action, operand: Operand, mode: Mode) -> None:
    """Append an access to the operand, unless the operand is empty or its memory is untracked."""
    allocation, region = operand.allocation, operand.region
    if allocation is not None and region.start < region.end:
        accesses.append(Access(action, allocation, region, mode))
    elif allocation is None and operand.space is not MemorySpace.PAGEABLE:
        _session.coverage.unknown_addresses += 1


def _host_allocation(accesses: list[Access]) -> Allocation | None:
    """Return the first of these accesses' allocations that the host can access, if any."""
    for access in accesses:
        if access.allocation.space is not MemorySpace.DEVICE:
            return access.allocation
    return None
