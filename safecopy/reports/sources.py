"""From a site to its file, its line and the text of its statement."""

from __future__ import annotations

import ast
import linecache
import os
import tokenize
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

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


@lru_cache(maxsize=1024)
def assigned_name(site: Site | None, callee: str = "") -> str | None:
    """The variable that takes the result of the call at `site`, if `callee` is in that call."""
    lines = Location.of(site).statement()
    if site is None or not lines:
        return None
    opening = "if 1:\n" if lines[0][:1].isspace() else ""  # which keeps the columns as they are
    try:
        nodes = ast.walk(ast.parse(opening + "".join(lines)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    pairs: list[tuple[ast.expr, ast.expr]] = []
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target, value = (
                node.targets[0] if isinstance(node, ast.Assign) else node.target,
                node.value,
            )
            if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                pairs += zip(target.elts, value.elts, strict=False)
            else:
                pairs.append((target, value))
    positions: Any = getattr(site.code, "co_positions", tuple)()  # from Python 3.11
    *_, end = next(islice(positions, site.offset // 2, None), (None,))
    names = [
        ast.unparse(target)
        for target, value in pairs
        if isinstance(value, ast.Call) and end in (None, value.end_col_offset)
        if callee in ast.unparse(value.func)
    ]
    return names[0] if len(names) == 1 else None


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
