"""The lines of a picture, as SVG: its lanes, what waits for what, and the race."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..model import Picture
from .markup import Markup, tag

_TIP = 7


@dataclass(frozen=True)
class Grid:
    """In pixels. The style sheet is given the same numbers, which keeps arrows on their boxes."""

    name: str
    lane: int
    box: int
    gutter: int = 136
    head: int = 40
    row: int = 50

    def x(self, lane: int) -> int:
        return self.gutter + lane * self.lane + self.lane // 2

    def y(self, row: int) -> int:
        return self.head + row * self.row + self.row // 2

    def style(self) -> str:
        sizes = (f"--{name}: {size}px;" for name, size in vars(self).items() if name != "name")
        return f".{self.name} {{ {' '.join(sizes)} }}\n"


WIDE, NARROW = Grid("wide", lane=200, box=164), Grid("narrow", lane=146, box=114)


def arrows(picture: Picture, grid: Grid) -> Markup:
    width, height = (
        grid.gutter + len(picture.lanes) * grid.lane,
        grid.head + len(picture.steps) * grid.row,
    )
    lifelines = (
        tag("path", d=f"M{grid.x(lane)} {grid.head}V{height}", class_="lifeline")
        for lane in range(len(picture.lanes))
    )
    parts = lifelines, _race(picture, grid), _order(picture, grid)
    return tag("svg", *parts, width=width, height=height, aria_hidden="true")


def _race(picture: Picture, grid: Grid) -> Iterator[Markup]:
    """The first access is still in flight, all the way down to the second."""
    rows = {step.role: index for index, step in enumerate(picture.steps)}
    if "first" not in rows or "second" not in rows:
        return
    start, end = rows["first"], rows["second"]
    first, second = picture.steps[start], picture.steps[end]
    x, y = grid.x(first.lane), grid.y(end)
    yield tag(
        "path", d=f"M{x} {grid.y(start)}V{y}", class_="flight" if "missing" in rows else "race"
    )
    if first.lane != second.lane:
        yield tag("path", d=f"M{x} {y}H{grid.x(second.lane)}", class_="race")
        yield tag("circle", cx=x, cy=y, r=10, class_="clash")
        yield tag("path", d=f"M{x - 4} {y - 4}l8 8m0 -8l-8 8", class_="cross")


def _order(picture: Picture, grid: Grid) -> Iterator[Markup]:
    for row, step in enumerate(picture.steps):
        style = step.role if step.role in ("missing", "near-miss") else "plain"
        for earlier, how in [
            *((each, style) for each in step.after),
            *((each, "implied") for each in step.implied),
        ]:
            if picture.steps[earlier].lane != step.lane:
                yield _arrow(grid, picture.steps[earlier].lane, earlier, step.lane, row, how)
        if step.blocks and step.lane:
            x, y = grid.x(0) + 4, grid.y(row)
            line = tag("path", d=f"M{grid.x(step.lane)} {y}H{x + _TIP}")
            label = tag("text", "returns when done", x=x + 14, y=y - 6)
            yield tag("g", line, _tip(x, y, -1), label, class_="arrow plain")


def _arrow(
    grid: Grid, from_lane: int, from_row: int, to_lane: int, to_row: int, style: str
) -> Markup:
    """It runs down the channel beside the lane that it leaves, and so crosses no box."""
    way = 1 if to_lane > from_lane else -1
    start, top = grid.x(from_lane) + way * grid.box // 2, grid.y(from_row)
    end, bottom = grid.x(to_lane) - way * (grid.box // 2 + 1), grid.y(to_row)
    channel = start + way * (8 if style == "missing" else 14 + 4 * (from_row % 2))
    line = tag(
        "path",
        d=f"M{start} {top}H{channel - way * 6}q{way * 6} 0 {way * 6} 6V{bottom - 6}"
        f"q0 6 {way * 6} 6H{end - way * _TIP}",
    )
    return tag("g", line, _tip(end, bottom, way), class_=f"arrow {style}")


def _tip(x: int, y: int, way: int) -> Markup:
    back = x - way * _TIP
    return tag("polygon", points=f"{x},{y} {back},{y - 4} {back},{y + 4}")
