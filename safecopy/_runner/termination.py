"""Calls back just before a signal such as SIGTERM ends the process. termination.c explains how.

The handler is installed from C, without the knowledge of Python's `signal` module. So the program
still sees SIG_DFL, and a handler that the program installs replaces safecopy's. If termination.c
cannot be compiled, the signals are left alone.
"""

from __future__ import annotations

import ctypes
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

from .._system import c_libraries
from . import shadowing

# The signals that a scheduler, a terminal, a resource limit or a closed pipe sends. Each is fatal
# unless it is handled.
_NAMES = "SIGTERM SIGHUP SIGINT SIGQUIT SIGUSR1 SIGUSR2 SIGALRM SIGXCPU SIGPIPE".split()
_SIGNALS = [each for each in signal.Signals if each.name in _NAMES]

_on_signal: Callable[[str], None]


def catch(on_signal: Callable[[str], None]) -> None:
    """Arrange for `on_signal` to be called with the name of a fatal signal that arrives.

    It may be called in any thread, or in two threads at once, and it must call `finish`.
    """
    global _on_signal
    _on_signal = on_signal
    # Process 1, as in a container, is not ended by a signal for which it has no handler.
    if os.getpid() != 1 and (library := _library()):
        library.sc_start(ctypes.pythonapi.Py_AddPendingCall, _CALLBACK)
        for number in _SIGNALS:
            library.sc_catch(number)


def finish() -> None:
    """Stop delaying signals. If one has already arrived, end the process with that signal now."""
    # Do not build the library here if `catch` never loaded it.
    if _library.cache_info().currsize and (library := _library()):
        library.sc_finish()


def _report(_: object) -> int:
    library: Any = _library()
    _on_signal(signal.Signals(library.sc_begin_report()).name)
    return 0


_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_report)


@cache
def _library() -> ctypes.PyDLL | None:
    """Load the C library, and wrap `signal.signal` to go with it. Return None if that fails."""
    library = _load() if os.name == "posix" else None
    if library is None:
        return None
    set_handler = signal.signal

    @wraps(set_handler)
    def set_and_catch(signalnum: Any, handler: Any) -> Any:
        """Set a handler, and catch the signal again if the handler is SIG_DFL.

        A program's own handler often ends by restoring SIG_DFL and raising the signal again.
        """
        previous = set_handler(signalnum, handler)
        if signalnum in _SIGNALS:
            library.sc_catch(signalnum)
        return previous

    signal.signal = set_and_catch
    return library


@shadowing.standard_modules()
def _load() -> ctypes.PyDLL | None:
    with suppress(c_libraries.BuildError):
        return c_libraries.load("termination", [Path(__file__).with_suffix(".c")])
    return None
