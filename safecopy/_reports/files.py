"""Writes a report or a baseline to a file.

An existing file is replaced only if it is a report or is empty, and a failed write leaves the
file's old contents.
"""

from __future__ import annotations

import errno
import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path

from .json_format import contents_of, is_saved_report
from .json_validation import InvalidReportError
from .sources import short_path

_HTML_REPORT = re.compile(
    rb'<!doctype html>\s*<html lang="en"><head>(<meta [^>]*>)*<title>safecopy: .*</html>\s*',
    re.DOTALL,
)
_SARIF_REPORT = re.compile(
    rb'{\s*"\$schema": "[^"]*",\s*"version": "2.1.0",\s*"runs": \[\s*{\s*"tool": {\s*"driver": {'
    rb'\s*"name": "safecopy",.*\n  \]\s*}\s*',
    re.DOTALL,
)
# After one of these errors the file itself may still be writable: for example, its folder is
# read-only, or the file is a mount point.
_CANNOT_RENAME = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV)


def save(file: Path, text: str, may_be_empty: bool = True) -> str | None:
    """Write `text` to `file`. Return a message if that is refused or fails, and otherwise None."""
    return why_not_writable(file, may_be_empty) or write(file, text)


def write(file: Path, text: str) -> str | None:
    """Like `save`, but replace whatever the file has."""
    try:
        if descriptor := standard_descriptor(file):
            write_to_descriptor(descriptor, text.encode())
        elif is_stream(file):
            file.write_bytes(text.encode())
        elif _is_held_open(file):  # after a rename, writes to the open descriptor would be lost
            _overwrite_in_place(file, text.encode())
        else:
            _replace_atomically(Path(os.path.realpath(file)), text.encode())
    except OSError as error:
        return f"cannot write {short_path(str(file))}: {error.strerror}"
    return None


def why_not_writable(file: Path, may_be_empty: bool = True) -> str | None:
    """Return why a report may not be written to `file`, or None if it may.

    Pass `may_be_empty=False` if a report has already been written there. An empty file then means
    that the program has since opened the file for its own output.
    """
    name = short_path(str(file))
    if not os.path.isdir(file.parent):
        return f"cannot write {name}: its folder does not exist"
    if not os.path.exists(file) or is_stream(file):
        return None
    if os.path.isdir(file):
        return f"cannot write {name}: it is a folder"
    if not os.access(file, os.W_OK):
        return f"cannot write {name}: it is read-only"
    try:
        data = contents_of(file)
    except InvalidReportError as error:
        return f"the report would overwrite {name}, which may not be a safecopy report: {error}"
    is_report = _HTML_REPORT.fullmatch(data) or _SARIF_REPORT.fullmatch(data)
    if (may_be_empty and not data) or is_report or is_saved_report(data):
        return None
    return f"the report would overwrite {name}, which is not a safecopy report; name another file"


def is_stream(file: Path) -> bool:
    """Is `file` a pipe, a terminal, /dev/null, or this process's standard output or error?"""
    try:
        mode = file.stat().st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or standard_descriptor(file) is not None


def standard_descriptor(file: Path) -> int | None:
    """Return 1 or 2 if standard output or standard error goes to `file`."""
    return next((each for each in (1, 2) if _refers_to(each, file)), None)


def _is_held_open(file: Path) -> bool:
    try:
        return any(_refers_to(int(each), file) for each in os.listdir("/dev/fd"))
    except OSError:  # Windows has no /dev/fd, but it refuses to rename over an open file anyway
        return False


def _refers_to(descriptor: int, file: Path) -> bool:
    try:
        status = os.fstat(descriptor)
        # On Windows, pipes and devices all have inode number 0, so they cannot be compared.
        return bool(status.st_ino) and os.path.samestat(status, file.stat())
    except OSError:
        return False


def write_to_descriptor(descriptor: int, data: bytes) -> None:
    """Write to standard output (1) or error (2), after the text that Python has buffered for it.

    Opening /dev/stdout again would start at offset 0, and overwrite the program's own output.
    """
    if buffered := {1: sys.__stdout__, 2: sys.__stderr__}[descriptor]:
        with suppress(ValueError):  # the program has closed or detached it
            buffered.flush()
    with open(descriptor, "wb", closefd=False) as stream:
        stream.write(data)


def _replace_atomically(file: Path, data: bytes) -> None:
    """Write a temporary file and rename it to `file`, so that a kill cannot leave half a report."""
    temporary = file.with_name(f".safecopy-{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb") as stream:
            _copy_permissions(file, temporary)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(file)
    except OSError as error:
        if error.errno not in _CANNOT_RENAME or not os.path.exists(file):
            raise
        _overwrite_in_place(file, data)
    finally:
        with suppress(OSError):
            temporary.unlink()


def _copy_permissions(file: Path, temporary: Path) -> None:
    """Copy the mode, group and owner of `file`, as far as the user and the file system allow.

    If `file` does not exist, the temporary file keeps the mode that the umask gave it.
    """
    with suppress(OSError):
        status = file.stat()
        temporary.chmod(stat.S_IMODE(status.st_mode))
        if hasattr(os, "chown"):
            os.chown(temporary, -1, status.st_gid)  # any member of the group may do this
            os.chown(temporary, status.st_uid, -1)


def _overwrite_in_place(file: Path, data: bytes) -> None:
    """Overwrite `file` in place, and restore its old contents if that fails.

    The file is not truncated first, so it keeps its blocks and can be restored on a full disk.
    """

    def write(contents: bytes) -> None:
        with file.open("r+b") as stream:
            stream.write(contents)
            stream.truncate()

    old = file.read_bytes()
    try:
        write(data)
    except BaseException:
        write(old)
        raise
