"""Adds up the results of several processes, or of several runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields

from .model import Coverage, Finding, Results


def merge(parts: Sequence[Results]) -> Results:
    """Return the sum of `parts`.

    Findings with the same kind, certainty and pair of lines become one, and their counts are added.
    """
    findings: dict[str, Finding] = {}
    labels: defaultdict[str, list[str]] = defaultdict(list)
    for finding in (each for part in parts for each in part.findings):
        report, key = finding.report, finding.report.id
        total = findings.setdefault(key, Finding(report, cured_by=finding.cured_by))
        if total.cured_by != finding.cured_by:  # that fix does not cure it in every process
            total.cured_by = ""
        total.count += finding.count
        labels[key] += finding.processes
        if finding.picture and not total.picture:
            # Take the report too, so that the text and the picture describe the same occurrence.
            total.report, total.picture = report, finding.picture
    for key, total in findings.items():
        total.processes = tuple(dict.fromkeys(labels[key]))

    coverage = Coverage()
    for name in (each.name for each in fields(Coverage)):
        empty, values = getattr(coverage, name), [getattr(part.coverage, name) for part in parts]
        setattr(coverage, name, empty.union(*values) if isinstance(empty, set) else sum(values))
    processes = tuple(process for part in parts for process in part.processes)
    picture = next((part.picture for part in parts if part.picture and not findings), None)
    return Results(list(findings.values()), coverage, processes, picture, merged=True)
