"""Lets `asyncio.wait` take a `Pending` or a `Request`.

From Python 3.11 on, `asyncio.wait` treats whatever it is given as one of its own futures. It adds a
done-callback, which has to run in the event loop and not in safecopy's callback thread. It removes
that callback afterwards, and calls `done`, which is what counts as the wait.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import waiter
from .driver_events import DriverEvent

_WATCHES = "_asyncio_watches"  # the attribute of a future that holds a `Watch` for each callback


def take_callback(
    future: object, event: DriverEvent | None, callback: Callable[[Any], object]
) -> bool:
    """If `asyncio.wait` has supplied the callback, arrange to call it, and return True."""
    if getattr(callback, "__module__", None) != "asyncio.tasks":
        return False
    import asyncio

    loop = asyncio.get_running_loop()

    def schedule() -> None:
        with suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(callback, future)

    if event is None or waiter.has_ended(event):
        schedule()
    else:
        vars(future).setdefault(_WATCHES, {})[callback] = waiter.watch(event, schedule)
    return True


def remove_callback(future: object, callback: Callable[[Any], object]) -> None:
    """Withdraw a callback of `asyncio.wait`. Any other callback cannot be withdrawn."""
    if watch := vars(future).get(_WATCHES, {}).pop(callback, None):
        watch.cancel()
