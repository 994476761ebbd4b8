"""Renders a finding as HTML, with the findings that its fix cures too."""

from __future__ import annotations

from collections.abc import Sequence

from ..model import ONE_LINE_KINDS, Finding, Report, ReportedAccess
from ..pictures import minimal_picture
from ..text import counted, host_time, place_of, places, some_of
from .diagram import diagram, stack
from .markup import Markup, join, prose, tag

_CERTAINTIES = {
    "definite": "Definite: the program is wrong, even if this run gave the right result.",
    "possible": "Possible: safecopy cannot tell whether the program is wrong.",
    "advisory": "Advisory: this is worth changing, but need not give a wrong result.",
}
# What the two accesses are called, for the kinds of hazard that are not a race.
_SIDES = {"use-after-free": ("Free", "Use"), "out-of-bounds": ("Allocation", "Access")}


def table_of_contents(groups: Sequence[Sequence[Finding]]) -> Markup:
    entries = (
        tag(
            "li",
            _kind(first.report),
            tag("a", _headline(first.report), href=f"#hazard-{number}"),
            tag("p", prose(places(first.report)), _others(len(others), "; its fix cures {} more")),
        )
        for number, (first, *others) in enumerate(groups, 1)
    )
    return tag("nav", tag("ol", entries), aria_label="Hazards")


def section(group: Sequence[Finding], name: str, show_processes: bool) -> Markup:
    """Render a group's first finding in full, and each of the others folded beneath it."""
    first, *others = group
    folded = [
        tag(
            "details",
            tag("summary", _headline(each.report), prose(f", at {places(each.report)}")),
            _finding(each, f"{name}-cured-{number}", show_processes, heading=""),
            class_=f"cured {each.report.certainty}",
        )
        for number, each in enumerate(others, 1)
    ]
    return tag(
        "section",
        _finding(first, name, show_processes, heading=tag("h2", _headline(first.report))),
        tag("h3", _others(len(others), "The same fix cures {} more")) if others else "",
        folded,
        id=name,
        class_=first.report.certainty,
    )


def _finding(finding: Finding, name: str, show_processes: bool, heading: str) -> Markup:
    report = finding.report
    seen = "once" if finding.count == 1 else counted(finding.count, "time")
    seen += "".join(f", with {each}" for each in host_time(finding))
    seen += f", in {some_of(finding.processes)}" if show_processes and finding.processes else ""
    seen += f", in {some_of(finding.tests)}" if finding.tests else ""
    titles = _SIDES.get(report.kind, ("First access", "Second access"))
    sides = [*map(_access, titles, (report.first, report.second))]
    if report.first == report.second:
        sides = [_access("Call", report.first)]
    has_picture = report.kind not in ONE_LINE_KINDS
    return join(
        tag("p", _kind(report), f"{_CERTAINTIES[report.certainty]} Seen {seen}.", class_="facts"),
        heading,
        tag("dl", sides, class_="sides"),
        tag("ul", (tag("li", prose(note)) for note in report.notes), class_="notes"),
        _fix(report) if report.fix else "",
        diagram(finding.picture or minimal_picture(report), name) if has_picture else "",
        stack("The allocation", report.allocation_stack),
    )


def _access(title: str, side: ReportedAccess) -> Markup:
    place = tag("b", prose(place_of(side)))
    where = tag("p", place, " ", prose(side.description))
    return join(tag("dt", title), tag("dd", tag("code", side.source), where))


def _fix(report: Report) -> Markup:
    added = (line.strip() for edit in report.edits for line in edit.text.splitlines())
    code = (tag("code", line, class_="edit") for line in added)
    return tag("p", tag("b", "Fix: "), prose(report.fix), code, class_="fix")


def _kind(report: Report) -> Markup:
    return tag("span", report.kind, class_=f"kind {report.certainty}")


def _headline(report: Report) -> Markup:
    return prose(report.message[:1].upper() + report.message[1:] or places(report))


def _others(count: int, text: str) -> str:
    return text.format(f"{count:,}") if count else ""
