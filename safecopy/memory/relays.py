"""Makes NumPy's warnings point at the program's line, although safecopy makes the call."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any


@lru_cache(maxsize=4096)
def _is_ours(module: object) -> bool:
    return str(module).startswith("safecopy.memory.")


_RELAY = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
_relays: dict[tuple[int, int], tuple[CodeType, CodeType]] = {}  # with the code, which keeps its id


def call_for_caller(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call as if from the line that called into safecopy."""
    frame = sys._getframe(2)
    while _is_ours(frame.f_globals.get("__name__")) and frame.f_back:
        frame = frame.f_back
    place = id(frame.f_code), frame.f_lasti  # to hash a code object, or to find its line, is slow
    if (known := _relays.get(place)) is None:
        if len(_relays) >= 4096:
            _relays.clear()
        code, line = frame.f_code, frame.f_lineno or 1
        copy = _RELAY.replace(
            co_filename=code.co_filename, co_name=code.co_name, co_firstlineno=line
        )
        known = _relays[place] = copy, code
    relay = FunctionType(known[0], frame.f_globals)
    try:
        return relay(function, args, kwargs)
    except BaseException as error:
        if (ours := error.__traceback__) and ours.tb_next:
            ours.tb_next = ours.tb_next.tb_next  # the caller's line is in the traceback already
        raise
