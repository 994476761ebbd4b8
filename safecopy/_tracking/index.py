"""Finds the accesses in flight that a new access conflicts with, without visiting all of them.

Accesses that have the same call site, the same mode and about the same size share a *grid*. A grid
divides addresses into *cells* of `2 ** level` bytes, which is more than the size of any of its
accesses. An access is stored in the cell where it starts, so it ends in that cell or the next. A
search therefore visits only the cells that its region overlaps, and one cell before them.

The columns of a matrix all have nearly the same first and last byte, so they fall in the same
cells. To tell them apart, a cell divides strided accesses into *columns* in the same way, by their
addresses modulo the *pitch*, which is their innermost stride.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .accesses import Access, Action, Mode
from .clocks import EMPTY_CLOCK, Clock, join
from .hazards import modes_conflict
from .mypyc_hints import mypyc_attr
from .regions import Region

SAMPLE = 4  # how many conflicts an incomplete search takes from each grid


@mypyc_attr(acyclic=True)
class Search:
    """A search for the conflicts of one access, and its results.

    It finds the unsettled accesses that overlap `region`, conflict with `mode`, and are not ordered
    before `action`. Unless `is_complete`, it may stop after `SAMPLE` results from each grid.
    """

    def __init__(self, action: Action, region: Region, mode: Mode, is_complete: bool) -> None:
        self.action = action
        self.region = region
        self.mode = mode
        self.is_complete = is_complete
        self.found: list[Access] = []
        self.stale = 0  # how many of the accesses considered were settled

    def consider(self, access: Access) -> None:
        """Add the access to `found` if it conflicts."""
        if not access.is_unsettled():
            self.stale += 1
        elif (
            access.region.start < self.region.end
            and self.region.start < access.region.end
            and modes_conflict(access.mode, self.mode)
            and not self.action.follows(access.action)
            and access.region.overlaps(self.region)
        ):
            self.found.append(access)


class Index:
    """Accesses to one block of memory, sorted into grids."""

    def __init__(self) -> None:
        self.accesses: list[Access] = []
        self._grids: dict[object, _AccessGrid] = {}

    def add(self, access: Access) -> None:
        region, action = access.region, access.action
        level = (region.end - region.start).bit_length()
        pitch = region.steps[0][0] if region.steps else 0  # the stride of the innermost step
        start, end = region.modulo(pitch) if pitch else (0, 0)
        column_level = (end - start).bit_length()
        # Accesses that would be reported differently get different grids, so that an incomplete
        # search still finds some of each.
        call = access.origin.site, action.free_check, action.is_unchecked, action.graph is None
        key = call, access.mode, access.footprint is None, level, pitch, column_level
        grid = self._grids.get(key)
        if grid is None:
            grid = self._grids[key] = _AccessGrid(access.mode, level, pitch, column_level)
        self.accesses.append(access)
        grid.clock = join(grid.clock, Clock(action.stream, action.tick, None, None))
        cell = grid.cells.setdefault(region.start >> level, {})
        cell.setdefault(start >> column_level, []).append(access)

    def search(self, search: Search) -> None:
        for grid in self._grids.values():
            if modes_conflict(grid.mode, search.mode) and not search.action.follows_all(grid.clock):
                grid.search(search)


class _AccessGrid:
    def __init__(self, mode: Mode, level: int, pitch: int, column_level: int):
        self.mode = mode
        self.level = level  # a cell spans `2 ** level` bytes
        self.pitch = pitch  # 0 for contiguous accesses
        self.column_level = column_level  # a column spans `2 ** column_level` bytes of the pitch
        self.clock = EMPTY_CLOCK  # an action that follows this follows all the grid's accesses
        self.cells: dict[int, dict[int, list[Access]]] = {}  # by cell, then by column

    def search(self, search: Search) -> None:
        region = search.region
        limit = -1 if search.is_complete else len(search.found) + SAMPLE  # -1 is never reached
        for cell in _cells_near(self.cells, self.level, region.start, region.end):
            for accesses in self._columns_near(cell, region):
                for access in reversed(accesses):
                    search.consider(access)
                    # Never stop at a graph's summary, which may turn out to hold no conflict.
                    if len(search.found) == limit and access.action.graph is None:
                        return

    def _columns_near(self, cell: dict[int, list[Access]], region: Region) -> list[list[Access]]:
        """Return the columns of the cell that may hold an access which overlaps `region`."""
        if not self.pitch:
            return list(cell.values())
        start, end = region.modulo(self.pitch)
        columns: dict[int, list[Access]] = {}
        # Either this range or a stored one may wrap round, so look one pitch to each side as well.
        for shift in (-self.pitch, 0, self.pitch):
            for column in _cells_near(cell, self.column_level, start + shift, end + shift):
                columns[id(column)] = column
        return list(columns.values())


def _cells_near(cells: dict[int, Any], level: int, start: int, end: int) -> Iterator[Any]:
    """Yield the cells, or columns, that may hold a range which overlaps `start` to `end`."""
    first, last = (start >> level) - 1, end >> level
    # Go through the positions in the range or the occupied positions, whichever are fewer.
    if last - first < len(cells):
        for position in range(last, first - 1, -1):
            if position in cells:
                yield cells[position]
    else:
        for position in reversed(cells.keys()):
            if first <= position <= last:
                yield cells[position]
