"""One allocation's accesses in flight, indexed so that finding the nearby ones stays cheap.

Accesses are sorted into grids by mode and size. A grid's cells are wider than its accesses, so an
access that starts in one cell ends in that cell or the next.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Container, Hashable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING

from .regions import Region

if TYPE_CHECKING:
    from .accesses import Access, Mode

MAX_TRAIL = 4096
FORGOTTEN = "forgotten"  # the footprint that stands for all those beyond the end of a trail

_tick = attrgetter("action.tick")


class History:
    __slots__ = ("grids", "when_empty")

    def __init__(self) -> None:
        self.grids: dict[tuple[Mode, int], dict[int, dict[Hashable, Access]]] = {}
        self.when_empty: list[Callable[[], None]] = []

    def __iter__(self) -> Iterator[Access]:
        for grid in self.grids.values():
            for cell in grid.values():
                yield from cell.values()

    def add(self, access: Access) -> Access | None:
        """Add an access. If it repeats one in the same stream, that one is taken out: return it."""
        size, index, key = self._locate(access)
        cell = self.grids.setdefault(size, {}).setdefault(index, {})
        repeated = cell.get(key)
        cell[key] = access
        if repeated and access.footprint:
            _extend_trail(access, repeated)
        return repeated

    def repeated_by(self, access: Access) -> Access | None:
        size, index, key = self._locate(access)
        return self.grids.get(size, {}).get(index, {}).get(key)

    @staticmethod
    def put_behind(access: Access, older: Access) -> None:
        """Let an access stand for an older one that it repeats."""
        if older.footprint != access.footprint:
            both = [*list(access.with_trail())[1:], older]
            access.trail = OrderedDict()
            for each in sorted(both, key=_tick):
                access.trail[each.footprint] = each
                access.trail.move_to_end(each.footprint)

    def remove(self, access: Access) -> None:
        """It need not be there."""
        size, index, key = self._locate(access)
        grid = self.grids.get(size, {})
        cell = grid.get(index, {})
        if cell.get(key) is access:
            del cell[key]
        if not cell:
            grid.pop(index, None)
            if not grid:
                self.grids.pop(size, None)

    def near(self, region: Region, modes: Container[Mode]) -> list[Access]:
        """Every access with one of `modes` that overlaps `region`, and a few that do not."""
        found: list[Access] = []
        for (mode, level), grid in self.grids.items():
            if mode in modes:
                low, high = (region.start >> level) - 1, region.end >> level
                for index in range(low, high + 1) if high - low < len(grid) else grid:
                    if low <= index <= high and index in grid:
                        found += grid[index].values()
        return found

    @staticmethod
    def _locate(access: Access) -> tuple[tuple[Mode, int], int, Hashable]:
        """Its grid, its cell, and what it shares with the accesses that repeat it."""
        region, action = access.region, access.action
        level = (region.end - region.start).bit_length()
        key = region, action.timeline, action.hold, action.exempt, access.footprint is None
        return (access.mode, level), region.start >> level, key


def _extend_trail(access: Access, repeated: Access) -> None:
    trail = repeated.trail
    if access.footprint != repeated.footprint:
        trail = trail or OrderedDict()
        trail.pop(access.footprint, None)
        trail[repeated.footprint] = repeated
        if len(trail) > MAX_TRAIL:
            trail.pop(FORGOTTEN, None)
            trail[FORGOTTEN] = replace(
                trail.popitem(last=False)[1], footprint=FORGOTTEN, trail=None
            )
            trail.move_to_end(FORGOTTEN, last=False)
    access.trail, repeated.trail = trail, None
