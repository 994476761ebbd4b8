"""Keeps files that are slow to build in the user's cache folder, from one run to the next."""

from __future__ import annotations

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


def path_for(suffix: str, *inputs: object) -> Path | None:
    """Return the path for the file that is built from `inputs`, or None with no cache folder."""
    digest = hashlib.sha256(ascii(inputs).encode()).hexdigest()
    try:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        return Path(home, "safecopy", digest[:32] + suffix).absolute()
    except (RuntimeError, OSError):
        return None


def opened(path: Path) -> BinaryIO:
    """Open the file for reading and locking. If it is missing, create it empty."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o644), "rb")


def store(path: Path | None, data: bytes) -> None:
    """Write the file atomically. Errors are ignored, since a missing file is only built again."""
    if path is None:
        return
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            Path(folder, path.name).write_bytes(data)
            os.replace(Path(folder, path.name), path)
