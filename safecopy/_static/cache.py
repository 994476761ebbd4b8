"""Keeps each file's verdict in the user's cache folder, for as long as its inputs stay the same.

The inputs are safecopy's own code, the Python version, the settings, the file, and everything of
the project that the file imports or names, or that its analysis read. They are compared
by content.
"""

from __future__ import annotations

import hashlib
import pickle
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from .._session.state import session
from .._system import caches
from .project import kernel_sources
from .project.modules import Project
from .verdicts import Verdict


def load(project: Project, path: str) -> Verdict | None:
    """The stored verdict, or None if it is missing, out of date or damaged."""
    file = _file(project, path)
    try:
        checksum, _, data = file.read_bytes().partition(b"\n") if file else (b"", b"", b"")
    except OSError:
        return None
    if checksum != _checksum(project, path, data):
        return None
    verdict: Verdict
    verdict, digests = pickle.loads(data)
    return verdict if digests == _digests(project, digests) else None


def store(project: Project, path: str, verdict: Verdict, read: Iterable[str]) -> None:
    """Store the verdict, whose analysis `read` these files."""
    data = pickle.dumps((verdict, _digests(project, read)))
    caches.store(_file(project, path), _checksum(project, path, data) + b"\n" + data)


def _file(project: Project, path: str) -> Path | None:
    """One for each source file, so that the cache does not grow as the file is edited."""
    return caches.path_for(".verdict", path, project.folders)


def _checksum(project: Project, path: str, data: bytes) -> bytes:
    """Of the stored data and of the inputs, so that it shows both damage and change."""
    used = list(project.reach(path)) if project.involves_cuda(path) else []
    used += list(kernel_sources.cuda_files(project, used))
    settings = session.settings.ignores, session.settings.kernels, session.settings.libraries
    inputs = _own_code(), sys.version, settings, project.digest(path), _digests(project, used)
    return hashlib.sha256(ascii(inputs).encode() + data).hexdigest().encode()


def _digests(project: Project, paths: Iterable[str]) -> dict[str, str]:
    return {path: project.digest(path) for path in sorted(paths)}


@cache
def _own_code() -> str:
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, files))).hexdigest()
