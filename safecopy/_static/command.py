"""`safecopy check`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._reports.console import ERROR_STATUS, OutputError, print_error, print_output
from .._reports.text import printable
from .._session.state import session
from . import files, races, workers
from .checker import Checker
from .exclusions import Exclusions
from .project.sources import CODE, OUT_OF_MEMORY
from .results import CheckResults, Note, Place
from .verdicts import Verdict

FINDING_STATUS = 1


def check_paths(
    paths: Sequence[str], exclude: Sequence[str] = (), *, uses_cache: bool = True
) -> CheckResults:
    """Check these files and folders, and print nothing."""
    exclusions = Exclusions(exclude)
    _ = session.settings  # a bad setting is raised here, and is not taken for one file's failure
    try:
        checker = Checker(uses_cache=uses_cache)
        found = files.find(paths, checker.project.involves_cuda, exclusions)
        verdicts = workers.check_all(checker, [each.path for each in found if not each.obstacle])
        for file in found:
            if file.obstacle:
                verdicts[file.path] = Verdict.refused(
                    Place(os.path.abspath(file.path)), file.obstacle
                )
        return replace(
            _combined({os.path.abspath(file.path): verdicts[file.path] for file in found}),
            excluded=len(exclusions.left_out),
            lacks_a_path=not all(map(os.path.lexists, paths)),
        )
    except MemoryError:
        return CheckResults(stopped_by=OUT_OF_MEMORY)
    except OSError as error:  # such as a working folder that has been deleted
        return CheckResults(stopped_by=error.strerror)


def print_results(results: CheckResults, in_full: bool = True) -> CheckResults:
    """Print the findings, if `in_full`, and the summary. The result says so if that failed."""
    severity = "note" if session.settings.allow_incomplete else "error"
    unwritable = replace(results, stopped_by="its output cannot be written")
    try:
        shown = results if in_full else CheckResults()
        for finding in shown.findings:
            _print(Note(finding.second, f"{finding.text}  [{CODE}]"), "error")
            for note in finding.notes:
                _print(note, "note")
        for note in shown.unchecked:
            _print(note, severity)
        for note in shown.notes:
            _print(note, "note")
    except OutputError:
        results = unwritable
    try:
        for line in results.summary():
            print_error(line)
    except OutputError:
        results = unwritable
    return results


def exit_status(results: CheckResults) -> int:
    """1 after a finding, or else 2 if any code was not checked and the user does not allow that."""
    if results.findings:
        return FINDING_STATUS
    is_allowed = session.settings.allow_incomplete and not (
        results.stopped_by or results.lacks_a_path
    )
    return ERROR_STATUS if results.gaps() and not is_allowed else 0


def _combined(by_path: Mapping[str, Verdict]) -> CheckResults:
    verdicts = by_path.values()
    found = [race for each in verdicts for race in each.races]
    findings, suppressed = races.merged(found)
    followed = {place for each in verdicts for place in each.followed_copies}
    copies = {place for each in verdicts for place in each.async_copies}
    copies |= {place for place in followed if place.file in by_path}
    return CheckResults(
        findings=tuple(findings),
        unchecked=tuple(note for each in verdicts for note in (*each.refusals, *each.limits)),
        notes=tuple(note for each in verdicts for note in each.notes),
        paths=tuple(path for path, each in by_path.items() if not (each.refusals or each.limits)),
        checked_in_part=sum(bool(each.limits) for each in verdicts),
        refused=sum(bool(each.refusals) for each in verdicts),
        async_copies=len(copies),
        unfollowed_copies=tuple(sorted(copies - followed)),
        suppressed=suppressed,
        races=tuple(each.finding for each in found if not each.suppression),
    )


def _print(note: Note, severity: str) -> None:
    print_output(printable(f"{note.place}: {severity}: {note.message}"))
