"""Loads the package's small C libraries, and the C that is generated for kernels.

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
from collections.abc import Sequence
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
    return build(name, sources, [*includes, "-pthread", "-ldl"])


def build(name: str, sources: list[Path], flags: Sequence[str], code: str = "") -> ctypes.PyDLL:
    """Load a library from the cache, or else compile it. `code` is C text besides the sources."""
    configured_compiler, contents = os.environ.get("CC"), [each.read_bytes() for each in sources]
    machine = sysconfig.get_config_var("EXT_SUFFIX"), platform.libc_ver()
    # The folders of headers are left out of the key, so that environments can share a library.
    options = [each for each in flags if not each.startswith("-I")]
    path = caches.path_for(f".{name}.so", contents, code, options, configured_compiler, machine)
    if library := _load_cached(path):
        return library
    compiler = configured_compiler or next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")
    try:
        with tempfile.TemporaryDirectory() as folder:
            built, generated = Path(folder, f"{name}.so"), Path(folder, f"{name}.c")
            generated.write_text(code)
            files = [each for each in sources if each.suffix == ".c"] + [generated] * bool(code)
            command = [*shlex.split(compiler), "-O2", "-shared", "-fPIC", "-o", built, *files]
            subprocess.run([*map(str, command), *flags], capture_output=True, check=True)
            image = built.read_bytes()
            caches.store(path, image + hashlib.sha256(image).digest())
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
