"""Converts results to the workflow commands that GitHub Actions shows as annotations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .model import Finding, Results, grouped
from .text import describe, printable, why_incomplete

_COMMANDS = {"definite": "error", "possible": "warning", "advisory": "notice"}


def to_annotations(results: Results) -> str:
    """Return one line for each annotation. GitHub shows only ten of each level in a step."""
    lines = [_annotation(each) for each in grouped(results.findings)]
    if reasons := why_incomplete(results):
        lines.append(_command("warning", reasons, title="safecopy: the check is incomplete"))
    if results.baseline_notes:
        lines.append(_command("notice", results.baseline_notes, title="safecopy: the baseline"))
    return "".join(f"{line}\n" for line in lines)


def _annotation(group: Sequence[Finding]) -> str:
    report, place = group[0].report, {"file": group[0].fingerprints[0].second.file}
    if report.second.line and not report.second.cell:
        place["line"] = str(report.second.line)
    title = f"safecopy: {report.kind} ({report.certainty})"
    return _command(_COMMANDS[report.certainty], describe(group), **place, title=title)


def _command(name: str, lines: Iterable[str], **properties: str) -> str:
    """A line break would end the command, and in a property so would a colon or a comma."""
    listed = ",".join(
        f"{key}={_escape(value).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    return f"::{name} {listed}::{'%0A'.join(map(_escape, lines))}"


def _escape(text: str) -> str:
    return printable(text).replace("%", "%25")
