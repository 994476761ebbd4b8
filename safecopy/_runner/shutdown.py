"""Leaves the end of a program to the interpreter, and steps in once, after the exit handlers.

The interpreter shows the uncaught exception, works out the status, joins the threads and runs the
exit handlers. Its next step would be to tear the modules down, after which no report can be made.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType, TracebackType
from typing import Any, NoReturn

from .._session import sites
from .._system.frames import is_own

_ORIGINAL = "\nOriginal exception was:"


class Shutdown:
    """A context manager around the main module. `on_end` is told whether the status would be 0."""

    def __init__(self, on_end: Callable[[bool], None]) -> None:
        self._on_end = on_end
        self._has_succeeded = True

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._has_succeeded = _means_success(error)
            if not isinstance(error, SystemExit):
                self._intercept_excepthook()
        atexit.register(_AfterExitHandlers(lambda: self._on_end(self._has_succeeded)))

    def _intercept_excepthook(self) -> None:
        """For one call, which takes our frames out of the traceback and sees if the hook exits."""
        theirs = getattr(sys, "excepthook", sys.__excepthook__)

        def excepthook(kind: type[BaseException], error: BaseException, _: object) -> None:
            sys.excepthook = theirs
            _hide_our_frames(error)
            sys.last_traceback = error.__traceback__
            try:
                theirs(kind, error, error.__traceback__)
            except SystemExit as ending:
                self._has_succeeded = _means_success(ending)
                raise
            except BaseException as failure:  # shown as the interpreter would, less this frame
                _hide_our_frames(failure)
                for title, each in ("Error in sys.excepthook:", failure), (_ORIGINAL, error):
                    print(title, file=sys.stderr)
                    sys.__excepthook__(type(each), each, each.__traceback__)

        sys.excepthook = excepthook


class _AfterExitHandlers:
    """`atexit` drops its handlers only when it has called them all, the earliest included."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._exiting_process: int | None = None

    def __call__(self) -> None:
        self._exiting_process = os.getpid()

    def __del__(self) -> None:
        if self._exiting_process == os.getpid():  # a new child of multiprocessing drops them too
            self._callback()


def _means_success(error: BaseException) -> bool:
    if not isinstance(error, SystemExit):
        return False
    return error.code is None or (isinstance(error.code, int) and is_success(error.code))


def is_success(status: int) -> bool:
    return (status if sys.platform == "win32" else status % 256) == 0


def finalize_main() -> None:
    """Drop the main module a step ahead of the interpreter, while its finalizers can be checked."""
    # The interpreter also collects first. That puts a text file ahead of the raw file beneath it in
    # the collector's list, so the second collection flushes the text before it closes the file.
    gc.collect()
    for name in ("last_exc", "last_type", "last_value", "last_traceback"):
        vars(sys).pop(name, None)
    if isinstance(sys.modules.get("__main__"), ModuleType):
        main, blank = weakref.ref(sys.modules["__main__"]), ModuleType("__main__")
        # multiprocessing gives it a second name.
        names = [name for name, module in sys.modules.copy().items() if module is main()]
        sys.modules.update(dict.fromkeys(names, blank))
        gc.collect()
        sys.modules.update(dict.fromkeys(names, main() or blank))


def flush_output() -> list[Any]:
    """Returns the standard streams that could not be flushed."""
    broken = []
    for stream in (getattr(sys, name, None) for name in ("stderr", "stdout")):
        try:
            if stream is not None:
                stream.flush()
        except Exception:
            broken.append(stream)
    return broken


def exit_with(status: int) -> NoReturn:
    """Have the interpreter do the rest of its shutdown, and end with another status."""
    atexit._clear()  # they have all been called
    for stream in flush_output():  # left open, it would make the status 120
        with suppress(Exception):
            stream.close()
    ctypes.pythonapi.Py_Exit(status)
    raise AssertionError("Py_Exit does not return")


def _hide_our_frames(error: BaseException | None) -> None:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        kept: list[TracebackType] = []
        entry = error.__traceback__
        while entry:
            module = str(entry.tb_frame.f_globals.get("__name__"))
            if sites.is_runner(module):
                kept.clear()  # the frames so far are those of the command that started us
            elif not is_own(module):
                kept.append(entry)
            entry = entry.tb_next
        for each in reversed(kept):
            entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
        error.__traceback__ = entry
        error = error.__cause__ or error.__context__
