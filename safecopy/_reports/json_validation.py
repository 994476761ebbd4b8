"""Builds the model's dataclasses from untrusted JSON, and checks the type of every value."""

from __future__ import annotations

from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

Built = TypeVar("Built")

MAX_NUMBER = 2**63 - 1

_SCALAR_DESCRIPTIONS = {
    str: "a string",
    bool: "true or false",
    int: "a whole number that is not negative",
}
_type_hints = cache(get_type_hints)


class InvalidReportError(Exception):
    """A file cannot be read as a report. The message is a clause such as "it is empty"."""


def build(expected: type[Built], value: object, path: str) -> Built:
    """Convert a parsed JSON value to the type `expected`, or raise `InvalidReportError`.

    Keys that a dataclass does not have are ignored. `path`, such as "hazards[0].count", names the
    value in the error's message.
    """
    return cast(Built, _build(expected, value, path))


def _build(expected: Any, value: Any, path: str) -> Any:
    if expected in _SCALAR_DESCRIPTIONS:
        if type(value) is not expected or (expected is int and not 0 <= value <= MAX_NUMBER):
            raise _wrong_type(path, _SCALAR_DESCRIPTIONS[expected])
        return value
    if is_dataclass(expected):
        return _build_dataclass(expected, value, path)
    origin, (item, *_) = get_origin(expected), get_args(expected)
    if origin is UnionType:  # the model's only unions are `X | None`
        return None if value is None else _build(item, value, path)
    if not isinstance(value, list):
        raise _wrong_type(path, "a list")
    return origin(_build(item, each, f"{path}[{index}]") for index, each in enumerate(value))


def _build_dataclass(expected: Any, value: object, path: str) -> Any:
    if not isinstance(value, dict):
        raise _wrong_type(path, "an object")
    given = {}
    for field in fields(expected):
        name = field.name
        if name in value:
            given[name] = _build(_type_hints(expected)[name], value[name], f"{path}.{name}")
        elif field.default is MISSING and field.default_factory is MISSING:
            raise InvalidReportError(f"it is damaged: {path} has no {name}")
    return expected(**given)


def _wrong_type(path: str, description: str) -> InvalidReportError:
    return InvalidReportError(f"it is damaged: {path} should be {description}")


def depth_of(value: object) -> int:
    """Return how deeply lists and objects are nested in `value`, without using recursion."""
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        groups = (each.values() if isinstance(each, dict) else each for each in level)
        level = [part for group in groups for part in cast(list[object], group)]
    return depth
