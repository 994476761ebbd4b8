"""Writes a report's file. Only a report is ever replaced, and a failed write leaves the old one."""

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

_PAGE = re.compile(
    rb'<!doctype html>\s*<html lang="en"><head>(<meta [^>]*>)*<title>safecopy: .*</html>\s*',
    re.DOTALL,
)
# With these a file may still be writable: its folder is read-only, or it is a mount point.
_CANNOT_RENAME = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV)


def save(file: Path, text: str, may_be_empty: bool = True) -> str | None:
    """Returns what went wrong, if anything did."""
    if problem := why_not_writable(file, may_be_empty):
        return problem
    try:
        if is_stream(file):
            _send(file, text.encode())
        elif _is_held_open(file):  # a rename would lose what is then written to the descriptor
            _overwrite(file, text.encode())
        else:
            _replace(Path(os.path.realpath(file)), text.encode())
    except OSError as error:
        return f"cannot write {short_path(str(file))}: {error.strerror}"
    return None


def why_not_writable(file: Path, may_be_empty: bool = True) -> str | None:
    """Why a report may not be written to `file`, or None if it may."""
    if not os.path.exists(file) or is_stream(file):
        return None
    name = short_path(str(file))
    if os.path.isdir(file):
        return f"cannot write {name}: it is a folder"
    if not os.access(file, os.W_OK):
        return f"cannot write {name}: it is read-only"
    try:
        data = contents_of(file)
    except InvalidReportError as error:
        return f"the report would overwrite {name}, which may be no safecopy report: {error}"
    if (may_be_empty and not data) or _PAGE.fullmatch(data) or is_saved_report(data):
        return None
    return f"the report would overwrite {name}, which is not a safecopy report; name another file"


def is_stream(file: Path) -> bool:
    """A pipe, a terminal, /dev/null, or wherever this process's standard output or error goes."""
    try:
        mode = file.stat().st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or _standard_descriptor(file) is not None


def _standard_descriptor(file: Path) -> int | None:
    return next((each for each in (1, 2) if _refers_to(each, file)), None)


def _is_held_open(file: Path) -> bool:
    try:
        return any(_refers_to(int(each), file) for each in os.listdir("/dev/fd"))
    except OSError:  # Windows has no such list, and itself refuses to rename over an open file
        return False


def _refers_to(descriptor: int, file: Path) -> bool:
    try:
        status = os.fstat(descriptor)
        # On Windows, no pipe or device has an inode number to tell it by.
        return bool(status.st_ino) and os.path.samestat(status, file.stat())
    except OSError:
        return False


def _send(file: Path, data: bytes) -> None:
    """To open /dev/stdout again would start at offset 0, on top of the program's own output."""
    descriptor = _standard_descriptor(file)
    printed = {1: sys.__stdout__, 2: sys.__stderr__}[descriptor] if descriptor else None
    if printed:
        with suppress(ValueError):  # the program has closed or detached it
            printed.flush()
    with open(descriptor or file, "wb", closefd=not descriptor) as stream:
        stream.write(data)


def _replace(file: Path, data: bytes) -> None:
    draft = file.with_name(f".safecopy-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as stream:
            _copy_permissions(file, draft)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    except OSError as error:
        if error.errno not in _CANNOT_RENAME or not os.path.exists(file):
            raise
        _overwrite(file, data)
    finally:
        with suppress(OSError):
            draft.unlink()


def _copy_permissions(file: Path, draft: Path) -> None:
    """As far as this user and this file system allow. A first report has those of the umask."""
    with suppress(OSError):
        status = file.stat()
        draft.chmod(stat.S_IMODE(status.st_mode))
        if hasattr(os, "chown"):
            os.chown(draft, -1, status.st_gid)  # which any member of the group may do
            os.chown(draft, status.st_uid, -1)


def _overwrite(file: Path, data: bytes) -> None:
    """In place. The old bytes keep their disk space, so even a full disk can take them back."""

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
