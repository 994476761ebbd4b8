"""Statements."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from ..._tracking import Mode
from ..accesses import arrays, extents, unknown_code
from ..state.conditions import FALSE
from ..state.frames import JumpKind
from ..state.machine import Language, Machine
from ..state.values import NONE, Container, External, Handle, Instance, Value, known
from . import (
    assignment,
    attributes,
    calls,
    comprehensions,
    container_calls,
    definitions,
    expressions,
    imports,
    loops,
    operators,
    reflection,
    try_and_with,
    type_hints,
)
from .operators import test


def _assign(m: Machine, node: ast.Assign) -> None:
    is_unpacked = type(node.targets[0]) is ast.Tuple
    value = comprehensions.consume(m, node.value) if is_unpacked else m.evaluate(node.value)
    is_constant = type(node.value) is ast.Attribute and isinstance(value, External)  # `np.uint8`
    if m.loops and type(node.value) in (ast.Name, ast.Attribute, ast.Tuple) and not is_constant:
        m.rotations += _lasts_to_the_next_pass(m, node.targets[0])
    for target in node.targets:
        assignment.bind(m, target, value)


def _lasts_to_the_next_pass(m: Machine, target: ast.expr) -> bool:
    """Is it a variable or an attribute through which a loop's buffers can take turns?"""
    frame = m.frame
    if isinstance(target, ast.Name) and m.loops == frame.outer_loops and not frame.scope.outer:
        return False  # it ends with this call
    return not isinstance(target, ast.Subscript) and not frame.new_object


def _annotated(m: Machine, node: ast.AnnAssign) -> None:
    if node.value:
        value = m.evaluate(node.value)
        type_hints.apply(m, value, node.annotation, None)
        assignment.bind(m, node.target, value)


def _augmented(m: Machine, node: ast.AugAssign) -> None:
    target = node.target
    if not isinstance(target, ast.Subscript):
        result = operators.combine(m, node.op, m.evaluate(target), m.evaluate(node.value), node)
        assignment.bind(m, target, result)
        return
    owner, key, value = map(m.evaluate, (target.value, target.slice, node.value))
    if isinstance(known(owner), Handle):
        arrays.access(m, value, Mode.READ, node)
        arrays.access(m, extents.part_of(m, owner, key), Mode.UPDATE, node)
    else:
        result = operators.combine(m, node.op, attributes.item(m, owner, key, node), value, node)
        attributes.set_item(m, owner, key, result, node)


def _if(m: Machine, node: ast.If) -> None:
    onward = FALSE
    while True:
        others = m.split(test(m, node.test))
        m.run(node.body)
        onward, m.path = m.either(onward, m.path), others
        if others == FALSE or len(node.orelse) != 1 or not isinstance(node.orelse[0], ast.If):
            break
        node = node.orelse[0]
    m.run(node.orelse)
    m.rejoin(onward)


def _match(m: Machine, node: ast.Match) -> None:
    subject, onward = m.evaluate(node.subject), FALSE
    for case in node.cases:
        others = m.split(assignment.match(m, case.pattern, subject))
        if case.guard:
            others = m.either(others, m.split(test(m, case.guard)))
        m.run(case.body)
        onward, m.path = m.either(onward, m.path), others
    m.rejoin(onward)


def _for(m: Machine, node: ast.For | ast.AsyncFor) -> None:
    def body(item: Value) -> None:
        assignment.bind(m, node.target, item)
        m.run(node.body)

    loops.for_each(m, node.iter, body, node.orelse)


def _raise(m: Machine, node: ast.Raise) -> None:
    kind: Value = NONE
    if node.exc:
        raised = m.evaluate(node.exc)
        kind = m.evaluate(node.exc.func) if isinstance(node.exc, ast.Call) else raised
    for caught in () if node.exc else m.caught:
        others = m.split(caught.when)
        m.jump(JumpKind.RAISE, caught.value)
        m.path = others
    m.jump(JumpKind.RAISE, kind.of if isinstance(kind, Instance) else kind)


def _assert(m: Machine, node: ast.Assert) -> None:
    m.split(test(m, node.test))


def _delete(m: Machine, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            if finalizer := attributes.method(m.evaluate(target), "__del__"):
                unknown_code.may_wait_through(m, [finalizer])
            m.assign(target.id, m.facts.symbol())
        elif isinstance(target, ast.Attribute):
            reflection.delete_attribute(m, m.evaluate(target.value), target.attr, target)
        elif isinstance(target, ast.Subscript):
            box, key = m.evaluate(target.value), m.evaluate(target.slice)
            m.each(box, lambda each, key=key: _delete_item(m, each, key))  # type: ignore[misc]


def _delete_item(m: Machine, box: Value, key: Value) -> None:
    if isinstance(box, Container):
        container_calls.pop(m, box, key)


def _declare(m: Machine, node: ast.Global | ast.Nonlocal) -> None:
    scope = m.frame.scope
    for name in node.names:
        home = scope.parent or scope
        while home.parent and (isinstance(node, ast.Global) or name not in home.attributes):
            home = home.parent
        scope.outer = {**(scope.outer or {}), name: home}


def _unknown_syntax(m: Machine, node: ast.AST) -> Value:
    """A node with no rule of its own, such as a t-string. Its parts are interpreted in order."""
    values = []
    for part in ast.iter_child_nodes(node):
        if isinstance(part, ast.stmt):
            m.run([part])
        else:
            values.append(
                m.evaluate(part) if isinstance(part, ast.expr) else _unknown_syntax(m, part)
            )
    return m.holding(values)


_RULES: dict[type, Callable[[Machine, Any], object]] = {
    **dict.fromkeys(ast.stmt.__subclasses__(), _unknown_syntax),
    # The value of a `type` statement is not evaluated until it is asked for.
    **dict.fromkeys((ast.Pass, getattr(ast, "TypeAlias", ast.Pass)), lambda m, node: None),
    ast.Expr: lambda m, node: m.evaluate(node.value),
    ast.Return: lambda m, node: m.jump(
        JumpKind.RETURN, m.evaluate(node.value) if node.value else NONE
    ),
    ast.Break: lambda m, node: m.jump(JumpKind.BREAK),
    ast.Continue: lambda m, node: m.jump(JumpKind.CONTINUE),
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.If: _if,
    ast.Match: _match,
    ast.While: loops.run_while,
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.Delete: _delete,
    ast.Import: imports.run_import,
    ast.ImportFrom: imports.run_import_from,
    ast.ClassDef: definitions.run_class,
    **dict.fromkeys((ast.For, ast.AsyncFor), _for),
    **dict.fromkeys((ast.With, ast.AsyncWith), try_and_with.run_with),
    **dict.fromkeys((ast.Try, getattr(ast, "TryStar", ast.Try)), try_and_with.run_try),
    **dict.fromkeys((ast.Global, ast.Nonlocal), _declare),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef), definitions.run_function),
}
_LATER_EXPRESSIONS = dict.fromkeys(ast.expr.__subclasses__(), _unknown_syntax)

PYTHON = Language(_LATER_EXPRESSIONS | expressions.RULES, _RULES, calls.call)
