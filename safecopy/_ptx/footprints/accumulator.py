"""Adds up the accesses of a launch into bytes, for each root and mode."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ..._bytesets import byte_runs
from ..._bytesets.byte_runs import Runs, lattice
from ..._bytesets.byte_sets import ByteSet
from ..._tracking import Mode, Region
from ..budgets import STEP, Budget
from ..lowering.steps import Root, Sync
from .arithmetic import extremes
from .interpreter.affine import Linear
from .launches import Use
from .strided_intervals import NO_ROOT, Span, fit

TOO_LARGE = "the launch is too large to work out"
RUN = 110  # the work of sorting one run in among the others
MAX_REGIONS = 64  # from one access
MAX_BYTES = 1 << 59  # away from a root


@dataclass
class _Pile:
    runs: list[Runs] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)


@dataclass
class Tally:
    happens: bool = False
    doubt: str | None = None
    _certain: _Pile = field(default_factory=_Pile)
    _possible: _Pile = field(default_factory=_Pile)
    _is_anywhere: bool = False
    _has_bounds: bool = False

    def add(self, offsets: Linear, size: int, doubt: str | None, budget: Budget) -> bool:
        """False if the bytes are too scattered to list, or too far away. It may overspend."""
        shape = lattice(0, size, [(by, key.last + 1) for key, by in offsets.counters().items()])
        if max(map(abs, (*extremes(offsets.base), shape.start, shape.end))) > MAX_BYTES:
            return False
        pile = self._possible if doubt else self._certain
        self.doubt = self.doubt or doubt
        starts = np.atleast_1d(np.asarray(offsets.base, np.int64)) + shape.start
        starts, ends = byte_runs.merge_runs([(starts, starts + shape.width)])
        widths, gaps = ends - starts, np.diff(starts)
        is_even = len(gaps) > 1 and (widths == widths[0]).all() and (gaps == gaps[0]).all()
        if is_even:
            axes = [(int(gaps[0]), len(starts)), *shape.steps]
            pile.regions.append(lattice(int(starts[0]), int(widths[0]), axes))
        elif not shape.steps:
            budget.left -= RUN * len(starts)
            pile.runs.append((starts, ends))
        elif len(starts) <= MAX_REGIONS and (len(starts) == 1 or budget.left > 0):
            budget.left -= 6 * STEP * len(starts)
            pairs = zip(starts.tolist(), widths.tolist(), strict=True)
            pile.regions += [lattice(start, width, shape.steps) for start, width in pairs]
        elif len(starts) * byte_runs.rows(shape) * RUN <= budget.left:
            budget.left -= len(starts) * byte_runs.rows(shape) * RUN
            rows = byte_runs.expand(shape)[0][:, np.newaxis] - shape.start
            pile.runs.append(
                byte_runs.merge_runs([((rows + starts).ravel(), (rows + ends).ravel())])
            )
        else:
            pile.runs.append((starts, ends))
            return False
        return True

    def add_bounds(self, offsets: Span | None, size: int, doubt: str) -> None:
        self.doubt, self._has_bounds = self.doubt or doubt, True
        offsets = offsets and fit(offsets._replace(roots=NO_ROOT), 64, True)
        if not offsets or not size or (offsets.low < -MAX_BYTES and offsets.high > MAX_BYTES):
            self._is_anywhere = True
            return
        stride = offsets.stride or 1
        low = offsets.low + max(0, -MAX_BYTES - offsets.low) // stride * stride
        count = (min(offsets.high, MAX_BYTES) - low) // stride + 1
        if count > 0 and low > -2 * MAX_BYTES:
            self._possible.regions.append(lattice(low, size, [(stride, count)]))

    def use(self, root: Root, mode: Mode, sync: Sync) -> Use:
        certain, possible = self._certain, self._possible
        must, is_whole = _bytes([certain])
        if self._is_anywhere:
            return Use(root, mode, sync, None, must.simplified(), self.happens, self.doubt, False)
        if is_whole and all(map(must.holds, _hulls(possible))):
            return Use(root, mode, sync, must, must, self.happens, None, True)
        may, is_whole = _bytes([certain, possible])
        may = may if is_whole else ByteSet.of_region(may.span)
        doubt, is_placed = self.doubt or TOO_LARGE, is_whole and not self._has_bounds
        return Use(root, mode, sync, may, must.simplified(), self.happens, doubt, is_placed)


def _hulls(pile: _Pile) -> Iterable[Region]:
    yield from pile.regions
    yield from (Region(int(starts[0]), int(ends[-1])) for starts, ends in pile.runs)


def _bytes(piles: list[_Pile]) -> tuple[ByteSet, bool]:
    """The bytes, and whether they are simple enough to compare with others."""
    runs = [each for pile in piles for each in pile.runs]
    found = ByteSet.of_parts(runs, [each for pile in piles for each in pile.regions])
    return found, found.simplified() is found
