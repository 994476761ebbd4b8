"""Containers, and what iteration gives. An item that is taken out of a container is unknown."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..accesses import arrays, unknown_code
from ..state.conditions import FALSE, TRUE, Condition
from ..state.facts import FILLED
from ..state.frames import Node
from ..state.machine import Machine
from ..state.values import (
    Const,
    Container,
    Handle,
    Iteration,
    Symbol,
    Truth,
    Tuple,
    Value,
    integer,
    items_of,
    known,
)

MAX_LISTED = 16  # of a tuple's items, how many a loop goes through one by one

ADDING = set("append appendleft add insert put put_nowait setdefault".split())
CHANGING = ADDING | set("extend update pop popleft popitem remove discard clear sort".split())


def container(m: Machine, items: Sequence[Value], is_complete: bool = True) -> Container:
    made = Container(m.facts.symbol().term)
    made.exists_when, made.entry = m.path, m.entry
    unknown_code.keep(made, items)
    if is_complete:
        made.items = items
        made.attributes[FILLED] = Truth(TRUE if items else FALSE)
    return made


def change(m: Machine, box: Symbol, method: str, added: Sequence[Value]) -> None:
    """One of the methods that change a container. What goes into it can no longer be followed."""
    unknown_code.may_wait_through(m, added)
    unknown_code.keep(box, added)
    if isinstance(box, Container):
        box.items = box.entries = None
    box.attributes.setdefault(FILLED, Truth(m.facts.truth(box)))
    filled = TRUE if method in ADDING else FALSE if method == "clear" else m.logic.fresh()
    m.store(box, FILLED, Truth(filled))


def length(m: Machine, value: Value) -> Value:
    if isinstance(value, Iteration):
        return value.length
    items = items_of(value)
    if items is None:
        return m.facts.length(m.facts.derived(value) if isinstance(value, Handle) else value)
    return Const(len(items))


def taken_from(m: Machine, source: Value, key: Value | None = None) -> Symbol:
    item = m.facts.derived("item", m.facts.key(source), m.facts.key(key)) if key else None
    item = item or m.facts.symbol()
    if isinstance(source, Symbol):
        item.parent = source
    else:
        unknown_code.keep(item, [source])
    return item


def listed(items: Sequence[Value], m: Machine) -> Iteration:
    def item(index: Value) -> Value:
        at = integer(index)
        return m.holding(items) if at is None or not 0 <= at < len(items) else items[at]

    is_listed = len(items) <= MAX_LISTED or any(isinstance(known(each), Handle) for each in items)
    return Iteration(Const(len(items)), item, is_listed=is_listed)


def of(m: Machine, value: Value, node: Node) -> Iteration:
    value = known(value)
    if isinstance(value, Iteration):
        return value
    if isinstance(value, Tuple):
        return listed(value.items, m)
    arrays.used_as_array(m, value, is_read=True)

    def item(index: Value) -> Value:
        if isinstance(value, Handle) and value.memory and value.is_on_the_host:
            return arrays.index(m, value, index, node)
        if not isinstance(value, Container):
            unknown_code.may_wait_through(m, [value])  # it may run code, as a generator does
        return taken_from(m, value, index)

    return Iteration(length(m, value), item)


def counting(m: Machine, bounds: Sequence[Value]) -> Iteration:
    """A range."""
    start, stop = (Const(0), bounds[0]) if len(bounds) == 1 else bounds[:2]
    step = bounds[2] if len(bounds) > 2 else Const(1)
    first, last, stride = map(integer, (start, stop, step))
    compute = m.facts.compute
    count: Value
    if first is not None and last is not None and stride:
        count = Const(max(0, -((first - last) // stride)))
    elif stride == 1 and first is not None:
        count = compute(ast.Sub, stop, start)
    else:
        count = m.facts.length(m.facts.derived("range", *map(m.facts.key, bounds)))

    def after(index: Value) -> Value:
        """The item at `index`, as the program would work it out from the one before."""
        if integer(index) == 0:
            return compute(ast.Add, start, index)
        return compute(ast.Add, item(compute(ast.Sub, index, Const(1))), step)

    def item(index: Value) -> Value:
        if stride is None and integer(index) in range(MAX_LISTED):
            return after(index)
        return compute(ast.Add, start, index if stride == 1 else compute(ast.Mult, index, step))

    def has(index: Value) -> Condition:
        return m.facts.less(*((stop, after(index)) if (stride or 0) < 0 else (after(index), stop)))

    return Iteration(count, item, has=has if integer(count) is None else None)


def backwards(m: Machine, forwards: Iteration) -> Iteration:
    last = m.facts.compute(ast.Sub, forwards.length, Const(1))
    return replace(
        forwards, item=lambda index: forwards.item(m.facts.compute(ast.Sub, last, index)), has=None
    )


def zipped(parts: Sequence[Iteration]) -> Iteration:
    counts = [count for each in parts if (count := integer(each.length)) is not None]
    return Iteration(
        Const(min(counts)) if counts else parts[0].length,
        lambda index: Tuple([each.item(index) for each in parts]),
        is_listed=any(each.is_listed for each in parts),
        has=None if counts else parts[0].has,
    )


def endless(m: Machine, item: Callable[[Value], Value]) -> Iteration:
    return Iteration(m.facts.at_least(1), item, has=lambda _: TRUE)


def setting(box: Value, key: Value) -> Value | None:
    """A constant in a dict that has not changed."""
    entries = box.entries if isinstance(box, Container) else None
    found = entries.get(str(key.value)) if entries and isinstance(key, Const) else None
    return found if isinstance(found, Const) else None


def unpack(m: Machine, value: Value, count: int, node: Node) -> Sequence[Value]:
    items = items_of(value)
    if items is not None and len(items) == count:
        return items
    source = of(m, value, node)
    return [source.item(Const(index)) for index in range(count)]
