"""Adds up the results of several processes, or of several runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

from .model import Coverage, Finding, Results


def merge(parts: Sequence[Results]) -> Results:
    """Hazards of one kind and certainty between the same two lines become one, with a count."""
    findings: dict[tuple[object, ...], Finding] = {}
    for finding in (each for part in parts for each in part.findings):
        report = finding.report
        lines = ((side.file, side.line) for side in (report.first, report.second))
        total = findings.setdefault((report.kind, report.certainty, *lines), Finding(report))
        total.count += finding.count
        total.processes = tuple(dict.fromkeys((*total.processes, *finding.processes)))
        if finding.picture and not total.picture:  # its words and its picture belong together
            total.report, total.picture = report, finding.picture

    coverage = Coverage()
    for part in parts:
        for name, value in asdict(part.coverage).items():
            so_far = getattr(coverage, name)
            setattr(coverage, name, so_far | value if isinstance(value, set) else so_far + value)
    processes = tuple(process for part in parts for process in part.processes)
    picture = next((part.picture for part in parts if part.picture and not findings), None)
    return Results(list(findings.values()), coverage, processes, picture, merged=True)
