"""Records how the program compiled a module, and finds the PTX that corresponds to it.

The sources of PTX, in order of preference, are the program's own run of nvcc, the cache, a run in
the background, and a run at the moment when the PTX is needed. All four give the same PTX.

An *image* is a module's machine code. *Installed headers* are those of CUDA, the host compiler and
PyCUDA, which are assumed not to change while the program runs. Any other header is a *user header*.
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
from . import background, nvidia_wheels
from .nvcc import Compilation, NvccOutput
from .nvcc import NoPtxError as NoPtxError

# Options that choose the machine code to generate. Each has a value. A run for PTX omits them.
_MACHINE_CODE_OPTIONS = ("-code", "--gpu-code", "-gencode", "--generate-code")
# Environment variables that act as further options to nvcc or its preprocessor.
_OPTION_VARIABLES = (
    *("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"),
    *("CPATH", "CPLUS_INCLUDE_PATH"),
)
_PATH_SYNTAX = re.compile(r"[/\\]|\.\.")  # a slash, a backslash or `..`
_PYCUDA_INCLUDE_OPTION = re.compile(r"-I.*[/\\]pycuda[/\\]cuda")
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
        self.nvcc = find_nvcc(str(nvcc))
        self.problem = None if self.nvcc else _not_found(str(nvcc))  # why there can be no PTX
        self.ptx: str | None = None  # set only if this constructor obtains the PTX
        options = tuple(_without_machine_code_options(self.options))
        environment = tuple(os.environ.items())
        self.compilation = Compilation(self.nvcc or "", source, options, environment)
        if not self.nvcc:
            return
        # A user header may later change or be deleted, so a source that may include one is compiled
        # at once.
        must_compile_now = self._may_include_user_headers()
        try:
            # `version` goes in the cache key, so that a new compiler or header gets a new entry.
            if image:
                version = hashlib.sha256(image).digest()
            elif must_compile_now:
                version = self.compilation.input_digest()
            else:
                version = _compiler_fingerprint(self.nvcc)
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

    def _may_include_user_headers(self) -> bool:
        """Return whether the source may include a user header, and so must be compiled at once.

        nvcc runs in an empty folder. It can therefore find a user header only if it is given a
        path: by an `#include`, by an option such as `-I`, or by an environment variable. The `-I`
        option for PyCUDA's headers, which PyCUDA always adds, does not count.
        """
        if _INCLUDE_BY_PATH.search(self.source):
            return True
        options = [*self.options, *(os.environ.get(name, "") for name in _OPTION_VARIABLES)]
        return any(
            _PATH_SYNTAX.search(each) and not _PYCUDA_INCLUDE_OPTION.fullmatch(each)
            for each in options
        )


def find_nvcc(name: str = "nvcc") -> str | None:
    """Return the path of the compiler. If the PATH has no `nvcc`, use that of NVIDIA's wheels."""
    if found := shutil.which(name):
        return os.path.abspath(found)
    # nvcc preprocesses with the host's C++ compiler, which the wheels do not include.
    if name == "nvcc" and shutil.which(os.environ.get("NVCC_CCBIN") or "g++"):
        return str(nvidia_wheels.find("bin/nvcc") or "") or None
    return None


def _not_found(name: str) -> str:
    remedy = f" (it comes with {nvidia_wheels.EXTRA}, and needs g++)" if name == "nvcc" else ""
    return f"{name} is not on the PATH{remedy}"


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

    nvcc produces PTX on the way to machine code, and `--keep` leaves that PTX in PyCUDA's temporary
    folder. The flag is added where PyCUDA starts nvcc, in `call_capture_output`. Adding it to
    `options` would change the key of PyCUDA's cache.
    """

    def hook(source: Any, options: Any, keep: Any, nvcc: Any, *args: Any, **kwargs: Any) -> Any:
        output = None  # stays None if PyCUDA finds the image in its cache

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
    if not isinstance(function, FunctionType):  # other callables have no globals to replace
        return function
    scope = {**function.__globals__, **replacements}
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _compiler_fingerprint(nvcc: str) -> bytes:
    """Return bytes that change when nvcc or gcc does. Asking either for its version is slow."""
    programs = map(os.stat, filter(None, [nvcc, shutil.which("gcc")]))
    return ascii([(each.st_size, each.st_mtime_ns) for each in programs]).encode()


def _without_machine_code_options(options: Sequence[str]) -> Iterator[str]:
    remaining = iter(options)
    for option in remaining:
        if option in _MACHINE_CODE_OPTIONS:
            next(remaining, None)  # skip the option's value too
        elif option.partition("=")[0] not in _MACHINE_CODE_OPTIONS:
            yield option
