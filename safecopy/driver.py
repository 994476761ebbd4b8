"""The one-line swap: `from safecopy import driver as cuda` installs the hooks.

What you get is `pycuda.driver` itself.
"""

from __future__ import annotations

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from ._hooks.patching import install, on_uninstall

if TYPE_CHECKING:
    from pycuda.driver import *  # noqa: F403


def _unload() -> None:
    """After `uninstall`, importing this module again has to install the hooks again."""
    package, _, name = __name__.rpartition(".")
    sys.modules.pop(__name__, None)
    vars(sys.modules[package]).pop(name, None)


install()
on_uninstall(_unload)
sys.modules[__name__] = import_module("pycuda.driver")
