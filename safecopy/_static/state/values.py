"""What a name can stand for."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..._tracking import Mode
from ..project.sources import Definition, Source
from .conditions import TRUE, Condition
from .hazards import Hazard
from .resources import Memory, Waitable

_HOST_KINDS = {"numpy.ndarray", "safecopy.HostBuffer", "safecopy.ManagedBuffer", "safecopy.Buffer"}


class Value:
    """Values compare by identity."""


@dataclass(eq=False)
class Const(Value):
    value: object
    counts: bool = False  # it comes from a loop's counter, so another pass has another value


NONE = Const(None)


@dataclass(eq=False)
class Member(Const):
    """Of an enumeration."""

    of: Class | None = None


@dataclass(eq=False)
class Truth(Value):
    condition: Condition


@dataclass(eq=False)
class Choice(Value):
    """One of several values, according to the path. None of them is itself a choice."""

    options: list[tuple[Condition, Value]]


@dataclass(eq=False)
class Tuple(Value):
    items: Sequence[Value]


@dataclass(eq=False)
class Iteration(Value):
    """What a loop goes through."""

    length: Value
    item: Callable[[Value], Value]
    is_listed: bool = False  # its items are known one by one
    has: Callable[[Value], Condition] | None = None  # an item at this index, if `length` can't say


@dataclass(eq=False)
class External(Value):
    """A dotted name from outside the project."""

    name: str


@dataclass(eq=False)
class Imported(Value):
    """A module of the project, or with a `name` one of its members, not yet looked into."""

    path: str
    name: str | None = None


@dataclass(eq=False)
class Annotation:
    """A type that the program gives a value: `kind[*arguments]`."""

    kind: Value  # a class, or the tuple of a `Literal`'s values
    node: ast.expr | ast.stmt
    arguments: Sequence[Annotation | None] = ()
    is_optional: bool = False

    @property
    def name(self) -> str:
        """The dotted name of a class from outside the project."""
        return self.kind.name if isinstance(self.kind, External) else ""

    def argument(self, position: int) -> Annotation | None:
        return self.arguments[position] if self.arguments else None


class Holder(Value):
    """Something with attributes or variables."""

    attributes: dict[str, Value]
    exists_when: Condition = TRUE  # the paths on which it exists
    entry = 0  # the entry point that made it


class Symbol(Holder):
    """An unknown value. To a test it is `term + offset`, and equal terms test alike."""

    offset = 0
    name = ""  # as an attribute of `parent`
    parent: Value | None = None
    holds: Sequence[Value] = ()  # what code that has this value can reach
    is_given = False  # the caller supplies it, so its first use says what it is: its `role`
    is_lost = False  # the program determines it, but the analysis has not worked it out
    replaces_none = False  # in some variable, so a test of it asks whether that has happened
    role: Handle | None = None
    annotation: Annotation | None = None
    tentative_read: Hazard | None = None  # the read that gave it, unless it proves to be a view

    def __init__(self, term: int) -> None:
        self.term = term
        self.attributes = {}


class Container(Symbol):
    """A list, set or dict. Its contents are known as a whole, and only until it changes."""

    items: Sequence[Value] | None = None
    entries: dict[str, Value] | None = None


class Scope(Holder):
    def __init__(self, parent: Scope | None, exists_when: Condition, entry: int) -> None:
        self.parent, self.exists_when, self.entry = parent, exists_when, entry
        self.attributes = {}

    is_class = is_comprehension = False
    outer: dict[str, Scope] | None = None  # the homes of its global and nonlocal names
    stars: Sequence[Value] = ()  # the modules that it imported everything from


@dataclass(eq=False)
class Function(Value):
    node: Definition
    source: Source
    scope: Scope
    defaults: dict[str, Value]
    exists_when: Condition
    owner: Class | None = None
    marks: frozenset[str] = frozenset()  # its decorators of known meaning


@dataclass(eq=False)
class Class(Holder):
    node: ast.ClassDef
    source: Source
    scope: Scope  # that it was defined in
    attributes: dict[str, Value]
    bases: list[Value]
    mro: list[Class] = field(default_factory=list)
    fields: list[str] | None = None  # of a dataclass or a named tuple
    members: Sequence[Value] = ()  # of an enumeration


@dataclass(eq=False)
class Instance(Holder):
    of: Class
    attributes: dict[str, Value]
    exists_when: Condition
    entry: int
    is_given: bool = False  # so it may be of a subclass, and have been used before


@dataclass(eq=False)
class Super(Value):
    after: Class
    receiver: Value


@dataclass(eq=False)
class Arguments:
    positional: list[Value]
    keywords: dict[str, Value] = field(default_factory=dict)
    unpacked: Sequence[Value] = ()  # what `*` and `**` were applied to, if its items are unknown

    def values(self) -> list[Value]:
        return [*self.positional, *self.keywords.values(), *self.unpacked]


@dataclass(eq=False)
class Partial(Value):
    """A bound method, or a `functools.partial`."""

    callee: Value
    arguments: Arguments


@dataclass(eq=False)
class Suspended(Value):
    """A generator or a coroutine that has not started."""

    function: Function
    arguments: Arguments


@dataclass(eq=False)
class Handle(Value):
    """An object of PyCUDA, safecopy or NumPy. `kind` is the name of its class in the tables."""

    kind: str
    memory: Memory | None = None
    waitable: Waitable | None = None
    is_whole: bool = True
    is_contiguous: bool = True
    is_adopted: bool = False
    is_checked: bool = True  # for the host's accesses through it
    ndim: int | None = None
    payload: Value | None = None  # what waiting for it, or unwrapping it, gives
    modes: dict[int, Mode] | None = None  # of a kernel's declared parameters

    @property
    def is_on_the_host(self) -> bool:
        """Can the host index it?"""
        return self.kind in _HOST_KINDS


def inherited(mro: Sequence[Class], name: str) -> Value | None:
    """The attribute of the first of these classes that has it."""
    return next((each.attributes[name] for each in mro if name in each.attributes), None)


def known(value: Value) -> Value:
    """The value, or what its use has shown it to be."""
    return value.role or value if isinstance(value, Symbol) else value


def integer(value: Value | None) -> int | None:
    return value.value if isinstance(value, Const) and isinstance(value.value, int) else None


def is_none(value: Value | None) -> bool:
    return isinstance(value, Const) and value.value is None


def items_of(value: Value) -> Sequence[Value] | None:
    return value.items if isinstance(value, Tuple | Container) else None
