"""The waits that end `with stream:` and `async with stream:`, however the block is left."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..._errors import SafecopyError
from . import strategies, waiter
from .driver_events import DriverEvent


@contextmanager
def keeping(passing: BaseException | None) -> Iterator[None]:
    """Keep a failed wait from replacing the exception that is leaving a block, if there is one."""
    try:
        yield
    except SafecopyError as error:
        if passing is None:
            raise
        if sys.version_info >= (3, 11) and str(error) != str(passing):
            passing.add_note(f"Waiting for the stream then failed too: {error}")


async def wait_despite_cancellation(
    record: Callable[[], DriverEvent], passing: BaseException | None
) -> None:
    """Wait for a new event. A cancellation meanwhile takes effect only after the wait."""
    import asyncio

    cancellation = None
    try:
        with keeping(passing):
            event = record()
            # A coroutine that is being closed cannot suspend, so it blocks instead.
            while not (isinstance(passing, GeneratorExit) or waiter.has_ended(event)):
                try:
                    await strategies.wait_untracked(event)
                except asyncio.CancelledError as error:
                    cancellation = error
                except BaseException:  # the coroutine is being closed during the wait
                    event.synchronize()
                    raise
            event.synchronize()
    finally:
        is_displaced = cancellation and passing and not isinstance(passing, asyncio.CancelledError)
        # As `TaskGroup` does, cancel again at the next await. Before Python 3.13, a timeout around
        # the block could not withdraw that request.
        if sys.version_info >= (3, 13) and is_displaced and (task := asyncio.current_task()):
            task.uncancel()
            task.cancel()
    if cancellation and not passing:
        raise cancellation
