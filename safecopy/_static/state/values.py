"""What a name can stand for."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from ..._tracking import Mode
from ..project.kernel_roles import Role
from ..project.sources import Definition, Source
from .conditions import TRUE, Condition
from .hazards import Hazard
from .resources import BEGINNING, Extent, Memory, Waitable

CONTENTS = "<contents>"  # the attribute that has a container's entries

_identities = count()
_HOST_KINDS = {
    "torch.Tensor",
    "PIL.Image.Image",
    "numpy.ndarray",
    "safecopy.HostBuffer",
    "safecopy.ManagedBuffer",
    "safecopy.Buffer",
}


class Value:
    """Values compare by identity."""


@dataclass(eq=False)
class Const(Value):
    value: object
    counts: bool = False  # it comes from a loop's counter, so another pass has another value
    remainder_of: int | None = None  # it is one case of the remainder of this unknown term


NONE = Const(None)


@dataclass(eq=False)
class Member(Const):
    """Of an enumeration."""

    of: Class | None = None


@dataclass(eq=False)
class Slice(Const):
    bounds: Sequence[Value] = ()  # start, stop and step
    is_everything: bool = False
    is_empty: bool = False

    @property
    def is_contiguous(self) -> bool:
        return is_none(self.bounds[2])


@dataclass(eq=False)
class Truth(Value):
    condition: Condition


@dataclass(eq=False)
class Choice(Value):
    """One of several values, according to the path. None of them is itself a choice."""

    options: list[tuple[Condition, Value]]
    latest: tuple[Condition, Value] | None = None  # the assignment that made it, as a shortcut


@dataclass(eq=False)
class Tuple(Value):
    items: Sequence[Value]


@dataclass(eq=False)
class Iteration(Value):
    """What a loop goes through."""

    length: Value
    item: Callable[[Value], Value]
    listed: int = 0  # how many of its first items may be known one by one
    has: Callable[[Value], Condition] | None = None  # an item at this index, if `length` can't say
    is_collection: bool = False  # it goes through a container or a tuple
    progress: Symbol | None = None  # of an endless iterator: its attribute "index" is the next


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
    may_be: Sequence[Value] = ()  # for a stand-in, the items that it may be


class Symbol(Holder):
    """An unknown value. To a test it is `term + offset`, and equal terms test alike."""

    offset = 0
    name = ""  # as an attribute of `parent`
    library = ""  # whose call gave it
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


@dataclass(frozen=True, eq=False)
class Entry:
    """One item of a container, or with a `count` a gap: that many items that are not followed."""

    when: Condition  # it is there
    value: Value  # for a gap, a tuple of values that its items are like
    key: Value | None = None
    count: Value | None = None
    identity: int = field(default_factory=_identities.__next__)  # it outlasts a `replace`

    @property
    def samples(self) -> Sequence[Value]:
        return self.value.items if self.count and isinstance(self.value, Tuple) else [self.value]


@dataclass(frozen=True, eq=False)
class Contents(Value):
    entries: tuple[Entry, ...]


class Container(Symbol):
    """A list, a deque, a dict or a set that the program has made."""

    kind: type = list
    factory: Value | None = None  # of a `defaultdict`
    made_in_pass = 0  # by `Machine.passes`

    @property
    def entries(self) -> tuple[Entry, ...]:
        contents = self.attributes[CONTENTS]
        assert isinstance(contents, Contents)
        return contents.entries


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
    is_tuple: bool = False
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
    start: Hashable = None  # unless it is whole: see `Extent`
    is_inside: bool = True  # see `Extent`
    layout: Hashable = None  # views with equal layouts give an index the same meaning
    is_contiguous: bool = True
    is_adopted: bool = False
    is_checked: bool = True  # for the host's accesses through it
    ndim: int | None = None
    payload: Value | None = None  # what waiting for it, or unwrapping it, gives
    modes: Mapping[int, Mode] | None = None  # of a kernel's declared parameters
    roles: Sequence[Role] | None = None  # of a kernel's parameters, by its source

    @property
    def extent(self) -> Extent:
        return Extent(BEGINNING if self.is_whole else self.start, self.is_whole, self.is_inside)

    def part(self, start: Hashable, is_inside: bool = True) -> Handle:
        """Some of these bytes, from a `start` that is relative to this object's own."""
        own = self.extent.start
        if own is None or start is None:
            start = None
        else:
            start = own if start == BEGINNING else start if own == BEGINNING else (own, start)
        return replace(self, is_whole=False, start=start, is_inside=self.is_inside and is_inside)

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
    """The items of a tuple, or of a list or a set that has the same ones on every path."""
    if isinstance(value, Container) and value.kind is not dict:
        is_certain = all(each.when == TRUE and not each.count for each in value.entries)
        return [each.value for each in value.entries] if is_certain else None
    return value.items if isinstance(value, Tuple) else None


def has_resources(value: Value, depth: int = 3) -> bool:
    """Is it a buffer, a stream, an event or one of the project's objects, or does it hold one?"""
    if isinstance(known(value), Handle | Instance):
        return True
    inner: Iterable[Value] = ()
    if isinstance(value, Container):
        inner = (each.value for each in value.entries)
    elif isinstance(value, Tuple):
        inner = value.items
    elif isinstance(value, Choice):
        inner = (each for _, each in value.options)
    elif isinstance(value, Symbol) and value.exists_when != TRUE:
        inner = value.attributes.values()
    return depth > 0 and any(has_resources(each, depth - 1) for each in dict.fromkeys(inner))
