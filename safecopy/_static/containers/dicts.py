"""Items by key, in a dict or a set. A set's items are both its keys and its values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..state.conditions import FALSE, TRUE, Condition
from ..state.machine import Machine
from ..state.paths import MAX_OPTIONS
from ..state.values import (
    Choice,
    Class,
    Const,
    Container,
    Entry,
    External,
    Function,
    Handle,
    Instance,
    Symbol,
    Tuple,
    Value,
    has_resources,
    known,
)
from . import contents, stand_ins


@dataclass
class Lookup:
    """What a key leads to. The conditions exclude each other."""

    entries: list[tuple[Condition, Entry]]
    undecided: Condition  # it may be equal to an unknown key, or be in a gap
    missing: Condition


def look_up(m: Machine, entries: Sequence[Entry], key: Value) -> Lookup:
    """`key` is not a choice."""
    wanted = m.facts.key(key)
    matches, present, possible = [], FALSE, FALSE
    for entry in entries:
        if entry.key and m.facts.key(entry.key) == wanted:
            matches.append((entry.when, entry))
            present = m.either(present, entry.when)
        elif not (entry.key and _must_differ(entry.key, key)):
            possible = m.either(possible, entry.when)
    return Lookup(matches, m.both(-present, possible), m.both(-present, -possible))


def contains(m: Machine, entries: Sequence[Entry], key: Value) -> Value:
    found = look_up(m, entries, key)
    answer = m.facts.derived("in", m.facts.key(key), *(each.identity for each in entries))
    answer.is_lost = True
    options = [(when, Const(True)) for when, _ in found.entries]
    return m.choose([*options, (found.undecided, answer), (found.missing, Const(False))])


def item(m: Machine, box: Container, key: Value, default: Value | None = None) -> Value:
    """`box[key]`, or with a default `box.get(key, default)`."""
    entries = contents.current(m, box)
    found = look_up(m, entries, key)
    options = [(when, m.narrow(entry.value)) for when, entry in found.entries]
    if (undecided := found.undecided) != FALSE:
        for entry in entries if default is None and len(entries) < MAX_OPTIONS else ():
            if entry.key and _may_be_matched(entry.key, key, entry.value):
                is_it = m.both(entry.when, m.facts.equal(entry.key, key))
                options.append((m.both(undecided, is_it), entry.value))
                undecided = m.both(undecided, -is_it)
        samples = [*contents.values_in(entries), *filter(None, [default])]
        identity = box, m.facts.key(key), default is None
        options.append((undecided, stand_ins.item(m, samples, identity)))
    if default:
        options.append((found.missing, default))
    elif found.missing != FALSE:
        contents.is_missing(m, found.missing, "KeyError")
    return m.narrow(m.choose(options)) if options else stand_ins.item(m, [])


def _may_be_matched(stored: Value, wanted: Value, value: Value) -> bool:
    """Is it safe to follow the case that these two keys are equal?

    An unknown stored key equals at most one other key, so two keys never lead to one buffer. But
    two spellings of one key may lead to different items, and a wait would then be missed.
    """
    if isinstance(value, Function | Class):
        return isinstance(stored, Const)
    return isinstance(stored, Symbol) and _is_only_buffers(value)


def _is_only_buffers(value: Value) -> bool:
    parts = [value]
    if isinstance(value, Instance):
        parts = list(value.attributes.values())
    elif isinstance(value, Tuple):
        parts = list(value.items)
    elif isinstance(value, Container):
        parts = contents.values_in(value.entries)
    resources = [known(each) for each in parts if has_resources(each)]
    return bool(resources) and all(isinstance(each, Handle) and each.memory for each in resources)


def set_item(m: Machine, box: Container, key: Value, value: Value) -> None:
    """Unknown keys are taken to differ from each other, but one may be any of the constant keys."""
    entries = contents.current(m, box)
    found = look_up(m, entries, key)
    if (
        isinstance(key, Symbol)
        and not found.entries
        and any(isinstance(e.key, Const) for e in entries)
    ):
        contents.forget(m, box)
    wanted = m.facts.key(key)
    same = [each for each in box.entries if each.key and m.facts.key(each.key) == wanted]
    if len(same) == 1:
        contents.put_back(m, box, same[0], value)
        return
    if found.entries:
        contents.overwrite(m, box, {each.identity: TRUE for _, each in found.entries}, value)
    if (absent := m.either(found.undecided, found.missing)) != FALSE:
        contents.extend(m, box, [Entry(absent, value, key)])


def pop(m: Machine, box: Container, key: Value, default: Value | None = None) -> Value:
    value = item(m, box, key, default)
    found = look_up(m, contents.current(m, box), key)
    contents.remove(m, box, {each.identity: TRUE for _, each in found.entries})
    if found.undecided != FALSE:
        others = m.split(found.undecided)
        contents.forget(m, box)
        m.rejoin(others)
    return value


def update(m: Machine, box: Container, entries: Sequence[Entry]) -> None:
    for entry in entries:
        others = m.split(entry.when)
        if entry.key:
            m.each(entry.key, lambda key, value=entry.value: set_item(m, box, key, value))  # type: ignore[misc]
        elif box.entries:
            contents.forget(m, box, entry.samples)
        else:
            contents.extend(m, box, [entry])
        m.rejoin(others)


def _must_differ(a: Value, b: Value) -> bool:
    """Of keys that are not plainly equal. `np.float32` is taken to differ from `np.int8`."""
    if isinstance(a, Tuple) and isinstance(b, Tuple):
        pairs = zip(a.items, b.items, strict=False)
        return all(_must_differ(*each) for each in pairs)
    is_unknown = isinstance(a, Symbol | Choice) or isinstance(b, Symbol | Choice)
    return not is_unknown and isinstance(a, External) is isinstance(b, External)
