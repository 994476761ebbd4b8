"""Wraps `os._exit`, which skips the exit handlers, so that a process still reports its results."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import wraps
from typing import NoReturn

# Each is called with the exit status, and returns the status to use in its place.
status_hooks: list[Callable[[int], int]] = []


def wrap(cleanup: Callable[[], None]) -> None:
    """Make `os._exit` call the `status_hooks`, then `cleanup`, and exit even if `cleanup` fails."""
    real_exit = os._exit

    @wraps(real_exit)
    def report_and_exit(status: int) -> NoReturn:
        for hook in reversed(status_hooks):
            status = hook(status)
        try:
            cleanup()
        finally:
            real_exit(status)

    vars(os)["_exit"] = report_and_exit
