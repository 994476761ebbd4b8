"""Renders results as one HTML page, which loads no other file and runs only its own script."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ..model import Finding, Results, grouped
from ..pictures import minimal_picture
from ..text import caveats, places, some_of, verdict, why_incomplete
from .arrows import NARROW, WIDE
from .diagram import diagram
from .findings import section, table_of_contents
from .markup import Markup, join, prose, tag

INLINE_MARGIN = 330  # the pixels that a picture in a notebook needs for its legend and its source
MAX_INLINE_HEIGHT = 1200


def to_html(results: Results, remarks: Sequence[str] = ()) -> str:
    groups = sorted(grouped(results.findings), key=lambda group: not group[0].report.is_definite)
    show_processes = len(results.processes) > 1
    sections = [
        section(group, f"hazard-{number}", show_processes) for number, group in enumerate(groups, 1)
    ]
    if results.picture and not groups:
        title = tag("h2", "The last steps of ", "one process" if show_processes else "the run")
        sections.append(tag("section", title, diagram(results.picture, "run")))
    contents = table_of_contents(groups) if len(groups) > 1 else ""
    return _document(verdict(results), _header(results, remarks), contents, tag("main", sections))


def to_inline_html(finding: Finding) -> str:
    """Return a hazard's picture for a notebook, in a frame that keeps its styles and script in."""
    picture, title = finding.picture or minimal_picture(finding.report), places(finding.report)
    page = _document(title, tag("section", diagram(picture, "hazard")))
    # The text of the attribute is escaped line by line, since `tag` would show a newline as `\\n`.
    lines = Markup("\n".join(join(line) for line in page.split("\n")))
    height = min(WIDE.y(len(picture.steps)) + INLINE_MARGIN, MAX_INLINE_HEIGHT)
    frame = tag("iframe", title=title, sandbox="allow-scripts", width="100%", height=height)
    return frame.replace("<iframe", f'<iframe frameborder="0" srcdoc="{lines}"', 1)


def _document(title: str, *contents: str) -> str:
    style, script, policy = _assets()
    body = tag("body", *contents, tag("script", script))
    head = tag(
        "head",
        Markup('<meta charset="utf-8">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", f"safecopy: {title}"),
        tag("style", style),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


@cache
def _assets() -> tuple[Markup, Markup, str]:
    """Return the style sheet, the script, and a Content-Security-Policy that allows only those."""
    style, script = (
        Path(__file__).with_name(name).read_text(encoding="utf-8")
        for name in ("page.css", "page.js")
    )
    style = WIDE.style() + NARROW.style() + style
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(each.encode()).digest()).decode()
        for each in (style, script)
    )
    policy = (
        f"default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; "
        "base-uri 'none'; form-action 'none'"
    )
    return Markup(style), Markup(script), policy


def _header(results: Results, remarks: Sequence[str]) -> Markup:
    reasons = why_incomplete(results)
    is_clean = results.coverage.operations and not (results.findings or reasons)
    state = "clean" if is_clean else "possible"
    commands = dict.fromkeys(" ".join(each.command) for each in results.processes if each.command)
    gaps = [tag("li", prose(line)) for line in (*remarks, *caveats(results))]
    headline = verdict(results)
    return tag(
        "header",
        tag("p", tag("b", "safecopy"), tag("code", some_of(list(commands)))),
        tag("h1", headline[0].upper() + headline[1:]),
        (tag("p", tag("b", "The check is incomplete:"), prose(f" {each}.")) for each in reasons),
        tag("h3", "What the check did and did not cover") if gaps else "",
        tag("ul", gaps) if gaps else "",
        class_="definite" if results.has_definite_hazard else state,
    )
