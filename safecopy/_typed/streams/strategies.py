"""The ways in which the host can wait: blocking, polling, being notified, or under asyncio."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import TYPE_CHECKING, NoReturn, Protocol

from ..._errors import ArgumentError, UsageError, WaitTimeoutError
from . import waiter
from .driver_events import DriverEvent

if TYPE_CHECKING:
    import asyncio


class Work:
    """The work that a `Strategy` is asked to wait for.

    safecopy makes one for each wait, and you cannot construct one yourself. None of its methods
    counts as a wait: the host gains order only after the strategy returns.
    """

    _driver_event: DriverEvent
    _watches: list[waiter.Watch]

    def __init__(self, *_: NoReturn, **__: NoReturn) -> None:
        raise ArgumentError("a Work is made by safecopy, which passes it to a strategy's wait")

    def block(self) -> None:
        """Block in the driver until the work has finished."""
        self._driver_event.block()

    def poll(self) -> bool:
        """Return whether the work has finished, without blocking."""
        return self._driver_event.poll()

    def notify(self, callback: Callable[[], object]) -> None:
        """Have the background waiter thread call `callback()` when the work finishes or fails.

        Args:
            callback: A function with no arguments. It must return at once, because one thread
                serves all waits. It is cancelled when the strategy's `wait` ends.
        """
        self._watches.append(waiter.watch(self._driver_event, callback))

    def _cancel_watches(self) -> None:
        for watch in self._watches:
            watch.cancel()


class Strategy(Protocol):
    """The protocol for a way to wait, which `Pending.wait` and the `synchronize` methods accept.

    `Blocking`, `Polled` and `Notified` implement it, and so does any object with a `wait` method.

    Example:
        >>> class Spin:
        ...     def wait(self, work):
        ...         while not work.poll():
        ...             pass
        >>> sc.Stream().synchronize(Spin())
    """

    def wait(self, work: Work, /) -> None:
        """Return when `work` has finished, or raise to stop waiting.

        If this method returns too soon, safecopy blocks until the work has finished. If it raises,
        the work is still in flight.
        """


@dataclass(frozen=True)
class Blocking:
    """A strategy that blocks in the driver, as a wait with no strategy does.

    It is the fastest strategy, but Ctrl-C cannot interrupt it.
    """

    def wait(self, work: Work, /) -> None:
        """Block in the driver until `work` has finished."""
        work.block()


@dataclass(frozen=True)
class Polled:
    """A strategy that polls the work, and sleeps between polls.

    Attributes:
        interval: The seconds to sleep between polls.
        timeout: The seconds after which the wait raises `WaitTimeoutError`. None means no limit.

    Raises:
        UsageError: `interval` or `timeout` is negative, or is not a number.

    Example:
        >>> sc.Stream().synchronize(sc.Polled(timeout=5))
    """

    interval: float = 1e-4
    timeout: float | None = None

    def __post_init__(self) -> None:
        require_seconds("interval", self.interval, threading.TIMEOUT_MAX)
        require_seconds("timeout", 0 if self.timeout is None else self.timeout, inf)

    def wait(self, work: Work, /) -> None:
        """Poll until `work` has finished, or raise `WaitTimeoutError` after `timeout` seconds."""
        deadline = time.monotonic() + (inf if self.timeout is None else self.timeout)
        while not work.poll():
            left = deadline - time.monotonic()
            if left <= 0:
                raise _timed_out(self.timeout)
            time.sleep(min(self.interval, left))


@dataclass(frozen=True)
class Notified:
    """A strategy that sleeps until safecopy's background waiter thread wakes it.

    Attributes:
        timeout: The seconds after which the wait raises `WaitTimeoutError`. None means no limit.

    Raises:
        UsageError: `timeout` is negative, or is not a number.
    """

    timeout: float | None = None

    def __post_init__(self) -> None:
        require_seconds("timeout", 0 if self.timeout is None else self.timeout, inf)

    def wait(self, work: Work, /) -> None:
        """Sleep until `work` has ended, or raise `WaitTimeoutError` after `timeout` seconds."""
        if work.poll():
            return
        ended = threading.Event()
        work.notify(ended.set)
        if not ended.wait(self.timeout and min(self.timeout, threading.TIMEOUT_MAX)):
            raise _timed_out(self.timeout)


def wait(event: DriverEvent, strategy: Strategy | None) -> None:
    """Wait for `event` with the strategy, and tell the tracker that the host has waited."""
    if strategy is not None:
        if isinstance(strategy, type) or not callable(getattr(strategy, "wait", None)):
            raise ArgumentError(f"expected a strategy such as Polled(timeout=1), not {strategy!r}")
        event.require_queued()
        work = Work.__new__(Work)
        work._driver_event, work._watches = event, []
        try:
            strategy.wait(work)
        finally:
            work._cancel_watches()
    # This call records the wait. It also blocks, if the strategy returned before the work finished.
    event.synchronize()


async def wait_untracked(event: DriverEvent) -> None:
    """Suspend until `event` has finished or failed, without telling the tracker of a wait.

    This always yields to the event loop, because otherwise a loop over quick copies would starve
    the other tasks.
    """
    import asyncio  # here, because it is slow to import and most programs do not need it

    event.require_queued()
    await (asyncio.sleep(0) if waiter.has_ended(event) else _wait_for_waiter(event))


def wakeup_for_asyncio() -> tuple[Callable[[], None], asyncio.Event]:
    """Return a function that any thread may call, and an event of the running loop that it sets."""
    import asyncio

    loop, is_woken = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(is_woken.set)

    return wake, is_woken


async def _wait_for_waiter(event: DriverEvent) -> None:
    wake, ended = wakeup_for_asyncio()
    watch = waiter.watch(event, wake)
    try:
        await ended.wait()
    finally:
        watch.cancel()


async def wait_async(event: DriverEvent) -> None:
    await wait_untracked(event)
    event.synchronize()


def require_seconds(name: str, value: object, most: float) -> None:
    if not isinstance(value, Real):
        raise ArgumentError(f"{name} is a number of seconds, not {value!r}")
    if not 0 <= float(value) <= most:
        raise UsageError(f"{name} cannot be {value} seconds")


def _timed_out(seconds: float | None) -> WaitTimeoutError:
    return WaitTimeoutError(f"the work had not finished after {seconds} s, and is still in flight")
