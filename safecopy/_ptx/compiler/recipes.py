"""Where a module's PTX comes from. The code that runs is never touched.

In order of preference: the program's own run of nvcc, the cache, a run in the background, and a run
at the moment of need. All four give the same PTX.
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
from .nvcc import Compilation, Output
from .nvcc import NoPtxError as NoPtxError

_FOR_MACHINE_CODE = ("-code", "--gpu-code", "-gencode", "--generate-code")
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
    """What the compiler was given, taken down when the program compiled a module."""

    def __init__(
        self,
        source: str,
        options: Sequence[str],
        nvcc: str = "nvcc",
        image: bytes = b"",
        output: Output | None = None,
    ) -> None:
        """`image` is the machine code that the program got, and `output` came from the same run."""
        self.source = source = str(source)
        self.options = tuple(map(str, options))
        found = shutil.which(str(nvcc))
        self.nvcc = os.path.abspath(found) if found else None
        self.problem = None if found else f"{nvcc} is not on the PATH"
        self.ptx: str | None = None
        options, environment = tuple(_for_ptx(self.options)), tuple(os.environ.items())
        self.compilation = Compilation(self.nvcc or "", source, options, environment)
        if not self.nvcc:
            return
        # The program's own headers may change or vanish, so their PTX cannot be left for later.
        is_urgent = self._can_reach_own_headers()
        try:
            if image:
                version = hashlib.sha256(image).digest()
            else:
                version = self.compilation.inputs() if is_urgent else _version_of(self.nvcc)
            variables = list(map(os.environ.get, _OPTION_VARIABLES))
            entry = caches.path_for(".ptx.json.z", self.nvcc, source, options, variables, version)
            self.compilation = replace(self.compilation, entry=entry)
            if output:
                self.compilation.store(output)
                self.ptx = output.ptx
            elif is_urgent:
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
        wrapped = source if no_extern_c else f'extern "C" {{\n{source}\n}}\n'
        pycuda = find_spec("pycuda")
        homes = (pycuda and pycuda.submodule_search_locations) or ()
        folders = [*include_dirs, *(os.path.join(home, "cuda") for home in homes)]
        return Recipe(wrapped, (*options, "-arch", arch, *(f"-I{each}" for each in folders)), nvcc)

    def _can_reach_own_headers(self) -> bool:
        """nvcc runs in an empty folder, so only a path can lead it out of the installed headers."""
        words = [*self.options, *(os.environ.get(name, "") for name in _OPTION_VARIABLES)]
        paths = [word for word in words if _PATH.search(word)]
        return bool(_INCLUDE_BY_PATH.search(self.source)) or not all(
            map(_PYCUDA_HEADERS.fullmatch, paths)
        )


def to_ptx(recipe: Recipe) -> str:
    if recipe.problem:
        raise NoPtxError(recipe.problem)
    return recipe.ptx or _compile_once(recipe.compilation)


@lru_cache(maxsize=32)  # installed headers are taken not to change during a run
def _compile_once(compilation: Compilation) -> str:
    with background.excluded(compilation):
        return compilation.ptx()


def recording(compile_plain: Call, record: Callable[[bytes, Recipe], object]) -> Call:
    """PyCUDA's `compile_plain`, which also gives `record` each image with its recipe.

    nvcc makes PTX on its way to machine code, and `--keep` leaves that in PyCUDA's folder. The flag
    is added only as nvcc is run, since PyCUDA's cache is keyed on the options.
    """

    def hook(source: Any, options: Any, keep: Any, nvcc: Any, *args: Any, **kwargs: Any) -> Any:
        output = None

        def run(command: list[str], *args: Any, **kwargs: Any) -> Any:
            nonlocal output
            run_plainly = compile_plain.__globals__["call_capture_output"]
            result = run_plainly([*command, "--keep"], *args, **kwargs)
            with suppress(OSError):  # it failed, or compiled for several architectures
                output = Output.kept_in(Path(kwargs["cwd"]))
            return result

        keeping = with_globals(compile_plain, call_capture_output=run)
        image = keeping(source, options, keep, nvcc, *args, **kwargs)
        record(image, Recipe(source, options, nvcc, image, output))
        return image

    return hook


def with_globals(function: Call, **replacements: object) -> Call:
    """A copy that finds these among its globals. Other callers and threads are not affected."""
    if not isinstance(function, FunctionType):
        return function
    scope = {**function.__globals__, **replacements}
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _version_of(nvcc: str) -> bytes:
    """Bytes that change with nvcc or the host's compiler. Running either would take too long."""
    programs = map(os.stat, filter(None, [nvcc, shutil.which("gcc")]))
    return ascii([(each.st_size, each.st_mtime_ns) for each in programs]).encode()


def _for_ptx(options: Sequence[str]) -> Iterator[str]:
    remaining = iter(options)
    for option in remaining:
        if option in _FOR_MACHINE_CODE:
            next(remaining, None)
        elif option.partition("=")[0] not in _FOR_MACHINE_CODE:
            yield option
