"""Draws a picture's lines as SVG: a vertical line for each column, the waits, and the race."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..model import Picture
from .markup import Markup, tag

_ARROWHEAD = 7  # the length of an arrowhead, in pixels


@dataclass(frozen=True)
class DiagramGrid:
    """The sizes of a diagram, in pixels.

    The style sheet gets the same numbers, so that the SVG arrows line up with the HTML boxes.
    """

    name: str  # the CSS class
    column: int  # the width of a column
    box: int  # the width of a step's box
    head: int = 40  # the height of the headings
    row: int = 50  # the height of a row

    def x(self, column: int) -> int:
        return column * self.column + self.column // 2

    def y(self, row: int) -> int:
        return self.head + row * self.row + self.row // 2

    def style(self) -> str:
        """Return a CSS rule that defines each size as a variable."""
        sizes = (f"--{name}: {size}px;" for name, size in vars(self).items() if name != "name")
        return f".{self.name} {{ {' '.join(sizes)} }}\n"


WIDE = DiagramGrid("wide", column=200, box=164)
NARROW = DiagramGrid("narrow", column=146, box=114)


def arrows(picture: Picture, grid: DiagramGrid) -> Markup:
    width, height = (
        len(picture.lanes) * grid.column,
        grid.head + len(picture.steps) * grid.row,
    )
    lifelines = (
        tag("path", d=f"M{grid.x(column)} {grid.head}V{height}", class_="lifeline")
        for column in range(len(picture.lanes))
    )
    parts = lifelines, _race_lines(picture, grid), _order_arrows(picture, grid)
    return tag("svg", *parts, width=width, height=height, aria_hidden="true")


def _race_lines(picture: Picture, grid: DiagramGrid) -> Iterator[Markup]:
    """Draw a line from the first access down to the second, as a wide band if it is in flight."""
    rows = {step.role: index for index, step in enumerate(picture.steps)}
    if "first" not in rows or "second" not in rows:
        return
    start, end = rows["first"], rows["second"]
    first, second = picture.steps[start], picture.steps[end]
    x, y = grid.x(first.lane), grid.y(end)
    yield tag(
        "path", d=f"M{x} {grid.y(start)}V{y}", class_="in-flight" if "missing" in rows else "race"
    )
    if first.lane != second.lane:
        yield tag("path", d=f"M{x} {y}H{grid.x(second.lane)}", class_="race")
        yield tag("circle", cx=x, cy=y, r=10, class_="conflict")
        yield tag("path", d=f"M{x - 4} {y - 4}l8 8m0 -8l-8 8", class_="cross")


def _order_arrows(picture: Picture, grid: DiagramGrid) -> Iterator[Markup]:
    """Draw an arrow for each wait on another column, and for each call that blocks the host.

    If the host has several columns, also join each call in a stream to the thread that made it.
    """
    for row, step in enumerate(picture.steps):
        style = step.role if step.role in ("missing", "near-miss") else "plain"
        for earlier, css_class in [
            *((each, style) for each in step.after),
            *((each, "implied") for each in step.implied),
        ]:
            if picture.steps[earlier].lane != step.lane:
                yield _arrow(grid, picture.steps[earlier].lane, earlier, step.lane, row, css_class)
        if step.blocks and step.lane:
            x, y = grid.x(step.caller or 0) + 4, grid.y(row)
            line = tag("path", d=f"M{grid.x(step.lane)} {y}H{x + _ARROWHEAD}")
            label = tag("text", "the host waits", x=x + 14, y=y - 6)
            yield tag("g", line, _arrowhead(x, y, -1), label, class_="arrow plain")
        elif step.caller not in (None, step.lane) and step.role != "missing":
            x, y = grid.x(step.caller or 0), grid.y(row)
            line = tag("path", d=f"M{x} {y}H{grid.x(step.lane)}")
            yield tag("g", line, tag("circle", cx=x, cy=y, r=4), class_="caller")


def _arrow(
    grid: DiagramGrid, from_column: int, from_row: int, to_column: int, to_row: int, style: str
) -> Markup:
    """Draw an arrow that runs down the gap beside its starting column, and so crosses no box."""
    direction = 1 if to_column > from_column else -1
    start, top = grid.x(from_column) + direction * grid.box // 2, grid.y(from_row)
    end, bottom = grid.x(to_column) - direction * (grid.box // 2 + 1), grid.y(to_row)
    gap_x = start + direction * (8 if style == "missing" else 14 + 4 * (from_row % 2))
    line = tag(
        "path",
        d=f"M{start} {top}H{gap_x - direction * 6}q{direction * 6} 0 {direction * 6} 6V{bottom - 6}"
        f"q0 6 {direction * 6} 6H{end - direction * _ARROWHEAD}",
    )
    return tag("g", line, _arrowhead(end, bottom, direction), class_=f"arrow {style}")


def _arrowhead(x: int, y: int, direction: int) -> Markup:
    back = x - direction * _ARROWHEAD
    return tag("polygon", points=f"{x},{y} {back},{y - 4} {back},{y + 4}")
