"""`ByteSet`, an immutable set of bytes of any shape.

A *run* is a contiguous range of bytes. *Merged* runs are sorted and do not touch, and are held as
an array of starts and an array of ends. A *strided region* is a `Region` of evenly spaced rows. To
*expand* one is to list its rows as runs.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from .._tracking import Region
from . import byte_runs
from .byte_runs import Runs, merge_runs

# Comparing two sets tests every pair of their regions, so `simplified` limits the number.
MAX_REGIONS = 48


def _shifted_region(region: Region, by: int) -> Region:
    return Region(region.start + by, region.end + by, region.steps)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class ByteSet:
    """A set of bytes: the union of merged runs, and of strided regions too large to expand."""

    span: Region  # the smallest contiguous range that contains the set
    _runs: Runs
    _regions: tuple[Region, ...]
    _shift: int = 0  # an offset not yet added to `_runs` and `_regions`, so that shifting is cheap

    @staticmethod
    def of_region(region: Region) -> ByteSet:
        if region.start >= region.end:
            return NOTHING
        return ByteSet(Region(region.start, region.end), NOTHING._runs, (region,))

    @staticmethod
    def of_parts(runs: Iterable[Runs], regions: Iterable[Region]) -> ByteSet:
        """Return the union of the runs and regions. The smaller regions are expanded into runs."""
        all_runs, strided, rows_left = list(runs), [], byte_runs.MAX_EXPANDED_ROWS
        # Joining regions changes their steps, which can let a second pass join more of them.
        for region in sorted(
            byte_runs.coalesce(byte_runs.coalesce(regions)), key=byte_runs.row_count
        ):
            rows_left -= byte_runs.row_count(region)
            if rows_left >= 0 or not region.steps:
                all_runs.append(byte_runs.expand(region))
            else:
                strided.append(region)
        starts, ends = merge_runs(all_runs)
        spans = strided + ([Region(int(starts[0]), int(ends[-1]))] if len(starts) else [])
        low = min((span.start for span in spans), default=0)
        high = max((span.end for span in spans), default=0)
        return ByteSet(Region(low, high), (starts, ends), tuple(strided))

    def simplified(self) -> ByteSet:
        """Return this set, or a subset of it if it has more than `MAX_REGIONS` strided regions."""
        if len(self._regions) <= MAX_REGIONS:
            return self
        kept = ByteSet.of_parts([self._runs], self._regions[-MAX_REGIONS:])
        return kept.shifted(self._shift)

    def holds(self, region: Region) -> bool:
        """Return True only if every byte of `region` is in the set.

        The test is conservative: `region` must lie inside a single run or region of the set.
        """
        region, (starts, ends) = _shifted_region(region, -self._shift), self._runs
        at = int(np.searchsorted(starts, region.start, "right")) - 1
        in_a_run = at >= 0 and region.end <= int(ends[at])
        return in_a_run or any(each.covers(region) for each in self._regions)

    def runs(self, within: Region) -> Runs:
        """Return the set's bytes between the start and the end of `within`, as merged runs."""
        absolute = self._with_shift_applied()
        rows = [each for region in absolute._regions for each in byte_runs.chunks(region, within)]
        low, high = within.start, within.end
        return merge_runs(
            (a.clip(low, high), b.clip(low, high)) for a, b in [absolute._runs, *rows]
        )

    def shifted(self, by: int) -> ByteSet:
        """Return the set with `by` added to every address, in constant time."""
        if not self:
            return self
        return ByteSet(_shifted_region(self.span, by), self._runs, self._regions, self._shift + by)

    def meeting(self, other: ByteSet) -> Region | None:
        """Return some run of bytes that is in both sets, or None."""
        if not self.span.overlaps(other.span):
            return None
        if type(other) is not ByteSet:  # only a subclass knows how it holds its bytes
            return other.meeting(self)
        # Shifting runs copies them, so let `other` be the set with fewer, and shift only that.
        if len(other._runs[0]) > len(self._runs[0]):
            self, other = other, self
        other = other.shifted(-self._shift)._with_shift_applied()
        overlaps = chain(
            [byte_runs.overlap_of_runs(other._runs, self._runs)],
            (byte_runs.region_meets_runs(region, self._runs) for region in other._regions),
            (byte_runs.region_meets_runs(region, other._runs) for region in self._regions),
            (byte_runs.overlap_of_regions(a, b) for a in self._regions for b in other._regions),
        )
        found = next(filter(None, overlaps), None)
        return found and _shifted_region(found, self._shift)

    @property
    def memory_size(self) -> int:
        """The approximate number of bytes of memory that this object occupies."""
        return 400 + 16 * len(self._runs[0]) + 400 * len(self._regions)

    def __bool__(self) -> bool:
        return self.span.start < self.span.end

    def __repr__(self) -> str:
        parts = f"{len(self._runs[0])} runs and {len(self._regions)} regions"
        return f"<ByteSet of {parts} in {self.span.start}-{self.span.end}>"

    def _with_shift_applied(self) -> ByteSet:
        """Return an equal set whose `_runs` and `_regions` include the shift."""
        if not (by := self._shift):
            return self
        starts, ends = self._runs
        runs = (starts + by, ends + by)
        return ByteSet(
            self.span, runs, tuple(_shifted_region(region, by) for region in self._regions)
        )


NOTHING = ByteSet.of_parts([], [])
