"""Hooks on the functions that read the time, so that no advice changes what a timer measures.

They are installed only with the setting `advise`, and before the program can take a reference.
"""

from __future__ import annotations

import ctypes
import datetime
import gc
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import update_wrapper
from typing import Any

from .._session.state import session
from .._system.frames import is_own
from .rebinding import rebind

_CLOCKS = "time monotonic perf_counter process_time thread_time clock_gettime".split()
_TIMERS = (*_CLOCKS, *(f"{name}_ns" for name in _CLOCKS))
# These packages read the time only for their own timeouts and bookkeeping. The last is the module
# that runs in a worker of pytest-xdist.
_NOT_MEASURING = frozenset(
    """
    asyncio concurrent multiprocessing queue selectors subprocess threading
    _pytest execnet xdist __channelexec__
    """.split()
)


class _Timer:
    """A function that reads the time. Like a built-in one, it is no method if a class has it."""

    def __init__(self, original: Callable[..., Any]) -> None:
        self._original = original
        update_wrapper(self, original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        _note_timer()
        return self._original(*args, **kwargs)

    def __reduce__(self) -> str:
        return self._original.__name__


def _note_timer() -> None:
    if (advisor := session.tracker.advisor) and (frame := sys._getframe(1).f_back):
        if frame.f_code.co_name == "time":  # such as an event loop's method, which anyone may call
            frame = frame.f_back or frame
        module = str(frame.f_globals.get("__name__"))
        if not (is_own(module) or module.partition(".")[0] in _NOT_MEASURING):
            advisor.on_timer()


def hook_timers(undo: ExitStack) -> None:
    timers = [_Timer(getattr(time, name)) for name in _TIMERS if hasattr(time, name)]
    rebind({id(each._original): each for each in timers})
    undo.callback(rebind, {id(each): each._original for each in timers})
    for name in ("now", "utcnow"):
        original = vars(datetime.datetime)[name]

        def now(kind: Any, /, *args: Any, _original: Any = original, **kwargs: Any) -> Any:
            _note_timer()
            return _original.__get__(None, kind)(*args, **kwargs)

        _set_on_builtin_class(datetime.datetime, name, classmethod(now))
        undo.callback(_set_on_builtin_class, datetime.datetime, name, original)


def _set_on_builtin_class(kind: type, name: str, value: object) -> None:
    (attributes,) = gc.get_referents(vars(kind))  # the dictionary behind the read-only proxy
    attributes[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
