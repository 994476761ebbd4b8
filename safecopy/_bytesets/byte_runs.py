"""Sorted runs of bytes and strided regions: how to join, expand and intersect them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import prod

import numpy as np
from numpy.typing import NDArray

from .._tracking import Region

Integers = NDArray[np.int64]
Runs = tuple[Integers, Integers]  # starts and ends

CHUNK = 1 << 16  # rows that are worth writing out


def merge_runs(parts: Iterable[Runs]) -> Runs:
    """The same bytes, as runs in order with a gap after each."""
    none = np.empty(0, np.int64)
    starts, ends = (np.concatenate(side) for side in zip((none, none), *parts, strict=True))
    if not (filled := starts < ends).all():
        starts, ends = starts[filled], ends[filled]
    if not len(starts):
        return starts, ends
    if (starts[1:] < starts[:-1]).any() or (ends[1:] < ends[:-1]).any():
        starts.sort()  # a union does not care which end goes with which start
        ends.sort()
    gaps = np.flatnonzero(starts[1:] > ends[:-1])
    return np.append(starts[0], starts[gaps + 1]), np.append(ends[gaps], ends[-1])


def lattice(start: int, width: int, axes: Iterable[tuple[int, int]]) -> Region:
    """`Region.strided`, with axes joined wherever one only lengthens another."""
    region = Region.strided(start, width, axes)
    steps: list[tuple[int, int]] = []
    for stride, count in region.steps:
        if steps and stride % steps[-1][0] == 0 and stride <= prod(steps[-1]):
            inner, rows = steps.pop()
            stride, count = inner, rows + stride // inner * (count - 1)
        steps.append((stride, count))
    return Region(region.start, region.end, tuple(steps))


def coalesce(regions: Iterable[Region]) -> list[Region]:
    """Joins regions whose rows lie side by side, such as the fields of an array of structs."""
    joined: list[Region] = []
    for region in sorted(set(regions), key=lambda each: (each.steps, each.start)):
        last = joined[-1] if joined else None
        if last and last.steps == region.steps and region.start <= last.start + last.width:
            joined[-1] = Region(last.start, max(last.end, region.end), last.steps)
        else:
            joined.append(region)
    return [lattice(each.start, each.width, each.steps) for each in joined]


def rows(region: Region) -> int:
    return prod(count for _, count in region.steps)


def expand(region: Region) -> Runs:
    starts = np.array([region.start], np.int64)
    for stride, count in region.steps:
        starts = np.add.outer(np.arange(count, dtype=np.int64) * stride, starts).ravel()
    return starts, starts + region.width


def halves(region: Region) -> list[Region]:
    *inner, (stride, count) = region.steps
    return [
        Region.strided(region.start + stride * first, region.width, [*inner, (stride, taken)])
        for first, taken in ((0, count // 2), (count // 2, count - count // 2))
    ]


def chunks(region: Region, within: Region) -> Iterator[Runs]:
    """Its rows, a few at a time, leaving out most of those beyond `within`."""
    if region.start < within.end and within.start < region.end:
        if rows(region) <= CHUNK:
            yield expand(region)
        else:
            for half in halves(region):
                yield from chunks(half, within)


def regions_meet(one: Region, other: Region) -> Region | None:
    if not one.overlaps(other):
        return None
    if not one.steps and not other.steps:
        return Region(max(one.start, other.start), min(one.end, other.end))
    if not one.steps or (other.steps and other.steps[-1] > one.steps[-1]):
        one, other = other, one
    first, second = halves(one)
    return regions_meet(first, other) or regions_meet(second, other)


def runs_meet(one: Runs, other: Runs) -> Region | None:
    """`other` must be tidy."""
    (starts, ends), (their_starts, their_ends) = one, other
    if not len(their_starts):
        return None
    following = np.minimum(np.searchsorted(their_ends, starts, "right"), len(their_ends) - 1)
    low = np.maximum(starts, their_starts[following])
    high = np.minimum(ends, their_ends[following])
    return _first_of(low, high)


def _first_of(low: Integers, high: Integers) -> Region | None:
    hits = np.flatnonzero(low < high)
    return Region(int(low[hits[0]]), int(high[hits[0]])) if len(hits) else None


def region_meets_runs(region: Region, runs: Runs) -> Region | None:
    """Writes out the region's rows, or halves it, until few of them or of the runs are left."""
    near = slice(
        np.searchsorted(runs[1], region.start, "right"), np.searchsorted(runs[0], region.end)
    )
    starts, ends = runs[0][near], runs[1][near]
    if len(region.steps) == 1:
        ((stride, count),) = region.steps
        row = ((starts - region.start - region.width) // stride + 1).clip(0, count - 1)
        at = region.start + row * stride  # the first row that ends after each run's start
        return _first_of(np.maximum(starts, at), np.minimum(ends, at + region.width))
    if len(starts) * 1024 < rows(region):
        each = (
            regions_meet(region, Region(int(a), int(b))) for a, b in zip(starts, ends, strict=True)
        )
        return next(filter(None, each), None)
    if rows(region) <= CHUNK:
        return runs_meet(expand(region), (starts, ends))
    first, second = halves(region)
    return region_meets_runs(first, (starts, ends)) or region_meets_runs(second, (starts, ends))
