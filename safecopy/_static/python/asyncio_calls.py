"""The functions of asyncio, and the methods of its tasks."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from ..accesses import unknown_code
from ..state.conditions import FALSE
from ..state.frames import Node
from ..state.machine import Machine
from ..state.tasks import Task
from ..state.values import (
    NONE,
    Annotation,
    Arguments,
    Container,
    External,
    Handle,
    Symbol,
    Truth,
    Tuple,
    Value,
    is_none,
    items_of,
)
from . import iteration, tasks

TASK_GROUP, TIMEOUT = "asyncio.TaskGroup", "asyncio.Timeout"


def _tasks(m: Machine, works: list[Value], node: Node) -> list[Task]:
    """A task for each of a call's first arguments."""
    spelled = node.args if isinstance(node, ast.Call) else []
    futures = [tasks.may_be_future(each) for each in spelled] + [True] * len(works)
    return [tasks.create(m, work, node, futures[at]) for at, work in enumerate(works)]


def _tasks_in(m: Machine, collection: Value, node: Node) -> tuple[list[Task], bool]:
    """A task for each item that is known, and whether there may be other items."""
    if not isinstance(collection, Tuple | Container):
        return [], True
    entries, made = iteration.entries_of(m, collection, node), []
    for entry in entries:
        others = m.split(entry.when)
        if not entry.count and m.path != FALSE:
            made.append(tasks.create(m, m.narrow(entry.value), node, is_future=True))
        m.rejoin(others)
    return made, any(entry.count for entry in entries)


def _runs(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    return tasks.wait(m, arguments.positional[0], node)


def _creates(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    return _tasks(m, arguments.positional[:1], node)[0]


def _gathers(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    gathered = _tasks(m, arguments.positional, node)
    has_more = False
    for collection in arguments.unpacked:
        more, is_incomplete = _tasks_in(m, collection, node)
        gathered, has_more = gathered + more, has_more or is_incomplete
    returns_exceptions = getattr(arguments.keywords.get("return_exceptions"), "value", False)

    def finish(_: Node) -> Value:
        results = tasks.join(m, gathered, bool(returns_exceptions))
        if has_more:
            unknown_code.may_wait_for_all(m)
        return m.holding([*results, *arguments.unpacked]) if arguments.unpacked else Tuple(results)

    return tasks.awaitable(finish, Tuple([*gathered, *arguments.unpacked]))


def _waits(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    collection, keywords = arguments.positional[0], arguments.keywords
    when = getattr(keywords.get("return_when"), "name", "asyncio.ALL_COMPLETED")

    def finish(_: Node) -> Value:
        awaited, has_more = _tasks_in(m, collection, node)
        is_for_all = when.endswith(".ALL_COMPLETED") or len(awaited) == 1
        if is_for_all and is_none(keywords.get("timeout", NONE)):
            tasks.join(m, awaited, returns_exceptions=True)
        else:
            tasks.may_have_finished(m, awaited, node)
        if has_more:
            unknown_code.may_wait_for_all(m)
        return Tuple([m.holding(awaited), m.holding(awaited)])

    return tasks.awaitable(finish, collection)


def _waits_with_limit(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    work, *rest = arguments.values()
    is_future = isinstance(node, ast.Call) and any(map(tasks.may_be_future, node.args[:1]))

    def finish(at: Node) -> Value:
        if all(map(is_none, rest)):
            return tasks.wait(m, work, at, is_future)
        with tasks.time_limit(m):
            return tasks.wait(m, work, at, is_future)

    return tasks.awaitable(finish, work)


def _in_a_thread(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    function, *rest = arguments.positional

    def finish(at: Node) -> Value:
        tasks.suspend(m, node)
        return m.call(function, replace(arguments, positional=rest), node)

    return tasks.awaitable(finish, Tuple(arguments.values()))


def _makes(kind: str) -> Callable[[Machine, External, Arguments, Node], Value]:
    return lambda m, callee, arguments, node: Handle(kind, payload=Tuple([]))


def _annotated(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    """A connection or a process. To wait for it is to wait for nothing on the GPU."""

    def finish(_: Node) -> Value:
        tasks.suspend(m, node)
        result = unknown_code.call(m, callee, arguments, node)
        result.annotation = Annotation(callee, node)
        return result

    return tasks.awaitable(finish, Tuple(arguments.values()))


WITH_A_POSITIONAL = {
    "asyncio.run": _runs,
    "asyncio.create_task asyncio.ensure_future asyncio.wrap_future": _creates,
    "asyncio.wait": _waits,
    "asyncio.wait_for": _waits_with_limit,
    "asyncio.to_thread": _in_a_thread,
}
WITH_ANY_ARGUMENTS = {
    "asyncio.gather": _gathers,
    "asyncio.TaskGroup": _makes(TASK_GROUP),
    "asyncio.timeout asyncio.timeout_at": _makes(TIMEOUT),
    "asyncio.all_tasks": lambda m, *_: m.holding([unknown_code.ANYTHING]),
    "asyncio.open_connection asyncio.open_unix_connection": _annotated,
    "asyncio.create_subprocess_exec asyncio.create_subprocess_shell": _annotated,
}


def call_method(m: Machine, method: Symbol, arguments: Arguments, node: Node) -> Value | None:
    """A method of a task, a task group or an event loop. Returns None for any other."""
    owner, name = method.parent, method.name
    if name == "create_task" and arguments.positional:
        task = _tasks(m, arguments.positional[:1], node)[0]
        if isinstance(owner, Handle) and isinstance(owner.payload, Tuple):
            owner.payload.items = [*owner.payload.items, task]
        else:  # another library's group may await it
            for holder in [owner] if isinstance(owner, Symbol) else ():
                unknown_code.keep(holder, [task])
        return task
    if name == "run_until_complete" and arguments.positional:
        return tasks.wait(m, arguments.positional[0], node, is_future=True)
    if not isinstance(owner, Task):
        return None
    if name == "cancel":
        owner.cancelled_when = m.either(owner.cancelled_when, m.path)
        return m.facts.symbol()
    if name == "done":
        unfinished = m.split(done := m.logic.fresh())
        tasks.join(m, [owner], returns_exceptions=True)
        m.rejoin(unfinished)
        return Truth(done)
    if name == "result":
        return tasks.join(m, [owner])[0]
    return unknown_code.call(m, method, arguments, node)


def leave_group(m: Machine, group: Handle) -> None:
    """The end of `async with TaskGroup()`, which awaits the group's tasks."""
    members = items_of(group.payload or NONE) or ()
    tasks.join(m, [each for each in members if isinstance(each, Task)])
