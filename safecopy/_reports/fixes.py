"""Writes the fix for a race: which wait to add, and before which line."""

from __future__ import annotations

from collections.abc import Sequence

from .._tracking import Action, ActionKind, DoubtKind, EventState, Hazard, Mode, StreamState, Wait
from .names import Names
from .near_misses import covers, lacks_hand_off
from .sources import Location


def race_fix(hazards: Sequence[Hazard], near_miss: Wait | None, names: Names) -> str:
    """Return one fix for all the races of one action. The report is about `hazards[0]`."""
    first, second = hazards[0].first.action, hazards[0].second.action
    origin = Location.of(second.site)
    if _is_signalling(hazards[0]):
        return (
            "if a flag orders the two accesses, end either line with `# safecopy: ignore`. "
            "Add a wait only if no flag does, since waiting for a kernel that spins can deadlock."
        )
    hazards = [hazard for hazard in hazards if not _is_signalling(hazard)]
    # For each stream, the latest action that has to be waited for.
    awaited: dict[StreamState, Action] = {}
    for action in (hazard.first.action for hazard in hazards):
        if action.stream and action.tick >= awaited.get(action.stream, action).tick:
            awaited[action.stream] = action
    is_capturing = hazards[0].second.captured is second
    advise = _advise_wait_in_capture if is_capturing else _advise_wait
    waits = " and ".join(advise(action, second.stream, names) for action in awaited.values())
    if second.kind is ActionKind.GARBAGE_COLLECTION:  # its line is wherever the collector ran
        return f"{waits} before the last reference to the buffer is dropped."
    if second.kind is ActionKind.CHANGED_CHECKSUM:  # the line of the write is not known
        return f"{waits} before you write to the buffer."
    is_in_default = second.stream and second.stream.is_default
    if first.site == second.site and first.kind is ActionKind.KERNEL_LAUNCH and is_in_default:
        # `Out` and `InOut` copy inside the launch's own call, so no wait fits between the two.
        return "launch in a blocking stream, or copy with the _async calls in the launch's stream."
    is_end_of_block = second.kind is ActionKind.END_OF_BLOCK
    where = "the end of the `with` block at line" if is_end_of_block else "line"
    fix = f"{waits} before {where} {origin.line}."
    if near_miss and near_miss.site and lacks_hand_off(hazards[0]):
        waited = Location.of(near_miss.site).seen_from(origin)
        return f"signal this thread only after the wait at {waited}, or {fix}"

    # Recording the near miss's event later helps only if the right side waited for the event, and
    # the event was recorded in the only stream that has to be waited for.
    if (
        near_miss
        and near_miss.waiter is second.stream
        and list(awaited) == [near_miss.sync_point.stream]
    ):
        event = near_miss.event
        if event and event.created and event in names.of:
            queued = Location.of(first.site).seen_from(origin)
            return f"record {names.event(event)} after {queued}, or {fix}"
    return fix


def lost_result_advice(hazard: Hazard) -> str:
    """Return the start of the fix for a race whose wait would lose a download's data unnoticed."""
    first, second = hazard.first, hazard.second
    downloads = first.allocation.history.downloads
    found = downloads.within(first.region.start, first.region.end) if downloads else []
    download = next((each for each in found if each.action is first.action), None)
    if download is None or second.mode is Mode.FREE:
        return ""
    if second.mode is Mode.WRITE:
        # After a wait by the host, the program can read the download's data before it writes.
        lost, overwriter = first.action.site if second.action.stream else None, second.origin.site
    else:
        lost, overwriter = download.replaced, first.action.site
    if lost is None:
        return ""
    here = Location.of(second.action.site)
    earlier, later = (Location.of(site).seen_from(here) for site in (lost, overwriter))
    return (
        f"give the download at {earlier} a buffer of its own, since {later} overwrites its data. "
        "Only if that data is not needed, "
    )


def host_wait_fix(hazard: Hazard, names: Names) -> str:
    """Return a fix in which the host waits, for when a wait by a stream would not be enough."""
    line = Location.of(hazard.second.action.site).line
    return f"{_advise_wait(hazard.first.action, None, names)} before line {line}."


def _is_signalling(hazard: Hazard) -> bool:
    return hazard.doubt is not None and hazard.doubt.kind is DoubtKind.SIGNALLING


def _advise_wait_in_capture(work: Action, waiter: StreamState | None, names: Names) -> str:
    """Like `_advise_wait`, for a graph capture, during which CUDA does not let the host wait."""
    awaited = work.stream
    assert awaited is not None and waiter is not None
    awaited_name, waiter_name = names.in_scope(awaited), names.in_scope(waiter)
    if awaited_name and waiter_name and awaited_name.typed == waiter_name.typed:
        return _advise_wait(work, waiter, names)
    return f"make {names.stream(waiter)} wait for {names.stream(awaited)}"


def _advise_wait(work: Action, waiter: StreamState | None, names: Names) -> str:
    """Name the cheapest call that orders `waiter`, or the host for None, after `work`.

    If no such call can be written with the variables in scope, the wait is described in words.
    """
    awaited = work.stream
    assert awaited is not None
    awaited_name, waiter_name = names.in_scope(awaited), names.in_scope(waiter)
    if not awaited_name and names.context != awaited.context.identity:
        # `Context.synchronize` would wait for another context, or fail in a thread that has none.
        if event := _event_after(work, names):
            return f"call {event}.synchronize()"
        if names.context is not None:
            return f"synchronize {names.stream(awaited)} of the other context or device"
        if not names.typed:
            return (
                f"record an event in {names.stream(awaited)} after {Location.of(work.site)}, "
                "pass it to this thread, and synchronize it"
            )
    if awaited.is_default and names.typed:
        stream = f"{names.library}.Stream.default()"
    elif awaited_name:
        stream = awaited_name.text
    elif awaited.is_default or awaited not in names.of:
        namespace = names.library if names.typed else f"{names.driver}.Context"
        return f"call {namespace}.synchronize()"
    else:
        return f"synchronize {names.stream(awaited)}"

    if waiter_name and waiter and waiter.context is awaited.context:
        is_awaited_typed = awaited_name.typed if awaited_name else True
        if waiter_name.typed and is_awaited_typed:
            return f"call {waiter_name.text}.wait_for({stream})"
        if not waiter_name.typed and not is_awaited_typed:
            event = f"{names.driver}.Event().record({stream})"
            return f"call {waiter_name.text}.wait_for_event({event})"
    return f"call {stream}.synchronize()"


def _event_after(work: Action, names: Names) -> str | None:
    """Return the name of an event in scope whose latest record follows `work`, the earliest one."""
    events = [
        (event.latest.stream is not work.stream, event.latest.tick, name.text)
        for event, name in names.of.items()
        if isinstance(event, EventState) and name.in_scope and covers(event.latest, work)
        if not name.typed or event.created  # otherwise it is a `Pending`, with no `synchronize`
    ]
    return min(events)[-1] if events else None
