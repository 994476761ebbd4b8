"""Calls back at the last moment of a normal shutdown at which a report can be made.

The interpreter ends the program as usual: it shows an uncaught exception, works out the exit
status, joins the threads and runs the exit handlers. The callback comes next, just before the
interpreter tears the modules down.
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

_ORIGINAL_TITLE = "\nOriginal exception was:"


class ShutdownWatcher:
    """A context manager, for running the main module, that calls `on_end` after the exit handlers.

    The argument of `on_end` says whether the program's exit status is going to be 0.
    """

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
        after_exit_handlers(lambda: self._on_end(self._has_succeeded))

    def _intercept_excepthook(self) -> None:
        """Wrap `sys.excepthook` for its next call.

        The wrapper removes safecopy's frames from the traceback. It also notes whether the
        program's hook raises `SystemExit`, which changes the exit status.
        """
        original_hook = getattr(sys, "excepthook", sys.__excepthook__)

        def excepthook(kind: type[BaseException], error: BaseException, _: object) -> None:
            sys.excepthook = original_hook
            _remove_safecopy_frames(error)
            sys.last_traceback = error.__traceback__
            try:
                original_hook(kind, error, error.__traceback__)
            except SystemExit as ending:
                self._has_succeeded = _means_success(ending)
                raise
            except BaseException as failure:
                # Print what the interpreter prints for a failed hook, but without this frame.
                _remove_safecopy_frames(failure)
                for title, each in ("Error in sys.excepthook:", failure), (_ORIGINAL_TITLE, error):
                    print(title, file=sys.stderr)
                    sys.__excepthook__(type(each), each, each.__traceback__)

        sys.excepthook = excepthook


def after_exit_handlers(callback: Callable[[], None]) -> None:
    """Call `callback` at exit, after every exit handler, whenever that was registered."""
    atexit.register(_AfterExitHandlers(callback))


class _AfterExitHandlers:
    """An `atexit` handler that calls `callback` after all the other handlers.

    A handler that was registered earlier runs later than this one. But `atexit` releases its
    handlers only after it has called them all, so the callback is made from `__del__`.
    """

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._exiting_process: int | None = None

    def __call__(self) -> None:
        self._exiting_process = os.getpid()

    def __del__(self) -> None:
        # A new child of `multiprocessing` also releases the handlers, but is not exiting.
        if self._exiting_process == os.getpid():
            self._callback()


def _means_success(error: BaseException) -> bool:
    if not isinstance(error, SystemExit):
        return False
    return error.code is None or (isinstance(error.code, int) and is_success(error.code))


def is_success(status: int) -> bool:
    """Return whether `status` becomes 0. POSIX keeps only the low byte of an exit status."""
    return (status if sys.platform == "win32" else status % 256) == 0


def finalize_main() -> None:
    """Finalize the main module's variables, so that what their finalizers do is in the report.

    The interpreter would do this just after the report. If something else still refers to the
    module, the module is put back in `sys.modules`.
    """
    # The interpreter also collects garbage first. Doing so moves an open text file ahead of its raw
    # file in the collector's list, so that the second collection flushes the text before it closes
    # the raw file.
    gc.collect()
    for name in ("last_exc", "last_type", "last_value", "last_traceback"):
        vars(sys).pop(name, None)
    if isinstance(sys.modules.get("__main__"), ModuleType):
        main, blank = weakref.ref(sys.modules["__main__"]), ModuleType("__main__")
        # `multiprocessing` registers the main module under a second name.
        names = [name for name, module in sys.modules.copy().items() if module is main()]
        sys.modules.update(dict.fromkeys(names, blank))
        gc.collect()
        sys.modules.update(dict.fromkeys(names, main() or blank))


def flush_output() -> list[Any]:
    """Flush standard error and output, and return the streams that could not be flushed."""
    broken = []
    for stream in (getattr(sys, name, None) for name in ("stderr", "stdout")):
        try:
            if stream is not None:
                stream.flush()
        except Exception:
            broken.append(stream)
    return broken


def exit_with(status: int) -> NoReturn:
    """Make the interpreter finish its shutdown, but with `status` in place of the program's."""
    atexit._clear()  # the handlers have all run, and must not run again
    for stream in flush_output():  # if a broken stream stayed open, the status would be 120
        with suppress(Exception):
            stream.close()
    ctypes.pythonapi.Py_Exit(status)
    raise AssertionError("Py_Exit does not return")


def _remove_safecopy_frames(error: BaseException | None) -> None:
    """Remove safecopy's frames from the tracebacks of `error` and the errors chained to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        kept: list[TracebackType] = []
        entry = error.__traceback__
        while entry:
            module = str(entry.tb_frame.f_globals.get("__name__"))
            if sites.is_runner(module):
                kept.clear()  # the outer frames belong to the `safecopy` command
            elif not is_own(module):
                kept.append(entry)
            entry = entry.tb_next
        for each in reversed(kept):
            entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
        error.__traceback__ = entry
        error = error.__cause__ or error.__context__
