"""Chooses the line before which a race's fix goes, and how the fix can name each stream there.

A fix runs whenever its line does, so an expression must be right on every pass, and not only on the
one that raced. `streams[0]` in a loop is not: the fix needs `streams[i]`, or all of `streams`.
"""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from types import FrameType, ModuleType

from .._reports.names import FixPlace, Name
from .._reports.sources import Location
from .._reports.statements import SourceStatement, statement_at
from .._session.library_code import PROGRAM, owner_of
from .._session.state import session
from .._system.frames import PACKAGE
from .._tracking import Action, CallSite, EventState, Hazard, StreamState
from .expressions import Scope, children, evaluate, length, name_for, reachable, record_of

MAX_NAMES = 8  # of one object, that are tried

_INNER_SCOPES = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>", "<lambda>")
_CONSTANT_INDEX = re.compile(r"\[(\d+|'[^'\\]*')\]")


def possible_frames(hazard: Hazard, frames: Sequence[FrameType]) -> Iterator[FrameType]:
    """Yield the frames whose current statement began between the two accesses, innermost first.

    `frames` start at the second access. Whether a caller's statement began after the first access
    is not recorded, so the search ends at any function that seems to have made that access.
    """
    first = hazard.first.action.site
    codes = [each.code for each in (first, first and first.helper) if each]
    for frame, caller in zip_longest(frames, frames[1:]):
        code = frame.f_code
        is_same_statement = caller and location_of(caller).statement() == (
            location_of(frame).statement()
        )
        if code.co_name in _INNER_SCOPES and is_same_statement:
            continue  # the fix goes before the whole statement, so it has the caller's variables
        yield frame
        has_first = any(each is code or each.co_name in code.co_names for each in codes)
        if has_first or code.co_flags & inspect.CO_GENERATOR or not caller:
            return
        if owner_of(caller) not in (PROGRAM, owner_of(frame)):
            return


def place_in_frame(hazards: Sequence[Hazard], frame: FrameType, scope: Scope) -> FixPlace:
    place = place_at(hazards, location_of(frame), scope)
    name, statement = frame.f_code.co_name, place.statement
    is_one_line = statement is not None and getattr(statement.node, "name", None) == name
    place.is_deferred = name in _INNER_SCOPES or is_one_line
    return place


def place_at(hazards: Sequence[Hazard], location: Location, scope: Scope) -> FixPlace:
    """Return what a fix can use at a line whose variables are `scope`."""
    statement = statement_at(location)
    if statement:
        unreliable = statement.unreliable_variables()
        scope = {name: thing for name, thing in scope.items() if name not in unreliable}
    place = FixPlace(Location(location.file, location.line), statement)
    actions = [hazards[0].second.action, *(each.first.action for each in hazards)]
    files = {Location.of(each.site).innermost.file for each in actions}
    found: dict[object, list[Name]] = {}
    for text, thing in reachable(scope, files):
        if type(thing) is ModuleType and text.isidentifier():
            _note_module(place, text, thing)
        elif isinstance(record := record_of(thing), StreamState | EventState):
            found.setdefault(record, []).append(name_for(text, thing))
    for action in {each.stream: each for each in reversed(actions) if each.stream}.values():
        if name := _as_written(action, scope):
            place.names[action.stream] = name
    # A variable for an event or a `Pending` often starts as None, which the fix would fail on.
    unset = statement.names_that_may_hold_none() if statement and statement.can_repeat else set()
    for key, names in found.items():
        if isinstance(key, EventState):
            names = [each for each in names if unset.isdisjoint(re.findall(r"\w+", each.text))]
        if names and key not in place.names:
            place.names[key] = _right_on_every_pass(names, statement, scope)
    return place


def location_of(frame: FrameType) -> Location:
    return Location.of(CallSite(frame.f_code, frame.f_lasti))


def _note_module(place: FixPlace, text: str, module: ModuleType) -> None:
    name, backend = vars(module).get("__name__"), session.loaded_backend
    if backend and module is backend.driver:
        place.modules["pycuda.driver"] = text
    elif name == "pycuda":
        place.modules.setdefault("pycuda.driver", f"{text}.driver")
    elif name in (PACKAGE, "asyncio"):
        place.modules.setdefault(name, text)


def _as_written(action: Action, scope: Scope) -> Name | None:
    """Return the expression by which an action's own call names its stream, if it still does."""
    statement = statement_at(Location.of(action.site))
    for argument in statement.arguments() if statement else ():
        if record_of(thing := evaluate(argument, scope)) is action.stream:
            return name_for(ast.unparse(argument), thing)
    return None


def _right_on_every_pass(
    names: Sequence[Name], statement: SourceStatement | None, scope: Scope
) -> Name:
    """Choose among an object's names, which come shortest first, or derive one from them."""
    if statement and not statement.can_repeat:
        return names[0]
    choices = [_for_any_index(name, statement, scope) for name in names[:MAX_NAMES]]
    return min(choices, key=lambda each: (bool(each.loop), "[" in each.text))


def _for_any_index(name: Name, statement: SourceStatement | None, scope: Scope) -> Name:
    """Replace a name's constant index into several like items by the program's index, or a loop."""
    thing, each = _value_of(name.text, scope), "each"
    while each in scope or (statement and each in statement.assigned_variables()):
        each += "_"
    for constant in _CONSTANT_INDEX.finditer(name.text):
        text, rest = name.text[: constant.start()], name.text[constant.end() :]
        container = _value_of(text, scope)
        members = [_value_of(each + rest, {each: member}) for _, member in children(container)]
        if len(members) < 2 or any(type(member) is not type(thing) for member in members):
            continue  # the index selects a field of a record
        for index in _indexes(statement, scope, len(members)) if statement else ():
            derived = f"{text}[{ast.unparse(index)}]{rest}"
            if _value_of(derived, scope) is thing:
                return replace(name, text=derived)
        values = f"{text}.values()" if isinstance(container, dict) else text
        return replace(name, text=each + rest, loop=f"for {each} in {values}")
    return name


def _value_of(text: str, scope: Scope) -> object:
    try:
        return evaluate(ast.parse(text, mode="eval").body, scope)
    except SyntaxError:  # an attribute's name may be a keyword
        return None


def _indexes(statement: SourceStatement, scope: Scope, count: int) -> Iterator[ast.expr]:
    """Yield the expressions at a statement that index, or count up to, exactly `count` items."""
    for node in statement.expressions:
        if isinstance(node, ast.Subscript) and length(evaluate(node.value, scope)) == count:
            yield node.slice
    for counter, limit in statement.counters():
        if type(value := evaluate(limit, scope)) is int and value == count:
            yield counter
