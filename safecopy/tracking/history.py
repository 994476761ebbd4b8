"""One allocation's accesses in flight, indexed so that finding the nearby ones stays cheap.

Accesses are sorted into grids by mode and size. A grid's cells are wider than its accesses, so an
access that starts in one cell ends in that cell or the next.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from .regions import Region

if TYPE_CHECKING:
    from .accesses import Access, Mode

MAX_TRAIL = 4096
FORGOTTEN = "forgotten"  # the footprint that stands for all those beyond the end of a trail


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
        level, index, key = _locate(access)
        cell = self.grids.setdefault((access.mode, level), {}).setdefault(index, {})
        repeated = cell.get(key)
        cell[key] = access
        if repeated and access.footprint:
            _extend_trail(access, repeated)
        return repeated

    def remove(self, access: Access) -> None:
        level, index, key = _locate(access)
        grid = self.grids[access.mode, level]
        del grid[index][key]
        if not grid[index]:
            del grid[index]
            if not grid:
                del self.grids[access.mode, level]

    def near(self, region: Region, modes: Container[Mode]) -> list[Access]:
        """Every access with one of `modes` that overlaps `region`, and a few that do not."""
        found: list[Access] = []
        for (mode, level), grid in self.grids.items():
            if mode in modes:
                wanted = range((region.start >> level) - 1, (region.end >> level) + 1)
                indexes: Iterable[int] = wanted if wanted.stop - wanted.start < len(grid) else grid
                for index in indexes:
                    if index in wanted and index in grid:
                        found += grid[index].values()
        return found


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


def _locate(access: Access) -> tuple[int, int, Hashable]:
    region, action = access.region, access.action
    level = (region.end - region.start).bit_length()
    key = region, action.timeline, action.hold, action.exempt, access.footprint is None
    return level, region.start >> level, key
