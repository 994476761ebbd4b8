"""`safecopy report`: saved JSON reports, merged into text, HTML or JSON."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from .console import remark, show
from .document import read, to_json
from .merging import merge
from .model import HAZARD_STATUS, Process, Results
from .page import to_html
from .shapes import UnreadableError
from .text import counted, printable, render, some_of, summarize

TROUBLE_STATUS = 2


def report(files: Sequence[Path], json_file: Path | None, html_file: Path | None) -> int:
    for flag, output in (("--json", json_file), ("--html", html_file)):
        if output and (reason := _why_keep(output, files, may_be_merged=flag == "--json")):
            remark(f"{flag} would overwrite {output}, which is {reason}. Name another file.")
            return TROUBLE_STATUS

    distinct: dict[str, Path] = {}
    for file in files:  # patterns may overlap
        distinct.setdefault(os.path.realpath(file), file)
    parts = {file: part for file in distinct.values() if (part := _read(file))}
    if not parts:
        return TROUBLE_STATUS
    results = merge(list(parts.values()))

    left_out = [
        f"Left out, and not merged: {printable(str(file))}."
        for file in distinct.values()
        if file not in parts
    ]
    named = {file.name for file in files}
    for file, part in parts.items():
        if children := [name for name in part.children if name not in named]:
            remark(f"{file} leaves out its children, whose reports are {some_of(children)}.")
    saved = [
        _save(json_file, lambda: to_json(results)),
        _save(html_file, lambda: to_html(results, left_out)),
    ]
    _print_all(results, left_out, in_full=not (json_file or html_file))
    if results.has_definite_hazard:
        return HAZARD_STATUS
    return 0 if all(saved) and not left_out else TROUBLE_STATUS


def _why_keep(output: Path, inputs: Sequence[Path], may_be_merged: bool) -> str | None:
    """After `--html out*.json`, the shell has made the first report the flag's value."""
    if not os.path.isfile(output):
        return None
    if any(os.path.exists(each) and output.samefile(each) for each in inputs):
        return "one of the reports to merge"
    with suppress(UnreadableError):
        return None if read(output).merged and may_be_merged else "a saved report"
    if output.suffix.lower() == ".json" and output.stat().st_size:
        return "not a merged report"
    return None


def _read(file: Path) -> Results | None:
    try:
        results = read(file)
    except UnreadableError as error:
        remark(f"{file} is left out: {error}")
        return None
    if not results.processes:  # the file's name is all that there is to go by
        results.processes = (Process(str(file)),)
        for finding in results.findings:
            finding.processes = (str(file),)
    return results


def _save(file: Path | None, make: Callable[[], str]) -> bool:
    try:
        if file:
            file.write_text(make(), encoding="utf-8")
    except OSError as error:
        remark(f"cannot write {file}: {error.strerror}")
        return False
    return True


def _print_all(results: Results, left_out: Sequence[str], in_full: bool) -> None:
    reports = [
        printable(f"{each.report.kind} ({each.report.certainty}, {counted(each.count, 'time')}): ")
        + f"{render(each.report)}\n"
        for each in results.findings
        if in_full
    ]
    show("\n".join([*reports, summarize(results), *(f"  {line}" for line in left_out)]))
