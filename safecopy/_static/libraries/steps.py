"""The vocabulary of the tables in this package.

A row of a table is a call's parameters and its steps. A step names the arguments that it acts on.
The call's result is that of the last step that gives one.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ..._tracking import MemorySpace, Mode
from ..accesses import arrays, checks, unknown_code
from ..accesses.messages import HOST
from ..state.frames import Node
from ..state.in_flight import DEFAULT, UNKNOWN
from ..state.machine import Machine
from ..state.resources import Memory, Waitable
from ..state.values import NONE, Handle, Symbol, Truth, Value, is_none, known


@dataclass
class Call:
    m: Machine
    node: Node
    is_typed: bool
    given: dict[str, Value]
    rest: list[Value]  # the positional arguments beyond the named ones
    absent: Value  # what a missing argument is: None, unless `*` or `**` may have given it
    result: Value | None = None

    def __getitem__(self, name: str) -> Value:
        if name == "result" and self.result:
            return self.result
        return known(self.given.get(name, self.absent))

    def waitable(self, name: str, kind: str = "Stream") -> Waitable:
        """A stream or an event. What the caller supplies is taken to be a `kind` of its own."""
        value = self[name]
        if is_none(value):
            return DEFAULT
        if isinstance(value, Symbol) and value.is_given and kind:
            library = "safecopy" if self.is_typed else "pycuda.driver"
            waitable = Waitable(is_stream=kind == "Stream", is_blocking=kind == "Stream")
            value.role = Handle(f"{library}.{kind}", waitable=waitable)
            return waitable
        return value.waitable or UNKNOWN if isinstance(value, Handle) else UNKNOWN

    def buffer(
        self, name: str, kind: str = "", place: MemorySpace = MemorySpace.DEVICE
    ) -> Handle | None:
        """A buffer. What the caller supplies is taken to be a `kind`, if there is one."""
        value, source = self[name], self.m.frame.source
        arrays.used_as_array(self.m, value)
        if isinstance(value, Symbol):
            # PyCUDA takes an ordinary array too, and is done with it on return.
            may_be_pageable = kind == arrays.ARRAY and value.name not in source.page_locked
            if kind and value.is_given and not may_be_pageable:
                value.role = supplied(kind, place)
            elif isinstance(value.parent, Handle) and not value.name:
                return value.parent  # it looked like an element, and is a row
            return value.role
        return value if isinstance(value, Handle) and value.memory else None


def supplied(kind: str, place: MemorySpace) -> Handle:
    """A buffer of the caller's. It may be a pool's, which can be freed in flight."""
    may_be_pooled = kind in ("safecopy.HostBuffer", "safecopy.DeviceBuffer", "safecopy.Buffer")
    return Handle(kind, Memory(place, may_be_pooled))


Step: TypeAlias = Callable[[Call], Value | None]


@dataclass(frozen=True)
class Row:
    parameters: tuple[str, ...]  # those that can be given by position
    steps: tuple[Step, ...]


def row(parameters: str, *steps: Step) -> Row:
    return Row(tuple(parameters.split()), steps)


def rows(owners: str, members: dict[str, Row], library: str) -> dict[str, Row]:
    """The same members for each of several classes. A key may list several names."""
    return {
        ".".join(filter(None, (library, owner, name))): each
        for owner in owners.split() or [""]
        for names, each in members.items()
        for name in names.split()
    }


# Results


def gives(name: str) -> Step:
    return lambda call: call[name]


def new(kind: str, payload: str = "") -> Step:
    """An object that is no buffer, stream or event."""
    return lambda call: Handle(kind, payload=call[payload] if payload else None)


def allocates(kind: str, place: MemorySpace, *, is_pooled: bool = False) -> Callable[[Call], Value]:
    def step(call: Call) -> Value:
        memory = Memory(place, is_pooled or "allocator" in call.given)
        return Handle(kind, memory, ndim=_dimensions(call))

    return step


def _dimensions(call: Call) -> int | None:
    """An unknown extent is taken to be a length, unless the program calls it a shape."""
    if "like" in call.given:
        like = call["like"]
        return like.ndim if isinstance(like, Handle) else arrays.ANY_DIMENSIONS
    ndim = arrays.dimensions(call["shape"])
    if ndim is None and "shape" in call.given and isinstance(call.node, ast.Call):
        named = [each.value for each in call.node.keywords if each.arg == "shape"]
        for extent in [*named, *call.node.args][:1]:
            extent = getattr(extent, "func", extent)
            name = getattr(extent, "attr", "") or getattr(extent, "id", "")
            if name.lower().endswith(("shape", "dims", "tuple")):
                return arrays.ANY_DIMENSIONS
    return ndim


def recast(name: str, kind: str, **changes: Any) -> Step:
    """The same memory, stream or event, as another class."""

    def step(call: Call) -> Value:
        value = call[name]
        if isinstance(value, Handle):
            return replace(value, kind=kind, **changes)
        return call.m.holding([value])

    return step


def registers(name: str, kind: str) -> Step:
    """An ordinary array becomes page-locked."""

    def step(call: Call) -> Value:
        value = call[name]
        if isinstance(value, Symbol):
            value.role = arrays.ordinary()
            value = value.role
        if not isinstance(value, Handle) or not value.memory or not value.is_whole:
            return Handle(kind, Memory(MemorySpace.PAGE_LOCKED, is_registered=True))
        value.memory.place, value.memory.is_registered = MemorySpace.PAGE_LOCKED, True
        return replace(value, kind=kind)

    return step


def marks(kind: str, payload: str = "", stream: str = "stream") -> Step:
    """An object that stands for the stream's work so far. Waiting for it gives `payload`."""

    def step(call: Call) -> Value:
        event, waitable = Waitable(is_stream=False), call.waitable(stream)
        call.m.in_flight.record(event, waitable, call.m.path)
        checks.join(call.m, event, waitable)
        return Handle(kind, waitable=event, payload=call[payload] if payload else None)

    return step


