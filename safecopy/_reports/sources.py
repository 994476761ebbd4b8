"""Finds the file, line and source text of a `CallSite`."""

from __future__ import annotations

import ast
import io
import linecache
import os
import re
import sys
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from .._tracking import CallSite

MAX_PARSED_LINES = 50_000  # a longer file is not tokenized, so each line counts as a statement
EXCERPT_MARGIN = 4  # lines shown before and after the line of a call
MAX_EXCERPT_WIDTH = 400

# From Python 3.14 on, the first call imports a module. Later, the program's folder could shadow it.
ast.unparse(ast.Pass())


@dataclass(frozen=True)
class Location:
    """A line of the program. `helper` is the line in a library through which it made a call."""

    file: str
    line: int
    helper: Location | None = None

    @staticmethod
    @lru_cache(maxsize=4096)
    def of(site: CallSite | None) -> Location:
        if site is None:
            return Location("<unknown>", 0)
        code, offset = site.code, site.offset
        lines = (line for start, end, line in code.co_lines() if start <= offset < end)
        line = next(lines, None) or code.co_firstlineno
        helper = Location.of(site.helper) if site.helper else None
        return Location(_cell_of(code.co_filename) or code.co_filename, line, helper)

    @property
    def innermost(self) -> Location:
        return self.helper or self

    def is_in_one_call_with(self, other: Location) -> bool:
        """Are both in a library that one line called, so that only the helpers' lines differ?"""
        is_one_line = (self.file, self.line) == (other.file, other.line)
        return is_one_line and bool(self.helper and other.helper)

    def __str__(self) -> str:
        return f"{short_path(self.file)}{line_suffix(self.file, self.line)}"

    def seen_from(self, other: Location) -> str:
        """Return "line 7" if `other` is in the same file, and otherwise "file.py:7"."""
        if self.is_in_one_call_with(other):
            return str(self.helper)
        return f"line {self.line}" if self.file == other.file else str(self)

    def statement(self) -> list[str]:
        """Return the lines of the statement, or of the block's header, that includes this line."""
        lines = lines_of(self.file)
        parsed = statement_spans(lines) if len(lines) <= MAX_PARSED_LINES else {}
        first, last = parsed.get(self.line, (self.line, self.line))
        return list(lines[max(first - 1, 0) : last])

    def excerpt(self) -> tuple[int, tuple[str, ...]]:
        """Return the lines around this one, as (the number of the first line, the lines)."""
        start = max(self.line - EXCERPT_MARGIN, 1)
        lines = lines_of(self.file)[start - 1 : self.line + EXCERPT_MARGIN]
        return start, tuple(line.rstrip()[:MAX_EXCERPT_WIDTH] for line in lines)


@lru_cache(maxsize=1024)
def assigned_name(site: CallSite | None, callee: str = "") -> str | None:
    """Return the variable that the result of the call at `site` is assigned to.

    Returns None if there is not exactly one, or if the function's name does not contain `callee`.
    """
    lines = Location.of(site).statement()
    if site is None or not lines:
        return None
    is_indented = lines[0].lstrip("\f")[:1].isspace()
    # An indented statement is parsed inside a block, since dedenting it would shift its columns.
    header = "if 1:\n" if is_indented else ""
    try:
        nodes = ast.walk(ast.parse(header + "".join(lines)))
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
    # From Python 3.11, the column at which the call ends tells apart several calls on one line.
    positions: Any = getattr(site.code, "co_positions", tuple)()
    has_column = site.offset >= 0  # a site that was made from a line number has none
    *_, end = next(islice(positions, site.offset // 2, None), (None,)) if has_column else (None,)
    names = [
        ast.unparse(target)
        for target, value in pairs
        if isinstance(value, ast.Call) and end in (None, value.end_col_offset)
        if callee in ast.unparse(value.func)
    ]
    return names[0] if len(names) == 1 else None


def line_suffix(file: str, line: int) -> str:
    """Return what follows a file's name in a location: ":2", or for a cell ", line 2"."""
    return f", line {line}" if re.fullmatch(r"Cell \d+", file) else f":{line}"


def _cell_of(file: str) -> str | None:
    """Return a name such as "Cell 3" if IPython has compiled a cell under this file name.

    That name then stands for the file, in `linecache` too.
    """
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    label = shell and getattr(shell.compile, "format_code_name", lambda _: None)(file)
    if not (label and (number := re.search(r"\d+", label[1])) and file in linecache.cache):
        return None
    linecache.cache[name := f"Cell {number[0]}"] = linecache.cache[file]
    return name


def short_path(file: str) -> str:
    """Return a path relative to site-packages or the working directory, if it is in either."""
    _, is_installed, within = file.rpartition(os.path.join("site-packages", ""))
    if is_installed:
        return within
    try:
        return file.removeprefix(os.path.join(os.getcwd(), ""))
    except OSError:  # the working directory is gone
        return file


def lines_of(file: str) -> tuple[str, ...]:
    """Return a source file's lines, or no lines if it cannot be read.

    `linecache` is tried first because it has a notebook's cells. It returns nothing for a file that
    it cannot decode, so such a file is read directly.
    """
    return tuple(linecache.getlines(file)) or _read_lines(file)


@lru_cache(maxsize=256)
def _read_lines(file: str) -> tuple[str, ...]:
    if os.path.isfile(file):
        with suppress(OSError, SyntaxError, UnicodeError, LookupError), open(file, "rb") as stream:
            return decode_lines(stream.read())
    return ()


def decode_lines(source: bytes) -> tuple[str, ...]:
    """Decode a module's source, and split it into lines where Python's compiler would.

    Invalid bytes are replaced, since older Pythons import a module that has them in a comment.
    """
    valid_lines = (
        line.decode(errors="replace").encode() for line in source.splitlines(keepends=True)
    )
    encoding, _ = tokenize.detect_encoding(partial(next, valid_lines, b""))
    return tuple(io.TextIOWrapper(io.BytesIO(source), encoding, errors="replace"))


def comments(lines: Iterable[str]) -> dict[int, str]:
    """Return the comments in the source, by line number."""
    return {each.start[0]: each.string for each in _tokens(lines) if each.type == tokenize.COMMENT}


@lru_cache(maxsize=16)
def statement_spans(lines: tuple[str, ...]) -> dict[int, tuple[int, int]]:
    """Map each line number to the first and last line numbers of the logical line that has it."""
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
