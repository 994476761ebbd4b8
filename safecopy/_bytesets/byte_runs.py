"""Merges, expands and intersects runs of bytes and strided regions.

A *run* is a contiguous range of bytes. `Runs` holds many, as one array of starts and one of ends.
Runs are *merged* if they are sorted, none is empty, and no two touch.

A *strided region* is a `Region` with `steps`: a *row* of `width` bytes, repeated along one or more
*axes*. Each axis is a (stride, count) in `steps`, innermost first. For example,
`Region(0, 24, ((10, 3),))` has three rows, which *expand* to the runs 0-3, 10-13 and 20-23.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from math import prod

import numpy as np
from numpy.typing import NDArray

from .._tracking import Region

Integers = NDArray[np.int64]
Runs = tuple[Integers, Integers]  # the starts, and the exclusive ends

MAX_EXPANDED_ROWS = 1 << 16  # the most rows of a strided region to expand into runs at once


def merge_runs(parts: Iterable[Runs]) -> Runs:
    """Return the union of all the parts, as merged runs."""
    empty = np.empty(0, np.int64)
    starts, ends = (np.concatenate(side) for side in zip((empty, empty), *parts, strict=True))
    if not (is_nonempty := starts < ends).all():
        starts, ends = starts[is_nonempty], ends[is_nonempty]
    if not len(starts):
        return starts, ends
    if (starts[1:] < starts[:-1]).any() or (ends[1:] < ends[:-1]).any():
        # The union is the same whichever end is paired with which start.
        starts.sort()
        ends.sort()
    gaps = np.flatnonzero(starts[1:] > ends[:-1])
    return np.append(starts[0], starts[gaps + 1]), np.append(ends[gaps], ends[-1])


def merge_ranges(ranges: Iterable[tuple[int, int]], max_gap: int = 0) -> list[tuple[int, int]]:
    """Sort (start, end) pairs, and join those that have at most `max_gap` bytes between them.

    Unlike `merge_runs`, this keeps empty ranges and accepts integers of any size.
    """
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1] + max_gap:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def strided_region(start: int, width: int, axes: Iterable[tuple[int, int]]) -> Region:
    """Return the region of `width` bytes at `start`, repeated along (stride, count) axes.

    Unlike `Region.strided`, this combines two axes if the outer one only extends the inner: the
    axes (8, 4) and (32, 2) become (8, 8).
    """
    region = Region.strided(start, width, axes)
    steps: list[tuple[int, int]] = []
    for stride, count in region.steps:
        if steps and stride % steps[-1][0] == 0 and stride <= prod(steps[-1]):
            inner_stride, inner_count = steps.pop()
            stride, count = inner_stride, inner_count + stride // inner_stride * (count - 1)
        steps.append((stride, count))
    return Region(region.start, region.end, tuple(steps))


def coalesce(regions: Iterable[Region]) -> list[Region]:
    """Join regions whose rows are adjacent, such as the fields of an array of structs."""
    by_steps = groupby(sorted(regions, key=lambda each: each.steps), lambda each: each.steps)
    return [
        strided_region(start, end - start, steps)
        for steps, group in by_steps
        for start, end in merge_ranges((each.start, each.start + each.width) for each in group)
    ]


def row_count(region: Region) -> int:
    return prod(count for _, count in region.steps)


def expand(region: Region) -> Runs:
    """Return one run for each row of the region."""
    starts = np.array([region.start], np.int64)
    for stride, count in region.steps:
        starts = np.add.outer(np.arange(count, dtype=np.int64) * stride, starts).ravel()
    return starts, starts + region.width


def split_in_half(region: Region) -> list[Region]:
    """Split a strided region in two along its outermost axis."""
    *inner, (stride, count) = region.steps
    return [
        Region.strided(region.start + stride * first, region.width, [*inner, (stride, taken)])
        for first, taken in ((0, count // 2), (count // 2, count - count // 2))
    ]


def chunks(region: Region, within: Region) -> Iterator[Runs]:
    """Yield the region's rows in batches, skipping batches that lie wholly outside `within`."""
    if region.start < within.end and within.start < region.end:
        if row_count(region) <= MAX_EXPANDED_ROWS:
            yield expand(region)
        else:
            for half in split_in_half(region):
                yield from chunks(half, within)


def overlap_of_regions(one: Region, other: Region) -> Region | None:
    """Return some run of bytes that is in both regions, or None."""
    if not one.overlaps(other):
        return None
    if not one.steps and not other.steps:
        return Region(max(one.start, other.start), min(one.end, other.end))
    # Halve the region that has the larger outermost stride, until neither is strided.
    if not one.steps or (other.steps and other.steps[-1] > one.steps[-1]):
        one, other = other, one
    first, second = split_in_half(one)
    return overlap_of_regions(first, other) or overlap_of_regions(second, other)


def overlap_of_runs(one: Runs, other: Runs) -> Region | None:
    """Return some run of bytes that is in both sets of runs, or None. `other` must be merged."""
    (starts, ends), (other_starts, other_ends) = one, other
    if not len(other_starts):
        return None
    # For each run of `one`, the first run of `other` that ends after its start, or else the last.
    following = np.minimum(np.searchsorted(other_ends, starts, "right"), len(other_ends) - 1)
    low = np.maximum(starts, other_starts[following])
    high = np.minimum(ends, other_ends[following])
    return _first_nonempty(low, high)


def _first_nonempty(low: Integers, high: Integers) -> Region | None:
    """Return the first range from `low[i]` to `high[i]` that has any bytes, or None."""
    hits = np.flatnonzero(low < high)
    return Region(int(low[hits[0]]), int(high[hits[0]])) if len(hits) else None


def region_meets_runs(region: Region, runs: Runs) -> Region | None:
    """Return some run of bytes that is in both the region and the merged `runs`, or None.

    A region with several axes is halved repeatedly, until it has few enough rows to expand, or few
    enough runs nearby to test them one by one.
    """
    starts, ends = runs
    near = slice(np.searchsorted(ends, region.start, "right"), np.searchsorted(starts, region.end))
    starts, ends = starts[near], ends[near]
    if len(region.steps) == 1:
        ((stride, count),) = region.steps
        row = ((starts - region.start - region.width) // stride + 1).clip(0, count - 1)
        # For each run, the start of the first row that ends after the run's start.
        row_starts = region.start + row * stride
        return _first_nonempty(
            np.maximum(starts, row_starts), np.minimum(ends, row_starts + region.width)
        )
    if len(starts) * 1024 < row_count(region):
        overlaps = (
            overlap_of_regions(region, Region(int(a), int(b)))
            for a, b in zip(starts, ends, strict=True)
        )
        return next(filter(None, overlaps), None)
    if row_count(region) <= MAX_EXPANDED_ROWS:
        return overlap_of_runs(expand(region), (starts, ends))
    first, second = split_in_half(region)
    return region_meets_runs(first, (starts, ends)) or region_meets_runs(second, (starts, ends))