def unwraps(call: Call) -> Value:
    holder = call["self"]
    return (holder.payload if isinstance(holder, Handle) else None) or call.m.facts.symbol()


def unknown_result(call: Call) -> Value:
    return call.m.facts.symbol()


# Order


def waits(name: str) -> Step:
    """The host waits for a stream or an event."""
    return lambda call: checks.synchronize(call.m, call.waitable(name, kind=""))


def waits_for_all(call: Call) -> None:
    unknown_code.may_wait_for_all(call.m)


def polls(call: Call) -> Value:
    m, done = call.m, call.m.logic.fresh()
    m.in_flight.wait(call.waitable("self"), m.both(m.path, done))
    return Truth(done)


def records(event: str, stream: str) -> Step:
    def step(call: Call) -> None:
        m, marker, waitable = call.m, call.waitable(event, "Event"), call.waitable(stream)
        if marker is UNKNOWN:
            m.in_flight.act(waitable, m.path)
            m.in_flight.wait(waitable, m.path)
        else:
            m.in_flight.record(marker, waitable, m.path)
            checks.join(m, marker, waitable)

    return step


def follows(stream: str, other: str) -> Step:
    """A stream waits for an event, or for another stream as it stands."""

    def step(call: Call) -> None:
        m, waiter, awaited = call.m, call.waitable(stream), call.waitable(other, kind="")
        if awaited.is_stream:
            m.in_flight.act(awaited, m.path)
        m.in_flight.wait_in(waiter, awaited, m.path)
        checks.join(m, waiter, awaited)

    return step


# Accesses


def touches(name: str, mode: Mode) -> Step:
    """The host reads or writes an array."""
    return lambda call: arrays.access(call.m, call[name], mode, call.node, deep=True)


def frees(call: Call) -> Value:
    if buffer := call.buffer("self"):
        checks.free(call.m, buffer, HOST, call.node)
    return NONE
