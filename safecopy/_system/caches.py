"""Files that are slow to make, kept from one run to the next."""

from __future__ import annotations

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


def path_for(suffix: str, *ingredients: object) -> Path | None:
    """Where the file that is made from these belongs, or None if there is no home for it."""
    digest = hashlib.sha256(ascii(ingredients).encode()).hexdigest()
    try:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        return Path(home, "safecopy", digest[:32] + suffix).absolute()
    except (RuntimeError, OSError):
        return None


def opened(path: Path) -> BinaryIO:
    """The file, open for reading and locking. A missing one is made, empty."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o644), "rb")


def store(path: Path | None, data: bytes) -> None:
    """Put the whole file there or none of it. A cache that cannot be written only costs time."""
    if path is None:
        return
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            Path(folder, path.name).write_bytes(data)
            os.replace(Path(folder, path.name), path)
