"""Finds the other CUDA libraries in this process, any of which may wait for the GPU."""

from __future__ import annotations

import ctypes
import gc
import mmap
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, wraps
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from typing import Any

from .._system.imports import OnImport
from . import bindings

PACKAGES = (
    *("torch", "cupy", "tensorrt", "jax", "tensorflow", "numba.cuda", "skcuda", "pyvkfft"),
    *("onnxruntime", "cuda.bindings", "cuda.core", "cuda.cuda", "cuda.cudart"),
)
# The driver, PyCUDA with the cuRAND that it links, and packages that are accounted for by name.
_NOT_FOREIGN = re.compile(
    r"/(libcuda\.|libcudadebugger\.|libcupti|libnvidia-|libcurand\.|pycuda/|cuda/bindings/|numpy[./])"
)
# A file has this name in it if it is CUDA's runtime, links that statically, or waits by the driver.
_WAIT_FUNCTION = b"cuCtxSynchronize"

_opened_by_ctypes: set[str] = set()
_on_load: list[Callable[[], None]] = []  # see `call_when_loaded`


def imported_packages() -> list[str]:
    """Return the names of the well-known CUDA packages that the program has imported."""
    loaded = [name for name in PACKAGES if name in sys.modules]
    return [name for name in loaded if name not in bindings.imported_by_safecopy]


def first_loaded() -> str | None:
    """Return the name of a package or a native library that can wait for the GPU, or None."""
    _follow_ctypes()
    return _search(*_load_counts())


def has_mpi() -> bool:
    return "mpi4py.MPI" in sys.modules or any("/libmpi" in each for each in mapped_files())


def has_caching_allocator() -> bool:
    return any(name in sys.modules for name in ("torch", "cupy", "jax", "tensorflow", "numba.cuda"))


def mapped_files() -> list[str]:
    return _mapped_files(*_load_counts())


def call_when_loaded(callback: Callable[[], None]) -> None:
    """Call `callback` once, just after the program loads a library that can wait for the GPU."""
    _on_load.append(callback)
    _follow_ctypes()
    _follow_extension_modules()
    for name in PACKAGES:
        OnImport(name, lambda module: _notify(module.__name__ in imported_packages()))


def _notify(is_loaded: object) -> None:
    while is_loaded and _on_load:
        _on_load.pop()()


def _after_native_load() -> None:
    # A package's name does not count here. Its import may still have to load its own CUPTI.
    _mapped_files.cache_clear()
    _notify(_on_load and _native_library())


def _load_counts() -> tuple[int, int]:
    return len(sys.modules), len(_opened_by_ctypes)


# A library is loaded by an import or through ctypes. Two functions below take the counts of
# those only so that they run again after one.


@lru_cache(maxsize=1)
def _search(*counts: int) -> str | None:
    return next(iter(imported_packages()), None) or _native_library()


def _native_library() -> str | None:
    # PyCUDA has loaded the driver already, so only ctypes shows that the program opened it too.
    drivers = (each for each in sorted(_opened_by_ctypes) if "libcuda." in each)
    found = next(drivers, None) or next(filter(_can_wait, mapped_files()), None)
    return found and os.path.basename(found)


@lru_cache(maxsize=1)
def _mapped_files(*counts: int) -> list[str]:
    """Return the files whose code is loaded in this process. Only Linux lists them."""
    with suppress(OSError):
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
        return sorted(set(re.findall(r"^\S+ r-xp \S+ \S+ \S+ +(/.*)$", maps, re.MULTILINE)))
    return []


@cache
def _can_wait(file: str) -> bool:
    # safecopy's own compiled code contains this module's constants.
    if _NOT_FOREIGN.search(file) or Path(__file__).resolve().parents[1] in Path(file).parents:
        return False
    with (
        suppress(OSError, ValueError),  # the file has been deleted or emptied
        open(file, "rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as contents,
    ):
        return contents.find(_WAIT_FUNCTION) >= 0
    return False


@cache
def _follow_ctypes() -> None:
    """Record the libraries that the program has opened with ctypes, and those that it opens later.

    safecopy opens its own with the subclass `PyDLL`, so only `CDLL` itself counts.
    """
    original = ctypes.CDLL.__init__

    @wraps(original)
    def initialize(library: Any, /, *args: Any, **kwargs: Any) -> None:
        original(library, *args, **kwargs)
        if type(library) is ctypes.CDLL:
            _opened_by_ctypes.add(str(library._name))
            _after_native_load()

    ctypes.CDLL.__init__ = initialize  # type: ignore[assignment,method-assign]
    existing = (each for each in gc.get_objects() if type(each) is ctypes.CDLL)
    _opened_by_ctypes.update(str(vars(each).get("_name")) for each in existing)


@cache
def _follow_extension_modules() -> None:
    original = ExtensionFileLoader.exec_module

    @wraps(original)
    def exec_module(loader: Any, module: Any) -> None:
        original(loader, module)
        _after_native_load()

    ExtensionFileLoader.exec_module = exec_module  # type: ignore[assignment,method-assign]
