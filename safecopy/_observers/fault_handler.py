"""Builds the C library of page guards on first use, and calls it through ctypes."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import re
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .._system import c_libraries

_FILES = "handler.c", "counts.c", "libc_hooks.c", "imports.c", "handler.h", "imports.h"
SOURCES = [Path(__file__).with_name(name) for name in _FILES]
MAX_FAULTS, MAX_TEXT = 64, 1 << 20  # must match handler.c

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")


@dataclass(frozen=True)
class Fault:
    """One access by the host to a guarded page."""

    address: int
    is_write: bool
    is_system_call: bool  # the access was by a system call that libc_hooks.c intercepted
    thread: int | None  # None for a thread that runs no Python. `frames` are then the main thread's
    frames: list[tuple[str, str, int]]  # file, function and line, innermost first


class FaultHandler:
    """The C library's functions, which are documented in handler.c and counts.c.

    Args:
        on_fault: Called in the main thread after a fault, as soon as Python allows. It may raise.

    Raises:
        BuildError: The library could not be compiled.
    """

    def __init__(self, on_fault: Callable[[], None]) -> None:
        self._library = library = c_libraries.load("page_guards", SOURCES)
        self._on_fault = on_fault  # kept alive here, since the library holds no reference
        for function in (library.sc_count_span, library.sc_update_pages):
            # Only the two addresses are declared: ctypes passes further integers as `int`.
            function.argtypes = ctypes.c_void_p, ctypes.c_void_p
        self.needs_attention = ctypes.c_int.in_dll(library, "sc_needs_attention")
        self.count_span: Callable[[int, int, bool, int], int] = library.sc_count_span
        self.update_pages: Callable[[int, int], int] = library.sc_update_pages
        # ctypes returns a meaningless int from a void function, so these are not typed as None.
        self.close_opened: Callable[[], object] = library.sc_close_opened
        self.suspend: Callable[[int], object] = library.sc_suspend
        self.begin_exemption: Callable[[], object] = library.sc_begin_exemption
        self.end_exemption: Callable[[], object] = library.sc_end_exemption
        self.ensure_installed: Callable[[], object] = library.sc_ensure_installed
        self.schedule_callback: Callable[[], object] = library.sc_schedule_callback
        self.lift_all: Callable[[], object] = library.sc_lift_all

        # Only faulthandler can read a thread's Python stack without the GIL. Registering it for a
        # signal lets `sc_start` find its C function, and `sc_start` then takes the signal over. The
        # function is called only in a child process, which has a descriptor 0 of its own.
        dump_signal = signal.SIGRTMAX - 3
        faulthandler.register(dump_signal, 0, all_threads=False)
        api, main = ctypes.pythonapi, ctypes.c_size_t(threading.main_thread().ident or 0)
        functions = api.Py_AddPendingCall, api.PyObject_CallNoArgs, api.Py_DecRef
        if sys.version_info[:2] == (3, 11):
            tracing = api.PyThreadState_EnterTracing, api.PyThreadState_LeaveTracing
            library.sc_hide_callback(api.PyThreadState_Get, *tracing)
        library.sc_start(dump_signal, main, *functions, ctypes.py_object(on_fault))

    def take_faults(self) -> list[Fault]:
        """Return the faults that have been recorded since the last call."""
        if not self.needs_attention.value:
            return []
        records, text = (ctypes.c_uint64 * 8 * MAX_FAULTS)(), ctypes.create_string_buffer(MAX_TEXT)
        count = self._library.sc_take_faults(records, text)
        dumps = text.value.decode("ascii", "replace")
        faults = []
        # Each record is a `struct fault` of handler.c.
        for address, _, is_write, is_call, thread, is_native, start, end in records[:count]:
            ident, frames = None if is_native else thread, _parse_frames(dumps[start:end])
            faults.append(Fault(address, bool(is_write), bool(is_call), ident, frames))
        return faults


def exit_with(status: int) -> None:
    """Change the exit status from an exit handler, and still let Python finish its shutdown."""
    if os.name == "posix":
        libc = ctypes.CDLL(None)
        # C exit handlers run in reverse order, so the output is flushed before `_exit`.
        for function, argument in (libc._exit, status), (libc.fflush, None):
            libc["__cxa_atexit"](function, ctypes.c_void_p(argument), None)


def _parse_frames(dump: str) -> list[tuple[str, str, int]]:
    text = _FRAME.findall(dump)
    return [(_unescaped(file), _unescaped(name), int(line)) for file, line, name in text]


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[0][2:], 16)), text)
