"""Check, call the driver, commit. The typed API and the hooks both go through here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from threading import get_ident
from typing import TypeVar

from ..effects import completion
from ..tracking import (
    Access,
    Action,
    Allocation,
    Batch,
    Completion,
    Context,
    Hold,
    Mode,
    Place,
    Region,
    Timeline,
)
from . import captures, early_reads, ordering, settings, shortcuts
from .debug import watch
from .declared_footprints import declared_footprint
from .footprints import Footprint
from .interrupts import is_interrupt
from .operands import Operand
from .policy import advise_on_pageable_copy, coverage, judge, tracker
from .shortcuts import Wish, exempt
from .sites import here

Result = TypeVar("Result")


@contextmanager
def unchecked() -> Iterator[None]:
    """Report no hazard that has an access in this block. Waits in it still count.

    It covers the current thread or asyncio task only.
    """
    token = exempt.set(True)
    try:
        with watch.exempt() if settings.debug else nullcontext():
            yield
    finally:
        exempt.reset(token)


def host_action(noun: str = "the host", timeline: Timeline | None = None) -> Action:
    return Action(noun, here(), timeline, exempt=exempt.get())


def perform(
    action: Action,
    accesses: Sequence[Access],
    outcome: Completion,
    call: Callable[[], Result],
    wish: Wish | None = None,
) -> Result:
    debug = settings.debug
    if debug:
        watch.report()
        call = partial(watch.excused, call)
    timeline = action.timeline
    capture = captures.of_stream(timeline) if captures.active and timeline else None
    if timeline and not capture and captures.is_captured_elsewhere(timeline):
        return call()
    if action.exempt:
        coverage.exempt_operations += 1
    elif accesses or action.batch:
        coverage.operations += 1
    if timeline and not debug:
        coverage.host_transfers += shortcuts.is_on_the_host(accesses)
    if capture:
        return capture.add(action, accesses, call)
    is_queued = outcome is Completion.QUEUED
    action.thread, action.blocks = get_ident(), outcome is Completion.FINISHED
    try:
        acquitted: Collection[Action] = ()
        if hazards := tracker.begin(action, accesses):
            if judge(hazards):  # let through this time, but another line or policy may not be
                wish = None
            else:
                acquitted = {hazard.first.action for hazard in hazards}
            accesses = _narrowed(accesses)
            tracker.begin(action, accesses, regardless=True)
        if debug:
            watch.prepare(action, accesses)
        shortcut = shortcuts.grant(wish, action, accesses) if wish and is_queued else None
        result = call()
        tracker.commit(action, accesses, outcome, shortcut, acquitted)
    except BaseException as error:
        # Python runs a signal handler once the driver has returned, or else before it is called.
        # So work that a handler's exception cuts short counts as queued, and gives no order.
        if not is_interrupt(error):
            tracker.abandon(action)
            if not is_queued:
                ordering.note_failed_wait()
        elif tracker.is_underway(action):
            tracker.commit(action, accesses, Completion.QUEUED)
        raise
    if debug and not is_queued:
        watch.report()
    return result


def transfer(
    timeline: Timeline,
    destination: Operand,
    source: Operand | None,
    is_async: bool,
    call: Callable[[], Result],
    wish: Wish | None = None,
    is_typed: bool = False,
) -> Result:
    """A copy, or with no source a memset. The driver ignores an empty one, and so do we."""
    size = destination.region.end - destination.region.start
    if not size:
        return call()
    hold = Hold.NONE if not is_async else Hold.COPY if source else Hold.STREAM
    action = Action(_noun(source, destination), here(), timeline, hold, exempt.get())
    uses = [(destination, Mode.WRITE)]
    if source:
        uses.append((source, Mode.READ))
        if timeline.is_default:
            action.joins = tuple(_other_contexts(timeline, source, destination))
    outcome = completion(source.place if source else None, destination.place, is_async)
    if source and Place.PAGEABLE in (source.place, destination.place):
        captures.refuse_stream(timeline, "copy to or from pageable memory in a captured stream")
        if is_async and not is_typed:
            advise_on_pageable_copy(action, size)
    if (
        source
        and is_async
        and not is_typed
        and early_reads.is_possible(timeline, destination, source)
    ):
        early_reads.warn(action, source)
        if wish:
            wish.is_early = True
    accesses = _accesses(action, uses)
    return perform(action, accesses, outcome, call, wish if len(accesses) == len(uses) else None)


def launch(
    noun: str,
    timeline: Timeline,
    uses: Sequence[tuple[Operand, Mode]],
    call: Callable[[], Result],
    footprint: Footprint | None = None,
    wish: Wish | None = None,
) -> Result:
    """A kernel, or other work that is queued and no more. `uses` are what is declared."""
    hold = Hold.NONE if timeline.is_default else Hold.STREAM
    action = Action(noun, here(), timeline, hold, exempt.get())
    accesses = _accesses(action, uses)
    wish = wish if len(accesses) == len(uses) else None
    if footprint:
        for access in accesses:
            access.footprint = declared_footprint(footprint, access.region, access.mode)
        coverage.unknown_addresses += footprint.unknown_addresses
        allocations = footprint.allocations()
        inferred = [
            Access(action, allocation, allocation.region, Mode.UPDATE, footprint=footprint)
            for allocation in allocations
            if allocation
        ]
        accesses += _narrowed(inferred)
        if inferred and footprint.profile.problem:
            coverage.unchecked_launches += 1
            footprint.profile.note_unchecked()
            wish = wish and replace(wish, is_unchecked=True)
        if None in allocations:  # another library's memory, which may be ours next time
            wish = None
    return perform(action, accesses, Completion.QUEUED, call, wish)


def replay(batch: Batch, timeline: Timeline, call: Callable[[], None]) -> None:
    action = Action("a graph", here(), timeline, Hold.STREAM, exempt.get(), batch=batch)
    perform(action, (), Completion.QUEUED, call)


def free(action: Action, allocation: Allocation, region: Region, call: Callable[[], None]) -> None:
    """An explicit free. It is for `call` to tell the tracker what became of the memory."""
    captures.refuse_free(allocation)
    perform(action, [Access(action, allocation, region, Mode.FREE)], Completion.FINISHED, call)


def host_read(operand: Operand) -> None:
    action = host_action()
    if hazards := tracker.check(action, _accesses(action, [(operand, Mode.READ)])):
        judge(hazards)


def _accesses(action: Action, uses: Iterable[tuple[Operand, Mode]]) -> list[Access]:
    accesses = []
    for (allocation, region, place), mode in uses:
        if allocation is None:
            coverage.unknown_addresses += place is not Place.PAGEABLE
        elif region.start < region.end:
            accesses.append(Access(action, allocation, region, mode))
    return accesses


def _narrowed(accesses: Iterable[Access]) -> list[Access]:
    """Shrink a launch's accesses to its bounds, where known, so that they raise less suspicion."""
    narrowed = []
    for access in accesses:
        footprint, hulls = access.footprint, None
        if isinstance(footprint, Footprint) and access.mode is Mode.UPDATE:
            hulls = footprint.hulls(access.allocation.region)
        if hulls is None:
            narrowed.append(access)
        else:
            narrowed += (replace(access, region=region, mode=mode) for region, mode in hulls)
    return narrowed


def _other_contexts(timeline: Timeline, *ends: Operand) -> list[Context]:
    """A copy in the default stream acts in that of its device memory's context too (measured)."""
    owners = (
        end.allocation.context for end in ends if end.allocation and end.place is Place.DEVICE
    )
    return [owner for owner in owners if owner and owner is not timeline.context]


def _noun(source: Operand | None, destination: Operand) -> str:
    if source is None:
        return "a memset"
    if (source.place is Place.DEVICE) == (destination.place is Place.DEVICE):
        return "a copy"
    return "an upload" if destination.place is Place.DEVICE else "a download"
