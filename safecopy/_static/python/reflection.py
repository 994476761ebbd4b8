"""The functions that ask what an object is, or reach its attributes by name."""

from __future__ import annotations

from collections.abc import Callable

from ..accesses import unknown_code
from ..state.frames import Node
from ..state.machine import Machine
from ..state.values import (
    NONE,
    Arguments,
    Const,
    External,
    Handle,
    Instance,
    Symbol,
    Value,
    is_none,
    known,
)
from . import attributes

_DELETED = "<deleted>"


def get_attribute(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    owner, *rest = arguments.positional
    name = getattr(rest[0], "value", None) if rest else None
    if not isinstance(name, str):
        return None
    m.facts.counter_tests += getattr(rest[0], "counts", False)
    found = attributes.attribute(m, owner, name, node)
    if isinstance(found, Symbol) and isinstance(owner, Instance) and len(rest) > 1:
        found.is_lost |= found.parent is owner  # it may be the default
    return found


def set_attribute(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    owner, *rest = arguments.positional
    if len(rest) != 2 or not isinstance(name := getattr(rest[0], "value", None), str):
        return None
    attributes.set_attribute(m, owner, name, rest[1], node)
    return NONE


def delete_attribute(m: Machine, owner: Value, name: str, node: Node) -> None:
    gone = m.facts.symbol()
    gone.name = _DELETED
    attributes.set_attribute(m, owner, name, gone, node)


def has_attribute(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    name = getattr(arguments.positional[-1], "value", "")

    def decide(owner: Value) -> Value | None:
        if not isinstance(owner, Instance) or name not in owner.attributes:
            return None

        def is_set(value: Value) -> Value:
            if isinstance(value, Symbol) and value.parent is owner and not value.role:
                return m.facts.derived("has", owner, name)  # it stands in for what was never set
            return Const(getattr(value, "name", "") != _DELETED)

        return m.each(owner.attributes[name], is_set)

    return asks(m, callee, arguments, node, decide)


def is_instance(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    kind = arguments.positional[-1]

    def decide(value: Value) -> Value | None:
        if isinstance(kind, External):
            if is_none(value) and kind.name.endswith(".Stream"):
                return Const(False)
            return Const(True) if isinstance(value, Handle) and value.kind == kind.name else None
        return Const(True) if isinstance(value, Instance) and kind in value.of.mro else None

    return asks(m, callee, arguments, node, decide)


def asks(
    m: Machine,
    callee: External,
    arguments: Arguments,
    node: Node,
    decide: Callable[[Value], Value | None] = lambda _: None,
) -> Value:
    """A question about the first argument. It is open only if that is itself unknown."""
    first, *rest = arguments.positional

    def answer(value: Value) -> Value:
        result = unknown_code.answer(m, callee, [value, *rest], node)
        result.is_lost = type(known(value)) not in (Symbol, External)
        return result

    return m.each(first, lambda each: decide(each) or answer(each))
