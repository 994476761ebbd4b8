"""Finds call sites in the user's program, on the stack or in a traceback.

A frame belongs to the program unless it is in a *library*, which here means safecopy, PyCUDA or
NumPy. The *runner* is the module that starts the program under `safecopy run`.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import dropwhile
from traceback import walk_tb
from types import CodeType, FrameType, TracebackType
from typing import Final

from .._system.frames import PACKAGE, calling_frame
from .._tracking import CallSite
from .state import session

MAX_CALLERS: Final = 100
_FIRST_LINE: Final = -1  # a call site with this instruction offset is on its code's first line

_LIBRARIES = (PACKAGE, "pycuda", "numpy")
# A recorded stack ends where pytest calls a test or a fixture.
_TEST_CALLERS: Final = {"_pytest.python", "_pytest.fixtures"}

# Compiled code reads a `Final` name without a lookup.
_session: Final = session
_calling_frame: Final = calling_frame
_is_library: Final[dict[object, bool]] = {}  # a cache, by module name
_program_modules: Final[set[object]] = set()  # see `count_as_program`
_runner: Final[dict[object, str]] = {}  # the runner's file, by its module name


def count_as_program(module: str) -> None:
    """Let reports point at the lines of this module, although it is part of safecopy."""
    _program_modules.add(module)
    _is_library.clear()


def set_runner(module: str, file: str) -> None:
    """Name the module that starts the program. Searches of the stack stop at its frames."""
    _runner[module] = file


def is_runner(module: object) -> bool:
    return module in _runner


def is_library(module: object) -> bool:
    """Is this the name of a module whose frames a report skips, to reach the program's line?"""
    if (known := _is_library.get(module)) is None:
        if len(_is_library) > 4096:
            _is_library.clear()
        package = str(module).partition(".")[0]
        known = _is_library[module] = package in _LIBRARIES and module not in _program_modules
    return known


def here() -> CallSite | None:
    """Return the call site of the program's innermost frame, with its callers in debug mode.

    Returns None if none of the program's code is running, as when `safecopy run` clears the
    program's globals. Compiled functions have no frames, so this cannot skip a fixed number.
    """
    frame = _calling_frame()
    while frame is not None and is_library(module := frame.f_globals.get("__name__")):
        frame = None if module in _runner else frame.f_back
    if frame is None:
        return None
    callers = _callers(frame.f_back) if _session.is_debug else None
    return CallSite(frame.f_code, frame.f_lasti, callers)


def _callers(frame: FrameType | None) -> tuple[CallSite, ...]:
    callers = []
    for _ in range(MAX_CALLERS):
        if frame is None:
            break
        module = frame.f_globals.get("__name__")
        if module in _TEST_CALLERS or module in _runner:
            break
        if not is_library(module):
            callers.append(CallSite(frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(callers)


def from_text(frames: Iterable[tuple[str, str, int]]) -> CallSite | None:
    """Build a call site from each frame's (file, function, line), given innermost first."""
    library_folders = tuple(_package_folders(_LIBRARIES))
    outer_paths = (*_package_folders(["_pytest"]), *_runner.values())
    sites = []
    for file, function, line in frames:
        if file.startswith(outer_paths):  # pytest or the runner, which called the program
            break
        if not file.startswith(library_folders):
            sites.append(at_line(file, function, line))
    # A standard library function such as `ctypes.string_at` touches memory only on behalf of its
    # caller, so point at the caller.
    sites = list(dropwhile(lambda site: _is_in_stdlib(site.code.co_filename), sites)) or sites
    return CallSite(sites[0].code, _FIRST_LINE, tuple(sites[1:])) if sites else None


def at_line(file: str, function: str, line: int) -> CallSite:
    return CallSite(_code_at(file, function, line), _FIRST_LINE)


def _package_folders(packages: Iterable[str]) -> Iterator[str]:
    for name in packages:
        yield from (
            os.path.join(folder, "") for folder in getattr(sys.modules.get(name), "__path__", ())
        )


def _is_in_stdlib(file: str) -> bool:
    folder = os.path.join(os.path.dirname(threading.__file__), "")
    return file.startswith((folder, "<frozen ")) and "-packages" not in file.removeprefix(folder)


def of_traceback(entry: TracebackType | None) -> CallSite | None:
    """Return the call site of the program's innermost frame in a traceback."""
    frames = [
        (frame.f_code.co_filename, frame.f_code.co_name, line)
        for frame, line in walk_tb(entry)
        if not is_library(frame.f_globals.get("__name__")) or frame.f_globals["__name__"] in _runner
    ]
    return from_text(reversed(frames))


def frames_of(entry: TracebackType | None) -> Iterator[FrameType]:
    """Yield the program's frames in a traceback, innermost first, without the standard library."""
    for frame, _ in reversed(list(walk_tb(entry))):
        if not (
            is_library(frame.f_globals.get("__name__")) or _is_in_stdlib(frame.f_code.co_filename)
        ):
            yield frame


def frames_from(site: CallSite | None) -> Iterator[FrameType]:
    """Return the program's frames, starting at the innermost one in the function of `site`."""

    def is_deeper(frame: FrameType) -> bool:
        code = frame.f_code
        return not site or (code.co_filename, code.co_name) != (
            site.code.co_filename,
            site.code.co_name,
        )

    return dropwhile(is_deeper, program_frames())


def program_frames() -> Iterator[FrameType]:
    """Yield the program's frames on the current stack, innermost first."""
    frame = _calling_frame()
    while frame:
        if not is_library(frame.f_globals.get("__name__")):
            yield frame
        frame = frame.f_back


@lru_cache(maxsize=4096)
def _code_at(file: str, name: str, line: int | None) -> CodeType:
    """Make a dummy code object that starts at `line`, for a call site with no real one."""
    return compile("0", file, "eval").replace(co_name=name, co_firstlineno=line or 1)
