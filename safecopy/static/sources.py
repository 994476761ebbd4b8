"""One file of Python: its text, its tree, and what can be seen in them at a glance."""

from __future__ import annotations

import ast
import io
import os
import re
import stat
import tokenize
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib.util import decode_source

from .values import Definition

CODE = "cuda-hazard"
MAX_BYTES = 16 << 20

_IGNORE = re.compile(r"#\s*type:\s*ignore\s*(?:\[([^\]]*)\]\s*)?(?:#|$)")
_ACCEPT = re.compile(r"#\s*safecopy:\s*ignore(?:\s*\[([^\]]*)\]|(?![\w-]|\s*\[))")
_TARGET = re.compile(r"\s*(?:\w+\.)*(\w+)\s*(?::[^=]*)?=[^=]")
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


class UnreadableError(Exception):
    def __init__(self, reason: str, line: int = 1, column: int = 1) -> None:
        super().__init__(reason)
        self.line, self.column = line, column


class Source:
    """The file at `path`, or what stands in for it at `shadow`."""

    def __init__(self, path: str, shadow: str | None = None) -> None:
        self.path = path
        self._file = shadow or path
        self._stamp = _stamp(self._file)
        self.text = _read(self._file)
        self._calls: dict[ast.AST, bool] = {}
        self._yields: dict[ast.AST, bool] = {}

    def is_stale(self) -> bool:
        return _stamp(self._file) != self._stamp

    @cached_property
    def tree(self) -> ast.Module:
        return self.parse()

    def parse(self) -> ast.Module:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # such as of a bad escape in a string
                return ast.parse(self.text)
        except SyntaxError as error:
            place = error.lineno or 1, error.offset or 1
            raise UnreadableError(f"syntax error: {error.msg}", *place) from error
        except ValueError as error:
            raise UnreadableError(f"syntax error: {error}") from error
        except (RecursionError, MemoryError) as error:
            raise UnreadableError("it is nested too deeply to parse") from error

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def column(self, node: ast.expr | ast.stmt) -> int:
        """In characters and from 1, where the tree counts bytes from 0."""
        return len(self.lines[node.lineno - 1].encode()[: node.col_offset].decode()) + 1

    def ignores(self, line: int) -> bool:
        """Does a `type: ignore` comment cover a hazard on this line, as mypy would have it?"""
        return line in self._ignored or 0 in self._ignored

    def accepts(self, kind: str, node: ast.expr | ast.stmt) -> bool:
        """Does the runtime's own comment, `safecopy: ignore`, cover a hazard of this access?"""
        last = node.end_lineno if isinstance(node, ast.expr) else None
        for line in range(node.lineno, (last or node.lineno) + 1):
            found = _ACCEPT.search(self._comments.get(line, ""))
            if found and (found[1] is None or kind in map(str.strip, found[1].split(","))):
                return True
        return False

    @cached_property
    def _ignored(self) -> set[int]:
        lines: set[int] = set()
        for line, text in self._comments.items():
            if comment := _IGNORE.match(text):
                codes = (comment[1] or "").replace(",", " ").split()
                if not codes or CODE in codes:
                    is_heading = all(each.lstrip()[:1] in "#" for each in self.lines[:line])
                    lines.add(0 if is_heading and not codes else line)
        return lines

    @cached_property
    def _comments(self) -> dict[int, str]:
        if "ignore" not in self.text:
            return {}
        tokens = tokenize.generate_tokens(io.StringIO(self.text).readline)
        return {each.start[0]: each.string for each in tokens if each.type == tokenize.COMMENT}

    def is_generator(self, function: Definition) -> bool:
        if function not in self._yields:
            text = self.lines[function.lineno - 1 : function.end_lineno]
            self._yields[function] = "yield" in "".join(text) and any(
                isinstance(node, ast.Yield | ast.YieldFrom) for node in _own_nodes(function)
            )
        return self._yields[function]

    def makes_calls(self, function: Definition) -> bool:
        if function not in self._calls:
            nodes = ast.walk(function)
            self._calls[function] = any(isinstance(node, ast.Call | ast.Await) for node in nodes)
        return self._calls[function]

    @cached_property
    def page_locked(self) -> set[str]:
        """The variables and attributes that are assigned page-locked memory somewhere."""
        lines = (line for line in self.lines if "pagelocked_" in line or "HostBuffer." in line)
        return {found[1] for line in lines if (found := _TARGET.match(line))}

    @cached_property
    def reassigned(self) -> set[str]:
        """The globals that functions assign, and as ".name" the attributes, `__init__` aside."""
        names: set[str] = set()
        for statement in _statements(self.tree.body):
            if isinstance(statement, ast.Global | ast.Nonlocal):
                names.update(statement.names)
            elif isinstance(statement, ast.Assign):
                names.update(_attributes(statement.targets))
            elif isinstance(statement, ast.AugAssign | ast.AnnAssign):
                names.update(_attributes([statement.target]))
        return names


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _read(path: str) -> str:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableError("it is not a regular file")
        if status.st_size > MAX_BYTES:
            raise UnreadableError(f"it is larger than {MAX_BYTES >> 20} MiB")
        with open(path, "rb") as file:
            return decode_source(file.read())
    except OSError as error:
        raise UnreadableError(f"cannot read it: {error.strerror}") from error
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise UnreadableError(f"cannot decode it: {error}") from error


def _own_nodes(function: Definition) -> Iterator[ast.AST]:
    nodes = list(ast.iter_child_nodes(function))
    while nodes:
        yield (node := nodes.pop())
        if not isinstance(node, Definition):
            nodes += ast.iter_child_nodes(node)


def _statements(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    nodes = list(body)
    while nodes:
        yield (node := nodes.pop())
        if type(node) not in (ast.Assign, ast.Expr) and getattr(node, "name", "") != "__init__":
            for block in _BLOCKS:
                nodes += getattr(node, block, ())


def _attributes(targets: Iterable[ast.expr]) -> Iterator[str]:
    for target in targets:
        if isinstance(target, ast.Attribute):
            yield f".{target.attr}"
        elif isinstance(target, ast.Tuple | ast.List):
            yield from _attributes(target.elts)
