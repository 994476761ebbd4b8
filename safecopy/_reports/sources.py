"""From a site to its file, its line and the text of its statement."""

from __future__ import annotations

import ast
import io
import linecache
import os
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from .._tracking import CallSite

MAX_PARSED_LINES = 50_000  # in a longer file, a statement is taken to be its one line
EXCERPT_MARGIN = 4
MAX_EXCERPT_WIDTH = 400


@dataclass(frozen=True)
class Location:
    file: str
    line: int

    @staticmethod
    @lru_cache(maxsize=4096)
    def of(site: CallSite | None) -> Location:
        if site is None:
            return Location("<unknown>", 0)
        code, offset = site.code, site.offset
        lines = (line for start, end, line in code.co_lines() if start <= offset < end)
        return Location(code.co_filename, next(lines, None) or code.co_firstlineno)

    def __str__(self) -> str:
        return f"{short_path(self.file)}:{self.line}"

    def seen_from(self, other: Location) -> str:
        return f"line {self.line}" if self.file == other.file else str(self)

    def statement(self) -> list[str]:
        """The lines of the statement, or of the header of a block, that this line is part of."""
        lines = lines_of(self.file)
        parsed = statement_spans(lines) if len(lines) <= MAX_PARSED_LINES else {}
        first, last = parsed.get(self.line, (self.line, self.line))
        return list(lines[max(first - 1, 0) : last])

    def excerpt(self) -> tuple[int, tuple[str, ...]]:
        """The lines around this one, and the number of the first of them."""
        start = max(self.line - EXCERPT_MARGIN, 1)
        lines = lines_of(self.file)[start - 1 : self.line + EXCERPT_MARGIN]
        return start, tuple(line.rstrip()[:MAX_EXCERPT_WIDTH] for line in lines)


@lru_cache(maxsize=1024)
def assigned_name(site: CallSite | None, callee: str = "") -> str | None:
    """The variable that takes the result of the call at `site`, if `callee` is in that call."""
    lines = Location.of(site).statement()
    if site is None or not lines:
        return None
    is_indented = lines[0].lstrip("\f")[:1].isspace()
    opening = "if 1:\n" if is_indented else ""  # which keeps the columns as they are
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


def lines_of(file: str) -> tuple[str, ...]:
    """linecache knows a notebook's cells, but gives nothing for a file that it cannot decode."""
    return tuple(linecache.getlines(file)) or _read_lines(file)


@lru_cache(maxsize=256)
def _read_lines(file: str) -> tuple[str, ...]:
    if os.path.isfile(file):
        with suppress(OSError, SyntaxError, UnicodeError, LookupError), open(file, "rb") as stream:
            return decode_lines(stream.read())
    return ()


def decode_lines(source: bytes) -> tuple[str, ...]:
    """A module's lines, numbered as the compiler numbers them.

    Bytes that are not valid are replaced, since older Pythons import a module with such a comment.
    """
    opening = (line.decode(errors="replace").encode() for line in source.splitlines(keepends=True))
    encoding, _ = tokenize.detect_encoding(partial(next, opening, b""))
    return tuple(io.TextIOWrapper(io.BytesIO(source), encoding, errors="replace"))


def comments(lines: Iterable[str]) -> dict[int, str]:
    """The comment on each line that has one."""
    return {each.start[0]: each.string for each in _tokens(lines) if each.type == tokenize.COMMENT}


@lru_cache(maxsize=16)
def statement_spans(lines: tuple[str, ...]) -> dict[int, tuple[int, int]]:
    """For each line of a logical line, the first and the last line of it."""
    spans: dict[int, tuple[int, int]] = {}
    first = 0
    for token in _tokens(lines):
        if token.type == tokenize.NEWLINE:
            last = token.start[0]
            spans.update(dict.fromkeys(range(first or last, last + 1), (first or last, last)))
            first = 0
        elif not first and token.string.strip() and token.type != tokenize.COMMENT:
            first = token.start[0]
    return spans


def _tokens(lines: Iterable[str]) -> Iterator[tokenize.TokenInfo]:
    with suppress(tokenize.TokenError, SyntaxError):
        yield from tokenize.generate_tokens(partial(next, iter(lines), ""))
