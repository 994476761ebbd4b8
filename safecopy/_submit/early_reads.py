"""Finds an upload that CUDA's rules allow, but that the driver gets wrong (measured).

The driver takes a small async upload's page-locked source during the call itself, if the upload's
own stream is idle. It overlooks work that only the default stream's rules put ahead of the upload.
The typed API supplies the missing order. Plain PyCUDA's calls are never changed, and get a warning.
"""

from __future__ import annotations

from .._session.operands import Operand
from .._session.state import session
from .._tracking import (
    Access,
    Action,
    Certainty,
    Doubt,
    DoubtKind,
    Hazard,
    HazardKind,
    Mode,
    StreamState,
)
from .._tracking.hazards import precedence
from .._verdicts.policy import judge
from . import captures

MAX_SIZE = (32 << 10) - 1  # it was seen up to 24 KiB, and not at 32

_DOUBT = Doubt(
    None,
    "Only the default stream orders the two. CUDA promises that, but its driver reads an upload "
    "of under 32 KiB at once if the upload's own stream is idle.",
    DoubtKind.EARLY_READ,
)


def overtakes_work(stream: StreamState, source: Operand) -> bool:
    """Is there work on the source that only the default stream's rules put ahead of the upload?"""
    allocation, tracker = source.allocation, session.tracker
    if not allocation or stream in captures.active:
        return False
    promised = tracker.with_lock(stream.next_ordered_after)
    writes = tracker.in_flight(allocation, source.region, against=Mode.READ)
    streams = {*allocation.history.forgotten.as_dict(), *(each.action.stream for each in writes)}
    return any(stream.ordered_after.get(each) < promised.get(each) for each in streams if each)


def warn(action: Action, source: Operand) -> None:
    stream, allocation, tracker = action.stream, source.allocation, session.tracker
    if not (stream and allocation) or stream in captures.active:
        return
    own, promised = stream.ordered_after, tracker.with_lock(stream.next_ordered_after)
    read = Access(action, allocation, source.region, Mode.READ)
    hazards = [
        Hazard(HazardKind.READ_AFTER_WRITE, write, read, Certainty.POSSIBLE, _DOUBT)
        for write in tracker.in_flight(allocation, source.region, against=Mode.READ)
        if (other := write.action.stream) and other is not stream
        if own.get(other) < write.action.tick <= promised.get(other)
    ]
    if hazards:
        judge(sorted(hazards, key=precedence))
