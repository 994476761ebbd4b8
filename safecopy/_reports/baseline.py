"""The baseline file, which lists the findings that a project has accepted for now.

Several commands, and runs of only part of a project, can share one file. So each entry names an
*origin* in which it occurred: a program, a test or a checked file. An entry counts as gone only if
that origin has run to its end without it, or if its code has been deleted.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from .._system.properties import cached_property
from . import files
from .fingerprints import identity, is_deleted
from .json_format import contents_of, parse
from .json_validation import InvalidReportError, build
from .model import CERTAINTIES, Finding, Fingerprint, Results, StatementId, is_at_least
from .sources import short_path
from .text import why_incomplete

VERSION = 1
LOCK_SECONDS = 30  # how long an update waits for another process's update


class BaselineError(Exception):
    """The baseline cannot be read or written. The message is a whole line for the user."""


@dataclass(frozen=True, order=True)
class BaselineEntry(Fingerprint):
    origin: str = ""


Entries = dict[tuple[object, ...], BaselineEntry]  # by `identity`


@dataclass(frozen=True)
class Baseline:
    """A baseline file. While it is being updated, it accepts every finding."""

    file: Path
    is_updating: bool = False

    def __reduce__(self) -> tuple[object, ...]:
        """A child program reads the entries itself, since they may not fit in its environment."""
        return Baseline, (self.file, self.is_updating)

    @cached_property
    def entries(self) -> Entries:
        return self._read()

    def validate(self) -> None:
        """Raise `BaselineError` now, if the file will not serve."""
        _ = self.entries
        target = self.file if os.path.exists(self.file) else self.file.parent
        if self.is_updating and not all(
            os.access(each, os.W_OK) for each in (target, self._folder)
        ):
            raise BaselineError(
                f"cannot write {self._name}: its folder is missing or it is read-only"
            )

    def accepts(self, fingerprint: Fingerprint) -> bool:
        """An entry does not accept a hazard that has become more certain than it was."""
        entry = None if self.is_updating else self.entries.get(identity(fingerprint))
        return is_at_least(entry.certainty, fingerprint.certainty) if entry else self.is_updating

    def applied_to(self, results: Results) -> Results:
        """Return the results with their findings sorted anew into accepted ones and others."""
        return results.with_findings(
            results.all_findings, lambda each: all(map(self.accepts, each.fingerprints))
        )

    def compare(self, results: Results, root: Path) -> list[str]:
        """Return a line for each entry that no longer occurs."""
        stale = _stale(self.entries, results, root)
        lines = [f"No longer occurs: {_describe(each)}." for each in _sorted(stale)]
        advice = f"Update the baseline to remove {_entries(len(lines))} from {self._name}."
        return [*lines, advice] if lines else []

    def update(self, results: Results, root: Path) -> list[str]:
        """Add the accepted findings, remove the entries that no longer occur, and say so."""
        with self._locked():
            old = self._read()
            stale, seen = _stale(old, results, root), _entries_of(results.accepted)
            new = {key: entry for key, entry in old.items() if key not in stale}
            new |= {key: _renewed(old.get(key), entry) for key, entry in seen.items()}
            document = {"version": VERSION, "entries": [asdict(each) for each in _sorted(new)]}
            if problem := files.write(self.file, json.dumps(document, indent=2) + "\n"):
                raise BaselineError(problem)
        changes = f"{len(new.keys() - old.keys()):,} added, {len(stale):,} removed"
        lines = [f"Removed from the baseline: {_describe(each)}." for each in _sorted(stale)]
        lines.append(f"The baseline {self._name} now has {_entries(len(new))}: {changes}.")
        if kept := len(new.keys() - seen.keys()):
            lines.append(
                f"Kept in the baseline: {_entries(kept)} that did not occur, but whose program, "
                "test or file was not checked to its end by this run."
            )
        return lines

    @property
    def _name(self) -> str:
        return short_path(str(self.file))

    @property
    def _folder(self) -> Path:
        return Path(os.path.realpath(self.file)).parent

    def _read(self) -> Entries:
        if not os.path.exists(self.file) and not self.is_updating:
            raise BaselineError(
                f"the baseline {self._name} does not exist; record it with --update-baseline "
                "(in pytest, --safecopy-update-baseline)"
            )
        if not os.path.exists(self.file):
            return {}
        try:
            if not os.path.isfile(self.file):
                raise InvalidReportError("it is not a regular file")
            data = contents_of(self.file)
            return {} if self.is_updating and not data else _parse_entries(data)
        except InvalidReportError as error:
            raise BaselineError(f"cannot use the baseline {self._name}: {error}") from error

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep the ranks of an MPI job from losing each other's updates.

        The lock is a folder, because making one is atomic on network file systems too.
        """
        lock, deadline = self._folder / f".{self.file.name}.lock", time.monotonic() + LOCK_SECONDS
        while True:
            try:
                lock.mkdir()
                break
            except FileExistsError:
                if time.monotonic() > deadline:
                    raise BaselineError(
                        f"cannot write {self._name}: it is locked; delete {short_path(str(lock))}"
                    ) from None
                time.sleep(0.02)
            except OSError as error:
                raise BaselineError(f"cannot write {self._name}: {error.strerror}") from error
        try:
            yield
        finally:
            with suppress(OSError):
                lock.rmdir()


