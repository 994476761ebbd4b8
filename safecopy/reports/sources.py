"""From a site to its file, its line and the text of its statement."""

from __future__ import annotations

import ast
import linecache
import os
import warnings
from dataclasses import dataclass
from functools import lru_cache

from ..tracking import Site

MAX_PARSED_LINES = 50_000  # in a longer file, a statement is taken to be its one line


@dataclass(frozen=True)
class Location:
    file: str
    line: int

    @staticmethod
    def of(site: Site | None) -> Location:
        if site is None:
            return Location("<unknown>", 0)
        code, offset = site
        lines = (line for start, end, line in code.co_lines() if start <= offset < end)
        return Location(code.co_filename, next(lines, None) or code.co_firstlineno)

    def __str__(self) -> str:
        return f"{short_path(self.file)}:{self.line}"

    def seen_from(self, other: Location) -> str:
        return f"line {self.line}" if self.file == other.file else str(self)

    def statement(self) -> list[str]:
        """The lines of the simple statement that this line is part of, or else just this line."""
        lines = linecache.getlines(self.file)
        parsed = _statements("".join(lines)) if len(lines) <= MAX_PARSED_LINES else {}
        first, last = parsed.get(self.line, (self.line, self.line))
        return lines[max(first - 1, 0) : last]


def short_path(file: str) -> str:
    _, is_installed, within = file.rpartition(os.path.join("site-packages", ""))
    if is_installed:
        return within
    try:
        return file.removeprefix(os.path.join(os.getcwd(), ""))
    except OSError:  # the working directory is gone
        return file


@lru_cache(maxsize=16)
def _statements(source: str) -> dict[int, tuple[int, int]]:
    """For each line of a simple statement that has several, the first and the last of them."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}
    return {
        line: (node.lineno, node.end_lineno)
        for node in ast.walk(tree)
        if isinstance(node, ast.stmt) and not {"body", "cases"}.intersection(node._fields)
        if node.end_lineno and node.end_lineno > node.lineno
        for line in range(node.lineno, node.end_lineno + 1)
    }
