"""For a race: which wait came close to covering it, and which wait would."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import TypeVar

from .._tracking import ActionKind, Doubt, DoubtKind, Hazard, StreamState, Wait
from .names import Names
from .sources import Location

Entry = TypeVar("Entry")

HOST = "the host"

_GUARDED = "A page guard caught this, and let it finish. The byte shown is the first it touched."
# A note for each way in which debug mode catches a host access after it has happened.
HOW_CAUGHT = {
    ActionKind.PAGE_FAULT: _GUARDED,
    ActionKind.PAGE_FAULT_IN_THREAD: _GUARDED,
    ActionKind.CHANGED_CHECKSUM: (
        "A checksum shows that the write came somewhere between these two lines."
    ),
    ActionKind.SYSTEM_CALL: (
        "It met a page guard. If it failed, it is matched to the latest guard that fits."
    ),
}


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def leading_up_to(hazard: Hazard, steps: Sequence[Entry]) -> list[Entry]:
    """Debug mode reports late, so the steps may go on to a wait that came after the access."""
    first = hazard.first.action

    def is_too_late(step: object) -> bool:
        if not (isinstance(step, Wait) and first.stream) or step.waiter:
            return False
        covers = step.sync_point.as_dict().get(first.stream, 0) >= first.tick
        return covers and step.serial > first.serial

    if hazard.second.action.kind not in HOW_CAUGHT:
        return list(steps)
    return list(takewhile(lambda step: not is_too_late(step), steps))


def near_miss(hazard: Hazard, waits: Sequence[Wait]) -> Wait | None:
    """Of the waits between the two accesses, the one most likely meant to order them."""
    first, waiter = hazard.first.action, hazard.second.action.stream

    def closeness(wait: Wait) -> int:
        streams = filter(None, (wait.waiter, wait.sync_point.stream))
        if any(each.created == wait.site for each in streams):
            return 0  # one call made the stream and used it, so it is safecopy's own
        if wait.waiter is not waiter:
            assert first.stream is not None
            covers = wait.sync_point.as_dict().get(first.stream, 0) >= first.tick
            return 2 if covers else 0
        if wait.sync_point.stream is first.stream or (wait.event and not wait.sync_point.stream):
            return 3
        return 1 if wait.sync_point.stream else 0

    between = [wait for wait in reversed(waits) if wait.serial > first.serial and closeness(wait)]
    return max(between, key=closeness, default=None)


def notes(hazard: Hazard, miss: Wait | None, names: Names, others: Sequence[str]) -> Iterator[str]:
    earlier, later = hazard.first.action.stream, hazard.second.action.stream
    assert earlier is not None
    if miss:
        yield sentence(_why_it_missed(hazard, miss, names))
    if later and (earlier.is_default or later.is_default) and earlier.context is later.context:
        other = names.stream(later if earlier.is_default else earlier)
        yield sentence(f"{other} is non-blocking, so the default stream does not order it")

    escaped = [each for each in (earlier, later) if each and each.is_handle_exposed]
    if escaped or others:
        cause = (
            f"The handle of {names.stream(escaped[0])} was given out"
            if escaped
            else f"{others[0]} is loaded"
        )
        name = names.code(earlier)
        source = "None" if earlier.is_default else name.text if name else "stream"
        waiter = names.code(later)
        by = f", by={waiter.text}" if waiter else ""
        yield (
            f"{cause}, so there may be a wait that safecopy cannot see. "
            f"If so, declare it: {names.library}.declare_wait({source}{by})."
        )


def wait_on_the_host(hazard: Hazard, names: Names) -> str:
    rival, line = hazard.first.action.stream, Location.of(hazard.second.action.site).line
    assert rival is not None
    return f"{_wait_for(rival, None, names)} before line {line}."


def on_doubt(doubt: Doubt, names: Names) -> Iterator[str]:
    if doubt.kind is DoubtKind.SIGNALLING:
        yield f"This may be signalling through memory, which is not followed: {doubt.reason}."
        return
    kernel = f"`{doubt.kernel}`" if doubt.kernel else "the call"
    yield f"What {kernel} touches is not certain: {doubt.reason}."
    declare = f'{names.library}.declare_kernel("{doubt.kernel}", reads=[...], writes=[...])'
    yield (
        f"To settle it, {f'call {declare}' if doubt.kernel else 'order the two'}; or if they never "
        "meet, end either line with `# safecopy: ignore`."
    )


def _why_it_missed(hazard: Hazard, wait: Wait, names: Names) -> str:
    first, second = hazard.first.action, hazard.second.action
    assert first.stream is not None
    origin = Location.of(second.site)
    sync_point, at = wait.sync_point, Location.of(wait.site).seen_from(origin)
    queued = Location.of(first.site).seen_from(origin)
    if wait.event and names.is_the_programs(wait.event):
        awaited = names.event(wait.event)
    else:
        awaited = names.stream(sync_point.stream) if sync_point.stream else "the context"
    if wait.waiter:
        happened = f"{names.stream(wait.waiter)} waited for {awaited} at {at}"
    else:
        happened = f"{awaited} was synchronized at {at}"

    if wait.waiter is not second.stream:
        missed = names.stream(second.stream) if second.stream else HOST
        return f"{happened}, but that does not hold back {missed}"
    if sync_point.stream is None:
        return f"{happened}, but it had never been recorded"
    if sync_point.stream is not first.stream:
        return f"{happened}, but {queued} is on {names.stream(first.stream)}"
    if sync_point.site is None:
        return f"{happened}, but that wait began before {queued}"
    recorded = Location.of(sync_point.site).seen_from(origin)
    return f"{happened}, but it was recorded at {recorded}, before {queued}"


def fix(hazards: Sequence[Hazard], miss: Wait | None, names: Names) -> str:
    first, second = hazards[0].first.action, hazards[0].second.action
    origin = Location.of(second.site)
    if _is_signalling(hazards[0]):
        return (
            "if a flag orders the two, end either line with `# safecopy: ignore`. "
            "Add a wait only if none does, since a wait for a kernel that spins can deadlock."
        )
    hazards = [hazard for hazard in hazards if not _is_signalling(hazard)]
    rivals = dict.fromkeys(each for hazard in hazards if (each := hazard.first.action.stream))
    step = _wait_in_a_graph if hazards[0].second.captured is second else _wait_for
    steps = " and ".join(step(rival, second.stream, names) for rival in rivals)
    if second.kind is ActionKind.GARBAGE_COLLECTION:  # its line is wherever the collector ran
        return f"{steps} before the last reference to the buffer goes."
    if second.kind is ActionKind.CHANGED_CHECKSUM:
        return f"{steps} before you write to it."
    is_in_the_default = second.stream and second.stream.is_default
    if first.site == second.site and first.kind is ActionKind.KERNEL_LAUNCH and is_in_the_default:
        # `Out` and `InOut` copy inside the launch's own call, so no wait fits between the two.
        return "launch in a blocking stream, or copy with the _async calls in the launch's stream."
    is_a_block = second.kind is ActionKind.END_OF_BLOCK
    where = "the end of the `with` block at line" if is_a_block else "line"
    remedy = f"{steps} before {where} {origin.line}."

    # Recording the event later helps only if it is the right stream's, and had the right waiter.
    if miss and miss.waiter is second.stream and list(rivals) == [miss.sync_point.stream]:
        event = miss.event
        if event and event.created and event in names.of:
            queued = Location.of(first.site).seen_from(origin)
            return f"record {names.event(event)} after {queued}, or {remedy}"
    return remedy


def _is_signalling(hazard: Hazard) -> bool:
    return hazard.doubt is not None and hazard.doubt.kind is DoubtKind.SIGNALLING


def _wait_in_a_graph(rival: StreamState, waiter: StreamState | None, names: Names) -> str:
    """While capturing, the host may not wait."""
    assert waiter is not None
    source, target = names.code(rival), names.code(waiter)
    if source and target and source.typed == target.typed:
        return _wait_for(rival, waiter, names)
    return f"make {names.stream(waiter)} wait for {names.stream(rival)}"


def _wait_for(rival: StreamState, waiter: StreamState | None, names: Names) -> str:
    """The cheapest call that puts `waiter`, or with none the host, behind `rival`."""
    source, target = names.code(rival), names.code(waiter)
    if not source and names.context not in (None, rival.context.identity):
        return f"synchronize {names.stream(rival)} of the other context or device"
    if rival.is_default and names.typed:
        stream = f"{names.library}.Stream.default()"
    elif source:
        stream = source.text
    elif rival.is_default or rival not in names.of:
        whole = names.library if names.typed else f"{names.driver}.Context"
        return f"call {whole}.synchronize()"
    else:
        return f"synchronize {names.stream(rival)}"

    if target and waiter and waiter.context is rival.context:
        source_is_typed = source.typed if source else True
        if target.typed and source_is_typed:
            return f"call {target.text}.wait_for({stream})"
        if not target.typed and not source_is_typed:
            return f"call {target.text}.wait_for_event({names.driver}.Event().record({stream}))"
    return f"call {stream}.synchronize()"
