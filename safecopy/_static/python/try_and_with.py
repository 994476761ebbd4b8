"""`try` and `with`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ..accesses import checks, unknown_code
from ..accesses.messages import BLOCK_END
from ..libraries import dispatch
from ..state.conditions import FALSE, TRUE, Condition
from ..state.frames import Jump, JumpKind
from ..state.in_flight import UNKNOWN
from ..state.jumps import Guard
from ..state.machine import Machine
from ..state.values import (
    NONE,
    Arguments,
    External,
    Handle,
    Instance,
    Suspended,
    Value,
    known,
)
from . import asyncio_calls, attributes, calls, exceptions, hand_offs, tasks
from .assignment import bind

Action = Callable[[], object]


def run_try(m: Machine, node: ast.Try) -> None:
    if node.finalbody:
        _finally(
            m, partial(_guarded, m, partial(_handled, m, node)), partial(m.run, node.finalbody)
        )
    else:
        _handled(m, node)


def _guarded(m: Machine, body: Action, catches: bool = False) -> None:
    """Run `body`, where a wait that ends early leads to more of the program's code."""
    enclosing, function = (m.interrupted, m.guards), m.frame.function
    m.interrupted = set()
    if not function or m.relevance.with_allocations.is_relevant(function.source, function.node):
        m.guards += (Guard(m.frame, catches),)
    body()
    m.interrupted, m.guards = enclosing


def _finally(m: Machine, body: Action, cleanup: Action, on_raise: bool = True) -> None:
    """Run `cleanup` once, for all the paths that leave `body`."""
    mark = len(m.jumps)
    body()
    leaving = [each for each in m.jumps[mark:] if on_raise or each.way is not JumpKind.RAISE]
    onward = m.path
    m.land(leaving)
    enclosing = m.raising
    for jump in leaving:
        if jump.way is JumpKind.RAISE:
            m.raising = m.either(m.raising, jump.when)
    if m.path != FALSE:
        cleanup()
    m.raising = enclosing
    _resume(m, leaving, onward)


def _resume(m: Machine, leaving: Sequence[Jump], onward: Condition) -> None:
    for jump in leaving:
        jump.when = m.both(jump.when, m.path)
    m.path = m.both(m.path, onward)


def _handled(m: Machine, node: ast.Try) -> None:
    if not node.handlers:
        m.run(node.body)
        return
    # An exception that the analysis does not follow may be raised anywhere, after any wait.
    unforeseen, mark = m.split(m.logic.fresh()), len(m.jumps)
    m.handlers += 1
    _guarded(m, partial(m.run, node.body), catches=True)
    m.handlers -= 1
    raised = m.take(JumpKind.RAISE, mark)
    m.run(node.orelse)
    onward, m.path = m.path, unforeseen
    m.in_flight.wait(UNKNOWN, unforeseen)
    raised.append(Jump(JumpKind.RAISE, m.frame, unforeseen, NONE))

    for handler in node.handlers:
        kinds = m.evaluate(handler.type) if handler.type else External("builtins.BaseException")
        m.path, caught = FALSE, []
        for jump in raised:
            if jump.value is NONE:
                catches = TRUE if handler is node.handlers[-1] else m.logic.fresh()
            else:
                catches = TRUE if exceptions.catches(kinds, jump.value) else FALSE
            caught.append(replace(jump, when=m.both(jump.when, catches)))
            m.rejoin(caught[-1].when)
            jump.when = m.both(jump.when, -catches)
        if handler.name:
            m.assign(handler.name, m.facts.symbol())
        enclosing = m.raising, m.caught
        m.raising, m.caught = TRUE, [each for each in caught if each.value is not NONE]
        m.run(handler.body)
        m.raising, m.caught = enclosing
        onward = m.either(onward, m.path)
    m.jumps += [each for each in raised if each.when != FALSE]
    m.path = onward


