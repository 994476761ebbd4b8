"""An item of which only the form is known: one from a gap, or one at an unknown index.

If all of the container's items are records with a page-locked `host`, so is the stand-in. Its
buffers are new ones, so it is never mistaken for another item. Its streams, events and flags are
unknown, so a wait through it may be any wait.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from ..state.conditions import TRUE
from ..state.machine import Machine
from ..state.values import (
    Choice,
    Class,
    Const,
    Container,
    Entry,
    External,
    Function,
    Handle,
    Holder,
    Instance,
    Symbol,
    Tuple,
    Value,
    is_none,
    known,
)
from . import contents

MAX_DEPTH = 3  # of records within records


def item(m: Machine, samples: Sequence[Value], identity: Hashable = None) -> Value:
    """An item like the samples. The same `identity`, unless it is None, gives the same item."""
    if identity is None:
        return _like(m, samples, MAX_DEPTH)
    key = "stand-in", m.entry, identity
    if key not in m.results:
        m.results[key] = _like(m, samples, MAX_DEPTH)
    return m.results[key]


def is_changed(m: Machine, stand_in: Holder, name: str, value: Value) -> None:
    """An attribute of a stand-in is set, so that of any item that it may be is now unknown."""
    for original in stand_in.may_be:
        if isinstance(original, Holder) and not isinstance(original, Container):
            old = original.attributes.get(name, value)
            store = m.overwrite if isinstance(old, Choice) else m.store  # so the choice stays small
            store(original, name, _like(m, [old, value], MAX_DEPTH))


def _like(m: Machine, samples: Sequence[Value], depth: int) -> Value:
    values = list(dict.fromkeys(known(each) for sample in samples for each in _options(sample)))
    if any(isinstance(each, Instance) or getattr(each, "memory", None) for each in values):
        values = [each for each in values if not is_none(each)]  # a mere placeholder
    made = _of_one_form(m, values, depth - 1) if values and depth else None
    if made is None:
        made = m.holding(values)
        made.is_lost = True
    if isinstance(made, Instance | Symbol):
        made.may_be = values
    return made


def _of_one_form(m: Machine, values: Sequence[Value], depth: int) -> Value | None:
    first = values[0]
    if len({_form(each) for each in values}) > 1:
        return None
    if isinstance(first, Function | Class | External):
        return first
    if isinstance(first, Handle) and not first.waitable:
        ndim = first.ndim if len({getattr(each, "ndim", None) for each in values}) == 1 else None
        return replace(first, memory=first.memory and replace(first.memory), ndim=ndim)
    if isinstance(first, Tuple):
        columns = zip(*(each.items for each in values if isinstance(each, Tuple)), strict=True)
        return Tuple([_like(m, column, depth) for column in columns])
    if isinstance(first, Instance):
        records = [each.attributes for each in values if isinstance(each, Instance)]
        attributes = {
            name: _like(m, [each[name] for each in records if name in each], depth)
            for name in first.attributes
        }
        return Instance(first.of, attributes, TRUE, m.entry)
    if isinstance(first, Container):
        entries = [e for each in values if isinstance(each, Container) for e in each.entries]
        made = contents.make(m, first.kind, _entries_like(m, entries, depth))
        made.exists_when = TRUE
        return made
    return None


def _entries_like(m: Machine, entries: Sequence[Entry], depth: int) -> list[Entry]:
    """A dict with constant keys is a record. Any other container is one gap."""
    fields: dict[object, list[Value]] = {}
    for each in entries:
        if not isinstance(each.key, Const):
            return [contents.gap(m, contents.values_in(entries))]
        fields.setdefault(each.key.value, []).append(each.value)
    return [Entry(TRUE, _like(m, values, depth), Const(key)) for key, values in fields.items()]


def _form(value: Value) -> Hashable:
    if isinstance(value, Handle) and value.memory:
        return value.kind, value.memory.place, value.memory.is_pooled
    if isinstance(value, Tuple):
        return len(value.items)
    if isinstance(value, Instance):
        return Instance, value.of
    return value.kind if isinstance(value, Container) else value


def _options(value: Value) -> list[Value]:
    return [each for _, each in value.options] if isinstance(value, Choice) else [value]
