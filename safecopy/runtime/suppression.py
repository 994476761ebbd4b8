"""Hazards that the user has asked not to hear of, by a comment or in `[tool.safecopy]`."""

from __future__ import annotations

import io
import os
import re
import tokenize
import warnings
from contextlib import suppress
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path

from ..reports.sources import Location
from . import settings

_DIRECTIVE = re.compile(r"#\s*safecopy:\s*ignore(?:\s*\[([^\]]*)\]|(?![\w-]|\s*\[))")


def is_suppressed(kind: str, *locations: Location) -> bool:
    ignores = [each for each in settings.current().ignores if kind in each.kinds]
    return any(
        kind in _ignored_by_comment(location, "".join(location.statement()))
        or any(_matches(location.file, ignore) for ignore in ignores)
        for location in locations
    )


@lru_cache(maxsize=1024)
def _matches(file: str, ignore: settings.Ignore) -> bool:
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


@lru_cache(maxsize=1024)
def _ignored_by_comment(location: Location, statement: str) -> set[str]:
    kinds: set[str] = set()
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(statement.lstrip()).readline):
            if token.type == tokenize.COMMENT and (found := _DIRECTIVE.search(token.string)):
                named = found[1]
                kinds.update(settings.KINDS if named is None else map(str.strip, named.split(",")))
    for unknown in sorted(kinds.difference(settings.KINDS)):
        message = f"safecopy: ignore[...] names {unknown!r}; use {', '.join(settings.KINDS)}"
        warnings.warn_explicit(message, UserWarning, location.file, location.line)
    return kinds
