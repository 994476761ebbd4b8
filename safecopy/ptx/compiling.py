"""Compiles a module's source once more, to PTX. The code that runs is never touched."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from .. import caches

TIMEOUT = 300  # seconds

_FOR_MACHINE_CODE = ("-code", "--gpu-code", "-gencode", "--generate-code")
_VARIABLES = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
)


class NoPtxError(Exception):
    """Its text is the reason."""


@dataclass(frozen=True)
class Recipe:
    """Exactly what the compiler was given, and when."""

    source: str
    options: tuple[str, ...]
    nvcc: str = "nvcc"
    made: int = field(default_factory=time.time_ns)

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
        homes = getattr(sys.modules.get("pycuda"), "__path__", ())
        folders = [*include_dirs, *(os.path.join(home, "cuda") for home in homes)]
        return Recipe(wrapped, (*options, "-arch", arch, *(f"-I{each}" for each in folders)), nvcc)

    def compiler(self) -> str | None:
        return _which(str(self.nvcc), os.environ.get("PATH"))


def to_ptx(recipe: Recipe) -> str:
    nvcc = recipe.compiler()
    if nvcc is None:
        raise NoPtxError(f"{recipe.nvcc} is not on the PATH")
    options = list(_for_ptx(recipe.options))
    environment = [os.environ.get(name) for name in _VARIABLES]
    path = caches.path_for(".json", recipe.source, options, nvcc, _stamp(nvcc), environment)
    ptx, headers = _cached(path) or _compile(nvcc, recipe.source, options, path)
    if any(recipe.made < changed <= time.time_ns() for changed, _ in headers.values()):
        raise NoPtxError("one of its headers has changed since it was compiled")
    return ptx


def _cached(path: Path | None) -> tuple[str, dict[str, list[int]]] | None:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        ptx, headers = json.loads(path.read_bytes() if path else "")
        if isinstance(ptx, str) and all(_stamp(name) == then for name, then in headers.items()):
            return ptx, headers
    return None


def _compile(
    nvcc: str, source: str, options: list[str], path: Path | None
) -> tuple[str, dict[str, list[int]]]:
    command = [nvcc, "--ptx", *options, "-MD", "-MF", "kernel.d", "kernel.cu"]
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.cu").write_text(source, "utf-8", "replace")
            done = subprocess.run(
                command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT
            )
            if done.returncode:
                lines = (done.stderr + done.stdout).decode(errors="replace").splitlines() or [""]
                reason = next((line for line in lines if "error" in line), lines[0])
                raise NoPtxError(f"nvcc failed: {reason.strip()[:200]}")
            ptx = Path(folder, "kernel.ptx").read_text("utf-8", "replace")
            rule = os.fsdecode(Path(folder, "kernel.d").read_bytes())
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise NoPtxError(f"nvcc failed: {error}") from error
    names = (word.replace("\\ ", " ") for word in re.findall(r"(?:\\ |\S)+", rule))
    headers = {name: _stamp(name) for name in names if os.path.isabs(name)}
    caches.store(path, json.dumps([ptx, headers]).encode())
    return ptx, headers


def _for_ptx(options: Sequence[str]) -> Iterator[str]:
    remaining = iter(map(str, options))
    for option in remaining:
        if option in _FOR_MACHINE_CODE:
            next(remaining, None)
        elif option.partition("=")[0] not in _FOR_MACHINE_CODE:
            yield option


def _stamp(name: str) -> list[int]:
    try:
        status = os.stat(name)
    except OSError:
        return [0, 0]
    return [status.st_mtime_ns, status.st_size]


@lru_cache(maxsize=16)
def _which(name: str, path: str | None) -> str | None:
    return shutil.which(name, path=path)
