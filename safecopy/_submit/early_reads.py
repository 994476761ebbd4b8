"""Finds an upload that CUDA's rules allow, but that the driver gets wrong (measured).

The driver takes a small async upload's page-locked source during the call itself, if the upload's
own stream is idle. It overlooks work that only the default stream's rules put ahead of the upload.
The typed API supplies the missing order. Plain PyCUDA's calls are never changed, and get a warning.
"""

from __future__ import annotations

from .._session.operands import Operand
from .._session.state import session
from .._tracking import Access, Action, Certainty, Doubt, DoubtKind, Hazard, Kind, Mode, Timeline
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


def overtakes_work(timeline: Timeline, source: Operand) -> bool:
    """Is there work on the source that only the default stream's rules put ahead of the upload?"""
    allocation, tracker = source.allocation, session.tracker
    if not allocation or timeline in captures.active:
        return False
    promised = tracker.exclusively(timeline.upcoming)
    writes = tracker.in_flight(allocation, source.region, against=Mode.READ)
    streams = {*allocation.history.forgotten.as_dict(), *(each.action.timeline for each in writes)}
    return any(timeline.behind.get(each) < promised.get(each) for each in streams if each)


def warn(action: Action, source: Operand) -> None:
    timeline, allocation, tracker = action.timeline, source.allocation, session.tracker
    if not (timeline and allocation) or timeline in captures.active:
        return
    own, promised = timeline.behind, tracker.exclusively(timeline.upcoming)
    read = Access(action, allocation, source.region, Mode.READ)
    hazards = [
        Hazard(Kind.READ_AFTER_WRITE, write, read, Certainty.POSSIBLE, _DOUBT)
        for write in tracker.in_flight(allocation, source.region, against=Mode.READ)
        if (other := write.action.timeline) and other is not timeline
        if own.get(other) < write.action.tick <= promised.get(other)
    ]
    if hazards:
        judge(sorted(hazards, key=precedence))
