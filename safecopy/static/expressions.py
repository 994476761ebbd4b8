"""Expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from ..tracking import Mode
from . import arrays, builtin, calls, definitions, imports, library, loops, members, series, unknown
from .logic import FALSE, TRUE, Condition
from .machine import Frame, Machine, Node
from .targets import bind
from .values import (
    NONE,
    Arguments,
    Choice,
    Const,
    Container,
    Handle,
    Scope,
    Suspended,
    Symbol,
    Truth,
    Tuple,
    Value,
    integer,
    is_none,
    items_of,
    known,
)

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def test(m: Machine, node: ast.expr) -> Condition:
    if isinstance(node, ast.BoolOp):
        sign, decided = 1 if isinstance(node.op, ast.And) else -1, FALSE
        whole = TRUE
        for operand in node.values:
            if m.path != FALSE:
                condition = sign * test(m, operand)
                whole, decided = m.both(whole, condition), m.either(decided, m.split(condition))
        m.rejoin(decided)
        return sign * whole
    return builtin.test(m, m.evaluate(node), node)


def consume(m: Machine, node: ast.expr) -> Value:
    """Evaluate an expression whose value is used up at once, so that a generator runs here."""
    return _comprehension(m, node) if type(node) is ast.GeneratorExp else m.evaluate(node)


def combine(m: Machine, operator: ast.operator, a: Value, b: Value, node: Node) -> Value:
    if isinstance(a, Choice) and not isinstance(b, Choice):
        return m.each(a, lambda each: combine(m, operator, each, b, node))
    if isinstance(b, Choice) and not isinstance(a, Choice):
        return m.each(b, lambda each: combine(m, operator, a, each, node))
    in_place = isinstance(node, ast.AugAssign)
    if result := arrays.operate(m, [a, b], node, in_place):
        return result
    if isinstance(a, Const) and isinstance(a.value, str):
        arrays.access(m, b, Mode.READ, node, deep=True)
        if isinstance(operator, ast.Add) and isinstance(text := getattr(b, "value", None), str):
            return Const(a.value + text) if len(a.value + text) < 1 << 16 else m.facts.symbol()
    elif isinstance(a, Container) and in_place:
        series.change(m, a, "append" if items_of(b) else "extend", [b])
        return a
    elif isinstance(a, Choice):
        arrays.access(m, a, Mode.UPDATE if in_place else Mode.READ, node)
        arrays.access(m, b, Mode.READ, node)
    result = m.facts.compute(type(operator), a, b)
    if isinstance(result, Const):
        result.counts |= bool(m.loops) and isinstance(operator, ast.Add | ast.Sub)
    elif isinstance(result, Symbol) and not result.parent:
        unknown.keep(result, [each for each in (a, b) if isinstance(each, Tuple | Container)])
    return result


def _call(m: Machine, node: ast.Call) -> Value:
    callee, arguments = m.evaluate(node.func), Arguments([])
    unpacked: list[Value] = []
    for each in node.args:
        if type(each) is not ast.Starred:
            (unpacked or arguments.positional).append(consume(m, each))
        elif (items := items_of(value := consume(m, each.value))) is None or unpacked:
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


def _unary(m: Machine, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return Truth(-test(m, node.operand))
    value = m.evaluate(node.operand)
    if isinstance(node.op, ast.USub) and (number := integer(value)) is not None:
        return Const(-number)
    return arrays.operate(m, [value], node) or m.facts.derived(type(node.op), m.facts.key(value))


def _boolean(m: Machine, node: ast.BoolOp) -> Value:
    sign, decided, options = 1 if isinstance(node.op, ast.And) else -1, FALSE, []
    for operand in node.values[:-1]:
        value = m.evaluate(operand)
        stopping = m.split(sign * builtin.test(m, value, operand))
        options.append((stopping, value))
        decided = m.either(decided, stopping)
    options.append((m.path, m.evaluate(node.values[-1])))
    m.rejoin(decided)
    return m.choose(options)


def _conditional(m: Machine, node: ast.IfExp) -> Value:
    condition = test(m, node.test)
    others = m.split(condition)
    first = m.evaluate(node.body) if m.path != FALSE else None
    after, m.path = m.path, others
    second = m.evaluate(node.orelse) if m.path != FALSE else None
    m.rejoin(after)
    if first and second:
        return m.choose([(condition, first), (-condition, second)])
    return first or second or NONE


def _compare(m: Machine, node: ast.Compare) -> Value:
    facts, left, whole = m.facts, m.evaluate(node.left), TRUE
    for operator, operand in zip(node.ops, node.comparators, strict=True):
        right, kind = m.evaluate(operand), type(operator)
        is_identity = kind in (ast.Is, ast.IsNot) or is_none(right)
        if not is_identity and any(isinstance(known(e), Handle | Choice) for e in (left, right)):
            for each in (left, right):
                arrays.access(m, each, Mode.READ, node)
        if kind in (ast.Eq, ast.NotEq, ast.Is, ast.IsNot):
            is_distinct = isinstance(left, Handle) and isinstance(right, Handle) and is_identity
            condition = FALSE if is_distinct and left is not right else facts.equal(left, right)
        elif kind in (ast.In, ast.NotIn):
            condition = _membership(m, left, right)
        else:
            condition = facts.less(*((left, right) if kind in (ast.Lt, ast.GtE) else (right, left)))
        is_negated = kind in (ast.NotEq, ast.IsNot, ast.NotIn, ast.GtE, ast.LtE)
        whole, left = m.both(whole, -condition if is_negated else condition), right
    return Truth(whole)


def _membership(m: Machine, value: Value, collection: Value) -> Condition:
    items = items_of(collection)
    if items is None or len(items) > series.MAX_LISTED:
        return m.facts.truth(m.facts.derived("in", m.facts.key(value), m.facts.key(collection)))
    condition = FALSE
    for item in items:
        condition = m.either(condition, m.facts.equal(value, item))
    return condition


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


def _display(m: Machine, node: ast.Tuple | ast.List | ast.Set) -> Value:
    items, is_complete = [], True
    for each in node.elts:
        is_complete &= type(each) is not ast.Starred
        items.append(m.evaluate(each))
    if isinstance(node, ast.Tuple) and is_complete:
        return Tuple(items)
    unknown.hand_over(m, items)
    return series.container(m, items, is_complete)


def _dict(m: Machine, node: ast.Dict) -> Value:
    keys = [m.evaluate(each) if each else NONE for each in node.keys]
    values = [m.evaluate(each) for each in node.values]
    unknown.hand_over(m, keys + values)
    made = series.container(m, keys + values, None not in node.keys)
    names = [key.value for key in keys if isinstance(key, Const) and isinstance(key.value, str)]
    made.items = None
    made.entries = dict(zip(names, values, strict=True)) if len(names) == len(keys) else None
    return made


def _comprehension(m: Machine, node: Comprehension) -> Value:
    outer = m.frame
    made: list[Value] = []
    scope, start = Scope(outer.scope, m.path, m.entry), m.path
    scope.is_comprehension, is_complete = True, len(node.generators) == 1

    def clause(clauses: Sequence[ast.comprehension]) -> None:
        nonlocal is_complete
        if not clauses:
            parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            made.extend(map(m.evaluate, parts))
            is_complete &= m.path == start
            return

        def body(item: Value) -> None:
            bind(m, clauses[0].target, item)
            skipped = FALSE
            for condition in clauses[0].ifs:
                skipped = m.either(skipped, m.split(test(m, condition)))
            clause(clauses[1:])
            m.rejoin(skipped)

        is_complete &= loops.for_each(m, clauses[0].iter, body)

    m.frame = Frame(outer.source, scope, outer.function, outer.caller, outer.receiver)
    clause(node.generators)
    m.frame = outer
    unknown.hand_over(m, made)
    return series.container(m, made, is_complete and not isinstance(node, ast.DictComp))


def _formatted(m: Machine, node: ast.JoinedStr) -> Value:
    parts = [m.evaluate(e.value) for e in node.values if isinstance(e, ast.FormattedValue)]
    arrays.access(m, Tuple(parts), Mode.READ, node, deep=True)
    return m.facts.derived(node.values[0] if node.values else "", *map(m.facts.key, parts))


def _named(m: Machine, node: ast.NamedExpr) -> Value:
    value, scope = m.evaluate(node.value), m.frame.scope
    while scope.is_comprehension and scope.parent:
        scope = scope.parent
    m.store((scope.outer or {}).get(node.target.id, scope), node.target.id, value)
    return value


def _await(m: Machine, node: ast.Await) -> Value:
    def wait(value: Value) -> Value:
        if isinstance(value, Suspended):
            return calls.invoke(m, value.function, value.arguments, node)
        if isinstance(value, Handle) and (name := f"{value.kind}.__await__") in library.CALLS:
            return library.perform(m, name, Arguments([value]), node)
        return unknown.call(m, NONE, Arguments([value]), node)

    return m.each(m.evaluate(node.value), wait)


def _yield(m: Machine, node: ast.Yield | ast.YieldFrom) -> Value:
    def hand_out(value: Value) -> None:
        if m.frame.on_yield:
            m.frame.on_yield(value)
        else:
            unknown.give_up(m)

    if isinstance(node, ast.YieldFrom):
        loops.for_each(m, node.value, hand_out)
    else:
        hand_out(m.evaluate(node.value) if node.value else NONE)
    return m.facts.symbol()


RULES: dict[type, Callable[[Machine, Any], Value]] = {
    ast.Name: lambda m, node: imports.look_up(m, node.id),
    ast.Constant: lambda m, node: Const(node.value),
    ast.Attribute: lambda m, node: members.attribute(m, m.evaluate(node.value), node.attr, node),
    ast.Subscript: lambda m, n: members.item(m, m.evaluate(n.value), m.evaluate(n.slice), n),
    ast.BinOp: lambda m, n: combine(m, n.op, m.evaluate(n.left), m.evaluate(n.right), n),
    ast.Starred: lambda m, node: m.evaluate(node.value),
    ast.GeneratorExp: lambda m, node: m.holding([unknown.ANYTHING]),
    ast.Lambda: definitions.function,
    ast.Call: _call,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.IfExp: _conditional,
    ast.Compare: _compare,
    ast.Slice: _slice,
    ast.Dict: _dict,
    ast.JoinedStr: _formatted,
    ast.NamedExpr: _named,
    ast.Await: _await,
    **dict.fromkeys((ast.Tuple, ast.List, ast.Set), _display),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.DictComp), _comprehension),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), _yield),
}
