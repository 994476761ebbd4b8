"""Selects the bytes of an access that can be guarded: those that it is certain to touch."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import prod
from mmap import PAGESIZE

from .._kernels.footprints import Footprint
from .._tracking import Access, Mode, Region

MAX_ROWS = 1024  # a strided access with more rows is not guarded

Use = tuple[Region, Mode]  # bytes that an access certainly touches, and how
CertainUses = tuple[list[Use], bool]  # an access's uses, and whether it touches nothing else


def is_forgotten(access: Access) -> bool:
    """Return whether the access was queued before a call of `Tracker.forget_work_in_flight`.

    Such an access must cause no hazard, although the GPU may still be running it.
    """
    action, forgotten = access.action, access.allocation.history.forgotten
    return action.stream is not None and action.tick <= forgotten.get(action.stream)


def certain_uses(access: Access) -> CertainUses:
    """Return the regions that the access certainly touches, and whether it touches nothing else."""
    whole, region = access.allocation.region, access.region
    if isinstance(access.footprint, Footprint):
        return _certain_uses_of_launch(access.footprint, whole, access.mode)
    if access.footprint or (region.steps and not whole.covers(region)):
        return [], False  # the bytes are unknown, or strided and partly out of bounds
    return [(region if region.steps else region.within(whole), access.mode)], True


@lru_cache(maxsize=16_384)
def _certain_uses_of_launch(footprint: Footprint, whole: Region, mode: Mode) -> CertainUses:
    parts = [
        each for each in footprint.parts(whole, exact=True) if mode in (Mode.UPDATE, each.mode)
    ]
    contiguous = [each for each in parts if each.must and each.must.holds(each.must.span)]
    uses = [(each.must.span.within(whole), each.mode) for each in contiguous]
    return uses, all(each.must.holds(each.may.span) for each in parts)


def guardable_rows(region: Region) -> Iterator[Region]:
    """Yield the rows of a strided region, or none if they are narrower than a page or too many."""
    if region.width >= PAGESIZE and prod(count for _, count in region.steps) <= MAX_ROWS:
        for steps in product(*(range(0, stride * count, stride) for stride, count in region.steps)):
            yield Region(region.start + sum(steps), region.start + sum(steps) + region.width)
