"""Which files `safecopy check` looks at, given the files and folders on its command line."""

from __future__ import annotations

import os
import re
import stat
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from .exclusions import Exclusions

_PYTHON = (".py", ".pyw")
_CYTHON = "Cython is not supported"
_SHEBANG = re.compile(rb"#!.*\b(python|uv run)")
_LONGEST_SHEBANG = 256

# Lock, backup and autosave files of Emacs, Jupyter and others, and macOS's metadata files.
_LEFTOVER = re.compile(r"^\.[#_~]|[#~]$")
_NOT_SOURCE = {"__pycache__", "node_modules", "site-packages"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


@dataclass(frozen=True)
class File:
    path: str
    obstacle: str | None = None  # why it cannot be checked, if that is known without parsing it


def find(
    paths: Sequence[str], involves_cuda: Callable[[str], bool], exclusions: Exclusions
) -> list[File]:
    """Each file once, however many paths and links lead to it.

    A notebook or a Cython file in a folder is left out unless it `involves_cuda`.
    """
    files: dict[str, File] = {}
    visited: set[str] = set()
    for path in paths:
        if exclusions.excludes(path):
            continue
        is_folder = os.path.isdir(path)
        for file in (
            _walk(path, visited, involves_cuda, exclusions) if is_folder else [_named(path)]
        ):
            files.setdefault(os.path.realpath(file.path), file)
    return list(files.values())


def _named(path: str) -> File:
    suffix = _suffix(path)
    if suffix in ("", ".pyi", ".ipynb", *_PYTHON) or not os.path.isfile(path) or _has_shebang(path):
        return File(path)
    return File(path, _CYTHON if suffix == ".pyx" else f"a {suffix} file is not Python source")


def _walk(
    top: str, visited: set[str], involves_cuda: Callable[[str], bool], exclusions: Exclusions
) -> Iterator[File]:
    """Links are followed last, so that a file goes by its own path if that is under `top`."""
    waiting = deque([top])
    while waiting:
        path = waiting.popleft()
        try:
            if not _is_folder(path):
                found = _found(path, involves_cuda)
                yield from (each for each in found if not exclusions.excludes(path, top))
            elif os.path.realpath(path) not in visited and (
                path == top or (_holds_source(path) and not exclusions.excludes(path, top))
            ):
                visited.add(os.path.realpath(path))
                prefix = "" if path == os.curdir else path
                inside = [os.path.join(prefix, name) for name in sorted(os.listdir(path))]
                waiting.extendleft(each for each in reversed(inside) if not os.path.islink(each))
                waiting.extend(filter(os.path.islink, inside))
        except OSError as error:
            yield File(path, f"cannot read it: {error.strerror}")


def _is_folder(path: str) -> bool:
    """What cannot be examined for want of permission may be a folder of source files."""
    try:
        return stat.S_ISDIR(os.stat(path).st_mode)
    except OSError as error:
        return isinstance(error, PermissionError)


def _found(path: str, involves_cuda: Callable[[str], bool]) -> Iterator[File]:
    suffix = _suffix(path)
    if _LEFTOVER.search(os.path.basename(path)):
        return
    if suffix in _PYTHON or (not suffix and os.access(path, os.X_OK) and _has_shebang(path)):
        yield File(path)
    elif suffix in (".ipynb", ".pyx") and involves_cuda(os.path.abspath(path)):
        yield File(path, _CYTHON if suffix == ".pyx" else None)


def _holds_source(folder: str) -> bool:
    name = os.path.basename(folder)
    is_environment = any(os.path.exists(os.path.join(folder, mark)) for mark in _ENVIRONMENT_MARKS)
    return not (name.startswith(".") or name in _NOT_SOURCE or is_environment)


def _has_shebang(path: str) -> bool:
    if os.path.isfile(path):  # to open a FIFO would block
        with suppress(OSError), open(path, "rb") as file:
            return bool(_SHEBANG.match(file.read(_LONGEST_SHEBANG)))
    return False


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()
