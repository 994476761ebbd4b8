"""An index of ranges, in which finding the nearby ones stays cheap.

Ranges of about one size share a *grid*, whose cells are `2 ** level` wide: wider than they are. A
range is kept in the cell where it starts, so it ends in that cell or the next.
"""

from __future__ import annotations

from typing import TypeVar

Cell = TypeVar("Cell")


def level_of(start: int, end: int) -> int:
    return (end - start).bit_length()


def cells_near(grid: dict[int, Cell], level: int, start: int, end: int) -> list[Cell]:
    """Those that may hold a range which overlaps this one."""
    indexes = range((start >> level) - 1, (end >> level) + 1)
    if indexes.stop - indexes.start < len(grid):
        return [grid[index] for index in indexes if index in grid]
    return [cell for index, cell in grid.items() if index in indexes]
