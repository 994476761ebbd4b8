"""Finds the statements that do nothing but wait, which are the only ones that advice can change."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import FrameType

from .._reports.sources import Location, lines_of
from .._session.state import session
from .._system.frames import calling_frame, is_own
from .._tracking import CallSite, EventState, StreamState

_WAITS = ("synchronize", "wait")
_CAN_WAIT = (ast.Call, ast.Await, ast.With, ast.AsyncWith)
# A wait in one of these is there for when something has failed, which it may not have in this run.
_CLEAN_UP_METHODS = ("__exit__", "__aexit__", "__del__")


@dataclass(frozen=True)
class WaitStatement:
    """A statement such as `stream.synchronize()`, while it is being executed."""

    site: CallSite
    frame: FrameType
    owner: str  # the expression before the dot
    waited: StreamState | EventState | None  # None for a whole context
    is_typed: bool


def running_statement(
    site: CallSite | None, waited: StreamState | EventState | None
) -> WaitStatement | None:
    """Return the statement that is waiting at `site`, if it is the program's and only waits."""
    frame, is_typed = calling_frame(), False
    while frame and is_own(frame.f_globals.get("__name__")):
        is_typed |= frame.f_code.co_name in _WAITS  # the hooks on PyCUDA have other names
        frame = frame.f_back
    is_direct = frame and site and frame.f_code is site.code and not site.helper
    if not (frame and site and is_direct) or session.is_unchecked.get():
        return None
    owner = _owner_at(Location.of(site))
    return None if owner is None else WaitStatement(site, frame, owner, waited, is_typed)


@lru_cache(maxsize=4096)
def _owner_at(location: Location) -> str | None:
    """Return `stream` for `stream.synchronize()`, or None if the statement is not of that kind."""
    return _plain_waits(lines_of(location.file)).get(location.line)


@lru_cache(maxsize=16)
def _plain_waits(lines: tuple[str, ...]) -> dict[int, str]:
    waits: dict[int, str] = {}
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        tree = ast.parse("".join(lines))
        calls = Counter(each.lineno for each in ast.walk(tree) if isinstance(each, _CAN_WAIT))
        for statement in _outside_clean_up(tree):
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(owner, name), [], [])) if name in _WAITS:
                    waits[statement.lineno] = ast.unparse(owner)
                case ast.Expr(ast.Call(ast.Name("synchronize"), [], [])):
                    waits[statement.lineno] = ""
        return {line: owner for line, owner in waits.items() if calls[line] == 1}
    return {}


def _outside_clean_up(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements that are not in `except`, `finally` or one of `_CLEAN_UP_METHODS`."""
    yield node
    if getattr(node, "name", None) not in _CLEAN_UP_METHODS:
        skipped = (*getattr(node, "handlers", ()), *getattr(node, "finalbody", ()))
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr) and child not in skipped:
                yield from _outside_clean_up(child)
