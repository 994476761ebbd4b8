"""`Pending`, the type of the result of an async call."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from typing_extensions import Self

from ..._errors import ArgumentError, DriverError, StaleHandleError
from ..._observers.hand_offs.callers import call_program
from ..._tracking import EventState
from ..._tracking.downloads import Download
from . import asyncio_wait, callbacks, strategies
from .driver_events import DriverEvent
from .strategies import Strategy

B_co = TypeVar("B_co", covariant=True)


class Pending(Generic[B_co]):
    """Work in flight, as returned by an async copy or fill, a launch or a graph's replay.

    A `Pending[B]` gives no access to data. `wait()` or `await` returns the destination, of type
    `B`. You may drop a `Pending`: the work goes on, and accesses that conflict with it raise until
    some other wait covers it. You cannot construct one yourself.

    A download's result belongs to that download. If something has overwritten it by the time of a
    wait, the wait succeeds, but returns a view of the destination in which reading the overwritten
    bytes raises `ReadAfterWriteError`.

    Example:
        >>> device, host = sc.DeviceBuffer.from_array([1, 2]), sc.HostBuffer.from_array([0, 0])
        >>> pending = device.copy_to_async(host, sc.Stream())
        >>> pending.wait() is host
        True
    """

    _destination: B_co
    _driver_event: DriverEvent
    _safecopy: EventState
    _download: Download | None = None

    def __init__(self, *_: NoReturn, **__: NoReturn) -> None:
        raise ArgumentError("a Pending is made by a call such as copy_to_async")

    def wait(self, strategy: Strategy | None = None) -> B_co:
        """Wait for this work and all that precedes it, but for nothing queued after it.

        Args:
            strategy: How to wait. None blocks in the driver.

        Returns:
            The destination of the copy or fill. None for a launch or a graph's replay.

        Raises:
            WaitTimeoutError: The strategy's timeout ran out.
            DriverError: The work failed.
            CaptureError: The work was captured in a graph, and not queued.
        """
        strategies.wait(self._driver_event, strategy)
        return self._destination if self._download is None else self._result()

    def __await__(self) -> Generator[Any, None, B_co]:
        """Wait under asyncio, and return the destination, as `wait` does.

        Finishing the await counts as a wait. If the await is cancelled or times out, the work is
        still in flight.
        """
        yield from strategies.wait_async(self._driver_event).__await__()
        return self._result()

    def _result(self) -> B_co:
        destination: Any = self._destination
        result: B_co = destination._result_of(self._download) if self._download else destination
        return result

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Call `callback(self)` on a background thread, once the work has finished or failed.

        Entering the callback counts as a wait by that thread, and `wait()` returns or raises at
        once there. For another thread to use the buffer, the callback has to signal it, as through
        a queue or an event. Callbacks run one at a time. The process waits for outstanding
        callbacks when it ends, before its `atexit` handlers run.

        Args:
            callback: A function that takes this `Pending`.

        Raises:
            ArgumentError: `callback` is not callable.
            CaptureError: The work was captured in a graph, and not queued.
        """
        if not callable(callback):
            raise ArgumentError(f"a callback has to be callable, and {callback!r} is not")

        def enter() -> None:
            with suppress(DriverError, StaleHandleError):
                self._driver_event.done()
            call_program(callback, self)

        self._driver_event.require_queued()
        if not asyncio_wait.take_callback(self, self._driver_event, callback):
            callbacks.call_when_done(self._driver_event, enter)

    def done(self) -> bool:
        """Poll, and return whether the work has finished. A true answer counts as a wait."""
        return self._driver_event.done()

    def __repr__(self) -> str:
        return f"<Pending for {self._destination!r}>"

    if not TYPE_CHECKING:  # hidden, so that a type checker rejects these uses too

        def __getitem__(self, *_, **__):
            raise ArgumentError("a Pending has no data: call .wait() to get its buffer")

        __setitem__ = __array__ = __getitem__

        # The rest of what `asyncio.wait`, and a loop over its results, call on a future.

        remove_done_callback = asyncio_wait.remove_callback

        def result(self):
            """Return `wait()`."""
            return self.wait()

        def exception(self):
            """Wait, and return the work's `DriverError`, or None if it succeeded."""
            try:
                self._driver_event.synchronize()
            except DriverError as error:
                return error
            return None

        def cancelled(self):
            """Return False, since queued work cannot be cancelled."""
            return False
