"""The innermost Python frame, for compiled code. This module must not be compiled."""

from __future__ import annotations

from sys import _getframe
from types import FrameType


def calling_frame() -> FrameType | None:
    """None if there is only C code beneath, as in an `atexit` callback.

    Compiled code cannot call `_getframe(0)` itself: Python 3.15 then gives a frame with no code.
    """
    try:
        return _getframe(1)
    except ValueError:
        return None
