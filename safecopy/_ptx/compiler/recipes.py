"""Records how the program compiled a module, and finds the PTX that corresponds to it.

The sources of PTX, in order of preference, are the program's own run of nvcc, the cache, a run in
the background, and a run at the moment when the PTX is needed. All four give the same PTX.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType
from typing import Any

from ..._system import caches
from . import background
from .nvcc import Compilation, NvccOutput
from .nvcc import NoPtxError as NoPtxError

_MACHINE_CODE_OPTIONS = ("-code", "--gpu-code", "-gencode", "--generate-code")
_OPTION_VARIABLES = (
    *("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"),
    *("CPATH", "CPLUS_INCLUDE_PATH"),
)
_PATH = re.compile(r"[/\\]|\.\.")
_PYCUDA_HEADERS = re.compile(r"-I.*[/\\]pycuda[/\\]cuda")
# An include of anything but a plain relative name: an absolute path, a `..` or a macro.
_INCLUDE_BY_PATH = re.compile(r'(?:#\s*|__has_)include\b(?!\s*[<"]\w[\w/-]*(?:\.\w+)?[>"])')

Call = Callable[..., Any]


class Recipe:
    """The source, options and environment with which the program compiled a module."""

    def __init__(
        self,
        source: str,
        options: Sequence[str],
        nvcc: str = "nvcc",
        image: bytes = b"",
        output: NvccOutput | None = None,
    ) -> None:
        """Record a compilation.

        `image` is the machine code that the program obtained, if it is known. `output` is the PTX
        from the run of nvcc that made the image, if that run was observed.
        """
        self.source = source = str(source)
        self.options = tuple(map(str, options))
        found = shutil.which(str(nvcc))
        self.nvcc = os.path.abspath(found) if found else None
        self.problem = None if found else f"{nvcc} is not on the PATH"  # why there can be no PTX
        self.ptx: str | None = None
        options, environment = (
            tuple(_without_machine_code_options(self.options)),
            tuple(os.environ.items()),
        )
        self.compilation = Compilation(self.nvcc or "", source, options, environment)
        if not self.nvcc:
            return
        # The program's own headers may later change or be deleted, so a source that may include
        # them is compiled at once.
        must_compile_now = self._may_include_own_headers()
        try:
            if image:
                version = hashlib.sha256(image).digest()
            else:
                version = (
                    self.compilation.input_digest() if must_compile_now else _version_of(self.nvcc)
                )
            variables = list(map(os.environ.get, _OPTION_VARIABLES))
            entry = caches.path_for(".ptx.json.z", self.nvcc, source, options, variables, version)
            self.compilation = replace(self.compilation, entry=entry)
            if output:
                self.compilation.store(output)
                self.ptx = output.ptx
            elif must_compile_now:
                self.ptx = self.compilation.ptx()
        except NoPtxError as error:
            self.problem = str(error)

    def compile_in_background(self) -> None:
        if not (self.ptx or self.problem):
            background.start(self.compilation)

    @staticmethod
    def as_pycuda_would(
        source: str,
        options: Sequence[str],
        no_extern_c: bool,
        arch: str,
        include_dirs: Sequence[str],
        nvcc: str = "nvcc",
    ) -> Recipe:
        """Return the recipe that PyCUDA's `SourceModule` would use for these arguments."""
        wrapped = source if no_extern_c else f'extern "C" {{\n{source}\n}}\n'
        pycuda = find_spec("pycuda")
        package_folders = (pycuda and pycuda.submodule_search_locations) or ()
        folders = [*include_dirs, *(os.path.join(folder, "cuda") for folder in package_folders)]
        return Recipe(wrapped, (*options, "-arch", arch, *(f"-I{each}" for each in folders)), nvcc)

    def _may_include_own_headers(self) -> bool:
        """Return whether the source may include headers other than the installed ones.

        nvcc runs in an empty folder, so that takes a path in an option or in an `#include`.
        """
        words = [*self.options, *(os.environ.get(name, "") for name in _OPTION_VARIABLES)]
        paths = [word for word in words if _PATH.search(word)]
        return bool(_INCLUDE_BY_PATH.search(self.source)) or not all(
            map(_PYCUDA_HEADERS.fullmatch, paths)
        )


def to_ptx(recipe: Recipe) -> str:
    """Return the recipe's PTX, compiling it if necessary. Raise `NoPtxError` on failure."""
    if recipe.problem:
        raise NoPtxError(recipe.problem)
    return recipe.ptx or _compile_once(recipe.compilation)


@lru_cache(maxsize=32)  # installed headers are assumed not to change during a run
def _compile_once(compilation: Compilation) -> str:
    with background.locked_against_daemons(compilation):
        return compilation.ptx()


def recording(compile_plain: Call, record: Callable[[bytes, Recipe], object]) -> Call:
    """Wrap PyCUDA's `compile_plain`, so that it passes each image and its recipe to `record`.

    nvcc produces PTX as a step towards machine code, and `--keep` leaves that PTX in PyCUDA's
    temporary folder. The flag is added only to nvcc's command line, because PyCUDA's cache is keyed
    on the options.
    """

    def hook(source: Any, options: Any, keep: Any, nvcc: Any, *args: Any, **kwargs: Any) -> Any:
        output = None

        def run(command: list[str], *args: Any, **kwargs: Any) -> Any:
            nonlocal output
            original_run = compile_plain.__globals__["call_capture_output"]
            result = original_run([*command, "--keep"], *args, **kwargs)
            with suppress(OSError):  # nvcc failed, or compiled for several architectures
                output = NvccOutput.read_from(Path(kwargs["cwd"]))
            return result

        compile_and_keep = with_globals(compile_plain, call_capture_output=run)
        image = compile_and_keep(source, options, keep, nvcc, *args, **kwargs)
        record(image, Recipe(source, options, nvcc, image, output))
        return image

    return hook


def with_globals(function: Call, **replacements: object) -> Call:
    """Return a copy of `function` with some globals replaced. The original is unaffected."""
    if not isinstance(function, FunctionType):
        return function
    scope = {**function.__globals__, **replacements}
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _version_of(nvcc: str) -> bytes:
    """Return bytes that change when nvcc or gcc does. Asking either for its version is slow."""
    programs = map(os.stat, filter(None, [nvcc, shutil.which("gcc")]))
    return ascii([(each.st_size, each.st_mtime_ns) for each in programs]).encode()


def _without_machine_code_options(options: Sequence[str]) -> Iterator[str]:
    remaining = iter(options)
    for option in remaining:
        if option in _MACHINE_CODE_OPTIONS:
            next(remaining, None)
        elif option.partition("=")[0] not in _MACHINE_CODE_OPTIONS:
            yield option
