"""A picture as HTML: a table with a column for each lane, over an SVG of its arrows."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterator

from .markup import Markup, prose, tag
from .model import Picture, Step
from .sources import Location
from .text import printable

# In pixels. The style sheet is given the same numbers, which keeps the arrows on their boxes.
SIZES = {"gutter": 116, "lane": 204, "box": 168, "head": 40, "row": 50}
_GUTTER, _LANE, _BOX, _HEAD, _ROW = SIZES.values()
_TIP = 7

_ROLES = {
    "first": "first access",
    "second": "second access",
    "missing": "missing",
    "near-miss": "not enough",
}


def diagram(picture: Picture, name: str) -> Markup:
    """`name` is unique in the page."""
    steps = picture.steps
    real = [index for index, step in enumerate(steps) if step.kind != "gap"]
    chosen = real[-1] if real else None
    heads = (
        tag("th", tag("div", prose(lane), title=lane.replace("`", "")), scope="col")
        for lane in picture.lanes
    )
    rows = (
        _row(step, len(picture.lanes), f"{name}-{index}", index == chosen)
        for index, step in enumerate(steps)
    )
    table = tag("table", tag("thead", tag("tr", tag("td"), heads)), tag("tbody", rows))
    sources = (_source(steps[index], f"{name}-{index}", index == chosen) for index in real)
    return tag(
        "div",
        tag("div", tag("div", _arrows(picture), table, class_="canvas"), class_="lanes"),
        tag("aside", sources, aria_live="polite", aria_label="Source"),
        class_="picture",
    )


def stack(title: str, frames: tuple[str, ...]) -> Markup:
    if len(frames) < 2:  # it would say nothing new
        return Markup()
    listed = tag("ol", (tag("li", frame) for frame in frames))
    summary = tag("summary", f"{title}, innermost first")
    return tag("details", summary, listed, class_="stack", open=True)


def _row(step: Step, lanes: int, name: str, is_chosen: bool) -> Markup:
    if step.kind == "gap":
        return tag("tr", tag("td"), tag("td", tag("span", step.title), colspan=lanes), class_="gap")
    role = step.role if step.role in _ROLES else None
    box = tag(
        "button",
        tag("span", _ROLES[role], class_="badge") if role else "",
        tag("span", prose(step.title), class_="title"),
        tag("span", prose(step.detail), class_="detail") if step.detail else "",
        type="button",
        title=" ".join((step.title, step.detail)).replace("`", ""),
        class_=f"step {step.kind if step.kind in ('record', 'wait') else 'work'} {role or 'plain'}",
        aria_controls=name,
        aria_expanded=str(is_chosen).lower(),
    )
    place = tag("div", tag("span", os.path.basename(step.file)), tag("b", f":{step.line}"))
    before, after = step.lane, lanes - step.lane - 1
    return tag(
        "tr",
        tag("th", place if step.line and role != "missing" else "", scope="row"),
        tag("td", colspan=before) if before else "",
        tag("td", box),
        tag("td", colspan=after) if after else "",
    )


def _source(step: Step, name: str, is_chosen: bool) -> Markup:
    is_missing = step.role == "missing"
    lines = []
    excerpt = textwrap.dedent("\n".join(printable(line.expandtabs()) for line in step.source))
    for number, text in enumerate(excerpt.rstrip().splitlines(), step.source_start):
        if is_missing and number == step.line:
            indent = text[: len(text) - len(text.lstrip())]
            comment = f"{indent}# {step.title.replace('`', '')} here"
            lines.append(tag("div", tag("i", "+"), tag("code", comment), class_="added"))
        mark = "here" if number == step.line and not is_missing else None
        lines.append(tag("div", tag("i", str(number)), tag("code", text), class_=mark))
    return tag(
        "div",
        tag("h3", str(Location(step.file, step.line)) if step.line else "Outside the program"),
        tag("p", prose(step.title), prose(f": {step.detail}") if step.detail else ""),
        tag("div", lines, class_="code") if lines else tag("p", "Its source is not available."),
        stack("Its stack", step.stack),
        id=name,
        class_=f"source {step.role if step.role in _ROLES else 'plain'}",
        hidden=not is_chosen,
    )


def _x(lane: int) -> int:
    return _GUTTER + lane * _LANE + _LANE // 2


def _y(row: int) -> int:
    return _HEAD + row * _ROW + _ROW // 2


def _arrows(picture: Picture) -> Markup:
    width, height = _GUTTER + len(picture.lanes) * _LANE, _HEAD + len(picture.steps) * _ROW
    lifelines = (
        tag("path", d=f"M{_x(lane)} {_HEAD}V{height}", class_="lifeline")
        for lane in range(len(picture.lanes))
    )
    parts = lifelines, _race(picture), _order(picture)
    return tag("svg", *parts, width=width, height=height, aria_hidden="true")


def _race(picture: Picture) -> Iterator[Markup]:
    """The first access is still in flight, all the way down to the second."""
    rows = {step.role: index for index, step in enumerate(picture.steps)}
    if "first" not in rows or "second" not in rows:
        return
    start, end = rows["first"], rows["second"]
    first, second = picture.steps[start], picture.steps[end]
    x, y = _x(first.lane), _y(end)
    yield tag("path", d=f"M{x} {_y(start)}V{y}", class_="flight")
    if first.lane != second.lane:
        yield tag("path", d=f"M{x} {y}H{_x(second.lane)}", class_="race")
        yield tag("circle", cx=x, cy=y, r=10, class_="clash")
        yield tag("path", d=f"M{x - 4} {y - 4}l8 8m0 -8l-8 8", class_="cross")


def _order(picture: Picture) -> Iterator[Markup]:
    for row, step in enumerate(picture.steps):
        style = step.role if step.role in ("missing", "near-miss") else "plain"
        for earlier, how in [
            *((each, style) for each in step.after),
            *((each, "implied") for each in step.implied),
        ]:
            if picture.steps[earlier].lane != step.lane:
                yield _arrow(picture.steps[earlier].lane, earlier, step.lane, row, how)
        if step.blocks and step.lane:
            x, y = _x(0) + 4, _y(row)
            line = tag("path", d=f"M{_x(step.lane)} {y}H{x + _TIP}")
            label = tag("text", "returns when done", x=x + 14, y=y - 6)
            yield tag("g", line, _tip(x, y, -1), label, class_="arrow plain")


def _arrow(from_lane: int, from_row: int, to_lane: int, to_row: int, style: str) -> Markup:
    """It runs down the channel beside the lane that it leaves, so it crosses no box."""
    way = 1 if to_lane > from_lane else -1
    start, top = _x(from_lane) + way * _BOX // 2, _y(from_row)
    end, bottom = _x(to_lane) - way * (_BOX // 2 + 1), _y(to_row)
    channel = start + way * (8 + 6 * (from_row % 3))
    line = tag(
        "path",
        d=f"M{start} {top}H{channel - way * 6}q{way * 6} 0 {way * 6} 6V{bottom - 6}"
        f"q0 6 {way * 6} 6H{end - way * _TIP}",
    )
    return tag("g", line, _tip(end, bottom, way), class_=f"arrow {style}")


def _tip(x: int, y: int, way: int) -> Markup:
    back = x - way * _TIP
    return tag("polygon", points=f"{x},{y} {back},{y - 4} {back},{y + 4}")
