"""`safecopy check`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from ..reports.console import remark, show
from ..reports.text import counted, printable
from .checker import Checker
from .findings import Finding
from .sources import CODE

_NOT_SOURCE = {"__pycache__", "node_modules", "site-packages"}


def check(paths: Sequence[str]) -> int:
    """Print what is found. Returns 1 after a finding, or else 2 if any code was not checked."""
    checker = Checker()
    files = {os.path.abspath(file): file for path in paths for file in _files(path)}
    hazards = refused = 0
    for absolute, file in files.items():
        verdict = checker.check(absolute, always_parse=True)
        for finding in verdict.findings:
            if not checker.project.source(absolute).ignores(finding.line):
                hazards += 1
                _print(file, finding, "error", f"  [{CODE}]")
        for refusal in verdict.refusals:
            _print(file, refusal, "error")
        for note in verdict.notes:
            _print(file, note, "note")
        refused += bool(verdict.refusals)
    if not files:
        remark("there is no Python file to check.")
        return 2
    found = counted(hazards, "hazard") if hazards else "no hazard found"
    gap = f"; {refused} could not be checked" if refused else ""
    remark(f"{found} in {counted(len(files), 'file')}{gap}.")
    return 1 if hazards else 2 if refused else 0


def _files(path: str) -> Iterator[str]:
    """A folder that cannot be listed is given as a file, to be reported as unreadable."""
    if not os.path.isdir(path):
        yield path
        return
    errors: list[OSError] = []
    for folder, folders, names in os.walk(path, onerror=errors.append):
        folders[:] = sorted(each for each in folders if _is_source(os.path.join(folder, each)))
        files = (os.path.join(folder, name) for name in sorted(names) if name.endswith(".py"))
        yield from map(os.path.normpath, files)
    yield from (error.filename for error in errors)


def _is_source(folder: str) -> bool:
    name = os.path.basename(folder)
    is_environment = os.path.exists(os.path.join(folder, "pyvenv.cfg"))
    return not (name.startswith(".") or name in _NOT_SOURCE or is_environment)


def _print(file: str, finding: Finding, severity: str, suffix: str = "") -> None:
    place = f"{file}:{finding.line}:{finding.column}"
    show(printable(f"{place}: {severity}: {finding.message}{suffix}"))
