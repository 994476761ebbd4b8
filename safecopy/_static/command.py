"""`safecopy check`."""

from __future__ import annotations

import os
from collections.abc import Sequence

from .._reports.console import ERROR_STATUS, OutputError, print_error, print_output
from .._reports.text import counted, printable
from .._session.state import session
from . import files
from .checker import Checker, Verdict
from .project.sources import CODE, OUT_OF_MEMORY
from .state.hazards import Finding

FINDING_STATUS = 1


def check(paths: Sequence[str]) -> int:
    """Print what is found. Returns 1 after a finding, or else 2 if any code was not checked."""
    tally = _Tally(session.settings.allow_incomplete)
    try:
        checker = Checker()
        for file in files.find(paths, checker.project.involves_cuda):
            tally.add(file.path, _verdict(checker, file))
    except MemoryError:
        tally.stopped_by = OUT_OF_MEMORY
    except OutputError:
        tally.stopped_by = "its output cannot be written"
    except OSError as error:  # such as a working folder that has been deleted
        tally.stopped_by = error.strerror
    is_allowed = (
        tally.allows_incomplete and not tally.stopped_by and all(map(os.path.lexists, paths))
    )
    status = ERROR_STATUS if tally.gaps() and not is_allowed else 0
    try:
        print_error(tally.summary())
    except OutputError:
        status = ERROR_STATUS
    return FINDING_STATUS if tally.hazards else status


def _verdict(checker: Checker, file: files.File) -> Verdict:
    if file.obstacle:
        return Verdict.refused(file.obstacle)
    return checker.check(file.path, always_parse=True)


class _Tally:
    """Prints each file's verdict, and counts them for the last line."""

    def __init__(self, allows_incomplete: bool) -> None:
        self.allows_incomplete = allows_incomplete
        self.hazards = self.checked = self.checked_in_part = self.refused = 0
        self.stopped_by: str | None = None

    def add(self, path: str, verdict: Verdict) -> None:
        findings = [each for each in verdict.findings if not each.is_type_ignored]
        self.hazards += len(findings)
        self.checked += not verdict.refusals
        self.checked_in_part += bool(verdict.limits)
        self.refused += bool(verdict.refusals)
        for finding in findings:
            _print(path, finding, "error", f"  [{CODE}]")
        for gap in (*verdict.refusals, *verdict.limits):
            _print(path, gap, "note" if self.allows_incomplete else "error")
        for note in verdict.notes:
            _print(path, note, "note")

    def gaps(self) -> list[str]:
        gaps = []
        if self.checked_in_part:
            gaps.append(f"{counted(self.checked_in_part, 'file')} checked only in part")
        if self.refused:
            gaps.append(f"{counted(self.refused, 'path')} not checked")
        if self.stopped_by:
            gaps.append(f"it stopped early: {self.stopped_by}")
        return gaps or ([] if self.checked else ["there is no Python file to check"])

    def summary(self) -> str:
        found = counted(self.hazards, "hazard") if self.hazards else "no hazard found"
        line = f"{found} in {counted(self.checked, 'file')}."
        return (
            f"{line} The check is incomplete: {'; '.join(gaps)}." if (gaps := self.gaps()) else line
        )


def _print(path: str, finding: Finding, severity: str, suffix: str = "") -> None:
    place = f"{path}:{finding.line}:{finding.column}"
    print_output(printable(f"{place}: {severity}: {finding.message}{suffix}"))
