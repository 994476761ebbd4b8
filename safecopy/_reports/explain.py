"""Turns a hazard into a `Report`: what happened, where, why no wait prevented it, and the fix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._tracking import (
    Access,
    Action,
    ActionKind,
    CallSite,
    Certainty,
    Completion,
    DoubtKind,
    Hazard,
    HazardKind,
    Mode,
    Region,
    Wait,
)
from .fixes import Fix, host_wait_fix, race_fix
from .model import PAGEABLE_COPY, Report, ReportedAccess, SourceLine
from .names import Names
from .near_misses import find_near_miss, lacks_hand_off, steps_before_second_access
from .notes import UnseenCalls, doubt_notes, free_notes, general_notes, ordering_notes
from .sources import Location


class VerbForms(NamedTuple):
    present: str
    past: str
    continuous: str


VERBS = {
    Mode.READ: VerbForms("reads", "read", "reading"),
    Mode.WRITE: VerbForms("writes", "wrote", "writing"),
    Mode.UPDATE: VerbForms("reads and writes", "updated", "updating"),
    Mode.ATOMIC: VerbForms("atomically updates", "atomically updated", "atomically updating"),
    Mode.FREE: VerbForms("frees", "freed", "freeing"),
}


class TemporaryCopy(NamedTuple):
    """An expression that copies a page-locked array into pageable memory."""

    text: str  # as in "pinned[rows]"
    array: str  # as in "pinned"
    cause: str  # what makes the copy, as in "`astype`"


def explain(
    hazards: Sequence[Hazard], names: Names, waits: Sequence[Wait], unseen: UnseenCalls | None
) -> tuple[Report, Fix]:
    """Return a report of the first of one action's hazards. A race's fix covers the others too.

    `waits` are the program's recent waits, oldest first. `unseen` is None if safecopy sees the
    calls of all other code.
    """
    hazard = hazards[0]
    first, second = hazard.first, hazard.second
    actor, did = second.origin.noun, VERBS[second.mode].past
    if hazard.certainty is Certainty.POSSIBLE:
        did = f"may have {did.replace('wrote', 'written')}"
    buffer = names.buffer(second.allocation)
    notes = list(general_notes(hazard, names))
    fix: Fix | str
    line = f"line {Location.of(second.action.site).line}"

    if hazard.kind is HazardKind.OUT_OF_BOUNDS:
        whole = second.allocation.region
        size, excess = whole.end - whole.start, second.region.end - whole.end
        if excess > 0:
            message = f"{actor} {did} {excess} bytes past the end of {buffer}"
            fix = f"keep {line} within the first {size} bytes, or allocate {size + excess}."
            if second.origin.kind is ActionKind.KERNEL_LAUNCH:
                fix += " A kernel whose grid is rounded up needs a test such as `if (i < n)`."
        else:
            shortfall = whole.start - second.region.start
            message = f"{actor} {did} {shortfall} bytes before the start of {buffer}"
            fix = f"keep {line} from using an index that is before the start."
    elif hazard.kind is HazardKind.USE_AFTER_FREE:
        collected = first.action.kind is ActionKind.GARBAGE_COLLECTION
        message = f"{actor} {did} {buffer} after it was {'collected' if collected else 'freed'}"
        fix = (
            f"keep a reference to the allocation until after {line}; "
            "holding only its address does not keep it alive."
            if collected
            else f"free it only after {line}, and after waiting for any work queued there."
        )
    elif download := hazard.overwritten_download():
        here = Location.of(second.action.site)
        own, other = (Location.of(each.site).seen_from(here) for each in (download, first.origin))
        had = "had" if hazard.certainty is Certainty.DEFINITE else "may have"
        overwriter = (
            "a later pass of that line" if own == other else f"{first.origin.noun} at {other}"
        )
        message = (
            f"{actor} {VERBS[second.mode].past} the result of the download at {own}, "
            f"but {overwriter} {had} overwritten it"
        )
        notes.append(_download_note(download))
        fix = (
            f"give the download at {own} a buffer of its own, "
            f"or finish with its result before {other}."
            if own != other
            else f"give each download at {own} a buffer of its own, "
            "or finish with its result before that line runs again."
        )
    else:
        doing = VERBS[first.mode].continuous
        message = f"{actor} {did} {buffer} while {first.origin.noun} was still {doing} it"
        if lacks_hand_off(hazard):
            message = (
                f"{actor} {VERBS[second.mode].past} {buffer}, but only another thread had waited "
                f"for {first.origin.noun} that was {doing} it"
            )
        notes += free_notes(hazard)
        if hazard.doubt and hazard.doubt.kind is DoubtKind.EARLY_READ:
            notes.append(hazard.doubt.reason)
            fix = host_wait_fix(hazard, names)
        else:
            near_miss = find_near_miss(hazard, steps_before_second_access(hazard, waits))
            notes += ordering_notes(hazard, near_miss, names, unseen)
            fix = race_fix(hazards, near_miss, names)

    if hazard.doubt and hazard.doubt.kind is not DoubtKind.EARLY_READ:
        notes += doubt_notes(hazard.doubt, names)
    first_verb = "allocates" if hazard.kind is HazardKind.OUT_OF_BOUNDS else None
    sides = _reported_access(first, names, first_verb), _reported_access(second, names)
    fix = Fix(fix) if isinstance(fix, str) else fix
    report = Report(
        kind=hazard.kind.value,
        certainty=hazard.certainty.value,
        message=message,
        first=sides[0],
        second=sides[1],
        notes=(*_helper_notes(*sides), *notes),
        fix=fix.text,
        allocation_stack=stack_of(second.allocation.created),
        edits=fix.edits,
    )
    return report, fix


def _download_note(download: Action) -> str:
    location = Location.of(download.site)
    statement = _one_line_statement(location)
    return f"The result belongs to the download at {location}{statement and f': `{statement}`'}."


def explain_pageable_copy(action: Action, size: int, temporary: TemporaryCopy | None) -> Report:
    """Return the advisory for an async copy of `size` bytes to or from pageable memory."""
    copy = _access_at(action.site, f"copies {size} bytes", "")
    message = f"{action.noun} was queued as async, but its host memory is pageable"
    notes = [
        "Such a copy cannot overlap other work, "
        "and CUDA does not promise when the array is safe to use again."
    ]
    fix = "allocate the array with pagelocked_empty, and synchronize before you touch it."
    if temporary:
        text, array, cause = temporary
        notes.insert(0, f"`{array}` is page-locked, but {cause} makes a copy of it, which is not.")
        fix = f"upload `{array}` or a slice of it, or put the data in a page-locked array first."
        if action.completion is Completion.FINISHED:  # the destination is the pageable end
            message = f"{action.noun} went into `{text}`, a copy, so its data never reach `{array}`"
            del notes[1]
            fix = (
                f"download into `{array}` or a slice of it. For scattered elements, download into "
                f"another page-locked array, wait, and then assign that to the part of `{array}`."
            )
    return Report(
        kind=PAGEABLE_COPY,
        certainty=Certainty.ADVISORY.value,
        message=message,
        first=copy,
        second=copy,
        notes=(*_helper_notes(copy), *notes),
        fix=fix,
    )


def _reported_access(access: Access, names: Names, verb: str | None = None) -> ReportedAccess:
    stream = access.action.stream
    extent = _describe_bytes(access.region, access.allocation.region.start)
    where = f"on {names.stream(stream)}" if stream else "on the host"
    return _access_at(access.origin.site, f"{verb or VERBS[access.mode].present} {extent}", where)


def _access_at(site: CallSite | None, access: str, where: str) -> ReportedAccess:
    location = Location.of(site)
    helper = location.helper
    return ReportedAccess(
        file=location.file,
        line=location.line,
        source=_one_line_statement(location),
        access=access,
        where=where,
        stack=stack_of(site),
        helper=SourceLine(helper.file, helper.line, _one_line_statement(helper))
        if helper
        else None,
    )


def _helper_notes(*sides: ReportedAccess) -> list[str]:
    """Return a note for each access that a library made, with the library's line."""
    titles = ("The first access", "The second access") if len(sides) > 1 else ("The copy",)
    return [
        f"{title} is made in a library, at {Location(helper.file, helper.line)}"
        + (f": `{helper.source}`." if helper.source else ".")
        for title, side in zip(titles, sides, strict=True)
        if (helper := side.helper)
    ]


def stack_of(site: CallSite | None) -> tuple[str, ...]:
    """Return a line of text for each frame, innermost first. Only debug mode records frames."""
    site = site and (site.helper or site)
    if site is None or site.callers is None:
        return ()
    frames = ((Location.of(each), each.code.co_name) for each in (site, *site.callers))
    return tuple(
        f"{place}, in {name}: {_one_line_statement(place)}".rstrip(": ")
        for place, name in frames
        if place.file != "<frozen runpy>"
    )


def _one_line_statement(location: Location) -> str:
    lines = location.statement()
    joined = " ".join(line.strip() for line in lines)
    return joined.replace("( ", "(").replace(" )", ")") if len(lines) > 1 else joined


def _describe_bytes(region: Region, base: int) -> str:
    """Describe a region by its offsets from `base`, as in "bytes 4-32 in 4 runs of 4"."""
    extent = (
        f"bytes {region.start - base}{' to ' if region.start < base else '-'}{region.end - base}"
    )
    if region.steps:
        rows = " x ".join(str(count) for _, count in reversed(region.steps))
        extent += f" in {rows} runs of {region.width}"
    return extent
