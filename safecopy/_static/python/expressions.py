"""Expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from ..accesses import arrays, unknown_code
from ..state.conditions import FALSE
from ..state.machine import Machine
from ..state.values import (
    NONE,
    Arguments,
    Const,
    Container,
    Value,
    integer,
    is_none,
    items_of,
)
from . import attributes, calls, comprehensions, definitions, imports, loops, operators, tasks


def _call(m: Machine, node: ast.Call) -> Value:
    callee, arguments = m.evaluate(node.func), Arguments([])
    unpacked: list[Value] = []
    for each in node.args:
        if type(each) is not ast.Starred:
            (unpacked or arguments.positional).append(comprehensions.consume(m, each))
        elif (
            items := items_of(value := comprehensions.consume(m, each.value))
        ) is None or unpacked:
            unpacked.append(value)
        else:
            arguments.positional += items
    for keyword in node.keywords:
        value = m.evaluate(keyword.value)
        if keyword.arg:
            arguments.keywords[keyword.arg] = value
        elif isinstance(value, Container) and value.entries is not None:
            arguments.keywords |= value.entries
        else:
            unpacked.append(value)
    arguments.unpacked = unpacked
    return calls.call(m, callee, arguments, node) if m.path != FALSE else NONE


def _slice(m: Machine, node: ast.Slice) -> Value:
    low, high, step = (m.evaluate(e) if e else NONE for e in (node.lower, node.upper, node.step))
    start, stop = 0 if is_none(low) else integer(low), integer(high)
    if not is_none(step):
        return arrays.STEPPED
    if m.facts.key(low) == m.facts.key(high) is not None or (
        start is not None and stop is not None and (0 <= stop <= start or stop == 0)
    ):
        return arrays.NOTHING
    return arrays.EVERYTHING if start == 0 and is_none(high) else arrays.SOME


def _formatted(m: Machine, node: ast.JoinedStr) -> Value:
    parts = []
    for each in node.values:
        if isinstance(each, ast.FormattedValue):
            parts.append(m.evaluate(each.value))
            arrays.show(m, parts[-1], node, by_repr=each.conversion == ord("r"))
    texts = (each.value for each in node.values if isinstance(each, ast.Constant))
    return m.facts.derived(*texts, *map(m.facts.key, parts))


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
