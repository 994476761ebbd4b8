"""`safecopy report`: merges saved JSON reports, and gives the result in any of the outputs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .._errors import ConfigError
from .._reports.console import ERROR_STATUS, OutputError, print_error, print_output
from .._reports.files import is_stream
from .._reports.fingerprints import fingerprint_of
from .._reports.json_format import read
from .._reports.json_validation import InvalidReportError
from .._reports.merging import merge
from .._reports.model import HAZARD_STATUS, Process, Results
from .._reports.text import counted, printable, render, some_of, why_incomplete
from .._runner import reporting
from .._runner.flags import Flags
from .._runner.recorder import print_to_stderr
from .._session.state import session


def report(files: Sequence[Path], flags: Flags) -> int:
    """Merge `files`, write or print the result, and return the exit status."""
    # The message is printed outside the block, once the traceback and the reports have been freed.
    with suppress(MemoryError):
        return _report(files, flags)
    print_error("there is not enough memory to merge these reports.")
    return ERROR_STATUS


def _report(files: Sequence[Path], flags: Flags) -> int:
    outputs, settings = reporting.prepare(flags), session.settings
    for name in ("json", "html", "sarif"):
        if name in flags and (problem := _why_not_overwrite(f"--{name}", Path(flags[name]), files)):
            raise ConfigError(problem)
    reporting.require_writable(outputs)

    parts, unreadable = _read_all(files)
    problems = [f"{file} is left out: {reason}" for file, reason in unreadable.items()]
    if not parts:
        for problem in problems:
            print_error(problem)
        return ERROR_STATUS
    results = merge(list(parts.values()))
    missing_children = list(_missing_child_reports(parts, files))
    if unreadable:
        results.coverage.incomplete.add("a report could not be read, so make it again")
    if missing_children:
        results.coverage.incomplete.add("a child's report was not named, so merge it too")
    if settings.baseline or outputs.sarif or outputs.github:
        for finding in results.all_findings:
            if not finding.fingerprints:  # release 0.1.0 saves none
                finding.fingerprints = (fingerprint_of(finding.report, settings.root),)
    if settings.baseline:
        results = settings.baseline.applied_to(results)
    elif "no_baseline" in flags:
        results = results.with_findings(results.all_findings, lambda _: False)

    left_out = [f"Left out, and not merged: {file}." for file in unreadable]
    problems += reporting.conclude(results, outputs, remarks=left_out)
    is_shown = False
    with suppress(OutputError):  # a hazard decides the status even if printing fails
        for line in (*problems, *missing_children):
            print_error(line)
        if is_shown := outputs.uses_standard_output:
            print_to_stderr(reporting.summary(results, left_out))
        else:
            is_shown = print_output(_as_text(results, left_out, in_full=not outputs.paths))

    if reporting.has_failed(results):
        return HAZARD_STATUS
    is_accepted = settings.allow_incomplete or not why_incomplete(results)
    return 0 if is_accepted and is_shown and not problems else ERROR_STATUS


def _why_not_overwrite(flag: str, output: Path, inputs: Sequence[Path]) -> str | None:
    """Return why `output` must be kept, if it is a saved report, or else None.

    With `--html out*.json`, for example, the shell makes the first report the flag's value. Only
    the output of an earlier merge may be replaced, and only by `--json`.
    """
    if not os.path.isfile(output) or is_stream(output):
        return None
    if any(os.path.exists(each) and output.samefile(each) for each in inputs):
        return f"{flag} would overwrite {output}, which is a report to merge; name another file"
    with suppress(InvalidReportError):
        if not (read(output).merged and flag == "--json"):
            return f"{flag} would overwrite {output}, which is a saved report; name another file"
    return None


def _read_all(files: Sequence[Path]) -> tuple[dict[Path, Results], dict[Path, str]]:
    """Return the results of each file that can be read, and the reason for each that cannot."""
    distinct: dict[str, Path] = {}
    for file in files:  # overlapping shell patterns may name a file twice
        distinct.setdefault(os.path.realpath(file), file)
    parts, unreadable = {}, {}
    for file in distinct.values():
        try:
            results = parts[file] = read(file)
        except InvalidReportError as error:
            unreadable[file] = str(error)
            continue
        if not results.processes:  # the report names no process, so label it by its file
            results.processes = (Process(str(file)),)
            for finding in results.all_findings:
                finding.processes = (str(file),)
    return parts, unreadable


def _missing_child_reports(parts: Mapping[Path, Results], files: Sequence[Path]) -> Iterator[str]:
    """Yield a message for each report whose child processes' reports are not among `files`."""
    named = {file.name for file in files}
    for file, part in parts.items():
        if children := [name for name in part.children if name not in named]:
            yield f"{file} leaves out its children, whose reports are {some_of(children)}."


def _as_text(results: Results, left_out: Sequence[str], in_full: bool) -> str:
    reports = [
        printable(f"{each.report.kind} ({each.report.certainty}, {counted(each.count, 'time')}): ")
        + f"{render(each.report)}\n"
        for each in results.findings
        if in_full
    ]
    return "\n".join([*reports, reporting.summary(results, left_out)])
