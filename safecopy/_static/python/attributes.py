"""Attributes and items: reading them, and storing to them."""

from __future__ import annotations

from ..._tracking import Mode
from ..accesses import arrays, extents, unknown_code
from ..containers import stand_ins
from ..libraries import described_copies, dispatch, typed_api
from ..libraries.steps import Call
from ..state.conditions import FALSE
from ..state.frames import Node
from ..state.machine import Machine
from ..state.values import (
    NONE,
    Arguments,
    Choice,
    Class,
    Const,
    Container,
    External,
    Function,
    Handle,
    Holder,
    Imported,
    Instance,
    Member,
    Partial,
    Slice,
    Super,
    Symbol,
    Tuple,
    Value,
    inherited,
    integer,
    is_none,
    known,
)
from . import container_calls, imports, iteration, type_hints


def attribute(m: Machine, owner: Value, name: str, node: Node) -> Value:
    if isinstance(owner, Symbol):
        if owner.role:
            return _of_handle(m, owner.role, name, node)
        if owner.tentative_read:
            is_read = name in arrays.METHODS and name not in arrays.RESHAPES | arrays.VIEWS
            arrays.used_as_array(m, owner, is_read)
        found = owner.attributes.get(name)
        return m.narrow(found) if found else _unknown_attribute(m, owner, name)
    if isinstance(owner, External):
        return dispatch.external(f"{owner.name}.{name}")
    if isinstance(owner, Handle):
        return _of_handle(m, owner, name, node)
    if isinstance(owner, Instance):
        if found := owner.attributes.get(name):
            return m.narrow(found)
        return _of_class(m, owner.of.mro, owner, name, node)
    if isinstance(owner, Class):
        return _of_class(m, owner.mro, owner, name, node)
    if isinstance(owner, Super) and isinstance(owner.receiver, Instance):
        mro = owner.receiver.of.mro
        later = mro[mro.index(owner.after) + 1 :] if owner.after in mro else []
        return _of_class(m, later, owner.receiver, name, node)
    if isinstance(owner, Imported):
        if owner.name:
            return attribute(m, imports.settle(m, owner), name, node)
        return imports.member(m, owner, name)
    if isinstance(owner, Choice):
        return m.each(owner, lambda each: _of_option(m, each, name, node))
    if isinstance(owner, Member) and owner.of and name in owner.of.attributes:
        found = _of_class(m, owner.of.mro, owner.of, name, node)
        if isinstance(found, Function) and "staticmethod" not in found.marks:
            bound = Partial(found, Arguments([owner]))
            return m.call(bound, Arguments([]), node) if "property" in found.marks else bound
        return found
    if isinstance(owner, Const) and isinstance(owner.value, str) and name == "format":
        return External("builtins.format")
    return _child(m, owner, name)


def method(owner: Value, name: str) -> Value | None:
    """A special method of one of the project's classes."""
    found = _inherited_by(owner, name)
    return found and Partial(found, Arguments([owner]))


def _inherited_by(owner: Value, name: str) -> Value | None:
    return inherited(owner.of.mro, name) if isinstance(owner, Instance) else None


def _of_option(m: Machine, owner: Value, name: str, node: Node) -> Value:
    if is_none(owner):
        m.path = FALSE  # it raises, if the path is possible at all
        return NONE
    return attribute(m, owner, name, node)


def _of_handle(m: Machine, handle: Handle, name: str, node: Node) -> Value:
    full = f"{handle.kind}.{name}"
    if full in dispatch.CALLS:
        return Partial(External(full), Arguments([handle]))
    if handle.kind in (arrays.ARRAY, *arrays.HOST_BUFFERS) and name in arrays.METHODS:
        return Partial(External(f"{arrays.ARRAY}.{name}"), Arguments([handle]))
    if step := dispatch.PROPERTIES.get(full):
        return step(Call(m, node, False, {"self": handle}, [], NONE)) or NONE
    return _child(m, handle, name)


