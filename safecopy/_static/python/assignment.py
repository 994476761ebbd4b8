"""The left side of an assignment, and the patterns of `match`."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ..accesses import extents, unknown_code
from ..state.conditions import FALSE, TRUE, Condition
from ..state.machine import Machine
from ..state.values import (
    NONE,
    Choice,
    Const,
    Container,
    External,
    Symbol,
    Tuple,
    Value,
    has_resources,
    items_of,
)
from . import attributes, container_calls, iteration


def bind(m: Machine, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        m.assign(target.id, value)
    elif isinstance(target, ast.Attribute):
        attributes.set_attribute(m, m.evaluate(target.value), target.attr, value, target)
    elif isinstance(target, ast.Subscript):
        attributes.set_item(m, m.evaluate(target.value), m.evaluate(target.slice), value, target)
    elif isinstance(target, ast.Starred):
        bind(m, target.value, value)
    elif isinstance(target, ast.Tuple | ast.List):
        _unpack(m, target, value)


def _unpack(m: Machine, target: ast.Tuple | ast.List, value: Value) -> None:
    if isinstance(value, Choice):
        m.each(value, lambda each: _unpack(m, target, each))
        return
    items: Sequence[Value]
    stars = [at for at, each in enumerate(target.elts) if isinstance(each, ast.Starred)]
    if stars and has_resources(value) and isinstance(value, Container | Tuple):
        after = stars[0] + 1 - len(target.elts)
        rest = extents.sliced(m, Const(stars[0]), Const(after or None), NONE)
        keys = [*map(Const, range(stars[0])), rest, *map(Const, range(after, 0))]
        items = [container_calls.item(m, value, key, target) for key in keys]
    elif stars:
        source = iteration.of(m, value, target)
        items = [source.item(m.facts.symbol()) for _ in target.elts]
    else:
        items = iteration.unpack(m, value, len(target.elts), target)
    for each, item in zip(target.elts, items, strict=True):
        bind(m, each, item)


def match(m: Machine, pattern: ast.pattern, subject: Value) -> Condition:
    """Bind the pattern's names, and return the condition that it matches."""
    unknown_code.note_test(m, subject)
    if isinstance(pattern, ast.MatchValue):
        return m.facts.equal(subject, m.evaluate(pattern.value))
    if isinstance(pattern, ast.MatchSingleton):
        return m.facts.equal(subject, Const(pattern.value))
    if isinstance(pattern, ast.MatchAs):
        if pattern.name:
            m.assign(pattern.name, subject)
        return match(m, pattern.pattern, subject) if pattern.pattern else TRUE
    if isinstance(pattern, ast.MatchOr):
        condition = FALSE
        for each in pattern.patterns:
            condition = m.either(condition, match(m, each, subject))
        return condition
    items = items_of(subject) or ()
    if isinstance(pattern, ast.MatchSequence) and len(pattern.patterns) == len(items) > 0:
        condition = TRUE
        for each, item in zip(pattern.patterns, items, strict=True):
            condition = m.both(condition, match(m, each, item))
        return condition
    for node in ast.walk(pattern):
        if name := getattr(node, "name", None) or getattr(node, "rest", None):
            m.assign(name, iteration.taken_from(m, subject))
    outcome = m.facts.derived(m.facts.key(subject), ast.dump(pattern))
    outcome.is_lost = not isinstance(subject, Symbol | External)
    unknown_code.note_test(m, outcome)
    return m.facts.truth(outcome)
