"""The functions of Python and its library that make containers or go through them."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from ..._tracking import Mode
from ..accesses import arrays, unknown_code
from ..containers import contents
from ..state.conditions import TRUE
from ..state.frames import Node
from ..state.machine import Machine
from ..state.values import (
    Arguments,
    Const,
    Container,
    External,
    Handle,
    Iteration,
    Symbol,
    Tuple,
    Value,
    has_resources,
    integer,
    items_of,
)
from . import (
    container_calls,
    iteration,
)


def iterates(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    """It reads an array, but not the arrays in a list."""
    given = arguments.values()
    for each in given:
        arrays.access(m, each, Mode.READ, node)
    unknown_code.may_wait_through(
        m, (each for each in given if not isinstance(each, Handle | Container))
    )
    result = unknown_code.answer(m, callee, given, node)
    items = (e.value for box in given if isinstance(box, Container) for e in box.entries)
    result.is_lost = any(not isinstance(each, Symbol) for each in items)
    unknown_code.keep(result, given)
    return result


def collects(kind: type) -> Callable[[Machine, External, Arguments, Node], Value]:
    return lambda m, callee, arguments, node: container_calls.convert(m, kind, arguments, node)


def make_tuple(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    made = container_calls.convert(m, list, arguments, node)
    items = iteration.certain_items(m, made)
    return made if items is None else Tuple(items)


def make_deque(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    """One with a `maxlen` drops items by itself, and is left as unknown."""
    is_bounded = len(arguments.positional) > 1 or arguments.keywords
    return None if is_bounded else container_calls.convert(m, list, arguments, node)


def make_defaultdict(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    factory, *rest = arguments.positional
    made = container_calls.convert(m, dict, replace(arguments, positional=rest), node)
    made.factory = factory
    return made


def sorted_items(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    if not isinstance(box := arguments.positional[0], Container | Tuple):
        return iterates(m, callee, arguments, node)
    unknown_code.may_wait_through(m, arguments.keywords.values())
    samples = contents.values_in(iteration.entries_of(m, box, node))
    return contents.make(m, list, [contents.gap(m, samples)])


def reversed_items(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    if isinstance(box := arguments.positional[0], Container | Tuple):
        return contents.make(m, list, iteration.entries_of(m, box, node)[::-1])
    return iteration.backwards(m, iteration.of(m, box, node))


def chain(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    """Also `iter`. A list stands for the iterator, and `next` takes its first item out."""
    if not all(isinstance(each, Container | Tuple) for each in arguments.values()):
        return None
    return container_calls.convert(m, list, arguments, node)


def next_item(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    box, *default = arguments.positional
    if isinstance(box, Iteration) and box.progress:
        return iteration.advance(m, box, box.progress)
    if not isinstance(box, Container):
        return None
    empty = m.split(m.facts.truth(box) if default else TRUE)
    options = [(m.path, container_calls.pop(m, box, Const(0)))]
    m.rejoin(empty)
    return m.choose([*options, *((empty, each) for each in default)])


def mapped(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    function, *sources = arguments.positional
    if not sources or not all(isinstance(each, Container | Tuple) for each in sources):
        return None
    rows = iteration.zipped(m, [iteration.of(m, each, node) for each in sources])

    def item(index: Value) -> Value:
        return m.call(function, Arguments(list(items_of(rows.item(index)) or ())), node)

    return container_calls.convert(m, list, Arguments([replace(rows, item=item)]), node)


def min_or_max(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    """The exact result matters for a bound such as that of `range(min(count, len(slots)))`."""
    numbers = arguments.values()
    is_needed = m.in_flight.live or any(integer(each) is not None for each in numbers)
    if (
        len(numbers) != 2
        or arguments.keywords
        or arguments.unpacked
        or not is_needed
        or any(map(has_resources, numbers))
    ):
        return iterates(m, callee, arguments, node)
    a, b = arguments.positional
    is_first = m.facts.less(a, b) if callee.name.endswith("min") else m.facts.less(b, a)
    return m.narrow(m.choose([(is_first, a), (-is_first, b)]))


def length(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    arrays.used_as_array(m, box := arguments.positional[0])
    # The length of a queue that a loop fills decides branches as the loop's counter would.
    m.facts.counter_tests += box in m.changed_containers and has_resources(box)
    return m.each(arguments.positional[0], lambda each: iteration.length(m, each))


def enumerated(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    items, *rest = arguments.values()
    inner, start = iteration.of(m, items, node), rest[0] if rest else Const(0)
    return replace(
        inner, item=lambda index: Tuple([m.facts.compute(ast.Add, start, index), inner.item(index)])
    )


def count(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    given = dict(zip(("start", "step"), arguments.positional, strict=False)) | arguments.keywords
    bounds = given.get("start", Const(0)), m.facts.symbol(), given.get("step", Const(1))
    return iteration.endless(m, iteration.counting(m, bounds).item)


def cycle(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    once = iteration.of(m, arguments.positional[0], node)

    def item(index: Value) -> Value:
        m.rotations += 1
        if once.is_collection:
            contents.is_missing(m, -iteration.has(m, once, Const(0)), "StopIteration")
        return once.item(m.facts.compute(ast.Mod, index, once.length))

    return iteration.endless(m, item)
