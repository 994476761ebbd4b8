"""What iteration gives."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..._tracking import Mode
from ..accesses import arrays, unknown_code
from ..containers import contents, lists
from ..state.conditions import FALSE, TRUE, Condition
from ..state.frames import Node
from ..state.machine import Machine
from ..state.values import (
    Choice,
    Const,
    Container,
    Entry,
    Handle,
    Instance,
    Iteration,
    Symbol,
    Tuple,
    Value,
    has_resources,
    integer,
    items_of,
    known,
)

MAX_LISTED = 16  # of a collection's items, how many a loop goes through one by one


def length(m: Machine, value: Value) -> Value:
    if isinstance(value, Iteration):
        return value.length
    if isinstance(value, Container):
        return lists.length(m, contents.current(m, value))
    if isinstance(value, Tuple):
        return Const(len(value.items))
    return m.facts.length(m.facts.derived(value) if isinstance(value, Handle) else value)


def as_tuple(value: Value) -> Value:
    """The fields of a named tuple, or else the value itself."""
    if isinstance(value, Instance) and value.of.is_tuple:
        items = [value.attributes.get(name) for name in value.of.fields or ()]
        if all(items):
            return Tuple(list(filter(None, items)))
    return value


def certain_items(m: Machine, value: Value) -> Sequence[Value] | None:
    """What iteration gives, if that is the same on all of the current paths."""
    entries = contents.certain(m, value)
    return items_of(as_tuple(value)) if entries is None else [e.key or e.value for e in entries]


def key_of(entry: Entry) -> Entry:
    """An entry of a dict, as iteration gives it."""
    return replace(entry, value=entry.key or Tuple([]), key=None)


def entries_of(m: Machine, value: Value, node: Node) -> Sequence[Entry]:
    """The entries of `list(value)`."""
    value = as_tuple(known(value))
    if isinstance(value, Tuple):
        return [
            Entry(TRUE, item, identity=hash((value, at))) for at, item in enumerate(value.items)
        ]
    if isinstance(value, Container):
        entries = contents.current(m, value)
        return list(map(key_of, entries)) if value.kind is dict else entries
    if isinstance(value, Iteration) and value.is_collection:
        return _collected(m, value)
    count = length(m, value)
    if isinstance(value, Iteration) and (total := integer(count)) in range(MAX_LISTED):
        return [Entry(TRUE, value.item(Const(index))) for index in range(total or 0)]
    if not isinstance(value, Handle):
        unknown_code.may_wait_through(m, [value])  # it may run code, as a generator does
    elif (value.ndim or 1) == 1:
        arrays.access(m, value, Mode.READ, node)
    count = count if isinstance(count, Symbol) else m.facts.length(count)
    return [Entry(TRUE, Tuple([taken_from(m, value)]), count=count)]


def _collected(m: Machine, over: Iteration) -> list[Entry]:
    entries: list[Entry] = []
    for index in range(over.listed + 1):
        others = m.split(when := has(m, over, Const(index)))
        if m.path != FALSE:
            entries.append(Entry(when, over.item(Const(index))))
            if index == over.listed:
                entries.append(
                    contents.gap(m, contents.values_in(entries), has(m, over, Const(index + 1)))
                )
        m.rejoin(others)
    return [each for each in entries if each.when != FALSE]


def has(m: Machine, over: Iteration, index: Value) -> Condition:
    """Is there an item at this index?"""
    return over.has(index) if over.has else m.facts.less(index, over.length)


def taken_from(m: Machine, source: Value, key: Value | None = None) -> Symbol:
    item = m.facts.derived("item", m.facts.key(source), m.facts.key(key)) if key else None
    item = item or m.facts.symbol()
    if isinstance(source, Symbol):
        item.parent = source
    else:
        unknown_code.keep(item, [source])
    return item


def _of_entries(m: Machine, entries: Sequence[Entry]) -> Iteration:
    known_items = [each.value for each in entries if not each.count]
    # Unknown values are all alike, so a loop gains nothing by going through each of them.
    is_varied = not all(type(each) is Symbol and not each.role for each in known_items)
    is_followed = len(known_items) <= MAX_LISTED or any(map(has_resources, known_items))
    listed = len(known_items) if is_varied and is_followed else min(len(known_items), 1)

    def item(index: Value) -> Value:
        return m.each(index, lambda each: lists.item(m, entries, each, may_be_missing=False))

    return Iteration(lists.length(m, entries), item, listed, is_collection=True)


def of(m: Machine, value: Value, node: Node) -> Iteration:
    value = as_tuple(known(value))
    if isinstance(value, Iteration):
        return value
    if isinstance(value, Tuple | Container):
        return _of_entries(m, entries_of(m, value, node))
    if isinstance(value, Choice) and has_resources(value):
        return _of_choice(m, value, node)
    arrays.used_as_array(m, value, is_read=True)

    def item(index: Value) -> Value:
        if isinstance(value, Handle) and value.memory and value.is_on_the_host:
            return arrays.index(m, value, index, node)
        unknown_code.may_wait_through(m, [value])  # it may run code, as a generator does
        return taken_from(m, value, index)

    return Iteration(length(m, value), item)


def _of_choice(m: Machine, choice: Choice, node: Node) -> Iteration:
    parts: dict[Value, Iteration] = {}

    def begin(option: Value) -> Value:
        parts[option] = of(m, option, node)
        return parts[option].length

    return Iteration(
        m.each(choice, begin),
        lambda index: m.each(choice, lambda option: parts[option].item(index)),
        max((each.listed for each in parts.values()), default=0),
        is_collection=True,
    )


def counting(m: Machine, bounds: Sequence[Value]) -> Iteration:
    """A range."""
    start, stop = (Const(0), bounds[0]) if len(bounds) == 1 else bounds[:2]
    step = bounds[2] if len(bounds) > 2 else Const(1)
    first, last, stride = map(integer, (start, stop, step))

    def compute(operation: type[ast.operator], a: Value, b: Value) -> Value:
        return m.each(a, lambda each: m.facts.compute(operation, each, b))

    count: Value
    if first is not None and last is not None and stride:
        count = Const(max(0, -((first - last) // stride)))
    elif stride == 1 and first is not None:
        count = m.facts.compute(ast.Sub, stop, start)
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


def zipped(m: Machine, parts: Sequence[Iteration]) -> Iteration:
    counts = [count for each in parts if (count := integer(each.length)) is not None]

    def all_have(index: Value) -> Condition:
        every, some = TRUE, FALSE
        for each in parts:
            answer = has(m, each, index)
            every, some = m.both(every, answer), m.either(some, answer)
        if every not in (TRUE, FALSE) and some != every:
            # The lengths may be equal for a reason that the analysis does not see.
            m.in_flight.forget(m.both(m.path, m.both(some, -every)))
        return every

    return Iteration(
        Const(min(counts)) if counts else parts[0].length,
        lambda index: Tuple([each.item(index) for each in parts]),
        max(each.listed for each in parts),
        all_have,
        any(each.is_collection for each in parts),
    )


def endless(m: Machine, item: Callable[[Value], Value]) -> Iteration:
    progress = m.facts.symbol()
    progress.exists_when, progress.entry = m.path, m.entry
    progress.attributes["index"] = Const(0, counts=True)
    return Iteration(m.facts.at_least(1), item, has=lambda _: TRUE, progress=progress)


def advance(m: Machine, endless: Iteration, progress: Symbol) -> Value:
    """`next` of an endless iterator."""
    index = m.narrow(progress.attributes["index"])
    m.store(progress, "index", m.each(index, lambda at: m.facts.compute(ast.Add, at, Const(1))))
    return m.each(index, endless.item)


def unpack(m: Machine, value: Value, count: int, node: Node) -> Sequence[Value]:
    items = certain_items(m, value)
    if items is not None and len(items) == count:
        return items
    source = of(m, value, node)
    if source.is_collection:
        contents.is_missing(m, -has(m, source, Const(count - 1)), "ValueError")
    return [source.item(Const(index)) for index in range(count)]
