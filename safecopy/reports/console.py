"""What a command prints, in whatever encoding the terminal has, and whether or not it is read."""

from __future__ import annotations

import os
import sys

from .text import printable


def show(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # as under `head`; the interpreter would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def remark(text: str) -> None:
    print(f"safecopy: {printable(text)}", file=sys.stderr)
