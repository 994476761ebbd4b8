"""The findings of `--advise`, and how those of several processes are combined."""

from __future__ import annotations

from collections.abc import Iterable

from .model import NEEDLESS_WAIT, REPLACEABLE_WAIT, Finding, Report, ReportedAccess
from .sources import Location

_MESSAGES = {
    NEEDLESS_WAIT: "in this run, no access needed this wait",
    REPLACEABLE_WAIT: "in this run, the host waited for more than it needed to",
}
_NOTE = (
    "This holds only for this run: another input or branch may need the wait. "
    "All the advice of one run can be followed together."
)


def on_wait(location: Location, fix: str | None) -> Report:
    """Return the advice to replace the wait at a line as `fix` says, or with None, to remove it."""
    kind = NEEDLESS_WAIT if fix is None else REPLACEABLE_WAIT
    source = " ".join(line.strip() for line in location.statement())
    wait = ReportedAccess(location.file, location.line, source, "waits", "on the host")
    return Report(kind, "advisory", _MESSAGES[kind], wait, wait, (_NOTE,), fix or "remove it.")


def line_key(file: str, line: int) -> str:
    """Return how `Coverage.needed_waits` lists a line."""
    return f"{file}:{line}"


def agreed(findings: Iterable[Finding], needed_waits: set[str]) -> list[Finding]:
    """Return the findings of several processes, without the advice that they do not all give.

    Each process's advice still holds with more of its waits left as they are. The lines on which
    the processes differ are added to `needed_waits`.
    """
    findings, fixes = list(findings), dict[str, str]()
    for each in findings:
        if (key := _advised_line(each)) and fixes.setdefault(
            key, each.report.fix
        ) != each.report.fix:
            needed_waits.add(key)
    return [each for each in findings if _advised_line(each) not in needed_waits]


def _advised_line(finding: Finding) -> str | None:
    wait = finding.report.second
    return line_key(wait.file, wait.line) if finding.report.kind in _MESSAGES else None
