"""Updates existing references to PyCUDA's functions when the hooks are installed or removed.

After `from pycuda.driver import memcpy_htod`, a module has a reference of its own, which patching
`pycuda.driver` does not change.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from .._system.frames import is_own


def rebind(replacements: Mapping[int, object]) -> None:
    """Replace objects in the globals of other modules, and in PyCUDA's default arguments.

    `replacements` maps the id of each old object to the new object.
    """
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
