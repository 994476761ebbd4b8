"""Adds up the results of several processes, or of several runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace

from .advice import agreed
from .model import Coverage, Finding, Results


def merge(parts: Sequence[Results]) -> Results:
    """Return the sum of `parts`.

    Findings with the same kind, certainty and pair of lines become one, and their counts are added.
    """
    coverage = Coverage()
    for name in (each.name for each in fields(Coverage)):
        empty, values = getattr(coverage, name), [getattr(part.coverage, name) for part in parts]
        setattr(coverage, name, empty.union(*values) if isinstance(empty, set) else sum(values))
    everything = agreed((x for part in parts for x in part.all_findings), coverage.needed_waits)
    findings = _merge_findings(each for each in everything if not each.is_accepted)
    accepted = _merge_findings(each for each in everything if each.is_accepted)
    processes = tuple(process for part in parts for process in part.processes)
    picture = next((part.picture for part in parts if part.picture and not findings), None)
    return Results(findings, coverage, processes, picture, merged=True, accepted=accepted)


def _merge_findings(findings: Iterable[Finding]) -> list[Finding]:
    by_id: defaultdict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_id[finding.report.id].append(finding)
    return list(map(_total, by_id.values()))


def _total(alike: Sequence[Finding]) -> Finding:
    # The report and the picture must describe the same occurrence.
    shown = next((each for each in alike if each.picture), alike[0])
    return replace(
        shown,
        count=sum(each.count for each in alike),
        host_nanoseconds=sum(each.host_nanoseconds for each in alike),
        processes=tuple(dict.fromkeys(label for each in alike for label in each.processes)),
        # A fix counts only if it cures the finding in every process.
        cured_by=shown.cured_by if len({each.cured_by for each in alike}) == 1 else "",
        tests=tuple(sorted({test for each in alike for test in each.tests})),
        fingerprints=tuple(dict.fromkeys(one for each in alike for one in each.fingerprints)),
        origin=min((each.origin for each in alike if each.origin), default=""),
    )
