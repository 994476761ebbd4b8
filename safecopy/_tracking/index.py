"""Finds the earlier accesses that a new one conflicts with, among any number of them.

The accesses of one line that have about one size share a *grid*, whose cells are `2 ** level` wide:
wider than they are. An access is kept in the cell where it starts, so it ends there or in the next.

The first and last bytes of a matrix's columns cannot tell them apart. So within a cell, strided
accesses are folded at their pitch, which lays each one's rows on top of each other, and are kept
by where they then start.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .accesses import Access, Action, Mode
from .clocks import EMPTY_CLOCK, Clock, join
from .hazards import modes_conflict
from .mypyc_hints import mypyc_attr
from .regions import Region

SAMPLE = 4  # of one grid's conflicts, for a search that does not need them all


@mypyc_attr(acyclic=True)
class Search:
    """For the accesses in flight that conflict with an access, and that it does not follow."""

    def __init__(self, action: Action, region: Region, mode: Mode, is_complete: bool) -> None:
        self.action = action
        self.region = region
        self.mode = mode
        self.is_complete = is_complete
        self.found: list[Access] = []
        self.stale = 0  # accesses that it has come across, and that are over

    def consider(self, access: Access) -> None:
        if not access.is_in_flight():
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
    def __init__(self) -> None:
        self.accesses: list[Access] = []
        self._grids: dict[object, _Grid] = {}

    def add(self, access: Access) -> None:
        region, action = access.region, access.action
        level = (region.end - region.start).bit_length()
        pitch = region.steps[0][0] if region.steps else 0
        start, end = region.modulo(pitch) if pitch else (0, 0)
        column_level = (end - start).bit_length()
        call = access.origin.site, action.free_check, action.is_unchecked, action.graph is None
        key = call, access.mode, access.footprint is None, level, pitch, column_level
        grid = self._grids.get(key)
        if grid is None:
            grid = self._grids[key] = _Grid(access.mode, level, pitch, column_level)
        self.accesses.append(access)
        grid.clock = join(grid.clock, Clock(action.stream, action.tick, None, None))
        cell = grid.cells.setdefault(region.start >> level, {})
        cell.setdefault(start >> column_level, []).append(access)

    def search(self, search: Search) -> None:
        for grid in self._grids.values():
            if modes_conflict(grid.mode, search.mode) and not search.action.follows_all(grid.clock):
                grid.search(search)


class _Grid:
    def __init__(self, mode: Mode, level: int, pitch: int, column_level: int):
        self.mode = mode
        self.level = level
        self.pitch = pitch  # 0 for contiguous accesses
        self.column_level = column_level
        self.clock = EMPTY_CLOCK  # of all its accesses
        self.cells: dict[int, dict[int, list[Access]]] = {}

    def search(self, search: Search) -> None:
        region = search.region
        limit = -1 if search.is_complete else len(search.found) + SAMPLE
        for cell in _cells_near(self.cells, self.level, region.start, region.end):
            for accesses in self._columns_near(cell, region):
                for access in reversed(accesses):
                    search.consider(access)
                    # A replay's outline may stand for no conflict at all.
                    if len(search.found) == limit and access.action.graph is None:
                        return

    def _columns_near(self, cell: dict[int, list[Access]], region: Region) -> list[list[Access]]:
        if not self.pitch:
            return list(cell.values())
        start, end = region.modulo(self.pitch)
        columns: dict[int, list[Access]] = {}
        for shift in (-self.pitch, 0, self.pitch):  # either of the two may run on past the fold
            for column in _cells_near(cell, self.column_level, start + shift, end + shift):
                columns[id(column)] = column
        return list(columns.values())


def _cells_near(cells: dict[int, Any], level: int, start: int, end: int) -> Iterator[Any]:
    """Those that may hold a range which overlaps this one."""
    first, last = (start >> level) - 1, end >> level
    if last - first < len(cells):
        for position in range(last, first - 1, -1):
            if position in cells:
                yield cells[position]
    else:
        for position in reversed(cells.keys()):
            if first <= position <= last:
                yield cells[position]
