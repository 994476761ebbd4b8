"""Tells the program's own code from the code of libraries, so that a report can show the caller.

A *library* is a package that the user has marked as one, an installed package, or the standard
library. safecopy, PyCUDA and NumPy are not libraries but *internal*: no report shows their lines.
"""

from __future__ import annotations

import os
import sys
import sysconfig
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from types import FrameType
from typing import Final

from .._system.frames import PACKAGE

# Whose code a module is. These are integers because compiled code compares them at every call.
PROGRAM: Final = 0
INTERNAL: Final = 1
MARKED: Final = 2
INSTALLED: Final = 3
STDLIB: Final = 4
# Code that calls a test, a task or a child process's function. The line that started such code has
# nothing to do with the access, so the search for a caller ends at its frames.
DISPATCHER: Final = 5

_INTERNAL_PACKAGES: Final = (PACKAGE, "pycuda", "numpy")
_INSTALLED_FOLDERS: Final = tuple(f"{os.sep}{each}-packages{os.sep}" for each in ("site", "dist"))
_STDLIB_PREFIXES: Final = (os.path.join(os.path.dirname(threading.__file__), ""), "<frozen ")
MAX_CACHED: Final = 4096

_DISPATCHERS = (
    *("_pytest.python", "_pytest.fixtures", "pluggy", "unittest.suite"),
    *("asyncio.events", "multiprocessing.process", "IPython.core.interactiveshell"),
)

owners: Final[dict[object, int]] = {}  # a cache of `owner_of`, by module name
_marked: set[str] = set()
_program: set[str] = set()  # see `count_as_program`


def mark(packages: Iterable[str]) -> None:
    """Make these packages or modules the ones that the user has marked as libraries."""
    _marked.clear()
    _marked.update(packages)
    _clear_caches()


def count_as_program(package: str) -> None:
    """Count a package or module as the program, although it is installed or part of safecopy."""
    if package not in _program:
        _program.add(package)
        _clear_caches()


def _clear_caches() -> None:
    owners.clear()
    owner_of_file.cache_clear()


def is_internal(module: object) -> bool:
    """Is this the name of a module of safecopy, PyCUDA or NumPy?"""
    return str(module).partition(".")[0] in _INTERNAL_PACKAGES and module not in _program


def owner_of(frame: FrameType) -> int:
    """Return whose code a frame runs, and remember that in `owners`."""
    module = frame.f_globals.get("__name__")
    if is_internal(module):
        owner = INTERNAL
    elif _is_within(module, _marked):
        owner = MARKED
    elif _is_within(module, _DISPATCHERS):
        owner = DISPATCHER
    elif _is_within(module, (*_program, "__main__", "__mp_main__")):
        owner = PROGRAM
    else:
        file = frame.f_globals.get("__file__") or frame.f_code.co_filename
        owner = _owner_by_folder(str(file))
    if len(owners) > MAX_CACHED:
        owners.clear()
    owners[module] = owner
    return owner


@lru_cache(maxsize=MAX_CACHED)
def owner_of_file(file: str) -> int:
    """Like `owner_of`, for a frame of which only the file is known."""
    for owner, packages in (
        (INTERNAL, _INTERNAL_PACKAGES),
        (MARKED, _marked),
        (DISPATCHER, _DISPATCHERS),
        (PROGRAM, _program),
    ):
        if file.startswith(tuple(_paths_of(packages))):
            return owner
    return INSTALLED if _is_console_script(file) else _owner_by_folder(file)


def library_paths() -> list[str]:
    """Return texts of which one is in the path of each library's file."""
    return [*_paths_of(_marked, can_search=True), *_INSTALLED_FOLDERS, *_STDLIB_PREFIXES]


def dispatcher_paths() -> list[str]:
    """Return texts of which one is in the path of each dispatcher's file."""
    paths = (os.path.join(os.sep, *each.split(".")) for each in _DISPATCHERS)
    return [path + end for path in paths for end in (".py", os.sep)]


def adopt_started_packages(main: FrameType) -> None:
    """Count as the program what `python -m` or a console script has started, even if installed.

    `main` is a frame of `__main__`.
    """
    if package := main.f_globals.get("__package__"):
        names: Iterable[str] = [package]
    elif _is_console_script(main.f_code.co_filename):
        names = main.f_code.co_names  # these include the module that the script imports
    else:
        return
    packages = {name.partition(".")[0] for name in names} - sys.stdlib_module_names
    for package in packages.difference(_INTERNAL_PACKAGES):
        count_as_program(package)


def _owner_by_folder(file: str) -> int:
    if any(each in file for each in _INSTALLED_FOLDERS):
        return INSTALLED
    return STDLIB if file.startswith(_STDLIB_PREFIXES) else PROGRAM


def _is_console_script(file: str) -> bool:
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folder = os.path.dirname(os.path.realpath(file))
    return any(folder == os.path.realpath(sysconfig.get_path("scripts", each)) for each in schemes)


def _is_within(module: object, packages: Collection[str]) -> bool:
    return f"{module}.".startswith(tuple(f"{each}." for each in packages))


def _paths_of(packages: Iterable[str], can_search: bool = False) -> Iterator[str]:
    """Yield the prefixes of the paths of these packages' or modules' files.

    A package that has not been imported is left out, unless `can_search` allows looking for it.
    """
    for package in list(packages):
        top, *rest = package.split(".")
        module = sys.modules.get(top)
        folders, file = getattr(module, "__path__", ()), getattr(module, "__file__", None)
        if module is None and can_search:
            with suppress(ImportError, ValueError):
                if spec := find_spec(top):
                    folders, file = spec.submodule_search_locations or (), spec.origin
        for folder in folders:
            path = os.path.join(folder, *rest)
            yield from (path + os.sep, path + ".py")
        if file and not rest:
            yield file
