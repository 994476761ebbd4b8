"""Finds the other CUDA libraries in this process, any of which may wait for the GPU."""

from __future__ import annotations

import ctypes
import gc
import mmap
import os
import re
import sys
from contextlib import suppress
from functools import cache, lru_cache, wraps
from pathlib import Path
from typing import Any

from . import bindings

_PACKAGES = (
    *("torch", "cupy", "tensorrt", "jax", "tensorflow", "numba.cuda", "skcuda", "pyvkfft"),
    *("onnxruntime", "cuda.bindings", "cuda.core", "cuda.cuda", "cuda.cudart"),
)
# The driver, PyCUDA with the cuRAND that it links, and packages that are accounted for by name.
_NOT_FOREIGN = re.compile(
    r"/(libcuda\.|libcudadebugger\.|libnvidia-|libcurand\.|pycuda/|cuda/bindings/|numpy[./])"
)
# A file has this name in it if it is CUDA's runtime, links that statically, or waits by the driver.
_WAIT_FUNCTION = b"cuCtxSynchronize"

_opened_by_ctypes: set[str] = set()


def imported_packages() -> list[str]:
    """Return the names of the well-known CUDA packages that the program has imported."""
    loaded = [name for name in _PACKAGES if name in sys.modules]
    return [name for name in loaded if name not in bindings.imported_by_safecopy]


def first_loaded() -> str | None:
    """Return the name of a package or a native library that can wait for the GPU, or None."""
    _follow_ctypes()
    return _search(len(sys.modules), len(_opened_by_ctypes))


def has_mpi() -> bool:
    files = _mapped_files(len(sys.modules), len(_opened_by_ctypes))
    return "mpi4py.MPI" in sys.modules or any("/libmpi" in each for each in files)


# A library is loaded by an import or through ctypes. The next two functions take the counts of
# those only so that they run again after one.


@lru_cache(maxsize=1)
def _search(*counts: int) -> str | None:
    if packages := imported_packages():
        return packages[0]
    # PyCUDA has loaded the driver already, so only ctypes shows that the program opened it too.
    drivers = (each for each in sorted(_opened_by_ctypes) if "libcuda." in each)
    found = next(drivers, None) or next(filter(_can_wait, _mapped_files(*counts)), None)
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

    ctypes.CDLL.__init__ = initialize  # type: ignore[assignment,method-assign]
    existing = (each for each in gc.get_objects() if type(each) is ctypes.CDLL)
    _opened_by_ctypes.update(str(vars(each).get("_name")) for each in existing)
