"""Tuples, lists, dicts and comprehensions."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ..containers import contents
from ..state.conditions import FALSE, TRUE
from ..state.frames import Frame
from ..state.machine import Machine
from ..state.values import Arguments, Const, Entry, Scope, Tuple, Value
from . import container_calls, iteration, loops
from .assignment import bind
from .operators import test

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def consume(m: Machine, node: ast.expr) -> Value:
    """Evaluate an expression whose value is used up at once, so that a generator runs here."""
    return comprehension(m, node) if type(node) is ast.GeneratorExp else m.evaluate(node)


def display(m: Machine, node: ast.Tuple | ast.List | ast.Set) -> Value:
    if not any(type(each) is ast.Starred for each in node.elts):
        items = Tuple([m.evaluate(each) for each in node.elts])
        if isinstance(node, ast.Tuple):
            return items
        if isinstance(node, ast.List):
            return contents.make(m, list, [Entry(TRUE, each) for each in items.items])
        return container_calls.convert(m, set, Arguments([items]), node)
    parts = [
        consume(m, each.value) if isinstance(each, ast.Starred) else Tuple([m.evaluate(each)])
        for each in node.elts
    ]
    kind = set if isinstance(node, ast.Set) else list
    made = container_calls.convert(m, kind, Arguments(parts), node)
    certain = iteration.certain_items(m, made) if isinstance(node, ast.Tuple) else None
    return made if certain is None else Tuple(certain)


def dictionary(m: Machine, node: ast.Dict) -> Value:
    pairs = [
        (key and m.evaluate(key), m.evaluate(value))
        for key, value in zip(node.keys, node.values, strict=True)
    ]
    constants = {
        key.value: Entry(TRUE, value, key) for key, value in pairs if isinstance(key, Const)
    }
    if len(constants) == len(pairs):
        return contents.make(m, dict, constants.values())
    parts = [Tuple([Tuple([key, value])]) if key else value for key, value in pairs]
    return container_calls.convert(m, dict, Arguments(parts), node)


def comprehension(m: Machine, node: Comprehension) -> Value:
    outer = m.frame
    made = contents.make(m, {ast.DictComp: dict, ast.SetComp: set}.get(type(node), list))
    scope = Scope(outer.scope, m.path, m.entry)
    scope.is_comprehension = True

    def add() -> None:
        if unpacked := _unpacked(node):
            method = "extend" if made.kind is list else "update"
            container_calls.call_method(m, made, method, Arguments([consume(m, unpacked)]), node)
        elif isinstance(node, ast.DictComp):
            container_calls.set_item(m, made, m.evaluate(node.key), m.evaluate(node.value), node)
        else:
            method = "add" if made.kind is set else "append"
            container_calls.call_method(m, made, method, Arguments([m.evaluate(node.elt)]), node)

    def clause(clauses: Sequence[ast.comprehension]) -> None:
        if not clauses:
            add()
            return

        def body(item: Value) -> None:
            bind(m, clauses[0].target, item)
            skipped = FALSE
            for condition in clauses[0].ifs:
                skipped = m.either(skipped, m.split(test(m, condition)))
            clause(clauses[1:])
            m.rejoin(skipped)

        loops.for_each(m, clauses[0].iter, body)

    m.frame = Frame(outer.source, scope, outer.function, outer.caller, outer.receiver)
    clause(node.generators)
    m.frame = outer
    return made


def _unpacked(node: Comprehension) -> ast.expr | None:
    """`x` in `[*x for ...]` or `{**x for ...}`, which Python has from 3.15."""
    if isinstance(node, ast.DictComp):
        return None if getattr(node, "value", None) else node.key
    return node.elt.value if isinstance(node.elt, ast.Starred) else None
