"""The one-line swap: `from safecopy import driver as cuda` installs the hooks.

What you get is `pycuda.driver` itself.
"""

from __future__ import annotations

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from ._hooks.patching import install

if TYPE_CHECKING:
    from pycuda.driver import *  # noqa: F403

install()
sys.modules[__name__] = import_module("pycuda.driver")
