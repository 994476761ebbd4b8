"""The IPython extension: `%load_ext safecopy`, and the magic `%safecopy`."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any

from ._cuda import backend
from ._errors import HazardError, SafecopyError
from ._hooks.startup import enable_checking
from ._kernels import signalling
from ._reports.html.page import to_inline_html
from ._reports.model import ONE_LINE_KINDS, Finding
from ._reports.pictures import JOURNAL_LENGTH
from ._reports.text import places, printable
from ._session import registry
from ._session.control import configure, summary
from ._session.state import get_backend, session
from ._submit import ordering
from ._system.frames import is_own
from ._tracking.tracker import next_serial

MAX_PICTURES = 5  # for one run of a cell

_undo = ExitStack()


def load(shell: Any) -> None:
    unload()
    extension = _Extension(shell.showtraceback)
    try:
        _choose_backend()
        if not session.has_hooks:
            _undo.callback(enable_checking())
    except SafecopyError as error:
        raise _usage_error(f"safecopy: {error}") from None
    if session.tracker.journal is None:
        session.tracker.journal = deque(maxlen=JOURNAL_LENGTH)
        _undo.callback(setattr, session.tracker, "journal", None)
    session.listeners.append(extension.on_finding)
    _undo.callback(session.listeners.remove, extension.on_finding)
    for event, call in (
        ("pre_run_cell", extension.before_cell),
        ("post_run_cell", extension.after_cell),
    ):
        shell.events.register(event, call)
        _undo.callback(shell.events.unregister, event, call)
    shell.showtraceback = extension.show_traceback
    _undo.callback(setattr, shell, "showtraceback", extension.ipythons_show_traceback)
    shell.register_magic_function(_magic, "line", "safecopy")
    _undo.callback(shell.magics_manager.magics["line"].pop, "safecopy", None)


def unload() -> None:
    _undo.close()


def _choose_backend() -> None:
    """Use the simulator if PyCUDA is installed but has no GPU to use."""
    is_open = session.settings.backend == "auto" and not session.backend_in_use
    if is_open and "pycuda.driver" not in sys.modules and backend.has_pycuda():
        problem = backend.gpu_problem()
        if problem:
            for name in [each for each in sys.modules if each.partition(".")[0] == "pycuda"]:
                del sys.modules[name]  # so that the simulator can take its place
            print(f"safecopy: {problem} This runs on the simulator.", file=sys.stderr)
            configure(backend="sim")


def _magic(line: str) -> None:
    """Print safecopy's summary so far. `%safecopy reset` clears it, and keeps checking."""
    if line.split() == ["reset"]:
        session.log_detected_hazards()
        session.reset_results()
    elif line.split() in ([], ["summary"]):
        print(summary())
    else:
        raise _usage_error(f"%safecopy takes `summary` or `reset`, not {printable(line.strip())!r}")


def _usage_error(message: str) -> Exception:
    """Return the error that IPython shows as one line."""
    error: Exception = import_module("IPython.core.error").UsageError(message)
    return error


class _Extension:
    def __init__(self, show_traceback: Callable[..., None]) -> None:
        self.ipythons_show_traceback = show_traceback
        self._has_failed = False  # a hazard has ended the cell, or the display of its result
        self._findings: dict[int, Finding] = {}  # those since the last cell ended, by identity
        self._cell_start = next_serial()

    def on_finding(self, finding: Finding) -> None:
        if finding.report.kind not in ONE_LINE_KINDS and len(self._findings) < MAX_PICTURES:
            self._findings[id(finding)] = finding

    def show_traceback(self, exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        """End a hazard's traceback at the call into safecopy."""
        _, error, entry = exc_tuple or sys.exc_info()
        if isinstance(error, HazardError):
            self._has_failed, last_shown = True, entry
            while entry:
                last_shown = (
                    last_shown if is_own(entry.tb_frame.f_globals.get("__name__")) else entry
                )
                entry = entry.tb_next
            if last_shown:
                last_shown.tb_next = None
        self.ipythons_show_traceback(exc_tuple, *args, **kwargs)

    def before_cell(self, _: object = None) -> None:
        self._cell_start, self._has_failed = next_serial(), False

    def after_cell(self, _: object = None) -> None:
        session.log_detected_hazards()
        findings, self._findings = self._findings, {}
        for finding in findings.values():
            text = printable(f"[{finding.report.kind} at {places(finding.report)}]")
            bundle = {"text/html": to_inline_html(finding), "text/plain": text}
            import_module("IPython.display").display(bundle, raw=True)
        if self._has_failed and self._wait_for_cell():
            print(
                "safecopy waited for the work that this cell left in flight, so you can rerun it."
            )

    def _wait_for_cell(self) -> bool:
        """Wait for the streams in which the cell has queued work, and return whether it had any.

        The error has ended the cell before its own waits, so a rerun would race with that work.
        """
        actions = session.tracker.unwaited_actions()
        streams = {
            each.stream for each in actions if each.stream and each.serial > self._cell_start
        }
        if not streams or session.capturing_streams or signalling.is_any_kernel_spinning():
            return False
        context, loaded = registry.current_context_state(), get_backend()
        with suppress(SafecopyError, loaded.driver.Error):
            for stream in (each for each in streams if each.context is context):
                ordering.wait_for_stream(stream, loaded.unhooked["Context.synchronize"])
        return all(each.waited == each.ticks for each in streams)
