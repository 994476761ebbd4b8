"""Suppresses hazards at the user's request: by `unchecked`, a comment, or `[tool.safecopy]`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path

from .._reports.sources import Location, comments, lines_of, statement_spans
from .._reports.warning import warn_at
from . import settings
from .library_code import MARKED, owner_of_file
from .state import session

_DIRECTIVE = re.compile(
    r"#\s*safecopy\s*:\s*ignore(?![\w-])(?:\s*\[(?P<kinds>[^\]]*)(?P<closed>\])?)?", re.IGNORECASE
)


class IgnoreComments:
    """The `# safecopy: ignore` comments of one file, for the runtime and the static analysis.

    A comment covers every line of the statement that it is in. A block's header counts as a
    statement, and so does each decorator. Statements joined by semicolons count as one.
    """

    def __init__(self, lines: tuple[str, ...]) -> None:
        self.mistakes: list[tuple[int, str]] = []  # (line, message) for each malformed comment
        self._kinds: dict[int, frozenset[str]] = {}  # the ignored kinds of hazard, by line
        if not any(map(_DIRECTIVE.search, lines)):  # skip the slow tokenizer if possible
            return
        spans = statement_spans(lines)
        for line, comment in comments(lines).items():
            for directive in _DIRECTIVE.finditer(comment):
                kinds = self._kinds_named(directive, line)
                first, last = spans.get(line, (line, line))
                for covered in range(first, last + 1):
                    self._kinds[covered] = self.kinds_at(covered) | kinds

    def kinds_at(self, line: int) -> frozenset[str]:
        """Return the kinds of hazard that are ignored on this line."""
        return self._kinds.get(line, frozenset())

    def _kinds_named(self, directive: re.Match[str], line: int) -> set[str]:
        if directive["kinds"] is None:
            return set(settings.KINDS)
        if not directive["closed"]:
            self.mistakes.append((line, "safecopy: ignore[...] lacks its closing bracket"))
            return set()
        named = set(directive["kinds"].lower().replace(",", " ").split() or [""])
        for unknown in sorted(named.difference(settings.KINDS)):
            message = f"safecopy: ignore[...] names {unknown!r}; use {', '.join(settings.KINDS)}"
            self.mistakes.append((line, message))
        return named


@contextmanager
def unchecked() -> Iterator[None]:
    """Return a context manager in whose block no hazard is reported.

    A hazard is dropped if either of its two accesses is made in the block. So a copy that is queued
    in the block causes no report after the block either. Waits in the block still order later work.
    The block covers only the current thread or asyncio task.

    To accept a single known race, put a `# safecopy: ignore` comment on one of its statements.

    Example:
        >>> stream = sc.Stream()
        >>> device = sc.DeviceBuffer.zeros(4, np.int32)
        >>> host = sc.HostBuffer.zeros(4, np.int32)
        >>> pending = device.copy_to_async(host, stream)
        >>> with sc.unchecked():
        ...     progress = host[0]  # races with the download, but is not reported
        >>> stream.synchronize()
    """
    session.catch_up()  # here and below, so that only the block's own foreign calls are exempt
    token = session.is_unchecked.set(True)
    block = object()
    try:
        session.unchecked_blocks.add(block)
        with session.observer.unchecked_block() if session.observer else nullcontext():
            try:
                yield
            finally:
                session.catch_up()
    finally:
        session.unchecked_blocks.discard(block)
        session.is_unchecked.reset(token)


def is_suppressed(kind: str, *locations: Location) -> bool:
    """Does a comment or an ignore setting cover this kind of hazard at any of these locations?

    For an access that a library makes, a comment may be on the library's line or on the caller's.
    A setting's patterns match the library's file, and the caller's only if the user has marked the
    library: ignoring a file must not hide the hazards of every installed package that it calls.
    """
    ignores = [each for each in session.settings.ignores if kind in each.kinds]
    for location in locations:
        lines = {location, location.innermost}
        if any(kind in _comments_in(at.file, lines_of(at.file)).kinds_at(at.line) for at in lines):
            return True
        files = {location.innermost.file}
        if ignores and location.helper and owner_of_file(location.helper.file) == MARKED:
            files.add(location.file)
        if any(_matches(file, ignore) for file in files for ignore in ignores):
            return True
    return False


def kinds_ignored_in(file: str) -> frozenset[str]:
    """Return the kinds of hazard that the ignore settings cover anywhere in this file."""
    ignores = (each for each in session.settings.ignores if _matches(file, each))
    return frozenset(kind for each in ignores for kind in each.kinds)


@lru_cache(maxsize=256)
def _comments_in(file: str, lines: tuple[str, ...]) -> IgnoreComments:
    """Parse a file's ignore comments, and warn of malformed ones: once, thanks to the cache."""
    found = IgnoreComments(lines)
    for line, message in found.mistakes:
        warn_at(UserWarning(message), file, line)
    return found


@lru_cache(maxsize=1024)
def _matches(file: str, ignore: settings.Ignore) -> bool:
    """Does a pattern match the file, or a folder that contains the file?

    The path is tried as absolute and as relative to `ignore.root`, both with and without symbolic
    links resolved.
    """
    spellings = set()
    for normal in (os.path.abspath, os.path.realpath):
        path, root = Path(normal(file)), Path(normal(ignore.root))
        spellings |= {path, path.relative_to(root)} if root in path.parents else {path}
    patterns = [each.replace("\\", "/").removeprefix("./").rstrip("/") for each in ignore.files]
    return any(
        fnmatch(spelling.as_posix(), pattern) or fnmatch(spelling.as_posix(), f"{pattern}/*")
        for spelling in spellings
        for pattern in patterns
    )
