"""Acts on a module as soon as the program has imported it, and no sooner."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class OnImport(MetaPathFinder):
    """Calls back with the module `name`: now, if it is loaded. `hint` is added to its failure."""

    def __init__(self, name: str, callback: Callable[[ModuleType], object], hint: str = "") -> None:
        self._name, self._callback, self._hint = name, callback, hint
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            sys.meta_path.insert(0, self)

    def cancel(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        others = (each for each in sys.meta_path if each is not self)
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.loader:
            real = spec.loader

            def exec_module(module: ModuleType) -> None:
                module.__loader__ = spec.loader = real
                try:
                    real.exec_module(module)
                except ImportError as error:
                    error.msg = f"{error.msg}. {self._hint}" if self._hint else error.msg
                    raise
                self.cancel()
                self._callback(module)

            watching: Any = copy.copy(real)
            watching.exec_module = exec_module
            spec.loader = watching
        return spec
