"""Any set of bytes: runs that are written out, and strided regions too long for that."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from ..tracking import Region
from . import lattices
from .lattices import Runs, tidy


def _moved(region: Region, by: int) -> Region:
    return Region(region.start + by, region.end + by, region.steps)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class ByteSet:
    span: Region  # the contiguous hull
    _runs: Runs
    _regions: tuple[Region, ...]
    _shift: int = 0  # still to be added to the runs and the regions

    @staticmethod
    def of_region(region: Region) -> ByteSet:
        if region.start >= region.end:
            return NOTHING
        return ByteSet(Region(region.start, region.end), NOTHING._runs, (region,))

    @staticmethod
    def of_runs(starts: ArrayLike, ends: ArrayLike) -> ByteSet:
        return ByteSet.of_parts([(np.asarray(starts, np.int64), np.asarray(ends, np.int64))], [])

    @staticmethod
    def of_parts(runs: Iterable[Runs], regions: Iterable[Region]) -> ByteSet:
        written, kept, room = list(runs), [], 4 * lattices.CHUNK
        for region in sorted(lattices.coalesce(lattices.coalesce(regions)), key=lattices.rows):
            room -= lattices.rows(region)
            if room >= 0:
                written.append(lattices.expand(region))
            else:
                kept.append(region)
        starts, ends = tidy(written)
        hulls = kept + ([Region(int(starts[0]), int(ends[-1]))] if len(starts) else [])
        low = min((hull.start for hull in hulls), default=0)
        high = max((hull.end for hull in hulls), default=0)
        return ByteSet(Region(low, high), (starts, ends), tuple(kept))

    def union(self, other: ByteSet) -> ByteSet:
        one, other = self._settled(), other._settled()
        return ByteSet.of_parts([one._runs, other._runs], one._regions + other._regions)

    def shifted(self, by: int) -> ByteSet:
        if not self:
            return self
        return ByteSet(_moved(self.span, by), self._runs, self._regions, self._shift + by)

    def meeting(self, other: ByteSet) -> Region | None:
        """Some run of bytes that is in both sets, if there is one."""
        if not self.span.overlaps(other.span):
            return None
        if len(other._runs[0]) > len(self._runs[0]):
            self, other = other, self
        other = other.shifted(-self._shift)._settled()
        meetings = chain(
            [lattices.runs_meet(other._runs, self._runs)],
            (lattices.region_meets_runs(region, self._runs) for region in other._regions),
            (lattices.region_meets_runs(region, other._runs) for region in self._regions),
            (lattices.regions_meet(a, b) for a in self._regions for b in other._regions),
        )
        found = next(filter(None, meetings), None)
        return found and _moved(found, self._shift)

    @property
    def weight(self) -> int:
        """Roughly the memory that it takes, in bytes."""
        return 400 + 16 * len(self._runs[0]) + 400 * len(self._regions)

    def __bool__(self) -> bool:
        return self.span.start < self.span.end

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ByteSet):
            return NotImplemented
        if self is other or self.span != other.span:
            return self is other
        one, other = self._settled(), other._settled()
        if one._regions == other._regions and all(map(np.array_equal, one._runs, other._runs)):
            return True
        return one._covers(other) and other._covers(one)

    def __hash__(self) -> int:
        return hash(self.span)

    def __repr__(self) -> str:
        parts = f"{len(self._runs[0])} runs and {len(self._regions)} regions"
        return f"<ByteSet of {parts} in {self.span.start}-{self.span.end}>"

    def _settled(self) -> ByteSet:
        if not (by := self._shift):
            return self
        runs = (self._runs[0] + by, self._runs[1] + by)
        return ByteSet(self.span, runs, tuple(_moved(region, by) for region in self._regions))

    def _chunks(self, within: Region) -> Iterator[Runs]:
        starts, ends = self._runs
        near = slice(np.searchsorted(ends, within.start), np.searchsorted(starts, within.end))
        if len(starts[near]):
            yield starts[near], ends[near]
        for region in self._regions:
            yield from lattices.chunks(region, within)

    def _covers(self, other: ByteSet) -> bool:
        for theirs in other._chunks(other.span):
            hull = Region(int(theirs[0].min()), int(theirs[1].max()))
            starts, ends = tidy(self._chunks(hull))
            gaps = tidy([(np.append(hull.start, ends), np.append(starts, hull.end))])
            if lattices.runs_meet(theirs, gaps):
                return False
        return True


NOTHING = ByteSet.of_parts([], [])
