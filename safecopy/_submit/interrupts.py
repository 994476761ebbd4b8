"""Tells a call that failed from one that a signal handler cut short."""

from __future__ import annotations

from .._session import sites
from .._session.state import get_backend


def is_interrupt(error: BaseException) -> bool:
    """Did a signal handler raise it? Then the driver may have taken the call all the same.

    A handler may raise any exception, such as `TimeoutError`. It is known by its frame in the
    traceback, since a driver call runs none of the program's code.
    """
    if not isinstance(error, Exception):
        return True
    is_the_drivers = isinstance(error, get_backend().driver.Error)
    return not is_the_drivers and any(sites.frames_of(error.__traceback__))
