"""Goes from the program's variables to its objects, without running any of the program's code.

Instance dictionaries, slots and built-in containers are read directly, so that no property or
`__getattr__` method is triggered.
"""

from __future__ import annotations

import ast
import inspect
import operator
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from .._reports.names import Name
from .._session.state import get_backend
from .._system.frames import is_own
from .._tracking import Allocation, EventState, StreamState

MAX_DEPTH = 3  # attribute and item lookups from a variable
MAX_ITEMS = 256  # of one container
MAX_OBJECTS = 5_000  # for one scope

Scope = dict[str, object]  # a frame's local and global variables

_SEQUENCES = (list, tuple, deque)
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitXor: operator.xor,
}


def reachable(scope: Scope, files: Collection[str] = ()) -> Iterator[tuple[str, object]]:
    """Yield (expression, object) for variables, then their attributes and items, and so on.

    The only modules that are searched are those of `files`.
    """
    queue = deque((0, name, thing) for name, thing in scope.items() if str(name).isidentifier())
    for _ in range(MAX_OBJECTS):
        if not queue:
            return
        depth, text, thing = queue.popleft()
        yield text, thing
        if type(thing) is ModuleType and vars(thing).get("__file__") not in files:
            continue
        if depth < MAX_DEPTH and not text.startswith("__") and len(queue) < MAX_OBJECTS:
            with suppress(RuntimeError):  # skip a container that another thread is changing
                queue += ((depth + 1, text + step, child) for step, child in children(thing))


def evaluate(node: ast.AST, scope: Scope) -> Any:
    """Return the value of an expression of lookups, `len` and integer arithmetic, or else None."""
    with suppress(LookupError, RuntimeError, ZeroDivisionError):
        match node:
            case ast.Name(name):
                return scope[name]
            case ast.Constant(value):
                return value
            case ast.Attribute(owner, name):
                return dict(children(evaluate(owner, scope)))[f".{name}"]
            case ast.Subscript(owner, index):
                container, key = evaluate(owner, scope), evaluate(index, scope)
                if type(container) in (*_SEQUENCES, dict) and type(key) in (int, str):
                    return container[key] if type(container) is dict or type(key) is int else None
            case ast.Call(ast.Name("len"), [argument]):
                return length(evaluate(argument, scope))
            case ast.UnaryOp(ast.USub(), operand) if type(value := evaluate(operand, scope)) is int:
                return -value
            case ast.BinOp(left, operation, right):
                values = evaluate(left, scope), evaluate(right, scope)
                if all(type(each) is int for each in values):
                    return _OPERATORS[type(operation)](*values)
    return None


def length(thing: Any) -> int | None:
    """Return the length of a built-in container, or None for anything else."""
    return len(thing) if type(thing) in (*_SEQUENCES, dict) else None


def record_of(thing: object) -> Allocation | StreamState | EventState | None:
    """Return the tracker's record of one of the program's objects."""
    record = attributes(thing).get("_safecopy")
    return record if type(record) in (Allocation, StreamState, EventState) else None


def name_for(text: str, thing: Any) -> Name:
    """Return the name `text` for an object that has a record."""
    record, is_partial = record_of(thing), False
    if isinstance(record, Allocation):
        size = record.region.end - record.region.start
        is_partial = bool(getattr(thing, "nbytes", size) != size)
    kind = type(thing)
    typed = is_own(kind.__module__) and not get_backend().defines(kind)
    return Name(
        text.removesuffix(".gpudata"),  # name the `GPUArray`, and not its allocation
        typed=typed,
        partial=is_partial,
        is_pending=typed and not hasattr(kind, "synchronize"),
        can_await=hasattr(kind, "__await__") or hasattr(kind, "synchronize_async"),
    )


def children(thing: Any) -> list[tuple[str, object]]:
    """Return an object's items or attributes, each with the suffix that reaches it, as in "[0]"."""
    kind = type(thing)
    for sequence in _SEQUENCES:
        if issubclass(kind, sequence):
            items = list(islice(sequence.__iter__(thing), MAX_ITEMS))
            fields = inspect.getattr_static(kind, "_fields", None)  # of a named tuple
            if type(fields) is tuple:
                return [(f".{name}", item) for name, item in zip(fields, items, strict=False)]
            return [(f"[{index}]", item) for index, item in enumerate(items)]
    if issubclass(kind, dict):
        pairs = list(islice(dict.items(thing), MAX_ITEMS))
        return [(f"[{key!r}]", item) for key, item in pairs if type(key) in (str, int)]
    if issubclass(kind, type | FunctionType) or (
        issubclass(kind, ModuleType) and kind is not ModuleType
    ):
        return []
    # A name in a report must not go through safecopy's private attributes.
    hidden_prefixes = "_" if is_own(kind.__module__) else ("_safecopy", "__")
    pairs = list(islice((attributes(thing) or _slots(thing)).items(), MAX_ITEMS))
    return [
        (f".{key}", item)
        for key, item in pairs
        if type(key) is str and key.isidentifier() and not key.startswith(hidden_prefixes)
    ]


def attributes(thing: object) -> dict[str, Any]:
    """Return an object's instance dictionary."""
    if not type(thing).__dictoffset__:
        return {}
    slot = inspect.getattr_static(type(thing), "__dict__", None)
    try:
        found = {} if isinstance(slot, property) else object.__getattribute__(thing, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return found if type(found) is dict else {}


def _slots(thing: object) -> dict[str, Any]:
    found = {}
    for kind in type(thing).__mro__:
        for name, slot in list(vars(kind).items()) if "__slots__" in vars(kind) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):  # the slot is empty
                    found[name] = slot.__get__(thing)
    return found
