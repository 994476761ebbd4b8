"""Makes `import pycuda` and its submodules load the simulator. The modules that need a driver or a
compiler are replaced by those in this package.

If PyCUDA's Python modules can be found, the others (`gpuarray`, `elementwise` and so on) are loaded
from PyCUDA, and call the simulated driver. They come from an installed PyCUDA, or else from the
copy that `safecopy fetch-pycuda` has installed.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

VERSION = "2026.1"  # the release of PyCUDA that is simulated
FETCHED_PACKAGE = "safecopy_pycuda"  # `safecopy fetch-pycuda` puts the folder `pycuda` in this
HOW_TO_FETCH = "run `safecopy fetch-pycuda` to install them, which needs no CUDA toolkit"

# PyCUDA's modules that are replaced by this package's module of the same name. `driver` also
# replaces `_driver`.
_REPLACED = ("driver", "_driver", "compiler", "autoinit", "autoprimaryctx")
_REPLACED_IF_MISSING = ("tools",)
# Without PyCUDA's Python modules, importing one of these raises an error that says what to install.
_NEEDS_PYCUDA = (
    *("characterize", "compyte", "cumath", "curandom", "elementwise", "gl", "gpuarray"),
    *("reduction", "scan", "sparse"),
)


class _PycudaFinder(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "pycuda":
            return None
        if module not in _REPLACED:
            others = (finder for finder in sys.meta_path if finder is not self)
            specs = (finder.find_spec(name, path) for finder in (others if path is None else ()))
            real = next(filter(None, specs), None) or PathFinder.find_spec(name, path)
            if not (real or module) and (fetched := PathFinder.find_spec(FETCHED_PACKAGE)):
                real = PathFinder.find_spec(name, list(fetched.submodule_search_locations or ()))
            if real or (
                module and module not in _NEEDS_PYCUDA and module not in _REPLACED_IF_MISSING
            ):
                return real
        return ModuleSpec(name, self, is_package=not module)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if (short := name.removeprefix("pycuda.")) in _REPLACED + _REPLACED_IF_MISSING:
            sys.modules[name] = import_module(f".{short.lstrip('_')}", __name__)
        elif name == "pycuda":
            numbers = tuple(map(int, VERSION.split(".")))
            vars(module).update(VERSION=numbers, VERSION_STATUS="", VERSION_TEXT=VERSION)
        else:
            raise ImportError(f"{name} needs PyCUDA's own Python modules: {HOW_TO_FETCH}.")


def impersonate() -> None:
    """Install the import hook that resolves `pycuda` to the simulator."""
    if not any(isinstance(finder, _PycudaFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _PycudaFinder())
