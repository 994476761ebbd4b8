"""Finds the program's own frame: the innermost outside safecopy, PyCUDA and NumPy."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType

from ..tracking import Site


@lru_cache(maxsize=4096)
def _is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in ("safecopy", "pycuda", "numpy") and module != "safecopy.demo"


def here() -> Site | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and _is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return Site(frame.f_code, frame.f_lasti) if frame else None


def program_frames() -> Iterator[FrameType]:
    """Innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not _is_library(frame.f_globals.get("__name__")):
            yield frame
        frame = frame.f_back