def _of_class(
    m: Machine, mro: list[Class], owner: Instance | Class, name: str, node: Node
) -> Value:
    found = inherited(mro, name)
    if found is None:
        return _unknown_attribute(m, owner, name)
    if not isinstance(found, Function):
        return imports.settle(m, found)
    if "classmethod" in found.marks:
        return Partial(found, Arguments([owner.of if isinstance(owner, Instance) else owner]))
    if "staticmethod" in found.marks or isinstance(owner, Class):
        return found
    if "property" not in found.marks:
        return Partial(found, Arguments([owner]))
    value = m.call(found, Arguments([owner]), node)
    if "cached" in found.marks:
        m.store(owner, name, value)
    return value


def _child(m: Machine, owner: Value, name: str) -> Symbol:
    child = m.facts.derived(m.facts.key(owner), name)
    child.name, child.parent = name, owner
    return child


def _unknown_attribute(m: Machine, owner: Holder, name: str) -> Value:
    child = _child(m, owner, name)
    child.is_given = isinstance(owner, Symbol | Instance) and owner.is_given
    value = owner.attributes[name] = type_hints.attribute(m, owner, child)
    return value


def set_attribute(m: Machine, owner: Value, name: str, value: Value, node: Node) -> None:
    if isinstance(owner, Choice):
        m.each(owner, lambda each: set_attribute(m, each, name, value, node))
        return
    if isinstance(owner, Imported):
        owner = imports.load(m, owner.path)
    if isinstance(owner, Handle) and owner.kind in described_copies.KINDS and owner.payload:
        owner = owner.payload
    m.activity += not isinstance(value, Const | Symbol)
    type_hints.apply_to_attribute(m, owner, name, value)
    if setter := method(owner, f"{name}.setter"):
        m.call(setter, Arguments([value]), node)
    elif isinstance(owner, Holder):
        if m.path != owner.exists_when and name not in owner.attributes:
            owner.attributes[name] = _inherited_by(owner, name) or _child(m, owner, name)
        m.store(owner, name, value)
        stand_ins.is_changed(m, owner, name, value)
    else:
        unknown_code.may_wait_through(m, [value])


def item(m: Machine, owner: Value, key: Value, node: Node) -> Value:
    owner = known(owner)
    if isinstance(owner, Choice):
        return m.each(owner, lambda each: item(m, each, key, node))
    if isinstance(owner, Handle) and owner.memory:
        return arrays.index(m, owner, known(key), node)
    if isinstance(items := iteration.as_tuple(owner), Tuple | Container):
        return container_calls.item(m, items, key, node)
    if isinstance(owner, External) and owner.name in dispatch.NAMES:
        # A generic class. Only a kernel's types matter, and its row takes them as an argument.
        is_kernel = owner.name == typed_api.KERNEL
        return Partial(owner, Arguments([], {"signature": key})) if is_kernel else owner
    if isinstance(owner, External) and owner.name.endswith("Queue"):
        return owner
    if getter := method(owner, "__getitem__"):
        return m.call(getter, Arguments([key]), node)
    arrays.used_as_array(m, owner, is_read=integer(key) is not None)
    arrays.access(m, key, Mode.READ, node)
    return iteration.taken_from(m, owner, key)


def set_item(m: Machine, owner: Value, key: Value, value: Value, node: Node) -> None:
    owner = known(owner)
    keys = key.items if isinstance(key, Tuple) else [key]
    if isinstance(owner, Choice):
        m.each(owner, lambda each: set_item(m, each, key, value, node))
    elif isinstance(owner, Handle) and owner.is_on_the_host:
        arrays.access(m, extents.part_of(m, owner, key), Mode.WRITE, node)
        arrays.access(m, Tuple([value, key]), Mode.READ, node, deep=True)
    elif isinstance(owner, Handle):
        unknown_code.may_wait_for_all(m)  # a GPUArray makes a blocking copy
    elif setter := method(owner, "__setitem__"):
        m.call(setter, Arguments([key, value]), node)
    elif isinstance(owner, Container):
        container_calls.set_item(m, owner, key, value, node)
    elif any(isinstance(each, Slice) for each in keys):
        arrays.used_as_array(m, owner)
        arrays.access(m, value, Mode.READ, node)
    elif isinstance(owner, Symbol):
        arrays.used_as_array(m, owner)
        container_calls.change_unknown(m, owner, "add", [value])
    else:
        unknown_code.may_wait_through(m, [value])
