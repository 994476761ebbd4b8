"""Compiles a module's source once more, to PTX. The code that runs is never touched."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from .. import caches

TIMEOUT = 300  # seconds

_FOR_MACHINE_CODE = ("-code", "--gpu-code", "-gencode", "--generate-code")
_OPTION_VARIABLES = (
    *("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"),
    *("CPATH", "CPLUS_INCLUDE_PATH"),
)
_PATH = re.compile(r"[/\\]|\.\.")
_PYCUDA_HEADERS = re.compile(r"-I.*[/\\]pycuda[/\\]cuda")
# An include of anything but a plain relative name: an absolute path, a `..` or a macro.
_INCLUDE_BY_PATH = re.compile(r'(?:#\s*|__has_)include\b(?!\s*[<"]\w[\w/-]*(?:\.\w+)?[>"])')

Variables = tuple[tuple[str, str | None], ...]


class NoPtxError(Exception):
    """Its text is the reason."""


class Recipe:
    """What the compiler was given, taken down when the program compiled a module.

    PTX is normally made only once it is needed. But the program's own headers may change or
    vanish before then, so a recipe that can reach any is compiled at once.
    """

    def __init__(self, source: str, options: Sequence[str], nvcc: str = "nvcc") -> None:
        self.source = source
        self.options = tuple(map(str, options))
        self.variables = tuple(
            (name, os.environ.get(name)) for name in ("PATH", *_OPTION_VARIABLES)
        )
        found = shutil.which(str(nvcc))
        self.nvcc = os.path.abspath(found) if found else None
        self.problem = None if found else f"{nvcc} is not on the PATH"
        self.ptx: str | None = None
        if self.nvcc and self._can_reach_own_headers():
            try:
                self.ptx = _compile(self.nvcc, source, self.options, self.variables)
            except NoPtxError as error:
                self.problem = str(error)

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
    if recipe.problem or not recipe.nvcc:
        raise NoPtxError(recipe.problem)
    return recipe.ptx or _compile_once(recipe.nvcc, recipe.source, recipe.options, recipe.variables)


def _compile(nvcc: str, source: str, options: Sequence[str], variables: Variables) -> str:
    command = [nvcc, *_for_ptx(options), "kernel.cu"]
    merged = {**os.environ, **dict(variables)}
    environment = {name: value for name, value in merged.items() if value is not None}
    try:
        # A TemporaryDirectory would also be removed by a child that is forked meanwhile.
        folder = Path(tempfile.mkdtemp()).resolve()
        try:
            (folder / "kernel.cu").write_text(source, "utf-8", "replace")
            return _compile_in(folder, command, environment).decode(errors="replace")
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise NoPtxError(f"nvcc failed: {error}") from error


# For recipes that reach only installed headers, which are taken not to change during a run.
_compile_once = lru_cache(maxsize=32)(_compile)


def _compile_in(folder: Path, command: list[str], environment: dict[str, str]) -> bytes:
    def nvcc(*flags: str) -> bytes:
        done = subprocess.run(
            [*command, *flags],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT,
        )
        output = done.stderr + done.stdout
        if done.returncode:
            lines = output.decode(errors="replace").splitlines() or [""]
            reason = next((line for line in lines if "error" in line), lines[0])
            raise NoPtxError(f"nvcc failed: {reason.strip()[:200]}")
        return output.replace(os.fsencode(folder), b"")

    # A dry run lists nvcc's steps with its version and every option, wherever that came from.
    # With --keep, the files in those steps have the same names each time.
    steps, preprocessed = nvcc("--ptx", "--dryrun", "--keep"), nvcc("--preprocess")
    path = caches.path_for(".ptx.z", steps, preprocessed)
    with suppress(OSError, zlib.error):  # zlib's checksum tells a damaged entry
        return zlib.decompress(path.read_bytes() if path else b"")
    nvcc("--ptx")
    ptx = (folder / "kernel.ptx").read_bytes()
    if nvcc("--preprocess") == preprocessed:  # or a header was saved meanwhile
        caches.store(path, zlib.compress(ptx))
    return ptx


def _for_ptx(options: Sequence[str]) -> Iterator[str]:
    remaining = iter(options)
    for option in remaining:
        if option in _FOR_MACHINE_CODE:
            next(remaining, None)
        elif option.partition("=")[0] not in _FOR_MACHINE_CODE:
            yield option
