"""One allocation's accesses in flight, in grids by mode and size.

An access takes the place of one that it *repeats*: one with the same stream, region and mode.
If they are uncertain and their footprints differ, the older one goes into the newer one's trail.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Container, Hashable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, TypeAlias

from .clocks import NOTHING, Clock
from .columns import Columns, Key
from .grids import cells_near, level_of
from .regions import Region

if TYPE_CHECKING:
    from .accesses import Access, Mode

MAX_TRAIL = 4096
FORGOTTEN = "forgotten"  # the footprint that stands for all those beyond the end of a trail

Shape: TypeAlias = "tuple[Mode, int, bool]"  # of a grid: its mode, its level, and is it strided?


class History:
    __slots__ = ("forgotten", "grids", "when_idle")

    def __init__(self) -> None:
        self.grids: dict[Shape, dict[int, dict[Key, Access] | Columns]] = {}
        self.when_idle: list[Callable[[], None]] = []
        # Each stream's last tick of forgotten work, which is no hazard but may still be running.
        self.forgotten: Clock = NOTHING

    def __iter__(self) -> Iterator[Access]:
        for grid in self.grids.values():
            for cell in grid.values():
                yield from cell.values()

    def add(self, access: Access) -> Access | None:
        """Add an access. If it repeats one, that one is taken out: return it."""
        shape, index, key = self._locate(access)
        grid = self.grids.setdefault(shape, {})
        cell = grid.get(index)
        if cell is None:
            cell = grid[index] = Columns() if access.region.steps else {}
        repeated = cell.get(key)
        if repeated is None or repeated is access:
            cell[key] = access
            return None
        if access.footprint:
            access.trail = _trail_behind(access, repeated)
        cell[key], repeated.trail = access, None
        return repeated

    def repeated_by(self, access: Access) -> Access | None:
        shape, index, key = self._locate(access)
        return self.grids.get(shape, {}).get(index, {}).get(key)

    def remove(self, access: Access) -> None:
        """It need not be there."""
        shape, index, key = self._locate(access)
        grid = self.grids.get(shape, {})
        cell = grid.get(index, {})
        if cell.get(key) is access:
            del cell[key]
        if not cell:
            grid.pop(index, None)
            if not grid:
                self.grids.pop(shape, None)

    def near(self, region: Region, modes: Container[Mode]) -> list[Access]:
        """Every access with one of `modes` that overlaps `region`, and a few that do not."""
        found: list[Access] = []
        for (mode, level, _), grid in self.grids.items():
            if mode in modes:
                for cell in cells_near(grid, level, region.start, region.end):
                    found += cell.values() if isinstance(cell, dict) else cell.near(region)
        return found

    def _locate(self, access: Access) -> tuple[Shape, int, Key]:
        """Its grid, its cell, and what it shares with the accesses that repeat it."""
        region, action = access.region, access.action
        level = level_of(region.start, region.end)
        key = region, (action.timeline, action.hold, action.exempt, access.footprint is None)
        return (access.mode, level, bool(region.steps)), region.start >> level, key


def put_behind(access: Access, older: Access) -> None:
    """Let an access stand for an older one that it repeats, and that was entered late."""
    if older.footprint == access.footprint:
        return
    trail = access.trail or OrderedDict()
    if FORGOTTEN in trail and trail[FORGOTTEN].action.tick >= older.action.tick:
        return
    merged: OrderedDict[Hashable, Access] = OrderedDict()
    for each in sorted([*trail.values(), older], key=attrgetter("action.tick")):
        _extend(merged, each)
    access.trail = merged


def _trail_behind(access: Access, repeated: Access) -> OrderedDict[Hashable, Access]:
    trail = repeated.trail or OrderedDict()
    if access.footprint != repeated.footprint:
        trail.pop(access.footprint, None)
        _extend(trail, repeated)
    return trail


def _extend(trail: OrderedDict[Hashable, Access], newest: Access) -> None:
    trail[newest.footprint] = newest
    trail.move_to_end(newest.footprint)
    if len(trail) - (FORGOTTEN in trail) > MAX_TRAIL:
        oldest = next(each for each in trail.values() if each.footprint != FORGOTTEN)
        trail[FORGOTTEN] = replace(oldest, footprint=FORGOTTEN)
        trail.move_to_end(FORGOTTEN, last=False)
        del trail[oldest.footprint]
