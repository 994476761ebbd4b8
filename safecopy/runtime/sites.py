"""Finds the program's own frame: the innermost outside safecopy, PyCUDA and NumPy."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType, FrameType, FunctionType
from typing import Any

from ..tracking import Site


@lru_cache(maxsize=4096)
def _is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in ("safecopy", "pycuda", "numpy") and module != "safecopy.demo"


def here() -> Site | None:
    """None if no code of the program's is running, as when `safecopy run` clears its globals."""
    frame: FrameType | None = sys._getframe(1)
    while frame and _is_library(module := frame.f_globals.get("__name__")):
        frame = None if module == "safecopy.dropin.program" else frame.f_back
    return Site(frame.f_code, frame.f_lasti) if frame else None


def program_frames() -> Iterator[FrameType]:
    """Innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not _is_library(frame.f_globals.get("__name__")):
            yield frame
        frame = frame.f_back


def call_for_caller(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call as if from the line that called into safecopy, which is where warnings should point."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("safecopy.memory."):
        frame = frame.f_back
    code = frame.f_code
    relay = FunctionType(_relay_at(code.co_filename, code.co_name, frame.f_lineno), frame.f_globals)
    try:
        return relay(function, args, kwargs)
    except BaseException as error:
        if (ours := error.__traceback__) and ours.tb_next:
            ours.tb_next = ours.tb_next.tb_next  # the caller's line is in the traceback already
        raise


@lru_cache(maxsize=4096)
def _relay_at(file: str, name: str, line: int | None) -> CodeType:
    template = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    return template.replace(co_filename=file, co_name=name, co_firstlineno=line or 1)
