"""Which part of a buffer an index, a slice or an offset covers."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import dropwhile

from ..state.frames import Node
from ..state.machine import Machine
from ..state.resources import BEGINNING, NOWHERE
from ..state.values import (
    Const,
    Handle,
    Slice,
    Symbol,
    Tuple,
    Value,
    integer,
    is_none,
    known,
)


def sliced(m: Machine, low: Value, high: Value, step: Value) -> Slice:
    start, stop = 0 if is_none(low) else integer(low), integer(high)
    keys = tuple(map(m.facts.key, (low, high, step)))
    is_backward = start is not None and stop is not None and (0 <= stop <= start or stop == 0)
    made = Slice(("slice", *keys), bounds=(low, high, step))
    if is_none(step):
        made.is_everything = start == 0 and is_none(high)
        made.is_empty = is_backward or keys[0] == keys[1] is not None
    return made


def part_of(m: Machine, array: Value, key: Value | None) -> Value:
    """The elements that `array[key]` covers, or with no key some unknown ones."""

    def part(one: Value) -> Value:
        one = known(one)
        return indexed(m, one, key) if isinstance(one, Handle) and one.memory else one

    return m.each(array, part)


def indexed(m: Machine, array: Handle, key: Value | None) -> Handle:
    if key is None:
        return array.part(None)
    keys = key.items if isinstance(key, Tuple) else [key]
    if any(isinstance(each, Slice) and each.is_empty for each in keys):
        return replace(
            array, memory=array.memory and replace(array.memory), is_whole=False, start=NOWHERE
        )
    if all(_is_everything(each) for each in keys):
        return array
    start = _start(m, array, keys) if array.is_contiguous else None
    return array.part(start, is_inside=array.is_on_the_host)


def _is_everything(key: Value) -> bool:
    return key.is_everything if isinstance(key, Slice) else getattr(key, "value", 0) in (..., None)


def _start(m: Machine, array: Handle, keys: Sequence[Value]) -> Hashable:
    firsts: list[Hashable] = []
    for key in keys:
        if isinstance(key, Slice) and key.is_contiguous:
            firsts.append(0 if is_none(key.bounds[0]) else m.facts.identity(key.bounds[0]))
        elif isinstance(key, Const) and key.value is ...:
            firsts.append(...)
        elif integer(key) is not None or (type(key) is Symbol and not key.role):
            firsts.append(m.facts.identity(key))
        else:
            return None
    if None in firsts:
        return None
    while firsts and firsts[-1] in (0, ...):
        firsts.pop()
    return (array.layout, *firsts) if firsts else BEGINNING


def is_one_run(keys: Sequence[Value]) -> bool:
    """Do the keys give adjacent elements: some indexes, one plain slice, and then whole axes?"""
    rest = list(dropwhile(lambda key: not isinstance(key, Const) or integer(key) is not None, keys))
    if rest and isinstance(rest[0], Slice) and rest[0].is_contiguous:
        del rest[0]
    return all(map(_is_everything, rest))


def offset(m: Machine, operands: list[Value], node: Node) -> Hashable:
    """The start of `pointer + offset`."""
    if not isinstance(getattr(node, "op", None), ast.Add):
        return None
    offset = m.facts.identity(operands[isinstance(known(operands[0]), Handle)])
    return BEGINNING if offset == 0 else offset and ("bytes", offset)
