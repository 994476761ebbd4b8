"""Finds the expression that made a pageable copy of a page-locked array, such as `pinned[rows]`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from .._reports.explain import TemporaryCopy
from .._reports.statements import SourceStatement, statement_at
from .._session import operands
from .._session.sites import program_frames
from .._session.state import session
from .._tracking import MemorySpace
from .expressions import Scope, evaluate
from .fix_places import location_of
from .variable_names import variables

MAX_FRAMES = 3  # the array may have been passed down through a few helpers

_COPYING_METHODS = ("copy", "astype", "flatten")


def find_temporary_copy() -> TemporaryCopy | None:
    """Return the argument of a call now in progress that NumPy copied from page-locked memory."""
    for frame in islice(program_frames(), MAX_FRAMES):
        statement = statement_at(location_of(frame))
        scope = variables(frame)
        for argument in _arguments(statement) if statement else ():
            match argument:
                case ast.Subscript(array, index) if _is_advanced(index, scope):
                    cause = "indexing with a list or an array"
                case ast.Call(ast.Attribute(array, method)) if method in _COPYING_METHODS:
                    cause = f"`{method}`"
                case _:
                    continue
            if _is_page_locked(evaluate(array, scope)):
                return TemporaryCopy(ast.unparse(argument), ast.unparse(array), cause)
    return None


def _arguments(statement: SourceStatement) -> Iterator[ast.expr]:
    """Yield the arguments of a statement's calls. A variable stands for its latest assignment."""
    assignments = [each for each in ast.walk(statement.function) if isinstance(each, ast.Assign)]
    latest = {
        ast.unparse(each.targets[0]): each.value
        for each in sorted(assignments, key=lambda each: each.lineno)
        if each.lineno < statement.line
    }
    for argument in statement.arguments():
        yield latest.get(ast.unparse(argument), argument)


def _is_advanced(index: ast.expr, scope: Scope) -> bool:
    """Does NumPy copy the elements that this index selects, where a slice would give a view?"""
    if isinstance(index, ast.Tuple):
        return any(_is_advanced(each, scope) for each in index.elts)
    if isinstance(index, ast.Subscript) and isinstance(index.slice, ast.Slice):
        return _is_advanced(index.value, scope)
    is_literal = isinstance(index, ast.List | ast.ListComp | ast.Compare)
    return is_literal or issubclass(type(evaluate(index, scope)), list | range | np.ndarray)


def _is_page_locked(array: Any) -> bool:
    if not issubclass(type(array), np.ndarray):
        return False
    allocation = session.tracker.find(operands.region_of(array).start)
    return allocation is not None and allocation.space is MemorySpace.PAGE_LOCKED
