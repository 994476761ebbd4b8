"""Finds a race's near miss, and says why it did not help.

A near miss is a wait that the program probably meant to order the two accesses, but that does not.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from itertools import takewhile
from typing import TypeVar

from .._tracking import Action, ActionKind, DoubtKind, Hazard, SyncPoint, Wait
from .._tracking.threads import label_of_caller
from .names import HOST, Names, thread_name
from .sources import Location

Step = TypeVar("Step")

# The host accesses that debug mode reports only after they have happened.
_REPORTED_LATE = (
    ActionKind.PAGE_FAULT,
    ActionKind.PAGE_FAULT_IN_THREAD,
    ActionKind.CHANGED_CHECKSUM,
    ActionKind.SYSTEM_CALL,
)


class _Closeness(IntEnum):
    """How close a wait came to ordering the two accesses of a race."""

    UNRELATED = 0
    WRONG_STREAM = 1  # the right side waited, but for another stream
    WRONG_WAITER = 2  # the first access was waited for, but not by the side that made the second
    WRONG_MOMENT = 3  # the right side waited, but for an earlier point or an unrecorded event


def steps_before_second_access(hazard: Hazard, steps: Sequence[Step]) -> list[Step]:
    """Return `steps` without those that are known to have come after the hazard's second access.

    If debug mode reports an access late, the host may have waited for the first access since. That
    wait and all later steps are left out.
    """
    first = hazard.first.action

    def is_host_wait_for_first(step: object) -> bool:
        if not (isinstance(step, Wait) and first.stream) or step.waiter:
            return False
        return covers(step.sync_point, first) and step.serial > first.serial

    if hazard.second.action.kind not in _REPORTED_LATE:
        return list(steps)
    return list(takewhile(lambda step: not is_host_wait_for_first(step), steps))


def find_near_miss(hazard: Hazard, waits: Sequence[Wait]) -> Wait | None:
    """Return the wait between the two accesses that came closest to ordering them, if any did.

    Of several waits that came equally close, the latest is returned.
    """
    first, waiter = hazard.first.action, hazard.second.action.stream
    if lacks_hand_off(hazard):
        return next(
            (wait for wait in waits if not wait.waiter and covers(wait.sync_point, first)), None
        )

    def closeness(wait: Wait) -> _Closeness:
        streams = filter(None, (wait.waiter, wait.sync_point.stream))
        if any(each.created == wait.site for each in streams):
            # One call created the stream and waited with it, so the wait is internal to safecopy.
            return _Closeness.UNRELATED
        if wait.waiter is not waiter:
            return (
                _Closeness.WRONG_WAITER if covers(wait.sync_point, first) else _Closeness.UNRELATED
            )
        if wait.sync_point.stream is first.stream or (wait.event and not wait.sync_point.stream):
            return _Closeness.WRONG_MOMENT
        return _Closeness.WRONG_STREAM if wait.sync_point.stream else _Closeness.UNRELATED

    between = [wait for wait in reversed(waits) if wait.serial > first.serial and closeness(wait)]
    return max(between, key=closeness, default=None)


def lacks_hand_off(hazard: Hazard) -> bool:
    """Has the first access been waited for, but only by another thread?"""
    return hazard.doubt is not None and hazard.doubt.kind is DoubtKind.OTHER_THREAD


def covers(sync_point: SyncPoint, action: Action) -> bool:
    """Is `action` part of the work that a wait for `sync_point` waits for?"""
    assert action.stream is not None
    return sync_point.as_dict().get(action.stream, 0) >= action.tick


def explain_near_miss(hazard: Hazard, wait: Wait, names: Names) -> str:
    """Return a clause that says what `wait` did, and why that does not order the two accesses."""
    first, second = hazard.first.action, hazard.second.action
    assert first.stream is not None
    origin = Location.of(second.site)
    sync_point, at = wait.sync_point, Location.of(wait.site).seen_from(origin)
    queued = Location.of(first.site).seen_from(origin)
    if wait.event and names.is_user_event(wait.event):
        awaited = names.event(wait.event)
    else:
        awaited = names.stream(sync_point.stream) if sync_point.stream else "the context"
    if wait.thread and lacks_hand_off(hazard):
        return (
            f"{thread_name(wait.thread)} waited for {awaited} at {at}, but nothing after that "
            f"wait hands over to {thread_name(label_of_caller(second))}, "
            "so only timing put the wait first"
        )
    if wait.waiter:
        happened = f"{names.stream(wait.waiter)} waited for {awaited} at {at}"
    else:
        happened = f"{awaited} was synchronized at {at}"

    if wait.waiter is not second.stream:
        should_wait = names.stream(second.stream) if second.stream else HOST
        return f"{happened}, but that does not make {should_wait} wait"
    if sync_point.stream is None:
        return f"{happened}, but it had never been recorded"
    if sync_point.stream is not first.stream:
        return f"{happened}, but {queued} is on {names.stream(first.stream)}"
    if sync_point.site is None:
        return f"{happened}, but that wait began before {queued}"
    recorded = Location.of(sync_point.site).seen_from(origin)
    return f"{happened}, but it was recorded at {recorded}, before {queued}"