def _parse_entries(data: bytes) -> Entries:
    match parse(data):
        case {"version": int(version), "entries": _} if version > VERSION:
            raise InvalidReportError(
                f"it has format version {version}, newer than the version {VERSION} that this "
                "safecopy reads; upgrade safecopy"
            )
        case {"version": version, "entries": listed} if type(version) is int and version > 0:
            entries = build(tuple[BaselineEntry, ...], listed, "entries")
        case _:
            raise InvalidReportError(
                "it is not a baseline: it needs `entries`, and a whole number as `version`"
            )
    for index, entry in enumerate(entries):
        if entry.certainty not in CERTAINTIES:
            raise InvalidReportError(
                f"it is damaged: entries[{index}].certainty should be one of "
                + ", ".join(CERTAINTIES)
            )
    return _by_identity(entries)


def _entries_of(findings: Iterable[Finding]) -> Entries:
    return _by_identity(
        BaselineEntry(each.kind, each.certainty, each.first, each.second, finding.origin)
        for finding in findings
        for each in finding.fingerprints
    )


def _by_identity(entries: Iterable[BaselineEntry]) -> Entries:
    """Of several entries for one hazard, keep the most certain."""
    ranked = sorted(entries, key=lambda each: (CERTAINTIES.index(each.certainty), each))
    return {identity(each): each for each in reversed(ranked)}


def _stale(entries: Entries, results: Results, root: Path) -> Entries:
    """Return the entries that these results show to occur no longer."""
    completed = results.coverage.completed
    if why_incomplete(results) or not completed:
        return {}
    seen = _entries_of(results.all_findings)
    return {
        key: entry
        for key, entry in entries.items()
        if key not in seen
        if entry.origin in completed
        or is_deleted(entry.first, root)
        or is_deleted(entry.second, root)
    }


def _renewed(old: BaselineEntry | None, seen: BaselineEntry) -> BaselineEntry:
    """Return the entry for a hazard that has occurred again.

    It keeps the origin of another command, so that updating with each in turn changes nothing.
    """
    if old is None:
        return seen
    is_same_command = old.origin.split()[:1] == seen.origin.split()[:1]
    return replace(
        seen,
        certainty=min(old.certainty, seen.certainty, key=CERTAINTIES.index),
        origin=seen.origin if is_same_command else old.origin or seen.origin,
    )


def _sorted(entries: Entries) -> list[BaselineEntry]:
    return sorted(entries.values(), key=lambda each: (each.second, each))


def _entries(number: int) -> str:
    return "1 entry" if number == 1 else f"{number:,} entries"


def _describe(entry: BaselineEntry) -> str:
    def place(statement: StatementId) -> str:
        code = f"`{statement.code}`" if statement.code else f"line {statement.instance}"
        function = f"{statement.function} in " if statement.function else ""
        return f"{code} ({function}{statement.file})"

    return f"{entry.kind} at {' and '.join(dict.fromkeys(map(place, (entry.first, entry.second))))}"
