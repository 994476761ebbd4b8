"""Which protection each page can have, given the accesses in flight.

A system call on a guarded page fails, and no handler can undo that. So a page is guarded only as
far as every byte of the program's on it forbids, and a legal access never meets a guard.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product
from math import prod
from mmap import PAGESIZE

from ...tracking import Access, Allocation, Mode, Region
from ..footprints import Footprint

NO_ACCESS, READ_ONLY, OPEN = 0, 1, 3  # as `mprotect` has them
MAX_ROWS = 1024  # of one strided access


def certain(accesses: Iterable[Access]) -> Iterator[tuple[Region, Mode]]:
    """What the accesses are sure to touch."""
    for access in (each for latest in accesses for each in latest.with_trail()):
        if not access.footprint:
            yield access.region, access.mode
        elif isinstance(access.footprint, Footprint):
            for part in access.footprint.parts(access.allocation.region, exact=True):
                if part.must and part.must == part.must.of_region(part.must.span):
                    yield part.must.span, part.mode


def around(region: Region) -> range:
    return range(region.start & -PAGESIZE, region.end + -region.end % PAGESIZE)


def inside(region: Region, allocation: Allocation) -> range:
    """The pages on which the program has no byte but those of a contiguous region."""
    whole = allocation.region
    start, end = max(region.start, whole.start), region.end
    if end >= whole.end:
        end = whole.end + allocation.slack
    start += -start % PAGESIZE
    return range(start, max(start, end & -PAGESIZE))


def protections(
    pages: range, allocation: Allocation, uses: list[tuple[Region, Mode]]
) -> list[tuple[int, int, int]]:
    """Consecutive runs of the pages, each as its start, its end and its protection."""
    written = _covered([region for region, mode in uses if mode is not Mode.READ], allocation)
    used = _covered([region for region, _ in uses], allocation)
    edges = {edge for run in (*written, *used) for edge in (run.start, run.stop) if edge in pages}
    starts = sorted({pages.start, *edges})

    def protection(page: int) -> int:
        if any(page in run for run in written):
            return NO_ACCESS
        return READ_ONLY if any(page in run for run in used) else OPEN

    ends = [*starts[1:], pages.stop]
    return [(start, end, protection(start)) for start, end in zip(starts, ends, strict=True)]


def _covered(regions: list[Region], allocation: Allocation) -> list[range]:
    runs: list[Region] = []
    for start, end, _ in sorted(row for region in regions for row in _rows(region)):
        if runs and start <= runs[-1].end:
            runs[-1] = Region(runs[-1].start, max(end, runs[-1].end))
        else:
            runs.append(Region(start, end))
    return [pages for run in runs if (pages := inside(run, allocation))]


def _rows(region: Region) -> Iterator[Region]:
    if not region.steps:
        yield region
    elif region.width >= PAGESIZE and prod(count for _, count in region.steps) <= MAX_ROWS:
        for steps in product(*(range(0, stride * count, stride) for stride, count in region.steps)):
            yield Region(region.start + sum(steps), region.start + sum(steps) + region.width)
