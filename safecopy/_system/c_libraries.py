"""Compiles the package's small C libraries on first use, and keeps them in the cache folder."""

from __future__ import annotations

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from . import caches

_DIGEST_SIZE = hashlib.sha256().digest_size


class BuildError(Exception):
    """A library could not be compiled. The error's text is the reason."""


def load(name: str, sources: list[Path]) -> ctypes.PyDLL:
    """The library built from `sources`, which lists its headers too. Calls keep the GIL."""
    chosen, texts = os.environ.get("CC"), [each.read_bytes() for each in sources]
    path = caches.path_for(f".{name}.so", texts, chosen, platform.machine(), platform.libc_ver())
    if library := _cached(path):
        return library
    compiler = chosen or next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")
    try:
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, f"{name}.so")
            files = [str(each) for each in sources if each.suffix == ".c"]
            flags = ["-O2", "-shared", "-fPIC", "-pthread", "-o", str(built), *files, "-ldl"]
            subprocess.run([*shlex.split(compiler), *flags], capture_output=True, check=True)
            code = built.read_bytes()
            caches.store(path, code + hashlib.sha256(code).digest())
            return _cached(path) or ctypes.PyDLL(str(built))  # either may forbid running code
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip().partition("\n")[0][:200]
        reason = said or f"status {error.returncode}"
        raise BuildError(f"the C compiler `{compiler}` failed: {reason}") from error
    except (OSError, ValueError) as error:
        raise BuildError(f"the C compiler `{compiler}` could not be run ({error})") from error


def _cached(path: Path | None) -> ctypes.PyDLL | None:
    """To load a damaged library can crash the process, so the file ends with its own digest."""
    with suppress(OSError):
        data = path.read_bytes() if path else b""
        if hashlib.sha256(data[:-_DIGEST_SIZE]).digest() == data[-_DIGEST_SIZE:]:
            return ctypes.PyDLL(str(path))
    return None
