"""A container's entries.

Each entry has the condition under which it is there, so a list that is filled under an `if` in a
loop is known exactly. A *gap* is an entry that stands for any number of items that were not
followed, such as those that a loop's later passes add.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..state.conditions import FALSE, MAX_UNNAMED, TRUE, Condition
from ..state.frames import JumpKind
from ..state.machine import Machine
from ..state.values import (
    CONTENTS,
    Const,
    Container,
    Contents,
    Entry,
    External,
    Instance,
    Symbol,
    Tuple,
    Value,
    has_resources,
)

# Past any of these, a container's entries become one gap.
MAX_ENTRIES = 64
MAX_UNCERTAIN = 8  # entries that are there on only some of the current paths
MAX_TESTS = 40  # in such an entry's condition, unless the container has buffers or streams


def make(m: Machine, kind: type, entries: Iterable[Entry] = ()) -> Container:
    """A new `list`, `dict` or `set`."""
    box = Container(m.facts.symbol().term)
    box.kind, box.exists_when, box.entry, box.made_in_pass = kind, m.path, m.entry, m.passes
    box.attributes[CONTENTS] = _bounded(m, tuple(entries))
    return box


def gap(m: Machine, samples: Sequence[Value], when: Condition = TRUE) -> Entry:
    """Items that the program determines, but the analysis has not followed."""
    count = m.facts.length(m.facts.symbol())
    count.is_lost = True
    kept = list(dict.fromkeys(samples))
    if len(kept) > MAX_ENTRIES:
        others = [each for each in kept if not _is_data(each)]
        kept = others if len(others) == len(kept) else [*others, m.facts.symbol()]
    return Entry(when, Tuple(kept), count=count)


def _is_data(value: Value) -> bool:
    """Is it a value through which no wait can be reached?"""
    if isinstance(value, Tuple):
        return all(isinstance(each, Const) for each in value.items)
    if isinstance(value, Container):
        return all(isinstance(each.value, Const) for each in value.entries)
    return isinstance(value, Const) or (type(value) is Symbol and not (value.holds or value.role))


def values_in(entries: Iterable[Entry]) -> list[Value]:
    """The values of these entries, with a gap's samples in place of the gap."""
    return [value for each in entries for value in each.samples]


def current(m: Machine, box: Container) -> Sequence[Entry]:
    """The entries that may be there on the current path. A certain one's `when` is TRUE."""
    entries, uncertain = [], 0
    is_data: bool | None = None  # it takes long to find out, and is rarely needed
    for each in box.entries:
        if each.when == TRUE:
            entries.append(each)
        elif (when := m.logic.given(each.when, m.path)) != FALSE:
            size = m.logic.size(when)
            if size > MAX_UNNAMED and is_data is None:
                is_data = not has_resources(box)
            entries.append(replace(each, when=m.logic.named(when) if is_data else when))
            uncertain += (when != TRUE) + MAX_UNCERTAIN * bool(is_data and size > MAX_TESTS)
    if uncertain > MAX_UNCERTAIN:
        forget_on_all_paths(m, box)
        return box.entries
    return entries


def certain(m: Machine, value: Value) -> Sequence[Entry] | None:
    """A container's entries, if they are the same on all of the current paths, with no gap."""
    if not isinstance(value, Container):
        return None
    entries = current(m, value)
    return None if any(each.when != TRUE or each.count for each in entries) else entries


def extend(m: Machine, box: Container, added: Iterable[Entry]) -> None:
    """Add entries at the end, on the current path."""
    new = _here(m, box, added)
    _store(m, box, (*box.entries, *new), len(new))


def rewrite(m: Machine, box: Container, entries: Iterable[Entry]) -> None:
    """Replace all of the entries, on the current path."""
    elsewhere = _restricted(m, box.entries, -_path_for(m, box))
    _store(m, box, (*elsewhere, *_here(m, box, entries)))


def overwrite(m: Machine, box: Container, places: dict[int, Condition], value: Value) -> None:
    """Put `value` in the entries of these identities, each under its condition."""

    def changed(entry: Entry) -> Entry:
        if entry.identity not in places:
            return entry
        here = m.both(_path_for(m, box), places[entry.identity])
        if not m.overlap(m.both(entry.when, box.exists_when), -here):
            return replace(entry, value=value)
        return replace(entry, value=m.choose([(here, value), (-here, entry.value)]))

    _store(m, box, tuple(map(changed, box.entries)))


def put_back(m: Machine, box: Container, entry: Entry, value: Value) -> None:
    """Give an entry a value on the current path, whether or not it was there."""
    here = _path_for(m, box)
    either = m.choose([(here, value), (m.both(-here, entry.when), entry.value)])
    changed = replace(entry, when=m.either(here, entry.when), value=either)
    entries = tuple(changed if each is entry else each for each in box.entries)
    _store(m, box, entries)


def remove(m: Machine, box: Container, places: dict[int, Condition]) -> None:
    """Take out the entries of these identities, each under its condition."""
    here = _path_for(m, box)
    left = (
        replace(each, when=m.both(each.when, -m.both(here, places.get(each.identity, FALSE))))
        for each in box.entries
    )
    _store(m, box, tuple(each for each in left if each.when != FALSE))


def forget(m: Machine, box: Container, added: Sequence[Value] = ()) -> None:
    """The container changes in a way that is not followed."""
    rewrite(m, box, [gap(m, [*values_in(box.entries), *added])])


def forget_on_all_paths(m: Machine, box: Container) -> None:
    m.overwrite(box, CONTENTS, Contents((gap(m, values_in(box.entries)),)))


def awaits_changes(box: Container) -> bool:
    """Is it empty, or does it have a placeholder such as None, False or 0?"""
    values = [each.value for each in box.entries]
    return not values or any(isinstance(each, Const) and not each.value for each in values)


def may_be_filled(m: Machine, value: Value) -> None:
    """Code that is not followed has this container, or an object with containers."""
    for each in value.attributes.values() if isinstance(value, Instance) else [value]:
        if isinstance(each, Container) and awaits_changes(each) and not has_resources(each):
            forget(m, each)


def note_change(m: Machine, box: Container, added: int | None) -> None:
    before = m.changed_containers.get(box, 0)
    m.changed_containers[box] = None if before is None or added is None else before + added


def is_missing(m: Machine, when: Condition, error: str) -> None:
    """On these paths the program asks for an item that is not there, which raises `error`."""
    if m.handlers:
        others = m.split(when)
        m.jump(JumpKind.RAISE, External(f"builtins.{error}"))
        m.path = others
    else:
        m.rule_out(when)


def _path_for(m: Machine, box: Container) -> Condition:
    return m.logic.given(m.path, box.exists_when)


def _restricted(m: Machine, entries: Iterable[Entry], to: Condition) -> list[Entry]:
    narrowed = (replace(each, when=m.both(each.when, to)) for each in entries)
    return [each for each in narrowed if each.when != FALSE]


def _here(m: Machine, box: Container, entries: Iterable[Entry]) -> list[Entry]:
    fresh = (Entry(each.when, each.value, each.key, each.count) for each in entries)
    return _restricted(m, fresh, _path_for(m, box))


def _bounded(m: Machine, entries: tuple[Entry, ...]) -> Contents:
    return Contents(entries if len(entries) <= MAX_ENTRIES else (gap(m, values_in(entries)),))


def _store(
    m: Machine, box: Container, entries: tuple[Entry, ...], added: int | None = None
) -> None:
    note_change(m, box, added)
    m.overwrite(box, CONTENTS, _bounded(m, entries))
