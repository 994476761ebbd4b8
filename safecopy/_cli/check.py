"""`safecopy check`: runs the static analysis, and gives the result in any of the outputs."""

from __future__ import annotations

import argparse
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from .._reports.console import ERROR_STATUS
from .._reports.fingerprints import identity, portable_path, statement_in
from .._reports.model import (
    Coverage,
    Finding,
    Fingerprint,
    Report,
    ReportedAccess,
    Results,
    StatementId,
)
from .._reports.text import baseline_remarks
from .._runner import reporting
from .._runner.flags import Flags
from .._session.state import session
from .._static import command
from .._static import results as static
from .._static.project.sources import Source, UnreadableError

_CERTAINTY = "definite"  # the static analysis reports nothing that it only suspects


def check(options: argparse.Namespace, flags: Flags) -> int:
    outputs = reporting.prepare(flags, _common_path(options.paths))
    reporting.require_writable(outputs)
    found = command.check_paths(options.paths, options.exclude, uses_cache=not options.no_cache)
    problems: list[str] = []
    if (baseline := session.settings.baseline) or outputs.paths or outputs.github:
        results = _as_results(found)
        results = baseline.applied_to(results) if baseline else results
        problems = reporting.conclude(results, outputs)
        found = replace(
            found,
            findings=tuple(_without_accepted(found, results)),
            has_accepted=bool(results.accepted),
            remarks=(*baseline_remarks(results), *problems),
        )
    found = command.print_results(found, in_full=not outputs.uses_standard_output)
    return command.exit_status(found) or (ERROR_STATUS if problems else 0)


def _common_path(paths: list[str]) -> Path | None:
    """Where the search for the settings begins."""
    try:
        return Path(os.path.commonpath([os.path.abspath(path) for path in paths]))
    except (OSError, ValueError):  # the working folder is gone, or the paths are on two drives
        return None


def _as_results(found: static.CheckResults) -> Results:
    """Convert to the results of a run, from which the outputs are made."""
    root, baseline, source_of = session.settings.root, session.settings.baseline, cache(Source)

    def origin(file: str) -> str:
        return f"check {portable_path(file, root)}"

    def statement(place: static.Place) -> StatementId:
        try:
            source = source_of(place.file)
        except UnreadableError:  # it has changed since it was checked
            return statement_in((), place.line, portable_path(place.file, root))
        return statement_in(source.lines, source.line_of(place), portable_path(place.file, root))

    # Only one race of each line is reported, but a baseline must not let it hide the others.
    races_at: defaultdict[str, list[static.Finding]] = defaultdict(list)
    for race in found.races:
        races_at[race.second.brief()].append(race)

    def fingerprint_at(race: static.Finding, second: static.Place) -> Fingerprint:
        return Fingerprint(race.kind, _CERTAINTY, statement(race.first), statement(second))

    own = {fingerprint_at(race, race.second) for race in found.races}

    def fingerprint(race: static.Finding) -> Fingerprint:
        """A call of a function that has the race whoever calls it is not another hazard."""
        inner = fingerprint_at(race, race.innermost or race.second)
        is_known = inner in own or (baseline and identity(inner) in baseline.entries)
        return inner if is_known else fingerprint_at(race, race.second)

    def finding(race: static.Finding, cured_by: str = "") -> Finding:
        fingerprints = dict.fromkeys(map(fingerprint, (race, *races_at[race.second.brief()])))
        return Finding(
            _report(race),
            1,
            cured_by=cured_by,
            fingerprints=tuple(fingerprints),
            origin=origin(race.second.file),
        )

    findings = []
    for main in found.findings:
        findings += [finding(main), *(finding(each, _report(main).id) for each in main.others)]
    coverage = Coverage(
        operations=found.async_copies - len(found.unfollowed_copies),
        suppressed_hazards=found.suppressed,
        unseen_calls={
            f"the copy at {each.brief()}, since a buffer could not be followed"
            for each in found.unfollowed_copies
        },
        incomplete={*found.gaps(), *(f"{each.place}: {each.message}" for each in found.unchecked)},
        completed=set(map(origin, found.paths)),
    )
    return Results(findings, coverage)


def _report(race: static.Finding) -> Report:
    first, second = (
        ReportedAccess(
            each.file,
            each.line,
            each.source,
            access="",
            where=f"in cell {each.cell}" if each.cell else "",
            cell=each.cell,
        )
        for each in (race.first, race.second)
    )
    return Report(race.kind, _CERTAINTY, race.message, first, second, (), race.fix)


def _without_accepted(found: static.CheckResults, results: Results) -> Iterator[static.Finding]:
    """Yield each missing wait at the first of its races that the baseline does not accept."""
    accepted = {each.report for each in results.accepted}
    for main in found.findings:
        if new := [each for each in (main, *main.others) if _report(each) not in accepted]:
            yield replace(new[0], others=tuple(new[1:]))
