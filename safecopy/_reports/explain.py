"""Turns a hazard into a report: what happened, to what, why no wait covered it, and the fix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .._tracking import (
    Access,
    ActionKind,
    CallSite,
    Certainty,
    DoubtKind,
    Hazard,
    HazardKind,
    MemorySpace,
    Mode,
    Region,
    Wait,
)
from . import fixes
from .model import PAGEABLE_COPY, Report, ReportedAccess
from .names import Names
from .sources import Location

# As a present, a past and a continuous form.
VERBS = {
    Mode.READ: ("reads", "read", "reading"),
    Mode.WRITE: ("writes", "wrote", "writing"),
    Mode.UPDATE: ("reads and writes", "updated", "updating"),
    Mode.ATOMIC: ("atomically updates", "atomically updated", "atomically updating"),
    Mode.FREE: ("frees", "freed", "freeing"),
}
_MEMORY_NAMES = {
    MemorySpace.DEVICE: "device memory",
    MemorySpace.PAGE_LOCKED: "page-locked",
    MemorySpace.MANAGED: "managed memory",
    MemorySpace.PAGEABLE: "pageable",
}


def explain(
    hazards: Sequence[Hazard], names: Names, waits: Sequence[Wait], libraries: Sequence[str]
) -> Report:
    """Report the first of one action's hazards, with a fix that clears them all.

    `libraries` are the other CUDA libraries that are loaded.
    """
    hazard = hazards[0]
    first, second = hazard.first, hazard.second
    actor, did = second.origin.noun, VERBS[second.mode][1]
    if hazard.certainty is Certainty.POSSIBLE:
        did = f"may have {did.replace('wrote', 'written')}"
    buffer = names.buffer(second.allocation)
    notes = [_describe(second, names)]
    notes += _on_graphs(hazard)
    notes += filter(None, [fixes.HOW_CAUGHT.get(second.origin.kind)])
    here = f"line {Location.of(second.action.site).line}"

    if hazard.kind is HazardKind.OUT_OF_BOUNDS:
        whole = second.allocation.region
        message = f"{actor} {did} {second.region.end - whole.end} bytes past the end of {buffer}"
        fix = (
            f"keep {here} within the first {whole.end - whole.start} bytes, "
            f"or allocate {second.region.end - whole.start}."
        )
    elif hazard.kind is HazardKind.USE_AFTER_FREE:
        collected = first.action.kind is ActionKind.GARBAGE_COLLECTION
        message = f"{actor} {did} {buffer} after it was {'collected' if collected else 'freed'}"
        fix = (
            f"keep a reference to the allocation until after {here}; an address does not count."
            if collected
            else f"free it only after {here} and the work queued there."
        )
    else:
        doing = VERBS[first.mode][2]
        message = f"{actor} {did} {buffer} while {first.origin.noun} was still {doing} it"
        if first.allocation is not second.allocation and first.allocation.freed:
            notes.append("A pool handed this block out again while its last owner's work ran on.")
        if hazard.certainty is Certainty.ADVISORY:
            notes.append("Today's driver waits before it frees, but CUDA does not promise that.")
        if hazard.doubt and hazard.doubt.kind is DoubtKind.EARLY_READ:
            notes.append(hazard.doubt.reason)
            fix = fixes.wait_on_the_host(hazard, names)
        else:
            near_miss = fixes.near_miss(hazard, fixes.leading_up_to(hazard, waits))
            notes += fixes.notes(hazard, near_miss, names, libraries)
            fix = fixes.fix(hazards, near_miss, names)

    if hazard.doubt and hazard.doubt.kind is not DoubtKind.EARLY_READ:
        notes += fixes.on_doubt(hazard.doubt, names)
    earlier = _side(first, names, "allocates" if hazard.kind is HazardKind.OUT_OF_BOUNDS else None)
    kind, certainty = hazard.kind.value, hazard.certainty.value
    later, stack = _side(second, names), stack_of(second.allocation.created)
    return Report(kind, certainty, message, earlier, later, tuple(notes), fix, stack)


def explain_pageable_copy(noun: str, site: CallSite | None, size: int) -> Report:
    location = Location.of(site)
    side = ReportedAccess(
        location.file, location.line, _source(location), f"copies {size} bytes", ""
    )
    return Report(
        PAGEABLE_COPY,
        Certainty.ADVISORY.value,
        f"{noun} was queued as async, but its host memory is pageable",
        side,
        side,
        ("It cannot overlap other work, and CUDA does not promise when the array is free again.",),
        "allocate the array with pagelocked_empty, and synchronize before you touch it.",
    )


def _describe(access: Access, names: Names) -> str:
    allocation = access.allocation
    contents = allocation.contents or f"{allocation.region.width} bytes"
    facts = f"{contents}, {_MEMORY_NAMES[allocation.space]}"
    if allocation not in names.of:
        return f"That buffer is {facts}."
    origin = f", allocated at {Location.of(allocation.created)}" if allocation.created else ""
    return fixes.sentence(f"{names.buffer(allocation)} is {facts}{origin}")


def _on_graphs(hazard: Hazard) -> Iterator[str]:
    if hazard.second.captured is hazard.second.action:
        yield "A graph is being captured, and this would happen at every replay."
        return
    origin = Location.of(hazard.second.action.site)
    for access in (hazard.first, hazard.second):
        if access.captured:
            captured, replayed = (
                Location.of(each.site).seen_from(origin)
                for each in (access.captured, access.action)
            )
            yield f"The work of {captured} was captured in a graph, which {replayed} replays."


def _side(access: Access, names: Names, verb: str | None = None) -> ReportedAccess:
    location, stream = Location.of(access.origin.site), access.action.stream
    extent = _extent(access.region, access.allocation.region.start)
    what = f"{verb or VERBS[access.mode][0]} {extent}"
    where = f"on {names.stream(stream)}" if stream else "on the host"
    return ReportedAccess(
        location.file, location.line, _source(location), what, where, stack_of(access.origin.site)
    )


def stack_of(site: CallSite | None) -> tuple[str, ...]:
    if site is None or site.callers is None:
        return ()
    frames = ((Location.of(each), each.code.co_name) for each in (site, *site.callers))
    ours = ((place, name) for place, name in frames if place.file != "<frozen runpy>")
    return tuple(f"{place}, in {name}: {_source(place)}".rstrip(": ") for place, name in ours)


def _source(location: Location) -> str:
    lines = location.statement()
    joined = " ".join(line.strip() for line in lines)
    return joined.replace("( ", "(").replace(" )", ")") if len(lines) > 1 else joined


def _extent(region: Region, base: int) -> str:
    extent = f"bytes {region.start - base}-{region.end - base}"
    if region.steps:
        rows = " x ".join(str(count) for _, count in reversed(region.steps))
        extent += f" in {rows} runs of {region.width}"
    return extent
