"""Makes NumPy's warnings point at the program's line, although safecopy makes the call.

A warning names the innermost Python frame. Where that would be safecopy's, the call goes through a
relay: a function that has the file, line and globals of the program's frame.
"""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any, Final

from .._system.frames import OWN_PREFIX, calling_frame

MAX_RELAYS: Final = 4096

_calling_frame: Final = calling_frame
_OWN_PREFIX: Final = OWN_PREFIX
_RELAY: Final[CodeType] = eval("lambda function, args, kwargs: function(*args, **kwargs)").__code__
# By the program's code and offset. The value also has that code, so that its id is not reused.
_relays: Final[dict[tuple[int, int], tuple[CodeType, CodeType]]] = {}


def call_for_caller(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Call as if from the line that called into safecopy."""
    # A variable that still held this function's own frame on return would be a reference cycle,
    # and keep all the callers' variables alive.
    frame, needs_relay = _calling_frame(), False
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(_OWN_PREFIX):
        frame, needs_relay = frame.f_back, True
    if frame is None or not needs_relay:
        return function(*args, **kwargs) if kwargs else function(*args)
    try:
        return FunctionType(_relay_at(frame), frame.f_globals)(function, args, kwargs)
    except BaseException as error:
        if (ours := error.__traceback__) and ours.tb_next:
            ours.tb_next = ours.tb_next.tb_next  # the caller's line is in the traceback already
        raise


def _relay_at(frame: FrameType) -> CodeType:
    code = frame.f_code
    place = id(code), frame.f_lasti  # to hash a code object, or to find its line, is slow
    if (known := _relays.get(place)) is None:
        if len(_relays) >= MAX_RELAYS:
            _relays.clear()
        file, name, line = code.co_filename, code.co_name, frame.f_lineno or 1
        relay = _RELAY.replace(co_filename=file, co_name=name, co_firstlineno=line)
        known = _relays[place] = relay, code
    return known[0]
