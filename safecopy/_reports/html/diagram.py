"""Renders a picture as HTML: a table of steps over an SVG of arrows, and a panel of source."""

from __future__ import annotations

import os
import textwrap

from ..model import Picture, PictureStep
from ..sources import Location, line_suffix
from ..text import printable
from .arrows import NARROW, WIDE, arrows
from .markup import Markup, prose, tag

MAX_COLUMNS_BESIDE_SOURCE = 4
MAX_WIDE_COLUMNS = 5

_ROLE_BADGES = {
    "first": "first access",
    "second": "second access",
    "missing": "missing wait",
    "near-miss": "does not help",
}


def diagram(picture: Picture, name: str) -> Markup:
    """Render a picture. `name` is the prefix of its element ids, and must be unique in the page."""
    steps = picture.steps
    calls = [index for index, step in enumerate(steps) if step.kind != "gap"]
    selected = calls[-1] if calls else None
    headings = (
        tag("th", tag("div", _heading(column), title=column.replace("`", "")), scope="col")
        for column in picture.lanes
    )
    rows = (
        _row(step, len(picture.lanes), f"{name}-{index}", index == selected)
        for index, step in enumerate(steps)
    )
    table = tag("table", tag("thead", tag("tr", tag("td"), headings)), tag("tbody", rows))
    sources = (_source_panel(steps[index], f"{name}-{index}", index == selected) for index in calls)
    grid = WIDE if len(picture.lanes) <= MAX_WIDE_COLUMNS else NARROW
    canvas = tag("div", arrows(picture, grid), table, class_=f"canvas {grid.name}")
    has_room_for_source = len(picture.lanes) <= MAX_COLUMNS_BESIDE_SOURCE
    return tag(
        "div",
        tag("div", tag("div", canvas, class_="columns"), _legend(picture), class_="drawing"),
        tag("aside", sources, aria_live="polite", aria_label="Source"),
        class_="picture" if has_room_for_source else "picture source-below",
    )


def _heading(column: str) -> Markup:
    """Say that a column is a stream if its heading is only the name of a variable."""
    is_unclear = column.startswith("`") and "stream" not in column.lower()
    return prose(f"stream {column}" if is_unclear else column)


def _legend(picture: Picture) -> Markup:
    steps = picture.steps
    roles = {step.role for step in steps}
    keys = (
        ("plain", "a wait for an earlier step", any(s.after and not s.role for s in steps)),
        ("implied", "a wait that the default stream implies", any(s.implied for s in steps)),
        (
            "caller",
            "the thread that made the call",
            any(s.caller not in (None, s.lane) for s in steps),
        ),
        ("near-miss", "a wait that does not order the two accesses", "near-miss" in roles),
        ("missing", "the wait that the program lacks", "missing" in roles),
        ("in-flight", "the first access may still be running", "missing" in roles),
        ("clash", "the two accesses conflict", {"first", "second"} <= roles),
    )
    used = (tag("span", words, class_=f"key {style}") for style, words, is_used in keys if is_used)
    hint = tag(
        "span",
        "Each column is the host (the CPU) or a CUDA stream. Calls go from top to bottom in the "
        "order they were made. Click one to see its source.",
    )
    return tag("p", used, hint, class_="legend")


def stack(title: str, frames: tuple[str, ...]) -> Markup:
    """Render a call stack as a collapsible list."""
    if len(frames) < 2:  # a single frame would only repeat the line that is already shown
        return Markup()
    listed = tag("ol", (tag("li", frame) for frame in frames))
    summary = tag("summary", f"{title}, innermost first")
    return tag("details", summary, listed, class_="stack", open=True)


def _row(step: PictureStep, columns: int, name: str, is_selected: bool) -> Markup:
    if step.kind == "gap":
        label = tag("td", tag("span", step.title), colspan=columns)
        return tag("tr", tag("td"), label, class_="gap")
    role = step.role if step.role in _ROLE_BADGES else None
    box = tag(
        "button",
        tag("span", _ROLE_BADGES[role], class_="badge") if role else "",
        tag("span", prose(step.title), class_="title"),
        tag("span", prose(step.detail), class_="detail") if step.detail else "",
        type="button",
        title=" ".join((step.title, step.detail)).replace("`", ""),
        class_=f"step {step.kind if step.kind in ('record', 'wait') else 'work'} {role or 'plain'}",
        aria_controls=name,
        aria_expanded=str(is_selected).lower(),
    )
    place = tag(
        "div", tag("span", os.path.basename(step.file)), tag("b", line_suffix(step.file, step.line))
    )
    before, after = step.lane, columns - step.lane - 1
    return tag(
        "tr",
        tag("th", place if step.line and role != "missing" else "", scope="row"),
        tag("td", colspan=before) if before else "",
        tag("td", box),
        tag("td", colspan=after) if after else "",
    )


def _source_panel(step: PictureStep, name: str, is_selected: bool) -> Markup:
    """Render the source around a step's call. A missing wait is shown as an added comment."""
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
        tag(
            "h3", prose(str(Location(step.file, step.line))) if step.line else "Outside the program"
        ),
        tag("p", prose(step.title), prose(f": {step.detail}") if step.detail else ""),
        tag("div", lines, class_="code") if lines else tag("p", "The source is not available."),
        stack("The call stack", step.stack),
        id=name,
        class_=f"source {step.role if step.role in _ROLE_BADGES else 'plain'}",
        hidden=not is_selected,
    )
