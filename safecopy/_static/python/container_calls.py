"""What a program does with a container: indexing, methods, operators and conversions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..accesses import unknown_code
from ..containers import contents, dicts, lists, stand_ins
from ..state.conditions import FALSE, TRUE, Condition
from ..state.facts import FILLED
from ..state.frames import Node
from ..state.machine import Machine
from ..state.values import (
    NONE,
    Arguments,
    Choice,
    Const,
    Container,
    Contents,
    Entry,
    Slice,
    Symbol,
    Truth,
    Tuple,
    Value,
    has_resources,
    integer,
    is_none,
)
from . import iteration

ADDING = set("append appendleft add insert put put_nowait setdefault".split())
CHANGING = ADDING | set("extend update pop popleft popitem remove discard clear sort".split())
_ASKING = set("count index issubset issuperset isdisjoint".split())


def item(m: Machine, owner: Container | Tuple, key: Value, node: Node) -> Value:
    if isinstance(key, Choice):
        return m.each(key, lambda each: item(m, owner, each, node))
    _note_key(m, owner, key, node)
    if isinstance(owner, Container) and owner.kind is not list:
        if owner.factory:
            _add_default(m, owner, owner.factory, key, node)
        return dicts.item(m, owner, key)
    entries = iteration.entries_of(m, owner, node)
    if not isinstance(key, Slice):
        return lists.item(m, entries, key)
    part = _sliced(m, entries, key)
    is_certain = all(each.when == TRUE and not each.count for each in part)
    if isinstance(owner, Tuple) and is_certain:
        return Tuple([each.value for each in part])
    return contents.make(m, list, part)


def _add_default(m: Machine, box: Container, factory: Value, key: Value, node: Node) -> None:
    others = m.split(dicts.look_up(m, contents.current(m, box), key).missing)
    if m.path != FALSE:
        set_item(m, box, key, m.call(factory, Arguments([]), node), node)
    m.rejoin(others)


def _note_key(m: Machine, owner: Container | Tuple, key: Value, node: Node) -> None:
    """A loop that takes different items in different passes needs more passes than others."""
    is_literal = isinstance(getattr(node, "slice", None), ast.Constant | ast.UnaryOp)
    if m.loops and isinstance(key, Const) and not is_literal and has_resources(owner):
        m.rotations += key.counts or integer(key) is not None
        if key.counts:
            m.facts.counter_tests += 1
            m.indexed.setdefault(owner, set()).add(key.value)
    elif isinstance(key, Const) and (isinstance(owner, Tuple) or m.in_flight.live):
        m.facts.counter_tests += key.counts


def _sliced(m: Machine, entries: Sequence[Entry], key: Slice) -> Sequence[Entry]:
    bounds = [None if is_none(each) else integer(each) for each in key.bounds]
    is_known = all(is_none(each) or integer(each) is not None for each in key.bounds)
    is_certain = all(each.when == TRUE and not each.count for each in entries)
    if is_known and bounds[2] != 0 and (is_certain or bounds in ([None] * 3, [None, None, -1])):
        return entries[slice(*bounds)]
    start, stop, step = bounds
    if is_known and step is None and min(start or 0, stop or 0) >= 0:
        return lists.between(m, entries, start or 0, stop)
    # The same slice of the same items gives the same stand-ins.
    same = "slice", m.entry, key.value, *(each.identity for each in entries)
    rest = m.results.setdefault(same, Contents((contents.gap(m, contents.values_in(entries)),)))
    assert isinstance(rest, Contents)
    return rest.entries


def set_item(m: Machine, box: Container, key: Value, value: Value, node: Node) -> None:
    _changes(m, box, [value])
    setter = lists.set_item if box.kind is list else dicts.set_item

    def store(one: Value) -> None:
        _note_key(m, box, one, node)
        setter(m, box, one, value)

    m.each(key, store)


def pop(m: Machine, box: Container, key: Value, default: Value | None = None) -> Value:
    _changes(m, box, [])
    if box.kind is list:
        return m.each(key, lambda each: lists.pop(m, box, each))
    return m.each(key, lambda each: dicts.pop(m, box, each, default))


def contains(m: Machine, collection: Value, value: Value) -> Condition:
    """The test `value in collection`."""
    if isinstance(collection, Container) and collection.kind is not list:
        entries = contents.current(m, collection)
        answer = m.each(value, lambda each: dicts.contains(m, entries, each))
        unknown_code.note_test(m, answer)
        return m.facts.truth(answer)
    items = iteration.certain_items(m, collection)
    if items is None or len(items) > iteration.MAX_LISTED:
        unknown_code.note_test(m, iteration.taken_from(m, collection))
        return m.facts.truth(m.facts.derived("in", m.facts.key(value), m.facts.key(collection)))
    condition = FALSE
    for each in items:
        condition = m.either(condition, m.facts.equal(value, each))
    return condition


def combine(m: Machine, operator: ast.operator, a: Value, b: Value, node: Node) -> Value | None:
    """`+`, `*` and `|`, if an operand is a container or a tuple."""
    if isinstance(a, Container) and isinstance(node, ast.AugAssign):
        name = {ast.Add: "extend", ast.BitOr: "update"}.get(type(operator), "")
        call_method(m, a, name, Arguments([b]), node)
        return a
    if isinstance(operator, ast.Mult) and isinstance(b, Container | Tuple):
        a, b = b, a
    if not isinstance(a, Container | Tuple):
        return None
    if isinstance(a, Container) and a.kind is not list:
        made = contents.make(m, a.kind, contents.current(m, a))
        call_method(m, made, "update" if type(operator) is ast.BitOr else "", Arguments([b]), node)
        return made
    entries = list(iteration.entries_of(m, a, node))
    if isinstance(operator, ast.Add) and isinstance(b, Container | Tuple):
        entries += iteration.entries_of(m, b, node)
    elif isinstance(operator, ast.Mult) and not has_resources(b):
        entries = _repeated(m, entries, b)
    else:
        return None
    made = contents.make(m, list)
    contents.extend(m, made, entries)
    items = iteration.certain_items(m, made) if isinstance(a, Tuple) else None
    return made if items is None else Tuple(items)


def _repeated(m: Machine, entries: list[Entry], times: Value) -> list[Entry]:
    """As for a loop of unknown length, the first two repeats are followed."""
    if (count := integer(times)) is not None:
        return entries * min(count, contents.MAX_ENTRIES + 1)
    has = [m.facts.less(Const(index), times) for index in range(3)]
    first = [replace(each, when=m.both(each.when, when)) for when in has[:2] for each in entries]
    return [*first, contents.gap(m, contents.values_in(entries), has[2])]


def convert(m: Machine, kind: type, arguments: Arguments, node: Node) -> Container:
    """A call of `list`, `dict` or `set`."""
    made = contents.make(m, kind)
    call_method(m, made, "extend" if kind is list else "update", arguments, node)
    return made


def call_method(m: Machine, box: Container, name: str, arguments: Arguments, node: Node) -> Value:
    given = arguments.values()
    if name in _ASKING:
        return iteration.taken_from(m, box, Tuple([Const(name), *given]))
    if name == "copy":
        return contents.make(m, box.kind, contents.current(m, box))
    method = (
        (_list_method if box.kind is list else _dict_method) if not arguments.unpacked else None
    )
    if method and (result := method(m, box, name, arguments, node)):
        return result
    _changes(m, box, given)
    if name == "clear":
        contents.rewrite(m, box, [])
    else:
        contents.forget(m, box, () if name in ("sort", "remove", "discard") else given)
    return stand_ins.item(m, [box, *given])


def _list_method(
    m: Machine, box: Container, name: str, arguments: Arguments, node: Node
) -> Value | None:
    given = arguments.positional
    if name in ("pop", "popleft"):
        return pop(m, box, given[0] if given else Const(-1 if name == "pop" else 0))
    if name == "append" and given:
        contents.extend(m, box, [Entry(TRUE, given[0])])
    elif name == "extend":
        for each in given:
            m.each(each, lambda one: contents.extend(m, box, iteration.entries_of(m, one, node)))
    elif given and (name == "appendleft" or (name == "insert" and integer(given[0]) == 0)):
        contents.rewrite(m, box, [Entry(TRUE, given[-1]), *contents.current(m, box)])
    elif name == "reverse":
        contents.rewrite(m, box, contents.current(m, box)[::-1])
    elif name == "rotate" and (entries := contents.certain(m, box)):
        if (steps := integer(given[0]) if given else 1) is None:
            return None
        cut = -steps % len(entries)
        contents.rewrite(m, box, [*entries[cut:], *entries[:cut]])
    else:
        return None
    _changes(m, box, given, is_rotation=name not in ("append", "extend"))
    return NONE


def _dict_method(
    m: Machine, box: Container, name: str, arguments: Arguments, node: Node
) -> Value | None:
    given = arguments.positional
    default = given[1] if len(given) > 1 else None
    if name in _VIEWS:
        return contents.make(m, list, [_VIEWS[name](m, each) for each in contents.current(m, box)])
    if name == "update":
        _changes(m, box, arguments.values())
        for each in given:
            m.each(each, lambda one: dicts.update(m, box, _keyed(m, box.kind, one, node)))
        dicts.update(m, box, [Entry(TRUE, v, Const(k)) for k, v in arguments.keywords.items()])
        return NONE
    if not given:
        return None
    if name == "get":
        return m.each(given[0], lambda each: dicts.item(m, box, each, default or NONE))
    if name in ("pop", "remove", "discard"):
        return pop(m, box, given[0], NONE if name == "discard" else default)
    if name not in ("add", "setdefault"):
        return None
    value = given[0]
    if name == "setdefault":
        value = m.each(given[0], lambda each: dicts.item(m, box, each, default or NONE))
    set_item(m, box, given[0], value, node)
    return value


def _keyed(m: Machine, kind: type, source: Value, node: Node) -> Sequence[Entry]:
    """The entries that a dict or a set takes from `source`."""
    if isinstance(source, Container) and source.kind is kind:
        return contents.current(m, source)

    def keyed(entry: Entry) -> Entry:
        if entry.count:
            return entry
        if kind is set:
            return replace(entry, key=entry.value)
        key, value = iteration.unpack(m, entry.value, 2, node)
        return replace(entry, key=key, value=value)

    return [keyed(each) for each in iteration.entries_of(m, source, node)]


def _pair(m: Machine, entry: Entry) -> Entry:
    if entry.key:
        return Entry(entry.when, Tuple([entry.key, entry.value]))
    pairs = [Tuple([m.facts.symbol(), each]) for each in entry.samples]
    return Entry(entry.when, Tuple(pairs), count=entry.count)


_VIEWS: dict[str, Callable[[Machine, Entry], Entry]] = {
    "keys": lambda m, entry: iteration.key_of(entry),
    "values": lambda m, entry: replace(entry, key=None),
    "items": _pair,
}


def _changes(m: Machine, box: Container, added: Sequence[Value], is_rotation: bool = True) -> None:
    """Tell the enclosing loops and calls that the change matters."""
    m.changes += 1
    if any(map(has_resources, (box, *added))):
        m.activity += 1
        m.stored_resources += 1
        m.rotations += is_rotation and box.kind is list
    for original in box.may_be:
        if isinstance(original, Container):
            contents.forget(m, original, added)


def change_unknown(m: Machine, box: Symbol, method: str, added: Sequence[Value]) -> None:
    """A change to a container of unknown origin. Whoever else has it may wait for what is added."""
    unknown_code.may_wait_through(m, added)
    unknown_code.keep(box, added)
    box.attributes.setdefault(FILLED, Truth(m.facts.truth(box)))
    filled = TRUE if method in ADDING else FALSE if method == "clear" else m.logic.fresh()
    m.store(box, FILLED, Truth(filled))
    for original in box.may_be:
        if isinstance(original, Container):
            contents.forget(m, original, added)


def may_change(m: Machine, given: Sequence[Value]) -> None:
    """A call that is not followed may change the containers that it is given."""
    for each in given:
        contents.may_be_filled(m, each)
        if isinstance(each, Container):
            contents.forget(m, each, [other for other in given if other is not each])
