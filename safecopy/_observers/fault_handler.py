"""Builds the fault handler on first use, and speaks to it."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import re
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .._system import c_libraries

_FILES = "handler.c", "counts.c", "libc_hooks.c", "handler.h"
SOURCES = [Path(__file__).with_name(name) for name in _FILES]
MAX_FAULTS, MAX_TEXT = 64, 1 << 20

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")


@dataclass(frozen=True)
class Fault:
    address: int
    is_write: bool
    is_system_call: bool
    thread: int | None  # None for one that runs no Python: the frames are then the main thread's
    frames: list[tuple[str, str, int]]  # file, function and line, innermost first


class Handler:
    """handler.c and counts.c say what each function does."""

    def __init__(self, on_fault: Callable[[], None]) -> None:
        """`on_fault` is called in the main thread as soon as Python allows, and may raise."""
        self._library = library = c_libraries.load("page_guards", SOURCES)
        self._on_fault = on_fault  # the library holds no reference of its own
        for function in (library.sc_count, library.sc_update):
            function.argtypes = ctypes.c_void_p, ctypes.c_void_p  # an int needs no declaring
        self.alarm = ctypes.c_int.in_dll(library, "sc_alarm")
        self.count: Callable[[int, int, bool, int], int] = library.sc_count
        self.update: Callable[[int, int], int] = library.sc_update
        # A void function gives a meaningless int, so its type cannot say None.
        self.close_opened: Callable[[], object] = library.sc_close
        self.suspend: Callable[[int], object] = library.sc_suspend
        self.excuse: Callable[[], object] = library.sc_excuse
        self.stop_excusing: Callable[[], object] = library.sc_stop_excusing
        self.step_in: Callable[[], object] = library.sc_step_in
        self.schedule: Callable[[], object] = library.sc_schedule
        self.lift_all: Callable[[], object] = library.sc_lift_all

        # faulthandler has the one way to read a thread's Python stack without the GIL. The handler
        # takes the signal back, and calls faulthandler's function where descriptor 0 is private.
        number = signal.SIGRTMAX - 3
        faulthandler.register(number, 0, all_threads=False)
        api, main = ctypes.pythonapi, ctypes.c_size_t(threading.main_thread().ident or 0)
        functions = api.Py_AddPendingCall, api.PyObject_CallNoArgs, api.Py_DecRef
        library.sc_start(number, main, *functions, ctypes.py_object(on_fault))

    def take_faults(self) -> list[Fault]:
        if not self.alarm.value:
            return []
        records, text = (ctypes.c_uint64 * 8 * MAX_FAULTS)(), ctypes.create_string_buffer(MAX_TEXT)
        count = self._library.sc_take(records, text)
        dumps = text.value.decode("ascii", "replace")
        faults = []
        for address, _, is_write, is_call, thread, is_native, start, end in records[:count]:
            ident, frames = None if is_native else thread, _frames(dumps[start:end])
            faults.append(Fault(address, bool(is_write), bool(is_call), ident, frames))
        return faults


def exit_with(status: int) -> None:
    """Change the exit status from an exit handler, and still let Python finish its shutdown."""
    if os.name == "posix":
        libc = ctypes.CDLL(None)
        for function, argument in (libc._exit, status), (libc.fflush, None):  # the last runs first
            libc["__cxa_atexit"](function, ctypes.c_void_p(argument), None)


def _frames(dump: str) -> list[tuple[str, str, int]]:
    text = _FRAME.findall(dump)
    return [(_unescaped(file), _unescaped(name), int(line)) for file, line, name in text]


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[0][2:], 16)), text)
