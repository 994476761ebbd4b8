"""Checks what the host is about to do to arrays against the bytes that it will really touch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ptx.analysis import ByteSet
from ..runtime import operations, settings
from ..runtime.debug import watch
from ..runtime.policy import judge, tracker
from ..runtime.verdicts import Selected
from ..tracking import Access, Allocation, Certainty, Hazard, Kind, Mode, Region

# Given an array of the same shape, returns the elements that are touched.
Selection = Callable[[NDArray[np.int64]], Any]


@dataclass(slots=True)
class Touch:
    array: NDArray[Any]
    allocation: Allocation | None
    mode: Mode
    selection: Selection | None = None


is_quiet = tracker.is_quiet


def check(touches: Iterable[Touch], certain: bool = True) -> None:
    """Check the touches of one call together, so that its report names the latest conflict."""
    touches = [touch for touch in touches if not is_quiet(touch.allocation) and touch.array.size]
    if not touches:
        return
    action = operations.host_action()
    accesses: list[Access] = []
    for touch in touches:
        allocation = touch.allocation
        assert allocation is not None
        whole = [Access(action, allocation, each, touch.mode) for each in _regions(touch.array)]
        if touch.selection is None:
            accesses += whole
        elif rivals := tracker.check(action, whole):  # only then is it worth listing the elements
            # The index may be in flight itself, which is for its own touch to report.
            narrowed = _narrowed(touch.array, touch.selection, rivals)
            accesses += watch.excused(partial(tuple, narrowed))
    if hazards := tracker.check(action, accesses):
        judge([each if certain else _doubtful(each) for each in hazards])
        if settings.debug and certain:
            watch.overlook(hazards)


def _doubtful(hazard: Hazard) -> Hazard:
    return replace(hazard, certainty=Certainty.POSSIBLE)


def _regions(array: NDArray[Any]) -> list[Region]:
    start = array.__array_interface__["data"][0]
    axes = list(zip(array.strides, array.shape, strict=True))
    return [Region.strided(start + part.start, len(part), axes) for part in _parts(array.dtype)]


def _parts(dtype: np.dtype[Any]) -> list[range]:
    """The bytes of one element that belong to it. A view of some fields has gaps for the rest."""
    if dtype.fields is None:
        return [range(dtype.itemsize)]
    parts: list[range] = []
    for offset, size in sorted((field[1], field[0].itemsize) for field in dtype.fields.values()):
        if parts and offset <= parts[-1].stop:
            parts[-1] = range(parts[-1].start, max(parts[-1].stop, offset + size))
        else:
            parts.append(range(offset, offset + size))
    return parts


def _narrowed(array: NDArray[Any], selection: Selection, rivals: list[Hazard]) -> Iterator[Access]:
    """For each rival, the first run of selected bytes that it overlaps, if there is one."""
    addresses = np.full(array.shape, array.__array_interface__["data"][0], np.int64)
    for axis, stride in enumerate(array.strides):
        np.moveaxis(addresses, axis, -1)[...] += stride * np.arange(array.shape[axis])
    chosen = np.sort(selection(addresses), axis=None)
    if not chosen.size:
        return
    for part in _parts(array.dtype):
        breaks = np.flatnonzero(np.diff(chosen) > len(part))
        starts = chosen[np.append(0, breaks + 1)] + part.start
        ends = chosen[np.append(breaks, -1)] + part.stop
        if uncertain := next((each for each in rivals if each.first.footprint), None):
            touched = ByteSet.of_runs(starts, ends)
            yield replace(uncertain.second, region=touched.span, footprint=Selected(touched))
        for rival in (each for each in rivals if not each.first.footprint):
            other = rival.first.region
            near = range(ends.searchsorted(other.start, "right"), starts.searchsorted(other.end))
            runs = (Region(int(starts[index]), int(ends[index])) for index in near)
            if rival.kind is Kind.OUT_OF_BOUNDS:
                yield replace(rival.second, region=Region(int(starts[0]), int(ends[-1])))
            elif run := next(filter(other.overlaps, runs), None):
                yield replace(rival.second, region=run)
