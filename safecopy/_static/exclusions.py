"""The paths that `--exclude` and .gitignore files leave out of a check."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from .._errors import ConfigError


class Exclusions:
    """`patterns` are like the lines of a .gitignore in the working folder."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        for pattern in patterns:
            if not _is_valid(pattern):
                raise ConfigError(f"--exclude {pattern!r} is not a pattern, as .gitignore has them")
        self._patterns = GitIgnoreSpec.from_lines(each.removeprefix("./") for each in patterns)
        self._rules_in = lru_cache(maxsize=None)(_rules_in)
        self.left_out: set[str] = set()

    def excludes(self, path: str, top: str | None = None) -> bool:
        """Is this path left out? Git's rules apply only if it was found in a folder, `top`."""
        whole, suffix = Path(os.path.abspath(path)), "/" if os.path.isdir(path) else ""
        names = (os.path.relpath(path), *([os.path.relpath(path, top)] if top else []))
        is_excluded = any(self._patterns.match_file(name + suffix) for name in names) or (
            top is not None and self._git_ignores(whole, suffix, Path(os.path.abspath(top)))
        )
        if is_excluded:
            self.left_out.add(str(whole))
        return is_excluded

    def _git_ignores(self, path: Path, suffix: str, top: Path) -> bool:
        """The nearest .gitignore with a matching line decides."""
        for folder in _folders_with_rules(path, top):
            rules = self._rules_in(folder)
            if folder in top.parents and rules.match_file(f"{top.relative_to(folder)}/"):
                return False  # the user has named a folder that git ignores
            decision = rules.check_file(f"{path.relative_to(folder)}{suffix}").include
            if decision is not None:
                return decision
        return False


def _folders_with_rules(path: Path, top: Path) -> Iterable[Path]:
    """The folders above `path`, up to the root of its repository, or with none up to `top`."""
    above = list(path.parents)
    root = next((each for each in above if os.path.lexists(each / ".git")), top)
    return above[: above.index(root) + 1]


def _rules_in(folder: Path) -> GitIgnoreSpec:
    """As git does, skip a file that cannot be read, and a line that is no pattern."""
    file, lines = folder / ".gitignore", []
    if os.path.isfile(file):
        with suppress(OSError):
            lines = file.read_text("utf-8-sig", "surrogateescape").split("\n")
    return GitIgnoreSpec.from_lines(filter(_is_valid, lines))


def _is_valid(pattern: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([pattern])
    except (ValueError, re.error):
        return False
    return True
