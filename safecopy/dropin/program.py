"""Runs a script or a module in this process, as the interpreter itself would."""

from __future__ import annotations

import atexit
import builtins
import gc
import os
import pkgutil
import runpy
import sys
import threading
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

INTERRUPTED = -2  # in place of a status: it ends by SIGINT


@dataclass(frozen=True)
class Program:
    target: str
    is_module: bool
    arguments: list[str]

    @property
    def command(self) -> tuple[str, ...]:
        return (*(["-m"] if self.is_module else []), self.target, *self.arguments)

    @property
    def folder(self) -> Path:
        """What the interpreter would put first on `sys.path`."""
        if self.is_module:
            return Path.cwd()
        return (
            Path(self.target).absolute()
            if self._is_bundle()
            else Path(self.target).resolve().parent
        )

    def _is_bundle(self) -> bool:
        """A folder or a zip file, with a `__main__.py` in it."""
        return pkgutil.get_importer(self.target) is not None

    def prepare(self) -> None:
        sys.argv[:] = ["-m" if self.is_module else self.target, *self.arguments]
        if not getattr(sys.flags, "safe_path", False) and not sys.flags.isolated:
            sys.path[0] = str(self.folder)
        elif not self.is_module and self._is_bundle():
            sys.path.insert(0, str(self.folder))

    def run(self) -> int:
        """Run it, its threads, its exit handlers and its finalizers. Returns its exit status."""
        status = self._run_main()
        # The interpreter would do the rest only after our own exit status was fixed.
        try:
            vars(threading)["_shutdown"]()
        except KeyboardInterrupt:
            status = INTERRUPTED
        atexit._run_exitfuncs()
        sys.modules["__main__"] = ModuleType("__main__")
        gc.collect()
        return status

    def _run_main(self) -> int:
        try:
            self._execute()
        except SystemExit as ending:
            if isinstance(ending.code, int | None):
                return (ending.code or 0) % 256
            print(ending.code, file=sys.stderr)
            return 1
        except BaseException as error:
            _hide_our_frames(error)
            sys.excepthook(type(error), error, error.__traceback__)
            return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
        return 0

    def _execute(self) -> None:
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __annotations__={})
        run_as_main: Any = vars(runpy)["_run_module_as_main"]  # the one that `python -m` calls
        if self.is_module:
            run_as_main(self.target)
        elif self._is_bundle():
            run_as_main("__main__", alter_argv=False)
        else:
            file = os.path.join(os.getcwd(), self.target)
            loader = SourceFileLoader("__main__", file)
            vars(main).update(__file__=file, __cached__=None, __loader__=loader)
            exec(compile(loader.get_data(file), file, "exec", dont_inherit=True), vars(main))


def _hide_our_frames(error: BaseException | None) -> None:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        kept, entry = [], error.__traceback__
        while entry:
            if not str(entry.tb_frame.f_globals.get("__name__")).startswith("safecopy."):
                kept.append(entry)
            entry = entry.tb_next
        for each in reversed(kept):
            entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
        error.__traceback__ = entry
        error = error.__cause__ or error.__context__
