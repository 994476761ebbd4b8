"""Finds an upload that CUDA's rules allow, but that the driver gets wrong (measured).

The driver takes a small async upload's page-locked source during the call itself, if the upload's
own stream is idle. It overlooks work that only the default stream's rules put ahead of the upload.
The typed API supplies the missing order. Plain PyCUDA's calls are never changed, and get a warning.
"""

from __future__ import annotations

from dataclasses import replace

from ..reports.advice import EARLY_READ
from ..tracking import Access, Action, Certainty, Hazard, Kind, Mode, Place, Timeline
from ..tracking.hazards import precedence
from . import captures
from .operands import Operand
from .policy import judge, tracker

MAX_SIZE = (32 << 10) - 1  # it was seen up to 24 KiB, and not at 32


def is_possible(timeline: Timeline, destination: Operand, source: Operand) -> bool:
    is_upload = source.place is Place.PAGE_LOCKED and destination.place is Place.DEVICE
    return is_upload and timeline.blocking and source.region.end - source.region.start <= MAX_SIZE


def overtakes_work(timeline: Timeline, source: Operand) -> bool:
    """Is there work on the source that only the default stream's rules put ahead of the upload?"""
    if not source.allocation or timeline in captures.active:
        return False
    promised = tracker.exclusively(timeline.upcoming)
    return promised is not timeline.behind and any(
        timeline.behind.get(other, 0) < promised.get(other, 0)
        for other in tracker.unfinished(source.allocation, source.region)
    )


def warn(action: Action, source: Operand) -> None:
    timeline, (allocation, region, _) = action.timeline, source
    if not (timeline and allocation) or tracker.is_quiet(allocation) or timeline in captures.active:
        return
    own = Action(action.noun, None, timeline, tick=timeline.ticks, behind=timeline.behind)
    promised = replace(own, behind=tracker.exclusively(timeline.upcoming))
    read = Access(action, allocation, region, Mode.READ)
    hazards = [
        Hazard(Kind.READ_AFTER_WRITE, write, read, Certainty.POSSIBLE, EARLY_READ)
        for write in tracker.in_flight(allocation, region)
        if write.mode is not Mode.READ
        if promised.follows(write.action) and not own.follows(write.action)
    ]
    if hazards:
        judge(sorted(hazards, key=precedence))
