"""Identifies a hazard by its code, so that it is recognized after lines or the project move."""

from __future__ import annotations

import os
import re
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from .model import Fingerprint, Report, ReportedAccess, StatementId
from .sources import MAX_PARSED_LINES, Location, comments, lines_of, statement_spans

INSTALLED = "site-packages/"  # starts the portable path of an installed package's file

_INSTALLED_FILE = re.compile(r".*/(?:site|dist)-packages/(.*)", re.DOTALL)
_DEFINITION = re.compile(r"(?:async def|def|class) (\w+)")
_LAYOUT = re.compile(r"""[\s\\,()'"]""")  # what a code formatter adds, removes or changes


def project_root(start: Path, baseline: Path | None) -> Path:
    """Return the folder that the paths in fingerprints are relative to.

    That is the root of the repository that has `start`, or else the nearest folder with a
    pyproject.toml, or else the baseline's folder if that has `start`, or else the working one.
    """
    for marker in (".git", "pyproject.toml"):
        for folder in (start, *start.parents):
            if os.path.exists(folder / marker):
                return folder
    return baseline.parent if baseline and start.is_relative_to(baseline.parent) else Path.cwd()


def fingerprint_of(report: Report, root: Path) -> Fingerprint:
    first, second = _location(report.first), _location(report.second)
    return fingerprint_at(report.kind, report.certainty, first, second, root)


def _location(side: ReportedAccess) -> Location:
    helper = Location(side.helper.file, side.helper.line) if side.helper else None
    return Location(side.file, side.line, helper)


def fingerprint_at(
    kind: str, certainty: str, first: Location, second: Location, root: Path
) -> Fingerprint:
    return Fingerprint(kind, certainty, _statement_at(first, root), _statement_at(second, root))


def _statement_at(location: Location, root: Path) -> StatementId:
    """Identify the statement at `location`. One with no source is identified by its line number."""
    lines = lines_of(location.file) if os.path.isfile(location.file) else ()
    statement = statement_in(lines, location.line, portable_path(location.file, root))
    if location.helper:
        helper = _statement_at(location.helper, root)
        return replace(statement, helper=f"{helper.function}: {helper.code}")
    return statement


def statement_in(lines: tuple[str, ...], line: int, file: str) -> StatementId:
    return StatementId(file, *_statements(lines).get(line, ("", "", line)))


def identity(fingerprint: Fingerprint) -> tuple[object, ...]:
    """Return what two fingerprints of one hazard share, whatever the layout of the code."""
    return fingerprint.kind, _identity(fingerprint.first), _identity(fingerprint.second)


def is_deleted(statement: StatementId, root: Path) -> bool:
    """Is this a statement of the project that its file no longer has?"""
    if statement.file.startswith((INSTALLED, "<")) or os.path.isabs(statement.file):
        return False
    file = str(root / statement.file)
    if not os.path.isfile(file):
        return True
    lines = lines_of(file) if file.endswith(".py") else ()
    return bool(lines and statement.code) and _identity(statement)[1:4] not in _identities(lines)


@lru_cache(maxsize=1024)
def portable_path(file: str, root: Path) -> str:
    """Return a path that is the same in every checkout, if the file is installed or in `root`."""
    if installed := _INSTALLED_FILE.fullmatch(Path(file).as_posix()):
        return INSTALLED + installed[1]
    if os.path.exists(file):
        for normal in (os.path.realpath, os.path.abspath):
            if (path := Path(normal(file))).is_relative_to(normal(root)):
                return path.relative_to(normal(root)).as_posix()
    return Path(file).as_posix()


def _identity(statement: StatementId) -> tuple[object, ...]:
    code, helper = (_LAYOUT.sub("", each) for each in (statement.code, statement.helper))
    return statement.file, statement.function, code, statement.instance, helper


@lru_cache(maxsize=16)
def _identities(lines: tuple[str, ...]) -> set[tuple[object, ...]]:
    return {_identity(StatementId("", *each))[1:4] for each in _statements(lines).values()}


@lru_cache(maxsize=16)
def _statements(lines: tuple[str, ...]) -> dict[int, tuple[str, str, int]]:
    """Map each line number to the `function`, `code` and `instance` of its statement."""
    if len(lines) > MAX_PARSED_LINES:
        spans, comment_at = [(number, number) for number in range(1, len(lines) + 1)], {}
    else:
        spans, comment_at = sorted(set(statement_spans(lines).values())), comments(lines)
    statements: dict[int, tuple[str, str, int]] = {}
    instances: Counter[tuple[str, str]] = Counter()
    definitions: list[tuple[int, str]] = []  # the indentation and name of each enclosing one
    for first, last in spans:
        text = lines[first - 1 : last]
        bare = (
            line.rstrip("\r\n").removesuffix(comment_at.get(number, ""))
            for number, line in enumerate(text, first)
        )
        if not (code := " ".join(" ".join(bare).split())):
            continue
        indentation = len(text[0]) - len(text[0].lstrip())
        definitions = [each for each in definitions if each[0] < indentation]
        function = ".".join(name for _, name in definitions)
        instances[alike := (function, _LAYOUT.sub("", code))] += 1
        statements.update(dict.fromkeys(range(first, last + 1), (function, code, instances[alike])))
        if definition := _DEFINITION.match(code):
            definitions.append((indentation, definition[1]))
    return statements
