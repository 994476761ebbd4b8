"""Writes the fix for a race: which wait to add, before which line, and what a wait would hide."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._tracking import Action, ActionKind, Certainty, DoubtKind, Hazard, Mode, StreamState, Wait
from .model import Edit
from .names import Names
from .near_misses import lacks_hand_off
from .sources import Location
from .statements import SourceStatement
from .wait_code import WaitCode, capture_wait, cheapest_wait


@dataclass(frozen=True)
class Fix:
    """A fix in words, and as edits if inserting code is all that is needed."""

    text: str
    edits: tuple[Edit, ...] = ()
    waits: tuple[WaitCode, ...] = ()  # the waits that the edits add
    loses_data: bool = False  # a wait would end the race, but a write would still be lost


def awaited_work(hazards: Sequence[Hazard]) -> list[Action]:
    """Return, for each stream, the latest action that the second access has to wait for."""
    awaited: dict[StreamState, Action] = {}
    for action in (hazard.first.action for hazard in hazards if not _is_signalling(hazard)):
        if action.stream and action.tick >= awaited.get(action.stream, action).tick:
            awaited[action.stream] = action
    return list(awaited.values())


def race_fix(hazards: Sequence[Hazard], near_miss: Wait | None, names: Names) -> Fix:
    """Return one fix for all the races of one action. The report is about `hazards[0]`."""
    hazard = hazards[0]
    first, second = hazard.first.action, hazard.second.action
    if _is_signalling(hazard):
        return Fix(
            "if a flag orders the two accesses, end either line with `# safecopy: ignore`. "
            "Add a wait only if no flag does, since waiting for a kernel that spins can deadlock."
        )
    is_in_default = second.stream and second.stream.is_default
    if first.site == second.site and first.kind is ActionKind.KERNEL_LAUNCH and is_in_default:
        # `Out` and `InOut` copy inside the launch's own call, so no wait fits between the two.
        return Fix(
            "launch in a blocking stream, or copy with the _async calls in the launch's stream."
        )
    awaited = awaited_work(hazards)
    advise = capture_wait if hazard.second.captured is second else cheapest_wait
    fix = _insertion(hazard, [advise(work, second.stream, names) for work in awaited], names)
    if warning := _lost_write_warning(hazard, names):
        return Fix(f"{warning} Only if that data is not needed, {fix.text}", loses_data=True)
    if second.kind is ActionKind.ARGUMENT_BY_VALUE:
        pointer = "if the kernel takes a pointer, pass it device memory in place of the array."
        return replace(fix, text=f"{pointer} If it takes the values, {fix.text}")
    if near_miss is None:
        return fix

    origin = Location.of(second.site)
    if near_miss.site and lacks_hand_off(hazard):
        waited = Location.of(near_miss.site).seen_from(origin)
        return replace(
            fix, text=f"signal this thread only after the wait at {waited}, or {fix.text}"
        )
    # Recording the near miss's event later helps only if the right side waited for the event, and
    # the event was recorded in the only stream that has to be waited for, by the same function.
    event, record = near_miss.event, near_miss.sync_point
    if (
        near_miss.waiter is second.stream
        and [work.stream for work in awaited] == [record.stream]
        and (event and event.created and event in names.of)
        and (record.site and first.site and record.site.code is first.site.code)
    ):
        queued = Location.of(first.site).seen_from(origin)
        return replace(fix, text=f"record {names.event(event)} after {queued}, or {fix.text}")
    return fix


def host_wait_fix(hazard: Hazard, names: Names) -> Fix:
    """Return a fix in which the host waits, for when a wait by a stream would not be enough."""
    return _insertion(hazard, [cheapest_wait(hazard.first.action, None, names)], names)


def _insertion(hazard: Hazard, waits: Sequence[WaitCode], names: Names) -> Fix:
    """Return the fix that puts these waits before the second access."""
    imports = [WaitCode(f"import {module}") for wait in waits for module in wait.imports]
    steps = list({step.phrase: step for step in (*imports, *waits)}.values())
    what = " and ".join(step.phrase for step in steps)
    first, second = hazard.first.action, hazard.second.action
    if second.kind is ActionKind.GARBAGE_COLLECTION:  # its line is wherever the collector ran
        return Fix(f"{what} before the last reference to the buffer is dropped.")
    if second.kind is ActionKind.CHANGED_CHECKSUM:  # the line of the write is not known
        return Fix(f"{what} before you write to the buffer.")

    location, statement = names.place.location, names.place.statement
    if statement:
        location = Location(location.file, statement.line)
    where = location.seen_from(Location.of(second.site))
    if second.kind is ActionKind.END_OF_BLOCK:
        return Fix(f"{what} before the end of the `with` block at {where}.")
    if names.place.is_deferred or (statement and _has_both(statement, first, second)):
        return Fix(f"{what} inside {where}, just before the second access.")
    if statement and isinstance(loop := statement.node, ast.While):
        earlier = Location.of(first.site)
        if earlier.file == location.file and loop.lineno < earlier.line <= (loop.end_lineno or 0):
            return Fix(f"{what} before each test of the condition at {where}.")
    text = f"{what} before {where}."
    if not (statement and all(step.code for step in steps)):
        return Fix(text)
    code = "".join(f"{statement.indent}{step.code}\n" for step in steps)
    return Fix(text, (Edit(location.file, location.line, code),), tuple(waits))


def _has_both(statement: SourceStatement, first: Action, second: Action) -> bool:
    """Does one run of the statement make both accesses, so that a wait before it is too early?"""
    if not (first.site and second.site and first.site.code is second.site.code):
        return False
    lines = {getattr(each, "lineno", 0) for each in statement.expressions}
    is_loop = isinstance(statement.node, ast.For | ast.While)
    return Location.of(first.site).line in lines and (
        is_loop or first.site.offset < second.site.offset
    )


def _lost_write_warning(hazard: Hazard, names: Names) -> str:
    """Say what a wait would hide, if one write would then replace another that nobody has read."""
    first, second = hazard.first, hazard.second
    here = Location.of(second.action.site)
    downloads = first.allocation.history.downloads
    found = downloads.within(first.region.start, first.region.end) if downloads else []
    download = next((each for each in found if each.action is first.action), None)
    if second.mode is Mode.WRITE:
        if second.action.stream is None and not second.region.covers(first.region):
            return ""  # it is usual for the host to edit a part of what it has received
        lost, overwriter = first.origin.site, second.origin.site
    elif download and download.replaced and second.mode is not Mode.FREE:
        lost, overwriter = download.replaced, first.action.site
    else:
        return ""
    earlier, later = (Location.of(site).seen_from(here) for site in (lost, overwriter))
    if download:
        cause = f"{'its next pass' if earlier == later else later} overwrites its data"
        return f"give the download at {earlier} a buffer of its own, since {cause}."
    # Nothing has read the first write, or the hazard would name that read, which is more recent. It
    # is usual for a kernel to overwrite initial values that a copy or a memset has put there.
    launches = [each.origin.kind is ActionKind.KERNEL_LAUNCH for each in (first, second)]
    if first.mode is Mode.READ or hazard.certainty is not Certainty.DEFINITE:
        return ""
    if launches == [False, True]:
        return ""
    loss = f"{later} would still overwrite what {earlier} wrote"
    is_in_loop = names.place.statement and names.place.statement.loops
    when = "once, before the loop" if is_in_loop else "first"
    remedy = f"Make the write of {later} {when}, or give each write memory of its own"
    if earlier == later:
        loss = f"each pass of {later} would still overwrite what the last pass wrote"
        remedy = "Give each pass memory of its own"
    return f"a wait alone would hide the bug: {loss}, which nothing has read. {remedy}."


def _is_signalling(hazard: Hazard) -> bool:
    return hazard.doubt is not None and hazard.doubt.kind is DoubtKind.SIGNALLING
