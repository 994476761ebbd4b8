"""Operators, and the tests that branches make."""

from __future__ import annotations

import ast

from ..._tracking import Mode
from ..accesses import arrays, unknown_code
from ..state.conditions import FALSE, TRUE, Condition
from ..state.frames import Node
from ..state.machine import Machine
from ..state.values import (
    NONE,
    Arguments,
    Choice,
    Const,
    Container,
    External,
    Handle,
    Instance,
    Symbol,
    Truth,
    Tuple,
    Value,
    integer,
    is_none,
    known,
)
from . import container_calls, standard_library, strings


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
    return standard_library.test(m, m.evaluate(node), node)


def combine(m: Machine, operator: ast.operator, a: Value, b: Value, node: Node) -> Value:
    if _is_worth_splitting(a) and not isinstance(b, Choice):
        return m.each(a, lambda each: combine(m, operator, each, b, node))
    if _is_worth_splitting(b) and not isinstance(a, Choice) and not _is_ring_index(operator, a):
        return m.each(b, lambda each: combine(m, operator, a, each, node))
    if isinstance(a, Instance) or isinstance(b, Instance):
        return unknown_code.call(m, NONE, Arguments([a, b]), node)
    if isinstance(operator, ast.BitOr) and isinstance(a, External) and is_none(b):
        return a  # an optional type
    in_place = isinstance(node, ast.AugAssign)
    if isinstance(a, Const) and isinstance(a.value, str):
        for each in b.items if isinstance(b, Tuple) else [b]:
            arrays.show(m, each, node, by_repr="%r" in a.value)
        text: Value | None = None
        if isinstance(operator, ast.Add):
            text = strings.interpolate(m, "%s%s", Tuple([a, b]))
        elif isinstance(operator, ast.Mod):
            text = strings.interpolate(m, a.value, b)
        if text:
            return text
    elif (result := arrays.operate(m, [a, b], node, in_place)) or (
        result := container_calls.combine(m, operator, a, b, node)
    ):
        return result
    elif isinstance(a, Choice):
        arrays.access(m, a, Mode.UPDATE if in_place else Mode.READ, node)
        arrays.access(m, b, Mode.READ, node)
    if _is_ring_index(operator, a) and isinstance(b, Symbol | External) and not m.handlers:
        m.rule_out(m.facts.less(b, Const(1)))  # a ring has at least one slot
    result = m.facts.compute(type(operator), a, b)
    if isinstance(result, Const):
        result.counts |= bool(m.loops) and isinstance(operator, ast.Add | ast.Sub)
    elif isinstance(result, Symbol) and not result.parent:
        result.library = getattr(a, "library", "") or getattr(b, "library", "")
        unknown_code.keep(result, [each for each in (a, b) if isinstance(each, Tuple | Container)])
    return result


def _is_worth_splitting(operand: Value) -> bool:
    """Is it a choice of which more is known than that it is one of several unknown values?"""
    options = operand.options if isinstance(operand, Choice) else []
    return any(type(each) is not Symbol or each.role or each.offset for _, each in options)


def _is_ring_index(operator: ast.operator, left: Value) -> bool:
    """Is it like `i % len(slots)`? `Facts.compute` has the cases of that."""
    return isinstance(operator, ast.Mod) and integer(left) is not None


def unary(m: Machine, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return Truth(-test(m, node.operand))
    value = m.evaluate(node.operand)
    if isinstance(node.op, ast.USub) and (number := integer(value)) is not None:
        return Const(-number)
    return arrays.operate(m, [value], node) or m.facts.derived(type(node.op), m.facts.key(value))


def boolean(m: Machine, node: ast.BoolOp) -> Value:
    sign, decided, options = 1 if isinstance(node.op, ast.And) else -1, FALSE, []
    for operand in node.values[:-1]:
        value = m.evaluate(operand)
        stopping = m.split(sign * standard_library.test(m, value, operand))
        options.append((stopping, value))
        decided = m.either(decided, stopping)
    options.append((m.path, m.evaluate(node.values[-1])))
    m.rejoin(decided)
    return m.choose_here(options)


def conditional(m: Machine, node: ast.IfExp) -> Value:
    condition = test(m, node.test)
    others = m.split(condition)
    first = m.evaluate(node.body) if m.path != FALSE else None
    after, m.path = m.path, others
    second = m.evaluate(node.orelse) if m.path != FALSE else None
    m.rejoin(after)
    if first and second:
        return m.choose([(condition, first), (-condition, second)])
    return first or second or NONE


def compare(m: Machine, node: ast.Compare) -> Value:
    facts, left, whole = m.facts, m.evaluate(node.left), TRUE
    for operator, operand in zip(node.ops, node.comparators, strict=True):
        right, kind = m.evaluate(operand), type(operator)
        if m.in_flight.live:
            unknown_code.note_test(m, left)
            unknown_code.note_test(m, right)
        is_identity = kind in (ast.Is, ast.IsNot) or is_none(right)
        reads = not (is_identity or _compares_buffers(kind, known(left), known(right)))
        if reads and any(isinstance(known(e), Handle | Choice) for e in (left, right)):
            for each in (left, right):
                arrays.access(m, each, Mode.READ, node)
        if kind in (ast.Eq, ast.NotEq, ast.Is, ast.IsNot):
            is_distinct = isinstance(left, Handle) and isinstance(right, Handle) and is_identity
            condition = FALSE if is_distinct and left is not right else facts.equal(left, right)
        elif kind in (ast.In, ast.NotIn):
            condition = container_calls.contains(m, right, left)
        else:
            low, high = (left, right) if kind in (ast.Lt, ast.GtE) else (right, left)
            if isinstance(low, Const) is not isinstance(high, Const):
                facts.note_bound(low, high, node.lineno)
            condition = facts.less(low, high)
        is_negated = kind in (ast.NotEq, ast.IsNot, ast.NotIn, ast.GtE, ast.LtE)
        whole, left = m.both(whole, -condition if is_negated else condition), right
    return Truth(whole)


def _compares_buffers(kind: type[ast.cmpop], left: Value, right: Value) -> bool:
    """Does this ask only whether two typed buffers are the same one? That reads neither."""
    if kind in (ast.In, ast.NotIn):
        return _may_be_buffer(left) and not isinstance(right, Handle)
    sides = left, right
    is_unknown = any(isinstance(each, Symbol) for each in sides)
    return kind in (ast.Eq, ast.NotEq) and (any if is_unknown else all)(map(_may_be_buffer, sides))


def _may_be_buffer(value: Value) -> bool:
    if isinstance(value, Choice):
        return any(_may_be_buffer(known(each)) for _, each in value.options)
    return isinstance(value, Handle) and value.kind.startswith("safecopy")
