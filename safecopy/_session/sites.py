"""Finds call sites in the user's program, on the stack or in a traceback.

`library_code` says which frames are the program's, which a library's, and which are internal. The
*runner* is the module that starts the program under `safecopy run`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import dropwhile
from traceback import walk_tb
from types import CodeType, FrameType, TracebackType
from typing import Final

from .._system.frames import calling_frame
from .._tracking import CallSite
from . import library_code
from .library_code import DISPATCHER, INSTALLED, INTERNAL, MARKED, PROGRAM, STDLIB
from .state import session

MAX_CALLERS: Final = 100
_FIRST_LINE: Final = -1  # a call site with this instruction offset is on its code's first line

# Compiled code reads a `Final` name without a lookup.
_session: Final = session
_calling_frame: Final = calling_frame
_owners: Final = library_code.owners
_adopted_for: Final[set[object]] = set()  # the files that have been seen to run as `__main__`
_runner: Final[dict[object, str]] = {}  # the runner's file, by its module name


def set_runner(module: str, file: str) -> None:
    """Name the module that starts the program. Searches of the stack stop at its frames."""
    _runner[module] = file


def is_runner(module: object) -> bool:
    return module in _runner


def _owner(frame: FrameType) -> int:
    known = _owners.get(frame.f_globals.get("__name__"))
    return library_code.owner_of(frame) if known is None else known


def here() -> CallSite | None:
    """Return the call site of the program's innermost frame, with its callers in debug mode.

    Returns None if none of the program's code is running, as when `safecopy run` clears the
    program's globals. Compiled functions have no frames, so this cannot skip a fixed number.
    """
    frame = _calling_frame()
    while frame is not None:
        module = frame.f_globals.get("__name__")
        known = _owners.get(module)  # `_owner`, without the cost of a call
        owner = library_code.owner_of(frame) if known is None else known
        if owner != INTERNAL:
            callers = _callers(frame.f_back) if _session.is_debug else None
            site = CallSite(frame.f_code, frame.f_lasti, callers)
            return site if owner == PROGRAM else _with_caller(site, frame)
        frame = None if module in _runner else frame.f_back
    return None


def _with_caller(helper: CallSite, innermost: FrameType) -> CallSite:
    """Return the site from which the program called a library, whose own site is `helper`.

    If the stack has no frame of the program, the innermost one outside the marked libraries stands
    in for it, or failing that the helper.
    """
    frame: FrameType | None = innermost
    caller: FrameType | None = None
    while frame is not None:
        owner = _owner(frame)
        if owner == PROGRAM:
            if frame.f_globals.get("__name__") == "__main__" and (
                frame.f_globals.get("__file__") not in _adopted_for
            ):
                _adopted_for.add(frame.f_globals.get("__file__"))
                library_code.adopt_started_packages(frame)
                return _with_caller(helper, innermost)
            caller = frame
            break
        if owner == DISPATCHER or (owner == INTERNAL and frame.f_globals["__name__"] in _runner):
            break
        if owner == INSTALLED and caller is None:
            caller = frame
        frame = frame.f_back
    if caller is None or caller is innermost:
        return helper
    return CallSite(caller.f_code, caller.f_lasti, None, helper)


def _callers(frame: FrameType | None) -> tuple[CallSite, ...]:
    callers = []
    for _ in range(MAX_CALLERS):
        if frame is None:
            break
        owner = _owner(frame)
        if owner == DISPATCHER or frame.f_globals.get("__name__") in _runner:
            break
        if owner != INTERNAL:
            callers.append(CallSite(frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(callers)


def from_text(frames: Iterable[tuple[str, str, int]]) -> CallSite | None:
    """Like `here`, but from each frame's (file, function, line), given innermost first."""
    sites, owners = [], []
    for file, function, line in frames:
        owner = library_code.owner_of_file(file)
        if owner == DISPATCHER or file in _runner.values():
            break
        if owner != INTERNAL:
            sites.append(at_line(file, function, line))
            owners.append(owner)
    # A standard library function such as `ctypes.string_at` touches memory only on behalf of its
    # caller, so it does not count as the helper.
    outside = [at for at, owner in enumerate(owners) if owner != STDLIB]
    if not sites:
        return None
    innermost = outside[0] if outside else 0
    helper = CallSite(sites[innermost].code, _FIRST_LINE, tuple(sites[innermost + 1 :]))
    callers = [at for at in outside if owners[at] == PROGRAM]
    callers += [at for at in outside if owners[at] != MARKED]
    if not callers or callers[0] == innermost:
        return helper
    return CallSite(sites[callers[0]].code, _FIRST_LINE, None, helper)


def at_line(file: str, function: str, line: int) -> CallSite:
    return CallSite(_code_at(file, function, line), _FIRST_LINE)


def of_traceback(entry: TracebackType | None) -> CallSite | None:
    """Return the call site of the program's innermost frame in a traceback."""
    frames = [
        (frame.f_code.co_filename, frame.f_code.co_name, line)
        for frame, line in walk_tb(entry)
        if _owner(frame) != INTERNAL or frame.f_globals["__name__"] in _runner
    ]
    return from_text(reversed(frames))


def frames_of(entry: TracebackType | None) -> Iterator[FrameType]:
    """Yield a traceback's frames, innermost first, except internal and standard library ones."""
    for frame, _ in reversed(list(walk_tb(entry))):
        if _owner(frame) not in (INTERNAL, STDLIB, DISPATCHER):
            yield frame


def frames_from(site: CallSite | None) -> Iterator[FrameType]:
    """Return the program's frames, starting at the innermost one in the function of `site`."""
    return dropwhile(lambda frame: not is_in_function(site, frame), program_frames())


def is_in_function(site: CallSite | None, frame: FrameType) -> bool:
    """Is `site` in the frame's function? A site that was made from text has no real code object."""
    code = frame.f_code
    return (
        site is not None
        and site.code.co_filename == code.co_filename
        and site.code.co_name == code.co_name
    )


def program_frames() -> Iterator[FrameType]:
    """Yield the frames of the program and its libraries on the current stack, innermost first."""
    frame = _calling_frame()
    while frame:
        if _owner(frame) != INTERNAL:
            yield frame
        frame = frame.f_back


@lru_cache(maxsize=4096)
def _code_at(file: str, name: str, line: int | None) -> CodeType:
    """Make a dummy code object that starts at `line`, for a call site with no real one."""
    return compile("0", file, "eval").replace(co_name=name, co_firstlineno=line or 1)
