"""Makes NumPy's warnings point at the program's line, although safecopy makes the call.

A warning is attributed to the innermost Python frame. Where that frame would be safecopy's, the
call goes through a relay: a small function that has the file name, line number and globals of the
program's frame.
"""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any, Final

from .._system.frames import OWN_PREFIX, calling_frame

MAX_RELAYS: Final = 4096

_calling_frame: Final = calling_frame
_OWN_PREFIX: Final = OWN_PREFIX
# Reports never use a name that starts with two underscores, so they ignore the relay's variables.
_RELAY: Final[CodeType] = eval("lambda __call, __args, __kw: __call(*__args, **__kw)").__code__
# Relays, by the id of the program's code object and the instruction offset. Each value also holds
# that code object, so that its id cannot be reused.
_relays: Final[dict[tuple[int, int], tuple[CodeType, CodeType]]] = {}


def call_as_caller(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Call `function` as if from the program's line that called into safecopy."""
    # No variable may still refer to this function's own frame when it returns. That would be a
    # reference cycle, and keep the variables of all the callers alive.
    frame, needs_relay = _calling_frame(), False
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(_OWN_PREFIX):
        frame, needs_relay = frame.f_back, True
    if frame is None or not needs_relay:
        return function(*args, **kwargs) if kwargs else function(*args)
    try:
        return FunctionType(_relay_at(frame), frame.f_globals)(function, args, kwargs)
    except BaseException as error:
        if (traceback := error.__traceback__) and traceback.tb_next:
            # Drop the relay's entry, since the program's line is in the traceback already.
            traceback.tb_next = traceback.tb_next.tb_next
        raise


def _relay_at(frame: FrameType) -> CodeType:
    code = frame.f_code
    key = id(code), frame.f_lasti  # hashing a code object, or finding its line, would be slow
    if (cached := _relays.get(key)) is None:
        if len(_relays) >= MAX_RELAYS:
            _relays.clear()
        file, name, line = code.co_filename, code.co_name, frame.f_lineno or 1
        relay = _RELAY.replace(co_filename=file, co_name=name, co_firstlineno=line)
        cached = _relays[key] = relay, code
    relay, _ = cached
    return relay
