"""Lets a program have its own random.py or queue.py, while safecopy keeps the standard module.

safecopy shares `sys.modules` with the program, and has imported standard modules before the program
starts. So for each name that the program's folder shadows, `sys.modules` normally has the program's
module, and the standard one is swapped in for a `standard_modules` block.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from types import ModuleType

from .._system.frames import is_own
from .._system.locks import ForkSafeLock

_NEEDED_BY_SAFECOPY = {*sys.stdlib_module_names, "tomli", "typing_extensions"}

_lock = ForkSafeLock()
_shadowed: set[str] = set()  # the names in `_NEEDED_BY_SAFECOPY` that the program's folder also has
# The modules of those names that are out of `sys.modules` at present: the program's inside a
# `standard_modules` block, and the standard ones outside.
_set_aside: dict[str, ModuleType] = {}
_depth = 0  # how many `standard_modules` blocks are open


def allow(folders: list[str]) -> None:
    """Let the modules in `folders`, entries of `sys.path`, shadow standard ones from now on."""
    loaded = list(sys.modules)
    # Plain `python` imports these before the program too, so a program cannot shadow them.
    at_startup = loaded[: loaded.index("site" if "site" in loaded else "__main__") + 1]
    _shadowed.update(
        name
        for name in _NEEDED_BY_SAFECOPY - set(at_startup)
        if _folders_have_module(folders, name)
    )
    if _shadowed:
        _swap_modules()
        sys.meta_path.insert(0, _StandardModuleFinder(folders))


@contextmanager
def standard_modules() -> Iterator[None]:
    """In this block, an import gives the standard module and not the program's."""
    _change_depth(+1)
    try:
        yield
    finally:
        _change_depth(-1)


def _folders_have_module(folders: list[str], name: str) -> bool:
    if BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name):
        return False
    spec = PathFinder.find_spec(name, folders)
    return bool(spec and spec.origin)  # a folder with no __init__.py shadows nothing


def _change_depth(step: int) -> None:
    """Enter (+1) or leave (-1) a `standard_modules` block. Only the outermost block swaps."""
    global _depth
    if _shadowed:
        with _lock.held():
            was_open, _depth = _depth > 0, _depth + step
            if was_open != (_depth > 0):
                _swap_modules()


def _swap_modules() -> None:
    """Exchange the shadowed modules in `sys.modules`, and their submodules, with `_set_aside`."""
    global _set_aside
    present = [name for name in list(sys.modules) if name.partition(".")[0] in _shadowed]
    others, _set_aside = _set_aside, {name: sys.modules.pop(name) for name in present}
    sys.modules.update(others)


class _StandardModuleFinder(MetaPathFinder):
    """Makes safecopy's imports find the standard modules while the program runs.

    Many of safecopy's modules are imported on first use, so this finder executes each of them in a
    `standard_modules` block. In such a block, it searches for a shadowed name without the program's
    folder.
    """

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if _depth and name in _shadowed:
            others = [each for each in sys.path if each not in self._folders]
            return PathFinder.find_spec(name, others)
        spec = PathFinder.find_spec(name, path) if is_own(name) else None
        if spec and spec.loader:
            vars(spec.loader)["exec_module"] = standard_modules()(spec.loader.exec_module)
        return spec
