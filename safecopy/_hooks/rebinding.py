"""Reaches the references to PyCUDA's functions that modules took before a hook came or went."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from .._system.frames import is_own


def rebind(replacements: Mapping[int, object]) -> None:
    """Replace each object, given by its id: in any module's globals, and in PyCUDA's defaults."""
    for name, module in list(sys.modules.items()):
        if type(module) is not ModuleType or is_own(name):
            continue
        _replace_values(vars(module), replacements)
        if name.startswith("pycuda."):
            for function in _functions(module):  # as in `allocator=drv.mem_alloc`
                _replace_values(function.__kwdefaults__ or {}, replacements)
                if defaults := function.__defaults__:
                    function.__defaults__ = tuple(replacements.get(id(d), d) for d in defaults)


def _replace_values(namespace: dict[str, Any], replacements: Mapping[int, object]) -> None:
    for key, value in list(namespace.items()):
        if id(value) in replacements:
            namespace[key] = replacements[id(value)]


def _functions(module: ModuleType) -> Iterator[FunctionType]:
    for value in list(vars(module).values()):
        for member in vars(value).values() if isinstance(value, type) else [value]:
            if isinstance(member, FunctionType):
                yield member
