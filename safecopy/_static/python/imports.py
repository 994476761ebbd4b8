"""Imports and names. A module of the project is interpreted when it is first looked into."""

from __future__ import annotations

import ast
import builtins
import os

from ..libraries import dispatch
from ..project.sources import UnreadableError
from ..state.conditions import TRUE
from ..state.frames import Frame
from ..state.in_flight import InFlight
from ..state.machine import Machine
from ..state.values import Choice, Const, External, Imported, Scope, Value

_BUILTINS = {name: External(f"builtins.{name}") for name in vars(builtins) if name[0] != "_"}


def run_import(m: Machine, node: ast.Import) -> None:
    for alias in node.names:
        name = alias.name if alias.asname else alias.name.partition(".")[0]
        m.assign(alias.asname or name, find(m, name, 0))


def run_import_from(m: Machine, node: ast.ImportFrom) -> None:
    origin = find(m, node.module or "", node.level)
    for alias in node.names:
        value: Value
        if alias.name == "*":
            m.frame.scope.stars = [origin, *m.frame.scope.stars]
            continue
        if isinstance(origin, External):
            value = dispatch.external(f"{origin.name}.{alias.name}")
        else:
            value = Imported(origin.path, alias.name)
        m.assign(alias.asname or alias.name, value)


def look_up(m: Machine, name: str) -> Value:
    scope = m.frame.scope
    if scope.outer and name in scope.outer:
        scope = scope.outer[name]
    while (value := scope.attributes.get(name)) is None and scope.parent:
        scope = scope.parent
    if value is None:
        value = _starred(m, scope, name, set()) or _BUILTINS.get(name) or _unbound(m, scope, name)
    return settle(m, value) if type(value) in (Choice, Imported) else value


def settle(m: Machine, value: Value) -> Value:
    """A variable's value, as it is on the current path."""
    value = m.narrow(value)
    if isinstance(value, Imported) and value.name:
        return member(m, Imported(value.path), value.name)
    return value


def member(m: Machine, module: Imported, name: str) -> Value:
    seen = set()
    path = module.path
    while (path, name) not in seen:
        seen.add((path, name))
        scope, submodule = load(m, path), m.project.submodule(path, name)
        value = scope.attributes.get(name)
        if submodule and (value is None or getattr(value, "path", None) == path):
            return Imported(submodule)
        value = value or _starred(m, scope, name, set()) or _unbound(m, scope, name)
        if not (isinstance(value, Imported) and value.name):
            return m.narrow(value)
        path, name = value.path, value.name
    return m.facts.symbol()


def load(m: Machine, path: str) -> Scope:
    if path in m.modules:
        return m.modules[path]
    scope = m.modules[path] = Scope(None, TRUE, entry=-1)
    try:
        source = m.project.source(path)
        body = source.tree.body
    except UnreadableError as error:
        name = os.path.relpath(path, os.path.dirname(m.source.path))
        m.meet_limit(f"it uses {name}, which is not checked: {error}")
        return scope
    scope.attributes["__name__"] = Const(path)
    saved = m.frame, m.path, m.in_flight, m.jumps, m.entry, m.handlers, m.loops, m.journal
    m.frame, m.path, m.in_flight, m.jumps = Frame(source, scope), TRUE, InFlight(m.logic), []
    m.entry, m.handlers, m.loops, m.journal = -1, 0, 0, []
    m.budget += 2 * len(source.lines)
    try:
        m.run(body)
    finally:
        m.frame, m.path, m.in_flight, m.jumps, m.entry, m.handlers, m.loops, m.journal = saved
    return scope


def find(m: Machine, name: str, level: int) -> Imported | External:
    path = m.project.resolve(m.frame.source.path, name, level)
    return Imported(path) if path else dispatch.external("." * level + name)


def _starred(m: Machine, scope: Scope, name: str, seen: set[Scope]) -> Value | None:
    seen.add(scope)
    for module in scope.stars:
        if isinstance(module, External):
            value = dispatch.external(f"{module.name}.{name}")
            if value.name in dispatch.NAMES or (module.name == "numpy" and name not in _BUILTINS):
                return value
        elif isinstance(module, Imported) and (inner := load(m, module.path)) not in seen:
            found = inner.attributes.get(name) or _starred(m, inner, name, seen)
            if found:
                return found
    return None


def _unbound(m: Machine, scope: Scope, name: str) -> Value:
    """A global that is set where the analysis has not been."""
    symbol = m.facts.symbol()
    symbol.is_given, symbol.entry, symbol.name = True, scope.entry, name
    return scope.attributes.setdefault(name, symbol)
