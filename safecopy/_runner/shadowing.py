"""Lets a program have its own random.py or queue.py, while safecopy keeps the standard one."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from types import ModuleType

from .._system.frames import is_own
from .._system.locks import ForkSafeLock

_USED_BY_US = {*sys.stdlib_module_names, "tomli", "typing_extensions"}

_lock = ForkSafeLock()
_shadowed: set[str] = set()
_set_aside: dict[str, ModuleType] = {}  # the program's modules or the standard ones, in turn
_depth = 0  # how many `standard_modules` blocks are open


def allow(folder: str) -> None:
    """From here on, the modules in this entry of `sys.path` take the place of those we loaded."""
    loaded = list(sys.modules)
    at_startup = loaded[: loaded.index("site" if "site" in loaded else "__main__") + 1]
    _shadowed.update(name for name in _USED_BY_US - set(at_startup) if _is_in(folder, name))
    if _shadowed:
        _swap()
        sys.meta_path.insert(0, _Finder(folder))


@contextmanager
def standard_modules() -> Iterator[None]:
    """In this block, an import gives the standard module and not the program's."""
    _nest(+1)
    try:
        yield
    finally:
        _nest(-1)


def _is_in(folder: str, name: str) -> bool:
    if BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name):
        return False
    spec = PathFinder.find_spec(name, [folder])
    return bool(spec and spec.origin)  # a folder with no __init__.py replaces nothing


def _nest(step: int) -> None:
    global _depth
    if _shadowed:
        with _lock.held():
            was_open, _depth = _depth > 0, _depth + step
            if was_open != (_depth > 0):
                _swap()


def _swap() -> None:
    global _set_aside
    present = [name for name in list(sys.modules) if name.partition(".")[0] in _shadowed]
    others, _set_aside = _set_aside, {name: sys.modules.pop(name) for name in present}
    sys.modules.update(others)


class _Finder(MetaPathFinder):
    """Imports each of safecopy's modules, many of which load late, in `standard_modules`."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if _depth and name in _shadowed:
            return PathFinder.find_spec(name, [each for each in sys.path if each != self._folder])
        spec = PathFinder.find_spec(name, path) if is_own(name) else None
        if spec and spec.loader:
            vars(spec.loader)["exec_module"] = standard_modules()(spec.loader.exec_module)
        return spec
