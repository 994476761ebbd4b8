"""Code that the analysis cannot see. It is taken to wait for whatever it could wait for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from ..._tracking import MemorySpace
from ..containers import contents
from ..state.conditions import FALSE, TRUE, Condition
from ..state.facts import FILLED
from ..state.frames import JumpKind, Node
from ..state.in_flight import DEFAULT, UNKNOWN
from ..state.machine import Machine
from ..state.values import (
    Arguments,
    Choice,
    Class,
    Const,
    Container,
    Contents,
    External,
    Function,
    Handle,
    Holder,
    Instance,
    Partial,
    Suspended,
    Symbol,
    Truth,
    Tuple,
    Value,
)

MAX_REACH = 2000  # past this many objects, unknown code is taken to reach everything
MAX_HELD = 32

# An unknown function with such a name may wait for anything, whatever it is given.
WAITING = re.compile(r"(?<!a)sync|wait(?!_for_event)|finish|barrier|drain|memcpy", re.IGNORECASE)
STREAM_HANDLE = "stream handle"
ANYTHING = Handle("anything", waitable=UNKNOWN)

_TAKES_THE_NEXT = re.compile(r"(read|recv|next|grab|fetch)\w*|input")  # it differs each time
_CALLABLE = Function | Partial | Instance | Suspended
_NEVER_WAIT = {"__init__", "__post_init__", "__repr__", "__str__"}


def may_wait_for_all(m: Machine) -> None:
    """Anything may have been waited for."""
    m.activity += 1
    m.in_flight.wait(UNKNOWN, m.path)


def may_wait_through(m: Machine, values: Iterable[Value]) -> None:
    """Forget the work that could be waited for through `values`. Later work is still followed.

    Code that has only one stream's handle is taken to queue work there, and not to wait.
    """
    if not m.in_flight.live:
        return
    waiting, seen, handles = list(values), set(), set()
    while waiting:
        value = waiting.pop()
        if value in seen:
            continue
        seen.add(value)
        if len(seen) > MAX_REACH:
            m.forget_in_flight(m.path, f"unknown code can reach over {MAX_REACH:,} objects")
            return
        if _may_wait(value):
            may_wait_for_all(m)
            return
        if isinstance(value, Handle) and value.waitable:
            if value.waitable.is_stream:
                m.in_flight.act(value.waitable, m.path)
            if value.kind == STREAM_HANDLE:
                handles.add(value.waitable)
            else:
                m.in_flight.wait(value.waitable, m.path)
        waiting += _within(m, value)
    for stream in handles if len(handles) > 1 else ():  # it may order them with each other
        m.in_flight.wait(stream, m.path)


def note_test(m: Machine, value: Value) -> None:
    """`value` is tested, and may be the program's own record of whether a wait is due.

    An unknown value has both outcomes, so forget the work wherever one of them may be impossible.
    """
    if not m.in_flight.live:
        return
    m.in_flight.wait_for_test(m.path)
    for when, each in value.options if isinstance(value, Choice) else [(TRUE, value)]:
        if isinstance(each, Container):
            may_seem_empty(m, each, m.both(m.both(m.path, when), -m.facts.truth(each)))
        elif isinstance(each, Symbol) and not each.role:
            if _is_lost(each):
                m.in_flight.forget(m.both(m.path, when))
            elif each.replaces_none:
                m.in_flight.forget(m.both(m.both(m.path, when), -m.facts.truth(each)))


def may_seem_empty(m: Machine, box: Container, paths: Condition) -> None:
    """On these paths the container has no item. That may be only because they were forgotten."""
    for entry in box.entries:
        if isinstance(entry.count, Symbol) and entry.count.is_lost:
            m.in_flight.forget(m.both(paths, entry.when))


def _is_lost(value: Value | None) -> bool:
    """Does it come of a constant, or out of a container or an ordinary array of the program's?"""
    while isinstance(value, Symbol) and not value.is_lost:
        is_item, value = not value.name, value.parent
        if isinstance(value, Symbol) and (type(value) is Container or FILLED in value.attributes):
            return True
        if is_item and isinstance(value, Handle) and value.memory:
            return value.memory.place is MemorySpace.PAGEABLE
    return isinstance(value, Symbol | Const)


def keep(symbol: Symbol, values: Iterable[Value]) -> None:
    """Note that `values` can be reached through `symbol`."""
    if kept := [each for each in values if _leads_somewhere(each)]:
        held = [*symbol.holds, *kept]
        if len(held) > MAX_HELD:
            held = [Tuple(held)]  # so that adding to a long list does not copy it all
        symbol.holds = held


