"""Compiles the modules that every call goes through, and the C libraries, for a wheel.

mypyc compiles the modules. The wheel has the sources too. If they cannot be compiled, as with no C
compiler, it has only those. SAFECOPY_COMPILE=0 asks for that, and SAFECOPY_COMPILE=1 makes it an
error.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMPILED = {
    "_tracking": """
        accesses addresses call_sites checks clocks downloads graphs hazards history idle_callbacks
        index journal observed pruning regions step_lock threads tracker
    """,
    "_cuda": "backend libcuda",
    "_session": "foreign operands registry sites state",
    "_kernels": "footprints modules",
    "_observers": "guards in_flight sample_counts",
    "_observers/cupti": "driver_calls records",
    "_submit": "operations ordering stored_pointers",
    "_ndarray": "bounds_check fast_path index_kinds results warning_frames",
    "_typed": "contexts resources",
    "_typed/streams": "driver_events event_pools",
    "_typed/buffers": "copies fields fills storage",
    "_typed/launch": "binding launcher",
    "_hooks": "allocations launches packing streams transfers",
}

# The C libraries that `safecopy._system.c_libraries` loads, by folder and name. They need Linux.
C_LIBRARIES = {
    ("_ndarray", "numpy_hooks"): "numpy_hooks",
    ("_observers", "page_guards"): "handler counts libc_hooks imports",
    ("_observers/cupti", "callback"): "callback queue call_sites own_calls ../imports",
    ("_ptx/cpu/runtime", "scheduler"): "accesses blocks warps",
    ("_observers/hand_offs", "lock_hooks"): "lock_hooks",
    ("_runner", "termination"): "termination",
}

# With no installed packages in sight, the C code is the same in every environment.
_MYPY = "--config-file= --no-site-packages --ignore-missing-imports --follow-imports=silent"
# mypyc 2.5 lets CPython postpone the freeing of any object that is deep in a chain of others. That
# writes to the collector's header, which an `acyclic` object lacks, and so corrupts the heap. With
# no deallocator to compare, `CPy_TRASHCAN_BEGIN` never postpones.
_SETUP = r"""
import re
from pathlib import Path
from mypyc.build import mypycify
from setuptools import Extension, setup

extensions = mypycify({arguments!r}, opt_level="2", debug_level="0", group_name="safecopy._all")
(native,) = Path("build").rglob("__native_*.c")
code, count = re.subn(
    rb"(CPy_TRASHCAN_BEGIN\(self, )(\w+)", rb"\1(PyType_IS_GC(Py_TYPE(self)) ? \2 : NULL)",
    native.read_bytes(),
)
assert count
native.write_bytes(code)
extensions += [Extension(name, files, libraries=["dl"]) for name, files in {libraries!r}.items()]
setup(name="safecopy", packages=[], ext_modules=extensions)
"""


class CompileHook(BuildHookInterface):
    _scratch: str | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        choice = os.environ.get("SAFECOPY_COMPILE")
        # Without the GIL, compiled code that reads what another thread is changing can crash.
        if version == "editable" or choice == "0" or sysconfig.get_config_var("Py_GIL_DISABLED"):
            return
        self._scratch = tempfile.mkdtemp()
        try:
            libraries = compile_into(Path(self.root), Path(self._scratch))
        except subprocess.CalledProcessError:
            if choice == "1":
                raise
            self.app.display_warning("safecopy could not be compiled, and will be pure Python")
            return
        for library in libraries:
            build_data["force_include"][str(library)] = str(library.relative_to(self._scratch))
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)


def compile_into(root: Path, folder: Path) -> list[Path]:
    """Copy the package into the folder, compile it there, and list the libraries."""
    shutil.copytree(root / "safecopy", folder / "safecopy", dirs_exist_ok=True)
    files = [f"safecopy/{home}/{name}.py" for home in COMPILED for name in COMPILED[home].split()]
    libraries = {
        f"safecopy.{home.replace('/', '.')}.lib{name}": [
            os.path.normpath(f"safecopy/{home}/{each}.c") for each in sources.split()
        ]
        for (home, name), sources in C_LIBRARIES.items()
        if sys.platform == "linux"
    }
    setup = _SETUP.format(arguments=[*_MYPY.split(), *files], libraries=libraries)
    (folder / "setup.py").write_text(setup)
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=folder, check=True)
    return sorted((folder / "safecopy").rglob(f"*{sysconfig.get_config_var('EXT_SUFFIX')}"))
