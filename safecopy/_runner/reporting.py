"""The first and last steps of `run`, `check`, `report` and pytest, which are the same for all.

`prepare` turns the flags into settings and outputs. `conclude` compares the results with the
baseline, and writes each output.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path

from .._errors import ConfigError
from .._reports import files
from .._reports.baseline import BaselineError
from .._reports.model import Results
from .._reports.text import summarize
from .._session.state import session
from .flags import OUTPUTS, Flags
from .outputs import Outputs


def prepare(
    flags: Flags, start: Path | None = None, inherited: Mapping[str, object] | None = None
) -> Outputs:
    """Put the settings in force, and return the outputs that `flags` ask for. Write nothing yet.

    The search for pyproject.toml begins in `start`. `inherited` has the `setting_flags` of an
    enclosing `safecopy run`. Raises `ConfigError` for a bad flag, setting or baseline.
    """
    baseline = session.load(start, {**(inherited or {}), **setting_flags(flags)}).baseline
    paths = {name: _path(name, flags[name]) for name in ("json", "html", "sarif") if name in flags}
    named = paths | ({"baseline": baseline.file} if baseline else {})
    for (one, file), (other, other_file) in combinations(named.items(), 2):
        if os.path.realpath(file) == os.path.realpath(other_file) != os.devnull:
            raise ConfigError(f"--{one} and --{other} both name {flags[one]}")
    try:
        if baseline:
            baseline.validate()
    except BaselineError as error:
        raise ConfigError(str(error)) from error
    return Outputs(
        paths.get("json"),
        paths.get("html"),
        paths.get("sarif"),
        github="github" in flags,
        updates_baseline="update_baseline" in flags,
    )


def setting_flags(flags: Flags) -> Flags:
    """Return the flags that change settings, in a form that is valid in any working directory."""
    settings = {name: value for name, value in flags.items() if name not in OUTPUTS}
    if settings.get("baseline"):
        settings["baseline"] = os.path.abspath(settings["baseline"])
    if "library" in settings:
        settings["libraries"] = settings.pop("library")
    return settings


def _path(flag: str, name: str) -> Path:
    if not name:
        raise ConfigError(f"--{flag} needs the name of a file")
    return Path("/dev/stdout" if name == "-" else name).absolute()


def require_writable(outputs: Outputs) -> None:
    """Raise `ConfigError` if a report may not be written where `outputs` say."""
    for problem in filter(None, map(files.why_not_writable, outputs.paths)):
        raise ConfigError(problem)


def origin(command: str, subject: str, rank: int | None = None) -> str:
    """Name a program or a test for the baseline, with whatever else decides what its run finds."""
    details = [f"rank {rank}"] if rank is not None else []
    details += ["debug"] if session.settings.debug else []
    details += ["advise"] if session.settings.advise else []
    return f"{command} {subject}" + (f" ({', '.join(details)})" if details else "")


def conclude(
    results: Results, outputs: Outputs, own: Results | None = None, remarks: Sequence[str] = ()
) -> list[str]:
    """Compare or update the baseline, write the outputs, and return a message for each failure.

    The notes on the baseline are added to `results`, and so is each failure, which makes the check
    incomplete. If `own` is given, it is the part of the results that goes into the JSON file.
    """
    own = own or results
    problems: list[str] = []

    def note(failures: Iterable[str]) -> None:
        problems.extend(failures)
        for each in (results, own):
            each.coverage.incomplete |= as_incomplete_reasons(problems)

    if baseline := session.settings.baseline:
        step = baseline.update if outputs.updates_baseline else baseline.compare
        try:
            own.baseline_notes = results.baseline_notes = (*step(results, session.settings.root),)
        except BaselineError as error:
            note([str(error)])
    note(outputs.write(None, results, remarks))
    note(outputs.write(own, None))  # last of the files, so that it has the other failures
    note(outputs.annotate(results))
    return list(dict.fromkeys(problems))


def has_failed(results: Results) -> bool:
    """Is there a finding, not accepted by the baseline, that is as certain as `fail-on` asks?"""
    return any(session.settings.fails_on(each.report) for each in results.findings)


def summary(results: Results, remarks: Sequence[str] = ()) -> str:
    """Return the summary, which says so if it is `fail-on` that makes the command fail."""
    if has_failed(results) and not results.has_definite_hazard:
        remarks = [*remarks, f"This fails, since fail-on is {session.settings.fail_on}."]
    return summarize(results, remarks)


def as_incomplete_reasons(problems: Iterable[str]) -> set[str]:
    """Turn failures to write a report into reasons why the run is incomplete."""
    return {f"{problem}; save the report somewhere else" for problem in problems}