def call(m: Machine, callee: Value, arguments: Arguments, node: Node) -> Symbol:
    given = arguments.values()
    receiver = callee.parent if isinstance(callee, Symbol) and callee.name else None
    reached = [callee, *given, *([receiver] if receiver else [])]
    for each in given:
        contents.may_be_filled(m, each)
        if isinstance(each, Handle) and each.kind == STREAM_HANDLE and each.waitable:
            m.exposed_streams.add(each.waitable)
    if m.in_flight.live:
        buffers = (each for each in given if isinstance(each, Handle) and each.memory)
        if not all(each.is_on_the_host for each in buffers):
            m.in_flight.act(DEFAULT, m.path)
        may_wait_through(m, reached)
    if isinstance(receiver, Symbol) and isinstance(callee, Symbol):
        # It is taken to keep a callback, and a stream that its name says it is being given.
        keeps_all = "stream" in callee.name.lower()
        keep(receiver, (each for each in given if keeps_all or isinstance(each, _CALLABLE)))
    _may_raise(m, node)
    result = answer(m, callee, given, node)
    result.is_lost |= isinstance(receiver, Const)
    keep(result, reached)
    return result


def answer(m: Machine, callee: Value, given: Sequence[Value], node: Node) -> Symbol:
    """An unknown result. A repeated call tests as it did before, except on a loop's next pass."""
    key = m.facts.key(callee), *map(m.facts.key, given)
    earlier = m.answers.get(key)
    is_read = _TAKES_THE_NEXT.fullmatch(getattr(callee, "name", "").rpartition(".")[2])
    if earlier and not is_read and (earlier[1] is not node or earlier[2] == m.passes):
        if not any(isinstance(each, Const) and isinstance(each.value, str) for each in given):
            m.facts.repeated.add(earlier[0])  # only a look-up by name surely gives the same again
        return Symbol(earlier[0])
    result = m.facts.symbol()
    items = (e.value for box in given if isinstance(box, Container) for e in box.entries)
    result.is_lost = any(map(_is_outcome, items))  # as in `np.all([each.is_done() for ...])`
    m.answers[key] = result.term, node, m.passes
    return result


def _is_outcome(value: Value) -> bool:
    if isinstance(value, Choice):
        return any(_is_outcome(each) for _, each in value.options)
    return isinstance(value, Truth) or isinstance(getattr(value, "value", None), bool)


def _may_raise(m: Machine, node: Node) -> None:
    """Follow an exception that has a handler, if work is in flight or the `try` is in this call."""
    is_wanted = m.guards if m.in_flight.has_any() else any(e.frame is m.frame for e in m.guards)
    if m.handlers and is_wanted and m.path != FALSE:
        # A call of a choice of callees has one test, and not one for each.
        carrying_on = m.split(m.facts.truth(m.facts.derived("raises", node, m.frame, m.passes)))
        m.jump(JumpKind.RAISE)
        m.path = carrying_on


def _leads_somewhere(value: Value) -> bool:
    if isinstance(value, Container):
        return not all(isinstance(each.value, Const) for each in value.entries) or not value.entries
    if isinstance(value, Symbol):
        parent = value.parent
        return bool(value.holds) or value.is_given or bool(parent and _leads_somewhere(parent))
    if isinstance(value, Handle):
        return value.waitable is not None
    return not isinstance(value, Const | External | Truth)


def _may_wait(value: Value) -> bool:
    if isinstance(value, Function):
        return value.source.makes_calls(value.node)
    if isinstance(value, External):
        return bool(WAITING.search(value.name.rpartition(".")[2]))
    return _is_synchronize(value)


def _within(m: Machine, value: Value) -> Iterator[Value]:
    if isinstance(value, Symbol):
        # A method that was merely looked up says nothing of what its object holds.
        yield from (each for each in value.attributes.values() if not _is_synchronize(each))
        if value.role:
            yield value.role
        ancestor: Value | None = value
        while isinstance(ancestor, Symbol):
            yield from ancestor.holds
            if isinstance(ancestor, Container):
                yield ancestor
            ancestor = ancestor.parent
        if isinstance(ancestor, Handle):
            yield ancestor
    elif isinstance(value, Handle) and value.payload:
        yield value.payload
    elif isinstance(value, Class):
        for each in value.mro:
            yield from (v for name, v in each.attributes.items() if name not in _NEVER_WAIT)
    elif isinstance(value, Holder):
        yield from value.attributes.values()
        if isinstance(value, Instance):
            yield value.of
    elif isinstance(value, Contents):
        yield from (v for each in value.entries for v in (each.key, each.value) if v)
    elif isinstance(value, Tuple):
        yield from value.items
    elif isinstance(value, Choice):
        yield from (each for when, each in value.options if m.overlap(when, m.path))
    elif isinstance(value, Partial):
        yield from (value.callee, *value.arguments.values())
    elif isinstance(value, Suspended):
        yield from (value.function, *value.arguments.values())


def _is_synchronize(value: Value) -> bool:
    return isinstance(value, Symbol) and value.name == "synchronize"
