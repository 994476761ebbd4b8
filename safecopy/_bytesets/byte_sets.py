"""Any set of bytes: runs that are written out, and strided regions too long for that."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from .._tracking import Region
from . import byte_runs
from .byte_runs import Runs, merge_runs

MAX_REGIONS = 48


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
        written, kept, room = list(runs), [], byte_runs.CHUNK
        for region in sorted(byte_runs.coalesce(byte_runs.coalesce(regions)), key=byte_runs.rows):
            room -= byte_runs.rows(region)
            if room >= 0 or not region.steps:
                written.append(byte_runs.expand(region))
            else:
                kept.append(region)
        starts, ends = merge_runs(written)
        hulls = kept + ([Region(int(starts[0]), int(ends[-1]))] if len(starts) else [])
        low = min((hull.start for hull in hulls), default=0)
        high = max((hull.end for hull in hulls), default=0)
        return ByteSet(Region(low, high), (starts, ends), tuple(kept))

    def simplified(self) -> ByteSet:
        """Itself, or if it has too many regions to compare with another's, a part of it."""
        if len(self._regions) <= MAX_REGIONS:
            return self
        kept = ByteSet.of_parts([self._runs], self._regions[-MAX_REGIONS:])
        return kept.shifted(self._shift)

    def holds(self, region: Region) -> bool:
        """True only if every byte of the region is in the set."""
        region, (starts, ends) = _moved(region, -self._shift), self._runs
        at = int(np.searchsorted(starts, region.start, "right")) - 1
        in_a_run = at >= 0 and region.end <= int(ends[at])
        return in_a_run or any(each.covers(region) for each in self._regions)

    def runs(self, within: Region) -> Runs:
        """Its bytes in a range, written out."""
        settled = self._settled()
        rows = [each for region in settled._regions for each in byte_runs.chunks(region, within)]
        low, high = within.start, within.end
        return merge_runs((a.clip(low, high), b.clip(low, high)) for a, b in [settled._runs, *rows])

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
            [byte_runs.runs_meet(other._runs, self._runs)],
            (byte_runs.region_meets_runs(region, self._runs) for region in other._regions),
            (byte_runs.region_meets_runs(region, other._runs) for region in self._regions),
            (byte_runs.regions_meet(a, b) for a in self._regions for b in other._regions),
        )
        found = next(filter(None, meetings), None)
        return found and _moved(found, self._shift)

    @property
    def weight(self) -> int:
        """Roughly the memory that it takes, in bytes."""
        return 400 + 16 * len(self._runs[0]) + 400 * len(self._regions)

    def __bool__(self) -> bool:
        return self.span.start < self.span.end

    def __repr__(self) -> str:
        parts = f"{len(self._runs[0])} runs and {len(self._regions)} regions"
        return f"<ByteSet of {parts} in {self.span.start}-{self.span.end}>"

    def _settled(self) -> ByteSet:
        if not (by := self._shift):
            return self
        runs = (self._runs[0] + by, self._runs[1] + by)
        return ByteSet(self.span, runs, tuple(_moved(region, by) for region in self._regions))


NOTHING = ByteSet.of_parts([], [])
