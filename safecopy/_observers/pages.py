"""Which bytes of an access are certain enough to be guarded."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import prod
from mmap import PAGESIZE

from .._kernels.footprints import Footprint
from .._tracking import Access, Mode, Region

MAX_ROWS = 1024  # of one strided access

Use = tuple[Region, Mode]
Certain = tuple[list[Use], bool]  # what an access is sure to touch, and whether that is all


def is_forgotten(access: Access) -> bool:
    action, forgotten = access.action, access.allocation.history.forgotten
    return action.stream is not None and action.tick <= forgotten.get(action.stream)


def certain(access: Access) -> Certain:
    whole, region = access.allocation.region, access.region
    if isinstance(access.footprint, Footprint):
        return _of_launch(access.footprint, whole, access.mode)
    if access.footprint or (region.steps and not whole.covers(region)):
        return [], False
    return [(region if region.steps else region.within(whole), access.mode)], True


@lru_cache(maxsize=16_384)
def _of_launch(footprint: Footprint, whole: Region, mode: Mode) -> Certain:
    parts = [each for each in footprint.parts(whole, True) if mode in (Mode.UPDATE, each.mode)]
    solid = [each for each in parts if each.must and each.must.holds(each.must.span)]
    uses = [(each.must.span.within(whole), each.mode) for each in solid]
    return uses, all(each.must.holds(each.may.span) for each in parts)


def rows(region: Region) -> Iterator[Region]:
    """Those of a strided region, if they are worth guarding."""
    if region.width >= PAGESIZE and prod(count for _, count in region.steps) <= MAX_ROWS:
        for steps in product(*(range(0, stride * count, stride) for stride, count in region.steps)):
            yield Region(region.start + sum(steps), region.start + sum(steps) + region.width)
