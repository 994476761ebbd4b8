"""From a site to its file, its line and the text of its statement."""

from __future__ import annotations

import linecache
import os
import tokenize
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial

from ..tracking import Site

MAX_PARSED_LINES = 50_000  # in a longer file, a statement is taken to be its one line
EXCERPT_MARGIN = 4
MAX_EXCERPT_WIDTH = 400


@dataclass(frozen=True)
class Location:
    file: str
    line: int

    @staticmethod
    def of(site: Site | None) -> Location:
        if site is None:
            return Location("<unknown>", 0)
        code, offset, _ = site
        lines = (line for start, end, line in code.co_lines() if start <= offset < end)
        return Location(code.co_filename, next(lines, None) or code.co_firstlineno)

    def __str__(self) -> str:
        return f"{short_path(self.file)}:{self.line}"

    def seen_from(self, other: Location) -> str:
        return f"line {self.line}" if self.file == other.file else str(self)

    def statement(self) -> list[str]:
        """The lines of the statement, or of the header of a block, that this line is part of."""
        lines = linecache.getlines(self.file)
        parsed = _statements(tuple(lines)) if len(lines) <= MAX_PARSED_LINES else {}
        first, last = parsed.get(self.line, (self.line, self.line))
        return lines[max(first - 1, 0) : last]

    def excerpt(self) -> tuple[int, tuple[str, ...]]:
        """The lines around this one, and the number of the first of them."""
        start = max(self.line - EXCERPT_MARGIN, 1)
        lines = linecache.getlines(self.file)[start - 1 : self.line + EXCERPT_MARGIN]
        return start, tuple(line.rstrip()[:MAX_EXCERPT_WIDTH] for line in lines)


def short_path(file: str) -> str:
    _, is_installed, within = file.rpartition(os.path.join("site-packages", ""))
    if is_installed:
        return within
    try:
        return file.removeprefix(os.path.join(os.getcwd(), ""))
    except OSError:  # the working directory is gone
        return file


@lru_cache(maxsize=16)
def _statements(lines: tuple[str, ...]) -> dict[int, tuple[int, int]]:
    """For each line of a logical line, the first and the last line of it."""
    spans: dict[int, tuple[int, int]] = {}
    first = 0
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(partial(next, iter(lines), "")):
            if token.type == tokenize.NEWLINE:
                last = token.start[0]
                spans.update(dict.fromkeys(range(first or last, last + 1), (first or last, last)))
                first = 0
            elif not first and token.string.strip() and token.type != tokenize.COMMENT:
                first = token.start[0]
    return spans
