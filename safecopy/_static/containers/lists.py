"""Items by position, in a list, a deque or a tuple."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from ..state.conditions import FALSE, TRUE, Condition
from ..state.machine import Machine
from ..state.paths import MAX_OPTIONS
from ..state.values import Const, Container, Entry, Symbol, Value, integer
from . import contents, stand_ins


@dataclass
class Position:
    """What is at one index. The conditions exclude each other."""

    entries: list[tuple[Condition, Entry]]
    gaps: list[tuple[Condition, Entry]]  # the index is in this gap, or beyond it
    missing: Condition


def locate(m: Machine, entries: Sequence[Entry], index: int) -> Position:
    if index < 0:
        entries, index = entries[::-1], -index - 1
    found = Position([], [], FALSE)
    passed = {0: TRUE}  # the paths on which so many items come before the next entry
    for entry in entries:
        after: dict[int, Condition] = {}
        for count, when in passed.items():
            present, absent = m.both(when, entry.when), m.both(when, -entry.when)
            if present != FALSE:
                if entry.count or count == index:
                    (found.gaps if entry.count else found.entries).append((present, entry))
                else:
                    after[count + 1] = m.either(after.get(count + 1, FALSE), present)
            if absent != FALSE:
                after[count] = m.either(after.get(count, FALSE), absent)
        passed = after
    for when in passed.values():
        found.missing = m.either(found.missing, when)
    return found


def between(m: Machine, entries: Sequence[Entry], start: int, stop: int | None) -> list[Entry]:
    """The entries of `[start:stop]`."""
    last = len(entries) if stop is None else min(stop, len(entries))
    kept = dict.fromkeys((each.identity for each in entries), FALSE)
    for index in range(start, last):
        for when, entry in locate(m, entries, index).entries:
            kept[entry.identity] = m.either(kept[entry.identity], when)
    part = [replace(each, when=kept[each.identity]) for each in entries]
    for when, _ in locate(m, entries, len(entries) if stop is None else max(stop - 1, 0)).gaps:
        part.append(contents.gap(m, contents.values_in(entries), when))
    return [each for each in part if each.when != FALSE]


def length(m: Machine, entries: Sequence[Entry]) -> Value:
    sizes: dict[tuple[int, tuple[Value, ...]], Condition] = {(0, ()): TRUE}  # items, and gaps
    for entry in entries:
        after: dict[tuple[int, tuple[Value, ...]], Condition] = {}
        for (count, gaps), when in sizes.items():
            longer = (count, (*gaps, entry.count)) if entry.count else (count + 1, gaps)
            for size, condition in ((longer, entry.when), ((count, gaps), -entry.when)):
                if (both := m.both(when, condition)) != FALSE:
                    after[size] = m.either(after.get(size, FALSE), both)
        sizes = after
        if len(sizes) > MAX_OPTIONS:
            return _unknown_length(m, *(each.identity for each in entries))

    def total(count: int, gaps: tuple[Value, ...]) -> Value:
        if not gaps:
            return Const(count)
        rest = gaps[0] if len(gaps) == 1 else _unknown_length(m, *gaps)
        return m.facts.compute(ast.Add, rest, Const(count))

    return m.choose((when, total(*size)) for size, when in sizes.items())


def _unknown_length(m: Machine, *key: Hashable) -> Symbol:
    count = m.facts.length(m.facts.derived("items", *key))
    count.is_lost = True
    return count


def item(m: Machine, entries: Sequence[Entry], index: Value, may_be_missing: bool = True) -> Value:
    """`index` is not a choice."""
    at = _followed_index(m, index)
    if at is None:
        identity = m.facts.identity(index)
        places = identity is not None and (identity, *(each.identity for each in entries))
        return stand_ins.item(m, contents.values_in(entries), places or None)
    found = locate(m, entries, at)
    options = [(when, m.narrow(entry.value)) for when, entry in found.entries]
    for when, entry in found.gaps:
        position = entries.index(entry)
        samples = contents.values_in(entries[position:] if at >= 0 else entries[: position + 1])
        options.append((when, stand_ins.item(m, samples, (entry.identity, at))))
    if may_be_missing and found.missing != FALSE:
        contents.is_missing(m, found.missing, "IndexError")
    return m.narrow(m.choose(options)) if options else stand_ins.item(m, [])


def _followed_index(m: Machine, index: Value) -> int | None:
    """Remainders of two unknown numbers may or may not be equal, so only one is followed."""
    if isinstance(index, Const) and index.remainder_of is not None:
        if m.ring_index is None:
            m.ring_index = index.remainder_of
        if m.ring_index != index.remainder_of:
            return None
    return integer(index)


def set_item(m: Machine, box: Container, index: Value, value: Value) -> None:
    if (places := _places(m, box, index)) is None:
        contents.forget(m, box, [value])
    else:
        contents.overwrite(m, box, places, value)


def pop(m: Machine, box: Container, index: Value) -> Value:
    value = item(m, contents.current(m, box), index)
    if (places := _places(m, box, index)) is None:
        contents.forget(m, box)
    else:
        contents.remove(m, box, places)
    return value


def skip_passes(m: Machine, box: Container, passes: int, skipped: Value | None) -> None:
    """A loop has changed the container in its first `passes`, and the next are not interpreted."""
    added = m.changed_containers[box]
    if added is None:
        contents.forget(m, box)
        return
    # The later items are like the first as these are now, whatever is done to these afterwards.
    rest = contents.gap(m, [stand_ins.item(m, contents.values_in(box.entries))])
    is_regular = added == passes and all(
        not each.count and not m.overlap(m.path, -each.when) for each in box.entries[-passes:]
    )
    contents.extend(m, box, [replace(rest, count=skipped) if skipped and is_regular else rest])


def _places(m: Machine, box: Container, index: Value) -> dict[int, Condition] | None:
    """The entries that may be at `index`. Where it is in a gap, the list is forgotten."""
    if (at := _followed_index(m, index)) is None:
        return None
    found, in_a_gap = locate(m, contents.current(m, box), at), FALSE
    for when, _ in found.gaps:
        in_a_gap = m.either(in_a_gap, when)
    if not found.entries:
        return None
    if in_a_gap != FALSE:
        others = m.split(in_a_gap)
        contents.forget(m, box)
        m.rejoin(others)
    return {entry.identity: when for when, entry in found.entries}
