"""Finds the program's own frame: the innermost outside safecopy, PyCUDA and NumPy."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import dropwhile, takewhile
from traceback import walk_tb
from types import CodeType, FrameType, TracebackType
from typing import Final

from .._system.frames import PACKAGE, calling_frame
from .._tracking import CallSite
from .state import session

MAX_CALLERS: Final = 100

_LIBRARIES = (PACKAGE, "pycuda", "numpy")
_TEST_CALLERS: Final = {"_pytest.python", "_pytest.fixtures"}  # at which a recorded stack ends

_session: Final = session
_innermost: Final = calling_frame
_is_library: Final[dict[object, bool]] = {}
_examples: Final[set[object]] = set()
_runner: Final[dict[object, str]] = {}  # the name and file of the module that starts the program


def count_as_program(module: str) -> None:
    """Have reports point at the lines of this module, although it is safecopy's own."""
    _examples.add(module)
    _is_library.clear()


def set_runner(module: str, file: str) -> None:
    """Name the module that starts the program. No frame outside that module's is the program's."""
    _runner[module] = file


def is_runner(module: object) -> bool:
    return module in _runner


def is_library(module: object) -> bool:
    if (known := _is_library.get(module)) is None:
        if len(_is_library) > 4096:
            _is_library.clear()
        package = str(module).partition(".")[0]
        known = _is_library[module] = package in _LIBRARIES and module not in _examples
    return known


def here() -> CallSite | None:
    """None if no code of the program's is running, as when `safecopy run` clears its globals.

    Compiled code has no frames, so the search never counts on how deep it is.
    """
    frame = _innermost()
    while frame is not None and is_library(module := frame.f_globals.get("__name__")):
        frame = None if module in _runner else frame.f_back
    if frame is None:
        return None
    callers = None if _session.observer is None else _callers(frame.f_back)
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
    """From each frame's file, function and line, innermost first."""
    homes = tuple(_homes(_LIBRARIES))
    ends = (*_homes(["_pytest"]), *_runner.values())
    frames = takewhile(lambda frame: not frame[0].startswith(ends), frames)
    ours = [CallSite(_code_at(*frame), -1) for frame in frames if not frame[0].startswith(homes)]
    # The standard library, as in `ctypes.string_at`, touches memory only on its caller's behalf.
    ours = list(dropwhile(lambda site: _is_standard(site.code.co_filename), ours)) or ours
    return CallSite(ours[0].code, -1, tuple(ours[1:])) if ours else None


def _homes(packages: Iterable[str]) -> Iterator[str]:
    for name in packages:
        yield from (
            os.path.join(home, "") for home in getattr(sys.modules.get(name), "__path__", ())
        )


def _is_standard(file: str) -> bool:
    home = os.path.join(os.path.dirname(threading.__file__), "")
    return file.startswith((home, "<frozen ")) and "-packages" not in file.removeprefix(home)


def of_traceback(entry: TracebackType | None) -> CallSite | None:
    frames = [
        (frame.f_code.co_filename, frame.f_code.co_name, line)
        for frame, line in walk_tb(entry)
        if not is_library(frame.f_globals.get("__name__")) or frame.f_globals["__name__"] in _runner
    ]
    return from_text(reversed(frames))


def frames_of(entry: TracebackType | None) -> Iterator[FrameType]:
    """The program's frames in a traceback, innermost first."""
    for frame, _ in reversed(list(walk_tb(entry))):
        if not (
            is_library(frame.f_globals.get("__name__")) or _is_standard(frame.f_code.co_filename)
        ):
            yield frame


def frames_from(site: CallSite | None) -> Iterator[FrameType]:
    """The program's frames, less those that it has entered since it was at this site."""

    def is_deeper(frame: FrameType) -> bool:
        code = frame.f_code
        return not site or (code.co_filename, code.co_name) != (
            site.code.co_filename,
            site.code.co_name,
        )

    return dropwhile(is_deeper, program_frames())


def program_frames() -> Iterator[FrameType]:
    """Innermost first."""
    frame = _innermost()
    while frame:
        if not is_library(frame.f_globals.get("__name__")):
            yield frame
        frame = frame.f_back


@lru_cache(maxsize=4096)
def _code_at(file: str, name: str, line: int | None) -> CodeType:
    """For a site with no instruction, which is on its code's first line."""
    return compile("0", file, "eval").replace(co_name=name, co_firstlineno=line or 1)
