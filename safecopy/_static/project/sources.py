"""One file of Python: its text, its tree, and what can be seen in them at a glance."""

from __future__ import annotations

import ast
import hashlib
import os
import re
import stat
import sys
import warnings
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias

from ..._reports.sources import MAX_EXCERPT_WIDTH, comments, decode_lines
from ..._session.state import session
from ..._session.suppression import IgnoreComments, kinds_ignored_in
from ..._system.properties import cached_property
from ..results import Place
from . import notebooks

Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

CODE = "cuda-hazard"
MAX_BYTES = 16 << 20
OUT_OF_MEMORY = "there is not enough memory"

_IGNORE = re.compile(r"#\s*type:\s*ignore\s*(?:\[([^\]]*)\]\s*)?(?:#|$)")
_TARGET = re.compile(r"\s*(?:\w+\.)*(\w+)\s*(?::[^=]*)?=[^=]")
_ASYNC_COPY = re.compile(
    r"memcpy_\w+_async|(get|set|to_gpu|copy_to|copy_from)_async|submit_(up|down)load"
)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


class UnreadableError(Exception):
    is_without_cuda = False  # enough of it was read to tell that it is of no concern

    def __init__(self, reason: str, place: Place | None = None) -> None:
        super().__init__(reason)
        self.place = place


class Source:
    """The file at `path`, or what stands in for it at `shadow`."""

    def __init__(self, path: str, shadow: str | None = None) -> None:
        self.path = path
        self._file = shadow or path
        self._stamp = _stamp(self._file)
        self._bytes = _read(self._file)
        self._cell_starts: tuple[int, ...] = ()
        try:
            if is_notebook(path):
                notebook = notebooks.read(self._bytes)
                self.lines, self._cell_starts = notebook.lines, notebook.cell_starts
            else:
                self.lines = decode_lines(self._bytes)
        except (SyntaxError, UnicodeError, LookupError) as error:
            raise UnreadableError(f"cannot decode it: {error}") from error
        except ValueError as error:
            unreadable = UnreadableError(str(error))
            unreadable.is_without_cuda = not mentions_cuda(self._bytes.decode("latin-1"))
            raise unreadable from error
        self.text = "".join(self.lines)
        self._annotated: dict[ast.ClassDef, dict[str, ast.expr]] = {}
        self._calls: dict[ast.AST, bool] = {}
        self._yields: dict[ast.AST, bool] = {}

    def is_stale(self) -> bool:
        return _stamp(self._file) != self._stamp

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._bytes).hexdigest()

    @cached_property
    def tree(self) -> ast.Module:
        return self.parse()

    def parse(self) -> ast.Module:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # such as of a bad escape in a string
                return ast.parse(self.text if is_notebook(self.path) else self._bytes)
        except SyntaxError as error:
            place = self.place(error.lineno or 1, error.offset or 1)
            raise UnreadableError(f"syntax error: {error.msg}", place) from error
        except ValueError as error:
            raise UnreadableError(f"syntax error: {error}") from error
        except RecursionError as error:
            raise UnreadableError("it is nested too deeply to parse") from error
        except MemoryError as error:
            # The parser raises this for deep nesting too, and says so only from Python 3.12.
            if error.args:
                raise UnreadableError("it is nested too deeply to parse") from error
            if sys.version_info < (3, 12):
                raise UnreadableError(f"{OUT_OF_MEMORY}, or it is nested too deeply") from error
            raise

    def place(self, line: int, column: int = 1) -> Place:
        """Where a user finds this line of the tree."""
        text = "".join(self.lines[line - 1 : line]).strip()[:MAX_EXCERPT_WIDTH]
        if cell := bisect_right(self._cell_starts, line):
            line -= self._cell_starts[cell - 1] - 1
        return Place(self.path, line, column, text, cell=cell or None)

    def line_of(self, place: Place) -> int:
        """The inverse of `place`."""
        return place.line + (self._cell_starts[place.cell - 1] - 1 if place.cell else 0)

    def named_async_copies(self) -> set[int]:
        """The lines that call an async copy by its name, whether or not the analysis gets there."""
        nodes = ast.walk(self.tree) if _ASYNC_COPY.search(self.text) else ()
        return {
            node.lineno
            for node in nodes
            if isinstance(node, ast.Call)
            and _ASYNC_COPY.fullmatch(getattr(node.func, "attr", getattr(node.func, "id", "")))
        }

    def column(self, node: ast.expr | ast.stmt) -> int:
        """In characters and from 1, where the tree counts bytes from 0."""
        return len(self.lines[node.lineno - 1].encode()[: node.col_offset].decode()) + 1

    def ignores(self, line: int) -> bool:
        """Does a `type: ignore` comment cover a hazard on this line, as mypy would have it?"""
        return line in self._ignored or 0 in self._ignored

    @cached_property
    def ignore_comments(self) -> IgnoreComments:
        return IgnoreComments(self.lines)

    @cached_property
    def ignored_by_settings(self) -> frozenset[str]:
        """The kinds of hazard that `[[tool.safecopy.ignore]]` accepts in this file."""
        return kinds_ignored_in(self.path)

    @cached_property
    def is_library(self) -> bool:
        """Does the setting `libraries` name this module, or a package that it is in?"""
        path = Path(self.path)
        parts = path.with_suffix("").parts
        packages = takewhile(lambda each: (each / "__init__.py").exists(), path.parents)
        names = ".".join(parts[-1 - len(list(packages)) :]) + "."
        return any(
            names.startswith(f"{name}.") or ".".join(parts).endswith(f".{name}")
            for name in session.settings.libraries
        )

    @cached_property
    def _ignored(self) -> set[int]:
        lines: set[int] = set()
        for line, text in comments(self.lines if "ignore" in self.text else ()).items():
            if comment := _IGNORE.match(text):
                codes = (comment[1] or "").replace(",", " ").split()
                if not codes or CODE in codes:
                    is_heading = all(each.lstrip()[:1] in "#" for each in self.lines[:line])
                    lines.add(0 if is_heading and not codes else line)
        return lines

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

    def annotated_attributes(self, definition: ast.ClassDef) -> dict[str, ast.expr]:
        """The annotations of a class's attributes, in its body or on `self` in its methods."""
        if definition not in self._annotated:
            found = self._annotated[definition] = {}
            for node in ast.walk(definition):
                if isinstance(node, ast.AnnAssign):
                    if isinstance(node.target, ast.Attribute):
                        found.setdefault(node.target.attr, node.annotation)
                    elif isinstance(node.target, ast.Name) and node in definition.body:
                        found[node.target.id] = node.annotation
        return self._annotated[definition]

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


def mentions_cuda(text: str) -> bool:
    return any(clue in text for clue in ("pycuda", "safecopy", "_async("))


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _read(path: str) -> bytes:
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return b""  # a package that has no `__init__.py`
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableError("it is not a regular file")
        if status.st_size > MAX_BYTES:
            raise UnreadableError(f"it is larger than {MAX_BYTES >> 20} MiB")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        if isinstance(error, FileNotFoundError) and os.path.islink(path):
            raise UnreadableError(f"it is a broken link to {os.readlink(path)}") from error
        raise UnreadableError(f"cannot read it: {error.strerror}") from error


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
