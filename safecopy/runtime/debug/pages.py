"""Which protection each page can have, given the accesses in flight.

A page is guarded only as far as every byte of the program's on it forbids, so a legal access never
meets a guard.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, product
from math import prod
from mmap import PAGESIZE
from typing import NamedTuple

from ...tracking import Access, Action, Allocation, Mode, Region
from ..footprints import Footprint

NO_ACCESS, READ_ONLY, OPEN = 0, 1, 3  # as `mprotect` has them
MAX_ROWS = 1024  # of one strided access

Use = tuple[Region, Mode]


class Certain(NamedTuple):
    """What an access is sure to touch in its allocation."""

    uses: tuple[Use, ...]
    is_all: bool


class Run(NamedTuple):
    start: int
    end: int
    protection: int


def is_waited(action: Action) -> bool:
    return action.timeline is None or action.tick <= action.timeline.waited


def is_forgotten(access: Access) -> bool:
    action, forgotten = access.action, access.allocation.history.forgotten
    return action.timeline is not None and action.tick <= forgotten.get(action.timeline)


def certain(access: Access) -> Certain:
    whole, region = access.allocation.region, access.region
    if isinstance(access.footprint, Footprint):
        return _of_launch(access.footprint, whole, access.mode)
    if access.footprint or (region.steps and not whole.covers(region)):
        return Certain((), False)
    return Certain(((region if region.steps else region.within(whole), access.mode),), True)


@lru_cache(maxsize=16_384)
def _of_launch(footprint: Footprint, whole: Region, mode: Mode) -> Certain:
    parts = [each for each in footprint.parts(whole, True) if mode in (Mode.UPDATE, each.mode)]
    solid = [each for each in parts if each.must and each.must.holds(each.must.span)]
    return Certain(
        tuple((each.must.span.within(whole), each.mode) for each in solid),
        all(each.must.holds(each.may.span) for each in parts),
    )


def around(region: Region) -> range:
    return range(region.start & -PAGESIZE, region.end + -region.end % PAGESIZE)


def inside(region: Region, allocation: Allocation) -> range:
    """The pages on which the program has no byte but those of a contiguous region."""
    whole = allocation.region
    start, end = max(region.start, whole.start), region.end
    if end >= whole.end:
        end = whole.end + min(allocation.slack, -whole.end % PAGESIZE)
    start += -start % PAGESIZE
    return range(start, max(start, end & -PAGESIZE))


def protections(pages: range, allocation: Allocation, uses: list[Use]) -> Iterator[Run]:
    """Consecutive runs of the pages."""
    written = [region for region, mode in uses if mode is not Mode.READ]
    steps = Counter({pages.start: 0, pages.stop: 0})  # by how much the guard tightens at each edge
    for regions in (written, [region for region, _ in uses]):
        for run in _covered(regions, allocation):
            steps[min(max(run.start, pages.start), pages.stop)] += 1
            steps[min(max(run.stop, pages.start), pages.stop)] -= 1
    edges, level = sorted(steps), 0
    for start, end in pairwise(edges):
        level += steps[start]
        yield Run(start, end, (OPEN, READ_ONLY, NO_ACCESS)[level])


def _covered(regions: list[Region], allocation: Allocation) -> list[range]:
    runs: list[Region] = []
    for start, end in sorted((row.start, row.end) for each in regions for row in _rows(each)):
        if runs and start <= runs[-1].end:
            runs[-1] = Region(runs[-1].start, max(end, runs[-1].end))
        elif start < end:
            runs.append(Region(start, end))
    return [pages for run in runs if (pages := inside(run, allocation))]


def _rows(region: Region) -> Iterator[Region]:
    if not region.steps:
        yield region
    elif region.width >= PAGESIZE and prod(count for _, count in region.steps) <= MAX_ROWS:
        for steps in product(*(range(0, stride * count, stride) for stride, count in region.steps)):
            yield Region(region.start + sum(steps), region.start + sum(steps) + region.width)
