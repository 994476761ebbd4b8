"""Records which tests each finding occurred in, and which tests ran to their end."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Sequence

import pytest

from .._reports.merging import merge
from .._reports.model import Finding, Report, Results
from .._session.state import session
from . import reporting


class FindingsByTest:
    """A finding is known here by the `id` of its report, which is the same in every process."""

    def __init__(self) -> None:
        self._unassigned: dict[tuple[Report, bool], None] = {}  # with `is_accepted`; an ordered set
        self._tests: defaultdict[tuple[str, bool], set[str]] = defaultdict(set)
        self._expected: set[str] = set()
        self._unexpected: set[str] = set()
        self._passed: set[str] = set()

    def add(self, finding: Finding) -> None:
        self._unassigned[finding.report, finding.is_accepted] = None

    def assign(self, test: str | None, is_expected: bool) -> list[Report]:
        """Assign the findings since the last call to a test, and return those that fail it."""
        unassigned, self._unassigned = self._unassigned, {}
        failures = []
        for report, is_accepted in unassigned:
            if is_expected and not is_accepted:
                self._expected.add(report.id)
                continue
            self._tests[report.id, is_accepted].update([test] if test else [])
            if not is_accepted:
                self._unexpected.add(report.id)
                failures += [report] if session.settings.fails_on(report) else []
        return failures

    def note_outcome(self, report: pytest.TestReport) -> None:
        if report.when == "call" and report.passed:
            self._passed.add(report.nodeid)
        elif not report.passed:
            self._passed.discard(report.nodeid)

    def labelled(self, parts: Sequence[Results]) -> Results:
        """Merge `parts`, with each finding's tests. An expected finding is only counted."""
        for finding in (each for part in parts for each in part.all_findings):
            # In place, so that an enclosing `safecopy run` names the tests too.
            finding.tests = tuple(sorted(self._tests[finding.report.id, finding.is_accepted]))
        results, only_expected = merge(parts), self._expected - self._unexpected
        unexpected = [each for each in results.findings if each.report.id not in only_expected]
        results.coverage.expected_hazards += len(results.findings) - len(unexpected)
        results.findings = unexpected
        return results

    def add_origins(self, results: Results, rank: int | None) -> None:
        """Say for the baseline where each finding occurred, and what ran to its end."""

        def origin(subject: str) -> str:
            return reporting.origin("pytest", subject, rank)

        # A finding that belongs to no test, such as advice, depends on which tests ran.
        outside = f"of the tests {zlib.crc32(ascii(sorted(self._passed)).encode()):08x}"
        for finding in results.all_findings:
            finding.origin = origin(min(finding.tests, default=outside))
        completed = [*self._passed, outside] if self._passed else []
        results.coverage.completed = set(map(origin, completed))
