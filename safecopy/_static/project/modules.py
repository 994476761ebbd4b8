"""Which file an import leads to. A module's path is its file, or the folder of a bare package."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice

from .sources import Source, UnreadableError, mentions_cuda

_LIBRARIES = {"pycuda", "safecopy", "numpy", *sys.stdlib_module_names}
# These may match more than the imports, and are far quicker than the parser.
_IMPORT = re.compile(r"import\b[ \t]*(\([^)]*|(?:[^\n;]*\\\n)*[^\n;]*)")
_FROM = re.compile(r"from[ \t]+(\.*)[ \t]*([\w.]*)[\s\\]*\Z")
_LONGEST_FROM = 200
_CUDA_SUFFIXES = (".cu", ".cuh", ".c", ".cpp", ".h")

MAX_FOLDERS = 200  # that are searched for CUDA files, under one folder


class Project:
    """Imports are looked for around the importing file, in `folders`, and in the working folder."""

    def __init__(self, folders: Sequence[str] = (), shadows: Mapping[str, str] = {}) -> None:
        self._home = os.getcwd()
        self.folders = [*map(os.path.abspath, folders), self._home, f"{self._home}{os.sep}src"]
        self._shadows = {os.path.abspath(path): shadow for path, shadow in shadows.items()}
        self._sources: dict[str, Source] = {}
        self._found: dict[tuple[str, str], str | None] = {}
        self._roots: dict[str, list[str]] = {}
        self._imports: dict[str, set[str]] = {}
        self._searches: dict[tuple[re.Pattern[str], str], bool] = {}
        self._matches: dict[tuple[re.Pattern[str], str], bool] = {}
        self._cuda_files: dict[str, list[str]] = {}
        self._without_cuda: set[str] = set()
        self._read: set[str] = set()

    def source(self, path: str) -> Source:
        self._read.add(path)
        if path not in self._sources:
            self._sources[path] = Source(path, self._shadows.get(path))
        return self._sources[path]

    @contextmanager
    def noting_reads(self) -> Iterator[set[str]]:
        """Give the paths of the files that the block asks for."""
        self._read = set()
        try:
            yield self._read
        finally:
            self._read = set()

    def digest(self, path: str) -> str:
        """A hash of the file's content, or the reason why it cannot be read."""
        try:
            return self.source(path).digest
        except UnreadableError as error:
            return str(error)

    def forget_sources(self) -> None:
        """Free the texts and trees that have been read."""
        self._sources.clear()

    def resolve(self, importer: str, name: str, level: int = 0) -> str | None:
        """The module that `importer` means by `name`, after `level` dots."""
        folder = os.path.dirname(importer)
        top, *rest = name.split(".")
        if level:
            for _ in range(level - 1):
                folder = os.path.dirname(folder)
            path = self._in(folder, top)
        elif top in _LIBRARIES:
            return None
        else:
            found = (self._in(root, top) for root in self._roots_for(folder))
            paths = [each for each in found if each and each != importer]
            path = min(paths, key=lambda each: not each.endswith(".py"), default=None)
        for part in rest:
            path = path and self.submodule(path, part)
        return path

    def submodule(self, package: str, name: str) -> str | None:
        if os.path.basename(package) == "__init__.py":
            return self._in(os.path.dirname(package), name)
        return None if package.endswith(".py") else self._in(package, name)

    def involves_cuda(self, path: str) -> bool:
        """Does this file, or any that it leads to, so much as mention it, or is it unreadable?"""
        seen = []
        for each in self.reach(path, self._without_cuda):
            try:
                if mentions_cuda(self.source(each).text):
                    return True
            except UnreadableError as error:
                if not error.is_without_cuda:
                    return True
            seen.append(each)
        self._without_cuda.update(seen)
        return False

    def finds(self, pattern: re.Pattern[str], path: str) -> bool:
        """Is the pattern in this file, or in any that it leads to?"""
        if (pattern, path) not in self._searches:
            self._searches[pattern, path] = any(self.has(pattern, e) for e in self.reach(path))
        return self._searches[pattern, path]

    def has(self, pattern: re.Pattern[str], path: str) -> bool:
        """Is the pattern in this file?"""
        if (pattern, path) not in self._matches:
            self._matches[pattern, path] = bool(pattern.search(self.text(path)))
        return self._matches[pattern, path]

    def reach(self, path: str, leaving_out: set[str] | None = None) -> Iterator[str]:
        """This file, and all of the project that it imports, directly or not."""
        seen, waiting = {path}, [path]
        while waiting:
            yield (path := waiting.pop())
            fresh = self.imports(path) - seen - (leaving_out or set())
            seen |= fresh
            waiting += fresh

    def cuda_files_under(self, top: str) -> list[str]:
        """The paths of the files that may define kernels."""
        if top not in self._cuda_files:
            found = self._cuda_files[top] = []
            for folder, inner, files in islice(os.walk(top), MAX_FOLDERS):
                inner[:] = sorted(each for each in inner if not each.startswith((".", "__")))
                found += (os.path.join(folder, e) for e in files if e.endswith(_CUDA_SUFFIXES))
        return self._cuda_files[top]

    def is_stale(self) -> bool:
        return any(source.is_stale() for source in self._sources.values())

    def text(self, path: str) -> str:
        try:
            return self.source(path).text
        except UnreadableError:
            return ""

    def imports(self, path: str) -> set[str]:
        """The project's modules that this file imports."""
        if path not in self._imports:
            self._imports[path] = set(filter(None, self._resolve_all(path, self.text(path))))
        return self._imports[path]

    def _resolve_all(self, path: str, text: str) -> Iterator[str | None]:
        for found in _IMPORT.finditer(text):
            origin = _FROM.search(text, max(found.start() - _LONGEST_FROM, 0), found.start())
            dots, module = origin.groups() if origin else ("", "")
            names = re.findall(r"\w[\w.]*", found[1])
            if not dots and not module:
                names += [name.partition(".")[0] for name in names]
                yield from (self.resolve(path, name) for name in names)
            elif package := self.resolve(path, module, len(dots)):
                yield package
                yield from (self.submodule(package, name) for name in names)

    def _roots_for(self, folder: str) -> list[str]:
        if folder not in self._roots:
            root = folder
            while is_package(root) and root != os.path.dirname(root):
                root = os.path.dirname(root)
            roots = [root]
            while roots[-1].startswith(self._home + os.sep):
                roots.append(os.path.dirname(roots[-1]))
            roots.sort(key=is_package)  # so that `tool/tool.py` is not taken for `tool`
            self._roots[folder] = list(dict.fromkeys([*roots, *self.folders, folder]))
        return self._roots[folder]

    def _in(self, folder: str, name: str) -> str | None:
        if (folder, name) not in self._found:
            stem = os.path.join(folder, name) if name else folder
            files = [os.path.join(stem, "__init__.py"), *([f"{stem}.py"] if name else [])]
            bare = stem if os.path.isdir(stem) else None
            self._found[folder, name] = next(filter(os.path.isfile, files), bare)
        return self._found[folder, name]


def is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))
