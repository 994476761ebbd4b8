"""A picture as HTML: a table with a column for each lane, over an SVG of its arrows."""

from __future__ import annotations

import os
import textwrap

from ..model import Picture, PictureStep
from ..sources import Location
from ..text import printable
from .arrows import NARROW, WIDE, arrows
from .markup import Markup, prose, tag

MAX_LANES_BESIDE_SOURCE = 4
MAX_WIDE_LANES = 5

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
    grid = WIDE if len(picture.lanes) <= MAX_WIDE_LANES else NARROW
    canvas = tag("div", arrows(picture, grid), table, class_=f"canvas {grid.name}")
    return tag(
        "div",
        tag("div", tag("div", canvas, class_="lanes"), _legend(picture), class_="drawing"),
        tag("aside", sources, aria_live="polite", aria_label="Source"),
        class_="picture" if len(picture.lanes) <= MAX_LANES_BESIDE_SOURCE else "picture crowded",
    )


def _legend(picture: Picture) -> Markup:
    steps = picture.steps
    is_race = any(step.role == "missing" for step in steps)
    keys = (
        ("plain", "waits for", any(step.after and not step.role for step in steps)),
        ("implied", "ordered by the default stream", any(step.implied for step in steps)),
        ("missing", "the missing wait", is_race),
        ("flight", "still in flight", is_race),
    )
    used = (tag("span", words, class_=f"key {style}") for style, words, is_used in keys if is_used)
    hint = tag("span", "Calls run from top to bottom. Click a step for its source.")
    return tag("p", used, hint, class_="legend")


def stack(title: str, frames: tuple[str, ...]) -> Markup:
    if len(frames) < 2:  # it would say nothing new
        return Markup()
    listed = tag("ol", (tag("li", frame) for frame in frames))
    summary = tag("summary", f"{title}, innermost first")
    return tag("details", summary, listed, class_="stack", open=True)


def _row(step: PictureStep, lanes: int, name: str, is_chosen: bool) -> Markup:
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


def _source(step: PictureStep, name: str, is_chosen: bool) -> Markup:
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
