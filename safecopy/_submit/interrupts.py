"""Tells a driver call that failed from one that a signal handler interrupted."""

from __future__ import annotations

from .._session import sites
from .._session.state import get_backend


def is_interrupt(error: BaseException) -> bool:
    """Did a signal handler raise this error? If so, the driver call may have succeeded.

    A handler may raise any exception, such as `TimeoutError`, so the type does not settle it. But a
    driver call runs none of the program's code, so a frame of the program in the traceback must
    belong to a handler.
    """
    if not isinstance(error, Exception):
        return True
    is_driver_error = isinstance(error, get_backend().driver.Error)
    return not is_driver_error and any(sites.frames_of(error.__traceback__))
