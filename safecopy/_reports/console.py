"""Prints for `safecopy check` and `safecopy report`, even if an output is closed or not UTF-8."""

from __future__ import annotations

import os
import sys
from typing import TextIO

from .text import printable

ERROR_STATUS = 2  # the exit status of a command that could not do all of its job


class OutputError(SystemExit):
    """Standard output or error is closed or full. If uncaught, this exits with `ERROR_STATUS`."""

    def __init__(self) -> None:
        super().__init__(ERROR_STATUS)


def print_output(text: str) -> bool:
    """Print to standard output. Return False if a pipe's reader has closed it, as `head` does."""
    try:
        return _print(text, sys.stdout)
    except OSError as error:
        print_error(f"cannot write to standard output: {error.strerror}")
        raise OutputError from None


def print_error(text: str) -> None:
    """Print one line to standard error."""
    try:
        _print(f"safecopy: {printable(text)}", sys.stderr)
    except OSError:
        raise OutputError from None


def _print(text: str, stream: TextIO | None) -> bool:
    if stream is None:  # the descriptor was closed when Python started
        raise OSError(0, "it is closed")
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError as error:
        # Python flushes the stream again at exit, and exits with status 120 if that fails.
        # Redirect the stream to the null device so that the flush succeeds.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if isinstance(error, BrokenPipeError):
            return False
        raise
    return True
