"""Checks what the host is about to do to arrays against the bytes that it will really touch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._bytesets import byte_runs
from .._kernels.footprints import Footprint
from .._observers import debug_mode
from .._ptx.analysis import ByteSet
from .._session.state import session
from .._submit import operations
from .._tracking import Access, Allocation, Certainty, Doubt, Hazard, HazardKind, Mode, Region
from .._tracking.hazards import conflict, precedence
from .._verdicts.kernel_conflicts import SelectedBytes
from .._verdicts.policy import judge
from .bounds_check import is_safe
from .selections import Selection, regions


class Share(Enum):
    """For a call whose exact elements are not worked out: how many of them it touches."""

    SOME = auto()  # at least one
    ANY = auto()  # perhaps none


@dataclass(slots=True)
class HostAccess:
    array: NDArray[Any]
    allocation: Allocation | None
    mode: Mode
    elements: Selection | Share | None = None  # None for all of them


is_allocation_safe = session.tracker.is_allocation_safe


def check(touches: Iterable[HostAccess], doubt: Doubt | None = None) -> bool:
    """Check the touches of one call together, so that its report names the latest conflict.

    True if the call goes ahead on part of an array whose other elements may be in flight.
    """
    touches = [
        touch
        for touch in touches
        if not is_safe(touch.array, touch.allocation, touch.mode) and touch.array.size
    ]
    if not touches:
        return False
    action = operations.host_action()
    accesses: list[Access] = []
    possible: list[Hazard] = []
    is_partial = False
    for touch in touches:
        allocation, elements = touch.allocation, touch.elements
        assert allocation is not None
        whole = [Access(action, allocation, each, touch.mode) for each in regions(touch.array)]
        if elements is None:
            accesses += whole
        elif rivals := session.tracker.check(action, whole):  # only then list the elements
            is_partial = True
            if (certain := _certain(touch.array, elements, whole, rivals)) is not None:
                accesses += certain
            else:
                possible += (
                    replace(each, certainty=Certainty.POSSIBLE, doubt=doubt) for each in rivals
                )
    if possible:
        hazards = session.tracker.check(action, accesses) or []
        judge(sorted(hazards + possible, key=precedence))
        if session.observer:
            session.observer.mark_reported(hazards)
    else:
        operations.check_host(action, accesses)
    return is_partial


def _certain(
    array: NDArray[Any], elements: Selection | Share, whole: list[Access], rivals: list[Hazard]
) -> list[Access] | None:
    """Accesses that conflict exactly if the elements do, or None if that cannot be told."""
    if isinstance(elements, Share):
        is_certain = elements is Share.SOME and all(_is_covered(each, rivals) for each in whole)
        return whole if is_certain else None
    try:
        # The index may be in flight itself, which is for its own touch to report.
        return debug_mode.call_unguarded(partial(_narrowed, array, elements, rivals))
    except IndexError:
        return []  # NumPy is about to refuse the index, in its own words
    except (OverflowError, TypeError, ValueError):
        return None


def _is_covered(access: Access, rivals: list[Hazard]) -> bool:
    """Does every byte of the access certainly conflict with one of the rivals?"""
    span = Region(access.region.start, access.region.end)
    certain: list[ByteSet] = []
    for first in (each.first for each in rivals):
        if isinstance(first.footprint, Footprint):
            parts = first.footprint.parts(first.allocation.region, True)
            certain += (part.must for part in parts if conflict(part.mode, access.mode))
        elif not first.footprint:
            if first.region.covers(access.region):
                return True
            certain.append(ByteSet.of_region(first.region))
    return ByteSet.of_parts([each.runs(span) for each in certain], []).holds(span)


def _narrowed(array: NDArray[Any], selection: Selection, rivals: list[Hazard]) -> list[Access]:
    """For each rival, a run of selected bytes that it overlaps, if there is one.

    A rival with a footprint is settled later, against all the selected bytes.
    """
    uncertain = next((each for each in rivals if each.first.footprint), None)
    unmet = [each for each in rivals if not each.first.footprint]
    accesses, selected = [], []
    for runs in selection(array):
        if uncertain:
            selected.append(byte_runs.merge_runs([runs]))
        meetings = [(rival, _run_that_meets(rival, runs)) for rival in unmet]
        accesses += [rival.second.over(run, rival.second.mode) for rival, run in meetings if run]
        unmet = [rival for rival, run in meetings if not run]
        if not (unmet or uncertain):
            break
    if uncertain and (touched := ByteSet.of_parts(selected, [])):
        accesses.append(
            uncertain.second.over(touched.span, uncertain.second.mode, SelectedBytes(touched))
        )
    return accesses


def _run_that_meets(rival: Hazard, runs: byte_runs.Runs) -> Region | None:
    (starts, ends), other = runs, rival.first.region
    if rival.kind is HazardKind.OUT_OF_BOUNDS:
        span = Region(int(starts.min()), int(ends.max()))
        return None if other.covers(span) else span
    if not np.count_nonzero((starts < other.end) & (ends > other.start)):
        return None  # which spares the sort
    starts, ends = byte_runs.merge_runs([runs])
    if meeting := byte_runs.region_meets_runs(other, (starts, ends)):
        at = ends.searchsorted(meeting.start, "right")
        return Region(int(starts[at]), int(ends[at]))
    return None
