"""The in-flight state, as a type."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from typing_extensions import Self

from ..._errors import ArgumentError, DriverError, StaleHandleError
from ..._tracking import EventState
from . import callbacks, strategies
from .driver_events import DriverEvent
from .strategies import Strategy

B_co = TypeVar("B_co", covariant=True)


class Pending(Generic[B_co]):
    """Work in flight. It offers no data: `wait()` or `await` gives the destination back.

    You may drop it. The work goes on, and stays guarded until any wait covers it.
    """

    _destination: B_co
    _signal: DriverEvent
    _safecopy: EventState

    def __init__(self, *_: NoReturn, **__: NoReturn) -> None:
        raise ArgumentError("a Pending is made by a call such as copy_to_async")

    def wait(self, strategy: Strategy | None = None) -> B_co:
        """Wait for this work and all that precedes it, and for nothing queued after it."""
        strategies.wait(self._signal, strategy)
        return self._destination

    def __await__(self) -> Generator[Any, None, B_co]:
        """As `wait`, under asyncio. If that is cancelled, the work is still in flight."""
        yield from strategies.wait_async(self._signal).__await__()
        return self._destination

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Call `callback(self)` on a background thread, when the work has finished or failed.

        Entering the callback counts as a wait. There, `wait()` returns or raises at once.
        The process does not exit until the callback has run.
        """
        if not callable(callback):
            raise ArgumentError(f"a callback has to be callable, and {callback!r} is not")

        def enter() -> None:
            with suppress(DriverError, StaleHandleError):
                self._signal.done()
            callback(self)

        self._signal.require_queued()
        callbacks.call_when_done(self._signal, enter)

    def done(self) -> bool:
        """Has the work finished? A true answer counts as a wait."""
        return self._signal.done()

    def __repr__(self) -> str:
        return f"<Pending for {self._destination!r}>"

    if not TYPE_CHECKING:  # a type checker must go on rejecting these

        def __getitem__(self, *_, **__):
            raise ArgumentError("a Pending has no data: call .wait() to get its buffer")

        __setitem__ = __array__ = __getitem__
