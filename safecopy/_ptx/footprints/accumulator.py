"""Collects the accesses of a launch into sets of bytes.

A *run* is a contiguous range of bytes. Offsets are relative to the root's address. A *doubt* is the
reason, worded for a report, why an access is only possible and not certain. The *budget* is the
work that the analysis of the launch may still do, in units of about a nanosecond.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ..._bytesets import byte_runs
from ..._bytesets.byte_runs import Runs, strided_region
from ..._bytesets.byte_sets import ByteSet
from ..._tracking import Mode, Region
from ..budgets import STEP_COST, Budget
from ..lowering.steps import Root, Sync
from .arithmetic import min_and_max
from .interpreter.affine import Affine
from .launches import Use
from .strided_intervals import NO_ROOT, StridedInterval, wrap_interval

TOO_LARGE = "the launch is too large to work out"  # a doubt
RUN_COST = 110  # the budget units for sorting one run in among the others
MAX_REGIONS_PER_ACCESS = 64
MAX_OFFSET = 1 << 59  # from a root's address, in either direction


@dataclass
class _ByteParts:
    """Runs and strided regions that have not yet been merged."""

    runs: list[Runs] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)


@dataclass
class FootprintAccumulator:
    """The certain and the possible bytes of one root, mode and `Sync`, as they are found."""

    happens: bool = False  # some access is certain to happen, even if its address is unknown
    doubt: str | None = None  # the first doubt that was recorded
    _certain: _ByteParts = field(default_factory=_ByteParts)
    _possible: _ByteParts = field(default_factory=_ByteParts)
    _is_unbounded: bool = False  # some access may be at any offset
    _has_inexact_addresses: bool = False  # `add_bounds` has been called

    def add(self, offsets: Affine, size: int, doubt: str | None, budget: Budget) -> bool:
        """Add an access of `size` bytes at each of `offsets`. With a `doubt`, it is only possible.

        Return False if the bytes are too scattered to list in full, or too far from the root. The
        cost is subtracted from `budget`, which may go negative without raising.
        """
        # The bytes that one thread accesses over all values of the induction variables.
        shape = strided_region(
            0,
            size,
            [(coefficient, var.last + 1) for var, coefficient in offsets.induction_vars().items()],
        )
        if max(map(abs, (*min_and_max(offsets.base), shape.start, shape.end))) > MAX_OFFSET:
            return False
        parts = self._possible if doubt else self._certain
        self.doubt = self.doubt or doubt
        starts = np.atleast_1d(np.asarray(offsets.base, np.int64)) + shape.start
        starts, ends = byte_runs.merge_runs([(starts, starts + shape.width)])
        widths, gaps = ends - starts, np.diff(starts)
        is_evenly_spaced = len(gaps) > 1 and (widths == widths[0]).all() and (gaps == gaps[0]).all()
        # Choose the cheapest exact form: one region, runs, a region for each run, or a run for each
        # row. If the budget allows none of them, record only the first row of each run.
        if is_evenly_spaced:
            axes = [(int(gaps[0]), len(starts)), *shape.steps]
            parts.regions.append(strided_region(int(starts[0]), int(widths[0]), axes))
        elif not shape.steps:
            budget.left -= RUN_COST * len(starts)
            parts.runs.append((starts, ends))
        elif len(starts) <= MAX_REGIONS_PER_ACCESS and (len(starts) == 1 or budget.left > 0):
            budget.left -= 6 * STEP_COST * len(starts)
            pairs = zip(starts.tolist(), widths.tolist(), strict=True)
            parts.regions += [strided_region(start, width, shape.steps) for start, width in pairs]
        elif len(starts) * byte_runs.row_count(shape) * RUN_COST <= budget.left:
            budget.left -= len(starts) * byte_runs.row_count(shape) * RUN_COST
            rows = byte_runs.expand(shape)[0][:, np.newaxis] - shape.start
            parts.runs.append(
                byte_runs.merge_runs([((rows + starts).ravel(), (rows + ends).ravel())])
            )
        else:
            parts.runs.append((starts, ends))
            return False
        return True

    def add_bounds(self, offsets: StridedInterval | None, size: int, doubt: str) -> None:
        """Add a possible access of `size` bytes somewhere in `offsets`, or anywhere if None."""
        self.doubt, self._has_inexact_addresses = self.doubt or doubt, True
        offsets = offsets and wrap_interval(offsets._replace(roots=NO_ROOT), 64, signed=True)
        if not offsets or not size or (offsets.low < -MAX_OFFSET and offsets.high > MAX_OFFSET):
            self._is_unbounded = True
            return
        # Drop the offsets beyond `MAX_OFFSET`, which no allocation can contain.
        stride = offsets.stride or 1
        low = offsets.low + max(0, -MAX_OFFSET - offsets.low) // stride * stride
        count = (min(offsets.high, MAX_OFFSET) - low) // stride + 1
        if count > 0 and low > -2 * MAX_OFFSET:
            self._possible.regions.append(strided_region(low, size, [(stride, count)]))

    def result(self, root: Root, mode: Mode, sync: Sync) -> Use:
        """Return the `Use` for all that has been added."""
        certain, possible = self._certain, self._possible
        must, has_few_regions = _union([certain])
        if self._is_unbounded:
            must = must.simplified()
            return Use(root, mode, sync, None, must, self.happens, self.doubt, is_placed=False)
        if has_few_regions and all(map(must.holds, _covering_regions(possible))):
            # Every possible byte is also certain, so the footprint is exact.
            return Use(root, mode, sync, must, must, self.happens, doubt=None, is_placed=True)
        may, has_few_regions = _union([certain, possible])
        may = may if has_few_regions else ByteSet.of_region(may.span)
        doubt, is_placed = (
            self.doubt or TOO_LARGE,
            has_few_regions and not self._has_inexact_addresses,
        )
        return Use(root, mode, sync, may, must.simplified(), self.happens, doubt, is_placed)


def _covering_regions(parts: _ByteParts) -> Iterable[Region]:
    """Yield regions that contain all the bytes of `parts`, and perhaps more."""
    yield from parts.regions
    yield from (Region(int(starts[0]), int(ends[-1])) for starts, ends in parts.runs)


def _union(all_parts: list[_ByteParts]) -> tuple[ByteSet, bool]:
    """Return the union of the parts, and whether it is within `byte_sets.MAX_REGIONS`."""
    runs = [each for parts in all_parts for each in parts.runs]
    found = ByteSet.of_parts(runs, [each for parts in all_parts for each in parts.regions])
    return found, found.simplified() is found
