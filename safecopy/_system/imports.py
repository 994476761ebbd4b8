"""Runs a callback when the program imports a module, without importing the module early."""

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
    """Calls `callback` with the module `name` once it is imported, or at once if it already is.

    If the import fails, `hint` is added to the message of the `ImportError`.
    """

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
            real_loader = spec.loader

            def exec_module(module: ModuleType) -> None:
                module.__loader__ = spec.loader = real_loader
                try:
                    real_loader.exec_module(module)
                except ImportError as error:
                    error.msg = f"{error.msg}. {self._hint}" if self._hint else error.msg
                    raise
                self.cancel()
                self._callback(module)

            loader: Any = copy.copy(real_loader)
            loader.exec_module = exec_module
            spec.loader = loader
        return spec
