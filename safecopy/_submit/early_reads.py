"""Detects small uploads that the driver starts earlier than CUDA's rules allow.

Measurements show that the driver reads the page-locked source of a small async upload during the
call itself, if the upload's own stream is idle. It overlooks earlier work that is ordered before
the upload only by the implicit synchronization with the default stream. If that work writes the
source, the upload gets stale data.

The typed API adds the missing order. safecopy never changes a plain PyCUDA call, so such a call
gets a warning instead.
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

MAX_SIZE = (32 << 10) - 1  # early reads were measured at up to 24 KiB, and not at 32 KiB

_DOUBT = Doubt(
    None,
    "Only the default stream orders the two. CUDA promises that, but its driver reads an upload "
    "of under 32 KiB at once if the upload's own stream is idle.",
    DoubtKind.EARLY_READ,
)


def overtakes_work(stream: StreamState, source: Operand) -> bool:
    """Could an upload in `stream`, queued now, read `source` before an earlier write has finished?

    That is so if only the implicit synchronization with the default stream orders the upload after
    the write. The typed API asks in order to add an explicit wait.
    """
    allocation, tracker = source.allocation, session.tracker
    if not allocation or stream in captures.active:
        return False
    # What the stream is ordered after once the implicit synchronization is counted.
    implicit = tracker.with_lock(stream.next_ordered_after)
    writes = tracker.in_flight(allocation, source.region, against=Mode.READ)
    # The streams that may be writing. Forgotten work may still be running, so it counts too.
    streams = {*allocation.history.forgotten.as_dict(), *(each.action.stream for each in writes)}
    return any(stream.ordered_after.get(each) < implicit.get(each) for each in streams if each)


def warn(action: Action, source: Operand) -> None:
    """Report a possible hazard for each write to `source` that the upload could overtake."""
    stream, allocation, tracker = action.stream, source.allocation, session.tracker
    if not (stream and allocation) or stream in captures.active:
        return
    # What the stream is ordered after, without and with the default stream's implicit order.
    explicit, implicit = stream.ordered_after, tracker.with_lock(stream.next_ordered_after)
    read = Access(action, allocation, source.region, Mode.READ)
    hazards = [
        Hazard(HazardKind.READ_AFTER_WRITE, write, read, Certainty.POSSIBLE, _DOUBT)
        for write in tracker.in_flight(allocation, source.region, against=Mode.READ)
        if (other := write.action.stream) and other is not stream
        if explicit.get(other) < write.action.tick <= implicit.get(other)
    ]
    if hazards:
        judge(sorted(hazards, key=precedence))
