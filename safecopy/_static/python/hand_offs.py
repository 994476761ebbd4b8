"""Events, queues and locks, of asyncio and of threads.

A wait for one of them is no wait for the GPU, unless the code that ends it may have made such a
wait: `project/signals.py` looks for that code. An item that is put in a queue takes its accesses in
flight along, and the tasks that get from that queue are checked against them.
"""

from __future__ import annotations

import ast
from functools import partial

from ..accesses import unknown_code
from ..containers import stand_ins
from ..project.signals import HAND_OFF_CLASSES, SIGNALS, Signals
from ..project.sources import UnreadableError
from ..state.conditions import FALSE
from ..state.frames import Node
from ..state.machine import Machine
from ..state.tasks import Delivery
from ..state.values import NONE, Annotation, Arguments, External, Instance, Suspended, Symbol, Value
from . import tasks, type_hints

_CLASSES = {
    f"{module}.{name}" for module in ("asyncio", "threading", "queue") for name in HAND_OFF_CLASSES
}
_PUTS, _GETS = ("put", "put_nowait"), ("get", "get_nowait")
# The methods that wait or test, each with the methods that another task ends the wait with.
_ENDED_BY = {
    **dict.fromkeys(("wait", "wait_for", "is_set"), ("set", "clear", "notify", "notify_all")),
    **dict.fromkeys(("acquire", "locked", "__enter__"), ("release",)),
    **dict.fromkeys(("empty", "full", "qsize"), _PUTS + _GETS),
    **dict.fromkeys(_GETS, _PUTS),
    "put": _GETS,
}
_COROUTINES = {"wait", "wait_for", "acquire", "get", "put", "join"}  # in asyncio


def _makes(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    made = m.facts.symbol()
    made.annotation = Annotation(callee, node)
    return made


WITH_ANY_ARGUMENTS = {" ".join([*_CLASSES, "subprocess.Popen"]): _makes}


def is_hand_off(value: Value | None) -> bool:
    return isinstance(value, Symbol) and getattr(value.annotation, "name", "") in _CLASSES


def call_method(m: Machine, method: Symbol, arguments: Arguments, node: Node) -> Value | None:
    """Returns None unless it is a method of an event, a queue or a lock."""
    owner, name = method.parent, method.name
    if not isinstance(owner, Symbol) or not owner.annotation or not is_hand_off(owner):
        return None
    receiver = getattr(getattr(node, "func", None), "value", node)
    is_asyncio = owner.annotation.name.startswith("asyncio.")
    is_coroutine = is_asyncio and name in _COROUTINES

    def finish(_: Node) -> Value:
        item = next(iter(arguments.values()), None)
        if name in _PUTS and is_asyncio and item:
            m.activity += 1
            m.deferred.append((m.path, partial(_deliver, m, owner, item)))
        else:
            unknown_code.may_wait_through(m, arguments.values())
        if name != "put_nowait":
            tasks.run_deferred(m)
        if name in SIGNALS and name not in _GETS and m.run_of_task:
            m.run_of_task.has_signalled = True
        if is_coroutine:
            tasks.suspend(m, node)
        waits(m, receiver, name)
        if name in _GETS:
            return _get(m, owner)
        unknown_code.keep(owner, arguments.values())
        return m.facts.symbol()

    return tasks.awaitable(finish, owner) if is_coroutine else finish(node)


def waits(m: Machine, receiver: ast.AST, method: str) -> None:
    """The program calls `method` on the event, queue or lock that it spells `receiver`."""
    # A `join` waits for all that other tasks were asked to do. And the task that has put an item in
    # a queue may go on to wait for the item's work, and then signal that.
    if method == "join" or (m.delivery and method in _ENDED_BY and method not in _PUTS):
        unknown_code.may_wait_for_all(m)
    elif method in _ENDED_BY and m.in_flight.live:
        m.in_flight.wait_for_test(m.path)
        waiter = m.frame.function.node if m.frame.function else None
        if _signals(m).follow_a_wait(receiver, _ENDED_BY[method], waiter):
            unknown_code.may_wait_for_all(m)


def _signals(m: Machine) -> Signals:
    if not m.signals:
        sources = []
        for path in m.project.reach(m.source.path):
            try:
                (source := m.project.source(path)).tree  # noqa: B018
            except UnreadableError:
                continue  # which is reported if the file is used
            sources.append(source)
        m.signals = Signals(sources)
    return m.signals


def _deliver(m: Machine, queue: Symbol, item: Value) -> None:
    """Other tasks can now get the item, and may wait for its work."""
    if not m.in_flight.live or m.unchecked:
        return
    others = {
        task.payload.function.node: task
        for task in m.tasks
        if isinstance(task.payload, Suspended) and task.payload.function.node not in m.stack
        if queue not in task.never_gets_from
    }
    for task in others.values():
        # The task is checked from when it gets the item, until it asks the queue for another.
        enclosing, delivery = m.delivery, Delivery(queue, item, m.in_flight.live)
        with tasks.aside(m), tasks.apart(m, task, None):
            m.delivery, m.unchecked = delivery, 1
            task.finish(task.node)
            tasks.run_deferred(m)
        m.delivery, m.unchecked = enclosing, 0
        if not delivery.is_taken:
            task.never_gets_from.add(queue)
    unknown_code.may_wait_through(m, [item])


def _get(m: Machine, queue: Symbol) -> Value:
    m.activity += 1
    delivery = m.delivery
    if delivery and delivery.queue is queue:
        if delivery.is_taken:
            m.path = FALSE
            return NONE
        delivery.is_taken, delivery.loops, m.unchecked = True, m.loops, 0
        m.in_flight.live = tasks.copies(delivery.accesses)
        return delivery.item
    annotation = queue.annotation and queue.annotation.argument(0)
    if queue.is_given and not queue.holds:
        return type_hints.supplied(m, annotation)
    item = stand_ins.item(m, queue.holds) if queue.holds else NONE
    if isinstance(item, Instance):
        return item
    item = m.holding([queue])
    type_hints.refine(m, item, annotation)
    return item
