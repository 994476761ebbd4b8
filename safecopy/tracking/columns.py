"""Strided accesses that span the same stretch of memory, as the columns of a matrix do.

Their first and last bytes cannot tell them apart. So the memory is folded at their pitch, which
lays each one's rows on top of each other, and they are indexed by where they then lie.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, MutableMapping
from typing import TYPE_CHECKING, TypeAlias

from .grids import cells_near, level_of
from .regions import Region

if TYPE_CHECKING:
    from .accesses import Access

Key: TypeAlias = tuple[Region, Hashable]


class Columns(MutableMapping[Key, "Access"]):
    def __init__(self) -> None:
        self._all: dict[Key, Access] = {}
        self._grids: dict[tuple[int, int], dict[int, dict[Key, None]]] = {}  # by pitch and level

    def __iter__(self) -> Iterator[Key]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def __getitem__(self, key: Key) -> Access:
        return self._all[key]

    def __setitem__(self, key: Key, access: Access) -> None:
        shape, index = _locate(key[0])
        self._all[key] = access
        self._grids.setdefault(shape, {}).setdefault(index, {})[key] = None

    def __delitem__(self, key: Key) -> None:
        shape, index = _locate(key[0])
        grid = self._grids.get(shape, {})
        cell = grid.get(index, {})
        cell.pop(key, None)
        if not cell:
            grid.pop(index, None)
        if not grid:
            self._grids.pop(shape, None)
        del self._all[key]

    def near(self, region: Region) -> list[Access]:
        """Every access that overlaps `region`, and a few that do not."""
        found: dict[Key, None] = {}
        for (pitch, level), grid in self._grids.items():
            start, end = region.folded(pitch)
            for turn in (-pitch, 0, pitch):  # either of the two may run on past the fold
                for cell in cells_near(grid, level, start + turn, end + turn):
                    found |= cell
        return [self._all[key] for key in found]


def _locate(region: Region) -> tuple[tuple[int, int], int]:
    """Its grid and its cell."""
    pitch, _ = region.steps[0]
    start, end = region.folded(pitch)
    level = level_of(start, end)
    return (pitch, level), start >> level
