"""Finds the streams that the code at a wait can name."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from types import FrameType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from .._session.state import get_backend, session
from .._tracking import StreamState

MAX_STREAMS = 6  # that the replacements for one line may name
MAX_ITEMS = 64  # of an object or a list, in which to look for streams


@dataclass(frozen=True)
class NamedStream:
    """A stream, and an expression such as `self.upload` that gives it at the line of a wait."""

    name: str
    state: StreamState
    is_typed: bool


def streams_in(frame: FrameType) -> list[NamedStream]:
    """Return the streams that the code at `frame` can name, except default streams."""
    code = frame.f_code
    names = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    variables = {k: v for k, v in frame.f_globals.copy().items() if k not in names}
    variables.update(own := frame.f_locals)
    # Before Python 3.13, a function's frame keeps `own`, which would outlive a `del` of a buffer.
    # Three references mean that the program has none, from `locals()`.
    is_copy = sys.version_info < (3, 13) and code.co_flags & inspect.CO_OPTIMIZED
    for name in names if is_copy and sys.getrefcount(own) <= 3 else ():
        own.pop(name, None)
    found = (
        stream
        for name, value in reversed(variables.items())
        if str(name).isidentifier() and not name.startswith("__") and name != "_"
        for stream in _streams_at(name, value, depth=2)
    )
    return sorted(islice(found, MAX_STREAMS), key=lambda each: (len(each.name), each.name))


def _streams_at(name: str, value: Any, depth: int) -> Iterator[NamedStream]:
    """Search a value without running any of the program's code, such as a property."""
    kind = type(value)
    if kind is list or kind is tuple:
        for index, item in enumerate(value[:MAX_STREAMS] if depth else ()):
            yield from _streams_at(f"{name}[{index}]", item, 0)
    elif _has_plain_attributes(kind):
        attributes = object.__getattribute__(value, "__dict__").copy()
        if type(state := attributes.get("_safecopy")) is StreamState:
            if not (state.is_default or state.is_foreign or state in session.capturing_streams):
                yield NamedStream(name, state, not issubclass(kind, get_backend().stream_type))
        elif depth and state is None:
            for attribute, item in islice(attributes.items(), MAX_ITEMS):
                if str(attribute).isidentifier() and not attribute.startswith("_safecopy"):
                    yield from _streams_at(f"{name}.{attribute}", item, depth - 1)


def _has_plain_attributes(kind: type) -> bool:
    found = next(
        (vars(each)["__dict__"] for each in kind.__mro__ if "__dict__" in vars(each)), None
    )
    is_built_in = isinstance(found, GetSetDescriptorType | MemberDescriptorType)
    return is_built_in and not issubclass(kind, ModuleType | type)


def event_class(frame: FrameType) -> str:
    """Return how the module of `frame` spells PyCUDA's `Event`."""
    driver = get_backend().driver
    for name, value in frame.f_globals.copy().items():
        if value is driver or value is driver.Event:
            return f"{name}.Event" if value is driver else name
    return "pycuda.driver.Event"
