"""Starts a script or a module in this process, as the interpreter itself would."""

from __future__ import annotations

import builtins
import os
import pkgutil
import re
import runpy
import sys
import zlib
from dataclasses import dataclass
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import ModuleType
from typing import Any

from .._reports.fingerprints import portable_path
from .._session import sites
from . import shadowing
from .shutdown import flush_output

STANDARD_INPUT = "-"

# Under `python -P` or `-I`, the interpreter does not put the script's folder on `sys.path`.
_HAS_FOLDER_ON_PATH = not (getattr(sys.flags, "safe_path", False) or sys.flags.isolated)

sites.set_runner(__name__, __file__)


@dataclass(frozen=True)
class UserProgram:
    """The script or module that `safecopy run` was given, with its arguments."""

    target: str  # a path, a module's name, or STANDARD_INPUT
    is_module: bool
    arguments: list[str]

    @property
    def command(self) -> tuple[str, ...]:
        """The arguments that `python` would be given to run the program."""
        return (*(["-m"] if self.is_module else []), self.target, *self.arguments)

    def name_in(self, root: Path) -> str:
        """Name the program and its arguments, in the same way in every checkout of the project.

        The arguments may hold a secret, so they are given only as a checksum.
        """
        name = f"-m {self.target}" if self.is_module else self.target
        name = portable_path(self._file, root) if self._has_file else name
        arguments = ascii([each.replace(str(root), ".") for each in self.arguments]).encode()
        return f"{name} with arguments {zlib.crc32(arguments):08x}" if self.arguments else name

    @property
    def folder(self) -> str:
        """The folder or zip file that the program's own modules are imported from."""
        if self.is_module:
            return os.getcwd()
        if self.target == STANDARD_INPUT:
            return ""
        return (
            self._file
            if self._is_folder_or_zip()
            else os.path.dirname(os.path.realpath(self.target))
        )

    @property
    def path_entry(self) -> str | None:
        """The entry that the interpreter would put first on `sys.path`, if any."""
        return self.folder if _HAS_FOLDER_ON_PATH or self._is_folder_or_zip() else None

    @property
    def _has_file(self) -> bool:
        return not self.is_module and self.target != STANDARD_INPUT

    @property
    def _file(self) -> str:
        if os.path.isabs(self.target):
            return self.target
        return os.getcwd() if self.target == "." else os.path.join(os.getcwd(), self.target)

    def can_be_opened(self) -> bool:
        return not self._has_file or self._is_folder_or_zip() or os.access(self.target, os.R_OK)

    def _is_folder_or_zip(self) -> bool:
        """Return whether the target is a folder or a zip file, whose `__main__.py` is run."""
        return self._has_file and pkgutil.get_importer(self._file) is not None

    def prepare(self) -> None:
        """Set `sys.argv`, `sys.orig_argv` and `sys.path` as if `python` had started the program."""
        python, *options = sys.orig_argv[: -len(sys.argv)] or [sys.executable]
        # Keep the interpreter's options, but not the -m of `-m safecopy`. It may be joined to
        # other options, as in -um.
        options = [re.sub(r"^(-[a-zA-Z]*)m$", r"\1", each) for each in options]
        sys.orig_argv[:] = [python, *(each for each in options if each != "-"), *self.command]
        sys.argv[:] = ["-m" if self.is_module else self.target, *self.arguments]
        if (entry := self.path_entry) is not None:
            sys.path[: int(_HAS_FOLDER_ON_PATH)] = [entry]
            shadowing.allow([entry])

    def run(self) -> None:
        """Run the program as `__main__`. Its exceptions are left for the interpreter to handle."""
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(__loader__=BuiltinImporter)
        if sys.version_info < (3, 14):  # later versions create `__annotations__` on first use
            vars(main).update(__annotations__={})
        vars(main).update(__builtins__=builtins)
        run_as_main: Any = vars(runpy)["_run_module_as_main"]  # what `python -m` calls
        if self.is_module:
            run_as_main(self.target)
        elif self._is_folder_or_zip():
            run_as_main("__main__", alter_argv=False)
        else:
            self._run_script(vars(main))

    def _run_script(self, scope: dict[str, Any]) -> None:
        if self.target == STANDARD_INPUT:
            file, data = "<stdin>", sys.stdin.buffer.read()
        else:
            file, data = self._file, Path(self.target).read_bytes()
            scope["__loader__"] = SourceFileLoader("__main__", file)
        scope["__file__"] = file
        if sys.version_info < (3, 15):
            scope["__cached__"] = None
        try:
            if file.endswith(".pyc") or data.startswith(MAGIC_NUMBER):
                loader = scope["__loader__"] = SourcelessFileLoader("__main__", file)
                code: Any = loader.get_code("__main__")
            else:
                code = compile(data, file, "exec", dont_inherit=True)
            exec(code, scope)
        finally:
            flush_output()  # so that the program's output comes before any traceback
