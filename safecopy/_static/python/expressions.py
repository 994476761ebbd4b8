"""Expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from ..accesses import arrays, extents, unknown_code
from ..containers import contents
from ..state.conditions import FALSE
from ..state.machine import Machine
from ..state.values import (
    NONE,
    Arguments,
    Const,
    Tuple,
    Value,
)
from . import (
    attributes,
    calls,
    comprehensions,
    definitions,
    imports,
    iteration,
    loops,
    operators,
    strings,
    tasks,
)


def _call(m: Machine, node: ast.Call) -> Value:
    callee, arguments = m.evaluate(node.func), Arguments([])
    unpacked: list[Value] = []
    for each in node.args:
        if type(each) is not ast.Starred:
            (unpacked or arguments.positional).append(comprehensions.consume(m, each))
        elif (
            items := iteration.certain_items(m, value := comprehensions.consume(m, each.value))
        ) is None or unpacked:
            unpacked.append(value)
        else:
            arguments.positional += items
    for keyword in node.keywords:
        value = m.evaluate(keyword.value)
        if keyword.arg:
            arguments.keywords[keyword.arg] = value
        elif (named := _by_name(m, value)) is not None:
            arguments.keywords |= named
        else:
            unpacked.append(value)
    arguments.unpacked = unpacked
    return calls.call(m, callee, arguments, node) if m.path != FALSE else NONE


def _by_name(m: Machine, value: Value) -> dict[str, Value] | None:
    """What `**value` gives."""
    entries = contents.certain(m, value)
    named = {str(e.key.value): m.narrow(e.value) for e in entries or () if isinstance(e.key, Const)}
    return named if entries is not None and len(named) == len(entries) else None


def _slice(m: Machine, node: ast.Slice) -> Value:
    bounds = (m.evaluate(each) if each else NONE for each in (node.lower, node.upper, node.step))
    return extents.sliced(m, *bounds)


def _formatted(m: Machine, node: ast.JoinedStr) -> Value:
    parts = []
    for each in node.values:
        if isinstance(each, ast.FormattedValue):
            parts.append(m.evaluate(each.value))
            arrays.show(m, parts[-1], node, by_repr=each.conversion == ord("r"))
    template = "".join(map(_template, node.values))
    if text := strings.interpolate(m, template, Tuple(parts)):
        return text
    return m.facts.derived(template, *map(m.facts.key, parts))


def _template(piece: ast.expr) -> str:
    """A piece of an f-string, as the `%` operator would have it."""
    if not isinstance(piece, ast.FormattedValue):
        return str(getattr(piece, "value", "")).replace("%", "%%")
    return "%s" if piece.conversion < 0 and not piece.format_spec else "%r"


def _named(m: Machine, node: ast.NamedExpr) -> Value:
    value, scope = m.evaluate(node.value), m.frame.scope
    while scope.is_comprehension and scope.parent:
        scope = scope.parent
    m.store((scope.outer or {}).get(node.target.id, scope), node.target.id, value)
    return value


def _yield(m: Machine, node: ast.Yield | ast.YieldFrom) -> Value:
    def hand_out(value: Value) -> None:
        if m.frame.on_yield:
            m.frame.on_yield(value)
        else:
            unknown_code.may_wait_for_all(m)

    if isinstance(node, ast.YieldFrom):
        loops.for_each(m, node.value, hand_out)
    else:
        hand_out(m.evaluate(node.value) if node.value else NONE)
    return m.facts.symbol()


RULES: dict[type, Callable[[Machine, Any], Value]] = {
    ast.Name: lambda m, node: imports.look_up(m, node.id),
    ast.Constant: lambda m, node: Const(node.value),
    ast.Attribute: lambda m, node: attributes.attribute(m, m.evaluate(node.value), node.attr, node),
    ast.Subscript: lambda m, n: attributes.item(m, m.evaluate(n.value), m.evaluate(n.slice), n),
    ast.BinOp: lambda m, n: operators.combine(m, n.op, m.evaluate(n.left), m.evaluate(n.right), n),
    ast.Starred: lambda m, node: m.evaluate(node.value),
    ast.GeneratorExp: lambda m, node: m.holding([unknown_code.ANYTHING]),
    ast.Lambda: definitions.function,
    ast.Call: _call,
    ast.UnaryOp: operators.unary,
    ast.BoolOp: operators.boolean,
    ast.IfExp: operators.conditional,
    ast.Compare: operators.compare,
    ast.Slice: _slice,
    ast.Dict: comprehensions.dictionary,
    ast.JoinedStr: _formatted,
    ast.NamedExpr: _named,
    ast.Await: tasks.run_await,
    **dict.fromkeys((ast.Tuple, ast.List, ast.Set), comprehensions.display),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.DictComp), comprehensions.comprehension),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), _yield),
}
