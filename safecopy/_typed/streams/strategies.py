"""How the host waits: blocked, polling, notified, or suspended under asyncio."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import NoReturn, Protocol

from ..._errors import ArgumentError, UsageError, WaitTimeoutError
from . import waiter
from .driver_events import DriverEvent


class Work:
    """What a strategy waits for. Nothing here gives the host any order."""

    _signal: DriverEvent
    _watches: list[waiter.Watch]

    def __init__(self, *_: NoReturn, **__: NoReturn) -> None:
        raise ArgumentError("a Work is made by safecopy, which passes it to a strategy's wait")

    def block(self) -> None:
        """Wait in the driver."""
        self._signal.block()

    def poll(self) -> bool:
        """Has the work finished?"""
        return self._signal.poll()

    def notify(self, callback: Callable[[], object]) -> None:
        """Have the background waiter call this when the work ends. It must return at once."""
        self._watches.append(waiter.watch(self._signal, callback))

    def _leave(self) -> None:
        for watch in self._watches:
            watch.cancel()


class Strategy(Protocol):
    """A way to wait, for the `strategy` of `Pending.wait` and of `synchronize`."""

    def wait(self, work: Work, /) -> None:
        """Return when the work has finished, or raise to give up."""


@dataclass(frozen=True)
class Blocking:
    """Wait in the driver, as with no strategy. It is the quickest, and cannot be interrupted."""

    def wait(self, work: Work, /) -> None:
        work.block()


@dataclass(frozen=True)
class Polled:
    """Ask every `interval` seconds, and raise `WaitTimeoutError` after `timeout`."""

    interval: float = 1e-4
    timeout: float | None = None

    def __post_init__(self) -> None:
        _require_seconds("interval", self.interval, threading.TIMEOUT_MAX)
        _require_seconds("timeout", 0 if self.timeout is None else self.timeout, inf)

    def wait(self, work: Work, /) -> None:
        deadline = time.monotonic() + (inf if self.timeout is None else self.timeout)
        while not work.poll():
            left = deadline - time.monotonic()
            if left <= 0:
                raise _timed_out(self.timeout)
            time.sleep(min(self.interval, left))


@dataclass(frozen=True)
class Notified:
    """Sleep until the background waiter says so, and raise `WaitTimeoutError` after `timeout`."""

    timeout: float | None = None

    def __post_init__(self) -> None:
        _require_seconds("timeout", 0 if self.timeout is None else self.timeout, inf)

    def wait(self, work: Work, /) -> None:
        if work.poll():
            return
        ended = threading.Event()
        work.notify(ended.set)
        if not ended.wait(self.timeout and min(self.timeout, threading.TIMEOUT_MAX)):
            raise _timed_out(self.timeout)


def wait(signal: DriverEvent, strategy: Strategy | None) -> None:
    if strategy is not None:
        if isinstance(strategy, type) or not callable(getattr(strategy, "wait", None)):
            raise ArgumentError(f"expected a strategy such as Polled(timeout=1), not {strategy!r}")
        signal.require_queued()
        work = Work.__new__(Work)
        work._signal, work._watches = signal, []
        try:
            strategy.wait(work)
        finally:
            work._leave()
    signal.synchronize()  # a strategy that returned too soon cannot claim order that is not there


async def arrival(signal: DriverEvent) -> None:
    """Suspend until the work has ended. It is for the caller to take the order.

    It always lets other tasks run, or a loop over quick copies would starve them.
    """
    import asyncio  # which is slow to load, and loaded already if it is needed

    signal.require_queued()
    await (asyncio.sleep(0) if waiter.has_ended(signal) else _notice(signal))


async def _notice(signal: DriverEvent) -> None:
    import asyncio

    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(ended.set)

    watch = waiter.watch(signal, wake)
    try:
        await ended.wait()
    finally:
        watch.cancel()


async def wait_async(signal: DriverEvent) -> None:
    await arrival(signal)
    signal.synchronize()


def _require_seconds(name: str, value: object, most: float) -> None:
    if not isinstance(value, Real):
        raise ArgumentError(f"{name} is a number of seconds, not {value!r}")
    if not 0 <= float(value) <= most:
        raise UsageError(f"{name} cannot be {value} seconds")


def _timed_out(seconds: float | None) -> WaitTimeoutError:
    return WaitTimeoutError(f"the work had not finished after {seconds} s, and is still in flight")
