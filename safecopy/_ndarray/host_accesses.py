"""Checks the host's accesses to arrays, down to the exact bytes that an index or a mask picks."""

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
from .._observers import guard_control
from .._ptx.analysis import ByteSet
from .._session.state import session
from .._submit import operations
from .._tracking import Access, Allocation, Certainty, Doubt, Hazard, HazardKind, Mode, Region
from .._tracking.downloads import MAX_OVERWRITES, has_downloads
from .._tracking.hazards import conflict, precedence
from .._verdicts.kernel_conflicts import SelectedBytes
from .._verdicts.policy import judge
from .bounds_check import is_safe
from .selections import Selection, regions


class Share(Enum):
    """How many elements a call touches, when safecopy does not work out which ones."""

    SOME = auto()  # at least one
    ANY = auto()  # perhaps none


@dataclass(slots=True)
class HostAccess:
    """A read or write that the host is about to make of an array, or of some of its elements."""

    array: NDArray[Any]
    allocation: Allocation | None
    mode: Mode
    elements: Selection | Share | None = None  # None for all of them


is_allocation_safe = session.tracker.is_allocation_safe


def check(host_accesses: Iterable[HostAccess], doubt: Doubt | None = None) -> bool:
    """Check the accesses of one call, and report any hazard.

    They are checked together, so that the report names the latest conflict of the whole call.
    `doubt` is the reason to give if a hazard is only possible.

    Return True if the call goes ahead on part of an array whose other elements may be in flight.
    """
    suspects = [
        each
        for each in host_accesses
        if not is_safe(each.array, each.allocation, each.mode) and each.array.size
    ]
    if not suspects:
        return False
    action = operations.host_action()
    accesses: list[Access] = []
    possible: list[Hazard] = []
    is_partial = False
    for suspect in suspects:
        allocation, elements = suspect.allocation, suspect.elements
        assert allocation is not None
        whole = [Access(action, allocation, each, suspect.mode) for each in regions(suspect.array)]
        if elements is None:
            accesses += whole
        # Listing the elements is slow, so do it only if the array as a whole has a conflict.
        elif conflicts := session.tracker.check(action, whole):
            is_partial = True
            if (exact := _exact_accesses(suspect.array, elements, whole, conflicts)) is not None:
                accesses += exact
            else:
                possible += (
                    replace(each, certainty=Certainty.POSSIBLE, doubt=doubt) for each in conflicts
                )
    if possible:
        hazards = session.tracker.check(action, accesses) or []
        judge(sorted(hazards + possible, key=precedence))
        if session.observer:
            session.observer.mark_reported(hazards)
    else:
        operations.check_host(action, accesses)
    for each in suspects:
        if each.mode is not Mode.READ and each.allocation and has_downloads(each.allocation):
            writes = [Access(action, each.allocation, run, each.mode) for run in _written(each)]
            session.tracker.note_host_writes(action, writes)
    return is_partial


def _written(write: HostAccess) -> Iterable[Region]:
    """Return the bytes that a write surely changes."""
    if write.elements is None:
        return regions(write.array)
    if isinstance(write.elements, Share):
        return []
    starts = ends = np.empty(0, np.int64)
    try:
        for runs in write.elements(write.array):
            starts, ends = byte_runs.merge_runs([(starts, ends), runs])
            if len(starts) > MAX_OVERWRITES:  # so that the memory needed stays small
                starts, ends = starts[:1], ends[-1:]
    except (IndexError, OverflowError, TypeError, ValueError):
        return []  # NumPy is about to raise its own error, or the elements are not known
    return map(Region, starts.tolist(), ends.tolist())


def _exact_accesses(
    array: NDArray[Any], elements: Selection | Share, whole: list[Access], conflicts: list[Hazard]
) -> list[Access] | None:
    """Return accesses that conflict if and only if `elements` do, or None if that is unknown.

    `whole` has the accesses to the entire array, and `conflicts` has their hazards.
    """
    if isinstance(elements, Share):
        is_certain = elements is Share.SOME and all(_is_covered(each, conflicts) for each in whole)
        return whole if is_certain else None
    try:
        # This reads the index, which may itself be in flight. The index has an access of its own
        # that reports that, so the page guards must not.
        return guard_control.call_unguarded(partial(_selected_accesses, array, elements, conflicts))
    except IndexError:
        return []  # NumPy is about to raise its own error for this index
    except (OverflowError, TypeError, ValueError):
        return None


def _is_covered(access: Access, conflicts: list[Hazard]) -> bool:
    """Return whether every byte of `access` certainly conflicts with some earlier access.

    If so, touching any element is a definite hazard, and it does not matter which one is touched.
    """
    span = Region(access.region.start, access.region.end)
    certain: list[ByteSet] = []
    for first in (each.first for each in conflicts):
        if isinstance(first.footprint, Footprint):
            parts = first.footprint.parts(first.allocation.region, exact=True)
            certain += (part.must for part in parts if conflict(part.mode, access.mode))
        elif not first.footprint:
            if first.region.covers(access.region):
                return True
            certain.append(ByteSet.of_region(first.region))
    return ByteSet.of_parts([each.runs(span) for each in certain], []).holds(span)


def _selected_accesses(
    array: NDArray[Any], selection: Selection, conflicts: list[Hazard]
) -> list[Access]:
    """Return, for each hazard, an access to one run of selected bytes that has the hazard too.

    A hazard that involves none of the selected bytes gets no access. If an earlier access has a
    kernel footprint, its exact bytes are worked out later, so one more access is returned that
    carries all the selected bytes.
    """
    with_footprint = next((each for each in conflicts if each.first.footprint), None)
    remaining = [each for each in conflicts if not each.first.footprint]
    accesses, selected = [], []
    for runs in selection(array):
        if with_footprint:
            selected.append(byte_runs.merge_runs([runs]))
        found = [(hazard, _conflicting_run(hazard, runs)) for hazard in remaining]
        accesses += [
            hazard.second.with_region(run, hazard.second.mode) for hazard, run in found if run
        ]
        remaining = [hazard for hazard, run in found if not run]
        if not (remaining or with_footprint):
            break
    if with_footprint and (touched := ByteSet.of_parts(selected, [])):
        accesses.append(
            with_footprint.second.with_region(
                touched.span, with_footprint.second.mode, SelectedBytes(touched)
            )
        )
    return accesses


def _conflicting_run(hazard: Hazard, runs: byte_runs.Runs) -> Region | None:
    """Return a range of bytes from `runs` for which the hazard holds, or None if there is none."""
    (starts, ends), other = runs, hazard.first.region
    if hazard.kind is HazardKind.OUT_OF_BOUNDS:
        span = Region(int(starts.min()), int(ends.max()))
        return None if other.covers(span) else span
    if not np.count_nonzero((starts < other.end) & (ends > other.start)):
        return None  # no run is near the other access, so there is no need to sort them
    starts, ends = byte_runs.merge_runs([runs])
    if overlap := byte_runs.region_meets_runs(other, (starts, ends)):
        at = ends.searchsorted(overlap.start, "right")
        return Region(int(starts[at]), int(ends[at]))
    return None
