"""Finds the innermost Python frame, and tells safecopy's own modules from others.

This module must not be compiled, since compiled functions have no frames.
"""

from __future__ import annotations

from sys import _getframe
from types import FrameType

PACKAGE = __name__.partition(".")[0]
OWN_PREFIX = f"{PACKAGE}."


def is_own(module_name: object) -> bool:
    """Return whether this is the name of one of safecopy's submodules."""
    return str(module_name).startswith(OWN_PREFIX)


def calling_frame() -> FrameType | None:
    """Return the innermost Python frame of the callers.

    Return None if all the callers are C or compiled code, as in an `atexit` callback. Compiled code
    cannot call `_getframe(0)` itself: Python 3.15 then gives a frame with no code.
    """
    try:
        return _getframe(1)
    except ValueError:
        return None
