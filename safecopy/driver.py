"""The one-line swap: `from safecopy import driver as cuda` installs the hooks.

What you get is `pycuda.driver` itself.
"""

from __future__ import annotations

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .dropin.hooks import install

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


install()
sys.modules[__name__] = import_module("pycuda.driver")
