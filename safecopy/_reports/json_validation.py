"""Builds the model's dataclasses from parsed JSON, which nobody has vouched for."""

from __future__ import annotations

from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

Shape = TypeVar("Shape")

MAX_NUMBER = 2**63 - 1

_IN_WORDS = {str: "a string", bool: "true or false", int: "a whole number, from 0 up"}
_hints = cache(get_type_hints)


class InvalidReportError(Exception):
    """A file is no report that we can read. Its text is the reason."""


def build(shape: type[Shape], value: object, path: str) -> Shape:
    """Fields that `shape` does not have are passed over. `path` names the value in a complaint."""
    return cast(Shape, _build(shape, value, path))


def _build(shape: Any, value: Any, path: str) -> Any:
    if shape in _IN_WORDS:
        if type(value) is not shape or (shape is int and not 0 <= value <= MAX_NUMBER):
            raise _misshapen(path, _IN_WORDS[shape])
        return value
    if is_dataclass(shape):
        return _build_dataclass(shape, value, path)
    origin, (item, *_) = get_origin(shape), get_args(shape)
    if origin is UnionType:  # with None
        return None if value is None else _build(item, value, path)
    if not isinstance(value, list):
        raise _misshapen(path, "a list")
    return origin(_build(item, each, f"{path}[{index}]") for index, each in enumerate(value))


def _build_dataclass(shape: Any, value: object, path: str) -> Any:
    if not isinstance(value, dict):
        raise _misshapen(path, "an object")
    given = {}
    for field in fields(shape):
        name = field.name
        if name in value:
            given[name] = _build(_hints(shape)[name], value[name], f"{path}.{name}")
        elif field.default is MISSING and field.default_factory is MISSING:
            raise InvalidReportError(f"it is damaged: {path} has no {name}")
    return shape(**given)


def _misshapen(path: str, expected: str) -> InvalidReportError:
    return InvalidReportError(f"it is damaged: {path} should be {expected}")


def depth_of(value: object) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        groups = (each.values() if isinstance(each, dict) else each for each in level)
        level = [part for group in groups for part in cast(list[object], group)]
    return depth
