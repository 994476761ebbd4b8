"""Tuples, lists, dicts and comprehensions."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ..accesses import unknown_code
from ..state.conditions import FALSE
from ..state.frames import Frame
from ..state.machine import Machine
from ..state.values import NONE, Const, Scope, Tuple, Value
from . import iteration, loops
from .assignment import bind
from .operators import test

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def consume(m: Machine, node: ast.expr) -> Value:
    """Evaluate an expression whose value is used up at once, so that a generator runs here."""
    return comprehension(m, node) if type(node) is ast.GeneratorExp else m.evaluate(node)


def display(m: Machine, node: ast.Tuple | ast.List | ast.Set) -> Value:
    items, is_complete = [], True
    for each in node.elts:
        is_complete &= type(each) is not ast.Starred
        items.append(m.evaluate(each))
    if isinstance(node, ast.Tuple) and is_complete:
        return Tuple(items)
    unknown_code.may_wait_through(m, items)
    return iteration.container(m, items, is_complete)


def dictionary(m: Machine, node: ast.Dict) -> Value:
    keys = [m.evaluate(each) if each else NONE for each in node.keys]
    values = [m.evaluate(each) for each in node.values]
    unknown_code.may_wait_through(m, keys + values)
    made = iteration.container(m, keys + values, None not in node.keys)
    names = [key.value for key in keys if isinstance(key, Const) and isinstance(key.value, str)]
    made.items = None
    made.entries = dict(zip(names, values, strict=True)) if len(names) == len(keys) else None
    return made


def comprehension(m: Machine, node: Comprehension) -> Value:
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
    unknown_code.may_wait_through(m, made)
    return iteration.container(m, made, is_complete and not isinstance(node, ast.DictComp))