def run_with(m: Machine, node: ast.With | ast.AsyncWith, position: int = 0) -> None:
    if position == len(node.items):
        m.run(node.body)
        return
    item = node.items[position]

    def body(entered: Value) -> None:
        if item.optional_vars:
            bind(m, item.optional_vars, entered)
        run_with(m, node, position + 1)

    manager = known(m.evaluate(item.context_expr))
    # Whatever begins in the block ends with it, as when an exit stack enters it.
    enclosing = m.unchecked, m.capturing
    if isinstance(manager, Suspended) and "manager" in manager.function.marks:
        _generated(m, manager, body, node)
    elif isinstance(manager, Handle) and manager.memory:
        free = partial(checks.free, m, manager, BLOCK_END, node)
        _finally(m, partial(body, manager), free, on_raise=False)
    elif isinstance(manager, Handle) and manager.kind == "contextlib.suppress":
        _suppressed(m, manager.payload or NONE, partial(body, NONE))
    elif isinstance(manager, Handle) and manager.kind == asyncio_calls.TIMEOUT:
        with tasks.time_limit(m):
            body(m.facts.symbol())
    elif isinstance(manager, Handle) and manager.kind == asyncio_calls.TASK_GROUP:
        _finally(m, partial(body, manager), partial(asyncio_calls.leave_group, m, manager))
    elif hand_offs.is_hand_off(manager):
        if isinstance(node, ast.AsyncWith):
            tasks.suspend(m, node)
        hand_offs.waits(m, item.context_expr, "__enter__")
        body(manager)
    else:
        _managed(m, manager, body, node)
    m.unchecked, m.capturing = enclosing


def _suppressed(m: Machine, kinds: Value, body: Action) -> None:
    mark = len(m.jumps)
    _guarded(m, body, catches=True)
    for jump in m.take(JumpKind.RAISE, mark):
        if exceptions.catches(kinds, jump.value):
            m.rejoin(jump.when)
        else:
            m.jumps.append(jump)


def _managed(m: Machine, manager: Value, body: Callable[[Value], None], node: ast.stmt) -> None:
    def special(name: str, *arguments: Value) -> Value:
        name = f"__a{name}__" if isinstance(node, ast.AsyncWith) else f"__{name}__"

        def call(one: Value) -> Value:
            if method := attributes.method(one, name):
                result = m.call(method, Arguments(list(arguments)), node)
                is_awaited = isinstance(result, Suspended)
                return m.call(result, Arguments([]), node) if is_awaited else result
            if name == "__aexit__":
                tasks.suspend(m)
            if modelled := dispatch.special(m, one, name, node):
                return modelled
            if name == "__aenter__":
                tasks.suspend(m, node)
            unknown_code.may_wait_through(m, [one])
            return one

        return m.each(manager, call)

    entered, mark = special("enter"), len(m.jumps)

    def leave() -> None:
        failing = FALSE
        for jump in m.jumps[mark:]:
            failing = m.either(failing, jump.when) if jump.way is JumpKind.RAISE else failing
        special("exit", *[m.choose([(failing, Handle("exception")), (-failing, NONE)])] * 3)

    block = partial(body, entered)
    # What a task leaves in flight when it is cancelled depends on the scopes of its streams too.
    is_guard = isinstance(manager, Instance) or (m.run_of_task and isinstance(manager, Handle))
    _finally(m, partial(_guarded, m, block) if is_guard else block, leave)


def _generated(
    m: Machine, manager: Suspended, body: Callable[[Value], None], node: ast.stmt
) -> None:
    """A generator of the project, with the block at its yield."""
    frame, has_run = m.frame, False
    leaving: list[Jump] = []

    def on_yield(entered: Value) -> None:
        nonlocal has_run
        inner, m.frame, mark, has_run = m.frame, frame, len(m.jumps), True
        body(entered)
        for way in (JumpKind.RETURN, JumpKind.BREAK, JumpKind.CONTINUE):
            jumps = m.take(way, mark)
            leaving.extend(jumps)
            m.land(jumps)
        m.frame = inner

    calls.invoke(m, manager.function, manager.arguments, node, on_yield)
    if not has_run:
        _finally(m, partial(body, m.holding([manager])), partial(unknown_code.may_wait_for_all, m))
    onward = TRUE
    for jump in leaving:
        onward = m.both(onward, -jump.when)
    _resume(m, leaving, onward)
    m.jumps += leaving
