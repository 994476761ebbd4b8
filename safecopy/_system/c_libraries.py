"""Loads the package's small C libraries.

A compiled wheel has them prebuilt. Any other install compiles them on first use, and keeps them in
the cache folder.
"""

from __future__ import annotations

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

from . import caches

_DIGEST_SIZE = hashlib.sha256().digest_size


class BuildError(Exception):
    """A library could not be compiled. The error's text is the reason."""


def load(name: str, sources: list[Path], needs_python_headers: bool = False) -> ctypes.PyDLL:
    """Load a C library, compiling it first unless it is prebuilt or cached.

    Calls into the library keep the GIL.

    Args:
        name: The library's name, for its file.
        sources: The C files and their headers. A change to any of them causes a new build.
        needs_python_headers: Whether the library uses Python's C API.

    Raises:
        BuildError: The compiler failed, or could not be run.
    """
    suffix = sysconfig.get_config_var("EXT_SUFFIX")  # it names Python's ABI and the machine
    with suppress(OSError):
        return ctypes.PyDLL(str(sources[0].with_name(f"lib{name}{suffix}")))
    includes = [f"-I{sysconfig.get_path('include')}"] if needs_python_headers else []
    configured_compiler, contents = os.environ.get("CC"), [each.read_bytes() for each in sources]
    path = caches.path_for(
        f".{name}.so", contents, configured_compiler, suffix, platform.libc_ver()
    )
    if library := _load_cached(path):
        return library
    compiler = configured_compiler or next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")
    try:
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, f"{name}.so")
            files = [str(each) for each in sources if each.suffix == ".c"]
            flags = [
                "-O2",
                "-shared",
                "-fPIC",
                "-pthread",
                *includes,
                "-o",
                str(built),
                *files,
                "-ldl",
            ]
            subprocess.run([*shlex.split(compiler), *flags], capture_output=True, check=True)
            code = built.read_bytes()
            caches.store(path, code + hashlib.sha256(code).digest())
            # Try both copies, since either folder may be mounted `noexec`.
            return _load_cached(path) or ctypes.PyDLL(str(built))
    except subprocess.CalledProcessError as error:
        first_line = error.stderr.decode(errors="replace").strip().partition("\n")[0][:200]
        reason = first_line or f"status {error.returncode}"
        raise BuildError(f"the C compiler `{compiler}` failed: {reason}") from error
    except (OSError, ValueError) as error:
        raise BuildError(f"the C compiler `{compiler}` could not be run ({error})") from error


def _load_cached(path: Path | None) -> ctypes.PyDLL | None:
    """Load the cached library, or return None if it is missing, damaged or cannot be loaded.

    Loading a damaged library can crash the process, so each file ends with a digest of the rest.
    """
    with suppress(OSError):
        data = path.read_bytes() if path else b""
        if hashlib.sha256(data[:-_DIGEST_SIZE]).digest() == data[-_DIGEST_SIZE:]:
            return ctypes.PyDLL(str(path))
    return None
