"""Gives the typed host buffers Python's buffer protocol, with a check of each request.

A class gets the protocol from `export_buffer` in numpy_hooks.c, since Python before 3.12 does not
call `__buffer__`, and since `readinto` replaces any error from that method with a TypeError.
"""

from __future__ import annotations

import ctypes
from contextlib import suppress
from functools import cache
from typing import Any

from .._errors import HazardWarning, SafecopyError
from .._system import c_libraries
from .._tracking import Mode
from . import interception
from .full_check import CheckedArray, TrackedArray
from .host_accesses import check

# A call that asks for plain bytes uses them at once: PyBUF_SIMPLE or PyBUF_CONTIG_RO as for
# `write`, or PyBUF_WRITABLE as for `readinto`. Any other, as by `memoryview`, only takes a view.
_MODES = {0: Mode.READ, 8: Mode.READ, 1: Mode.WRITE}


@cache
def add_to(kind: type[CheckedArray]) -> None:
    """Give a class the protocol. Without the C library, it has only its own `__buffer__`."""
    with suppress(c_libraries.BuildError, interception.HookError):
        interception.load().sc_add_buffer_protocol(*map(ctypes.py_object, (kind, _choose_exporter)))


def checked_array(buffer: CheckedArray, flags: int) -> TrackedArray:
    """Check a request for the buffer's bytes, and return the array that is to export them."""
    array = buffer._tracked()
    if mode := _MODES.get(flags):
        check(array._touch(mode))
    return array


def _choose_exporter(buffer: CheckedArray, flags: int) -> tuple[object, type | None]:
    """Return the object to export, and any exception to raise once the caller has returned."""
    try:
        return checked_array(buffer, flags), None
    except (SafecopyError, HazardWarning) as error:
        if _MODES.get(flags) is not Mode.WRITE:
            raise
        # With no bytes to fill, `readinto` takes nothing from its file.
        return bytearray(), _class_that_makes(error.with_traceback(None))


def _class_that_makes(error: Exception) -> type:
    """`PyThreadState_SetAsyncExc` takes only a class, which Python calls to get the exception."""
    remaining = [error]  # emptied, so that the class does not keep the error's frames alive

    class Maker(type):
        def __call__(cls, *_: Any) -> Exception:
            return remaining.pop()

        def __subclasscheck__(cls, _: type) -> bool:
            return True  # otherwise Python before 3.12 rejects the error, and calls again

    return Maker(type(error).__name__, (type(error),), {})
