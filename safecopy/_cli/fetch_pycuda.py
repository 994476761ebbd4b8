"""`safecopy fetch-pycuda`: installs PyCUDA's Python modules and headers for the simulator.

pip cannot build PyCUDA without a CUDA toolkit, but only `pycuda._driver` needs building, and the
simulator replaces that. The other files are installed inside a package of another name, where only
the simulator looks for them. So they never hide a real PyCUDA, nor make pip skip installing one.
"""

from __future__ import annotations

import subprocess
import sys
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from .._errors import SafecopyError
from ..sim._pycuda import FETCHED_PACKAGE, VERSION

_METADATA = f"""\
Metadata-Version: 2.1
Name: {FETCHED_PACKAGE}
Version: {VERSION}
Summary: PyCUDA's Python modules and headers, for safecopy's simulator
Requires-Dist: pytools>=2011.2
Requires-Dist: platformdirs>=2.2.0
Requires-Dist: mako
"""
_WHEEL = "Wheel-Version: 1.0\nGenerator: safecopy\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def fetch_pycuda(archive: Path | None) -> int:
    """Install the modules from PyCUDA's source archive, which pip downloads if it is not given."""
    with TemporaryDirectory() as folder:
        if archive is None:
            print(f"Downloading the source of PyCUDA {VERSION}.", flush=True)
            options = "--no-deps", "--no-binary", "pycuda", "--dest", folder
            _pip("download", *options, f"pycuda=={VERSION}")
            archive = next(Path(folder).iterdir())
        _pip("install", str(_build_wheel(archive, Path(folder))))
    print(f"Installed PyCUDA's Python modules for the simulator, as `{FETCHED_PACKAGE}`.")
    return 0


def _build_wheel(archive: Path, folder: Path) -> Path:
    try:
        files = {f"{FETCHED_PACKAGE}/{name}": data for name, data in _needed_files(archive)}
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise SafecopyError(f"cannot read {archive}: {error}") from error
    if f"{FETCHED_PACKAGE}/pycuda/gpuarray.py" not in files:
        raise SafecopyError(f"{archive} is not the source archive of PyCUDA {VERSION}")
    info = f"{FETCHED_PACKAGE}-{VERSION}.dist-info"
    files |= {f"{info}/METADATA": _METADATA.encode(), f"{info}/WHEEL": _WHEEL.encode()}
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"]).encode()
    path = folder / f"{FETCHED_PACKAGE}-{VERSION}-py3-none-any.whl"
    with ZipFile(path, "w") as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return path


def _needed_files(archive: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the contents of PyCUDA's licence, and of each file in its package."""
    with tarfile.open(archive) as source:
        for member in source:
            name = member.name.removeprefix(f"pycuda-{VERSION}/")
            is_needed = name == "LICENSE" or name.startswith("pycuda/")
            is_plain = member.isfile() and ".." not in name.split("/")
            if (
                is_needed
                and is_plain
                and name != member.name
                and (file := source.extractfile(member))
            ):
                yield name, file.read()


def _pip(command: str, *arguments: str) -> None:
    if status := subprocess.call([sys.executable, "-m", "pip", command, "--quiet", *arguments]):
        raise SafecopyError(f"`pip {command}` failed with status {status}, for the reason above")
