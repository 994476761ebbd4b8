"""A checked `pycuda.driver`: `from safecopy import driver as cuda`.

Importing this module calls `safecopy.install()`, which hooks PyCUDA. The module that the import
gives you is `pycuda.driver` itself.
"""

import importlib as _importlib
import sys as _sys
import typing as _typing

from ._hooks import patching as _patching

if _typing.TYPE_CHECKING:
    from pycuda.driver import *  # noqa: F403


def _unload() -> None:
    """Forget this module, so that importing it after `uninstall` installs the hooks again."""
    package, _, name = __name__.rpartition(".")
    _sys.modules.pop(__name__, None)
    vars(_sys.modules[package]).pop(name, None)


_patching.install()
_patching.on_uninstall(_unload)
_sys.modules[__name__] = _importlib.import_module("pycuda.driver")
