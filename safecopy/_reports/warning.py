"""Issues a warning at a line of the program, with control characters in that line escaped."""

from __future__ import annotations

import linecache
import warnings
from typing import Any

from .text import printable


def warn_at(warning: Warning, file: str, line: int) -> None:
    """Like `warnings.warn_explicit`: filters apply, and under `-W error` this raises `warning`."""
    show = warnings.showwarning

    # Python reads and prints the source line itself, unless `showwarning` is given one.
    def show_printable(message: Warning | str, *arguments: Any, **options: Any) -> None:
        if message is warning:
            source = printable(linecache.getline(file, line).strip())
            show(warning, type(warning), printable(file), line, None, source)
        else:  # a warning that another thread issued meanwhile
            show(message, *arguments, **options)

    vars(warnings)["showwarning"] = show_printable
    try:
        warnings.warn_explicit(warning, type(warning), file, line)
    finally:
        if warnings.showwarning is show_printable:  # another thread may have set its own hook
            warnings.showwarning = show
