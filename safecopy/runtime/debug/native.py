"""Builds the fault handler on first use, and speaks to it."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import platform
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

from ... import caches

SOURCE = Path(__file__).with_name("handler.c")
MAX_FAULTS, MAX_TEXT = 64, 1 << 20

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")


class UnavailableError(Exception):
    """Its text is the reason."""


@dataclass(frozen=True)
class Fault:
    address: int
    is_write: bool
    thread: int
    frames: list[tuple[str, str, int]]  # file, function and line, innermost first


class Handler:
    def __init__(self, on_fault: Callable[[], None]) -> None:
        """`on_fault` is called in the main thread as soon as Python allows, and may raise."""
        self._library = library = _load()
        self._on_fault = on_fault
        self._count = ctypes.c_int.in_dll(library, "sc_fault_count")
        library.sc_protect.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
        self.protect: Callable[[int, int, int], int] = library.sc_protect
        self.close_opened: Callable[[], None] = library.sc_close
        self.excuse: Callable[[], None] = library.sc_excuse
        self.stop_excusing: Callable[[], None] = library.sc_stop_excusing
        self._start()
        for name in ("enable", "disable"):
            setattr(faulthandler, name, self._staying_in_front(getattr(faulthandler, name)))
        os.register_at_fork(after_in_child=self._after_fork)

    def _start(self) -> None:
        # faulthandler has the one way to read a thread's Python stack without the GIL. No signal
        # is ever sent: the handler only borrows the function.
        number, dump = signal.SIGRTMAX - 3, os.memfd_create("safecopy-stacks")
        faulthandler.register(number, dump, all_threads=False)
        api = ctypes.pythonapi
        functions = api.Py_AddPendingCall, api.PyObject_CallNoArgs, api.Py_DecRef
        self._library.sc_start(number, dump, *functions, ctypes.py_object(self._on_fault))

    def _after_fork(self) -> None:
        self._library.sc_lift_all(True)
        self._start()

    def _staying_in_front(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            self._library.sc_step_aside()
            try:
                return function(*args, **kwargs)
            finally:
                self._library.sc_step_in()

        return call

    def lift_all(self) -> None:
        self._library.sc_lift_all(False)

    def take_faults(self) -> list[Fault]:
        if not self._count.value:
            return []
        records, text = (ctypes.c_uint64 * 5 * MAX_FAULTS)(), ctypes.create_string_buffer(MAX_TEXT)
        count = self._library.sc_take(records, text, ctypes.c_size_t(MAX_TEXT - 1))
        dumps = text.value.decode("ascii", "replace")
        return [
            Fault(address, bool(is_write), thread, _frames(dumps[start:end]))
            for address, is_write, thread, start, end in records[:count]
        ]


def _frames(dump: str) -> list[tuple[str, str, int]]:
    text = _FRAME.findall(dump)
    return [(_unescaped(file), _unescaped(name), int(line)) for file, line, name in text]


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[0][2:], 16)), text)


def _load() -> ctypes.PyDLL:
    if sys.platform != "linux":
        raise UnavailableError("page guards need Linux")
    compiler = os.environ.get("CC") or "cc"
    path = caches.path_for(
        ".so", SOURCE.read_bytes(), compiler, platform.machine(), platform.libc_ver()
    )
    with suppress(OSError):
        if path:
            return ctypes.PyDLL(str(path))
    try:
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, "handler.so")
            flags = ["-O2", "-shared", "-fPIC", "-o", str(built), str(SOURCE)]
            subprocess.run([*shlex.split(compiler), *flags], capture_output=True, check=True)
            caches.store(path, built.read_bytes())
            return ctypes.PyDLL(str(built))
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip().partition("\n")[0][:200]
        raise UnavailableError(f"the C compiler `{compiler}` failed: {said}") from error
    except (OSError, ValueError) as error:
        raise UnavailableError(f"page guards need the C compiler `{compiler}` ({error})") from error
