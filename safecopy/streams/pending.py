"""The in-flight state, as a type."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, TypeVar

from ..errors import ArgumentError
from .signals import Signal

B_co = TypeVar("B_co", covariant=True)


class Pending(Generic[B_co]):
    """A copy or a fill in flight. It offers no data: `wait()` gives the destination back.

    You may drop it. The work goes on, and stays guarded until any wait covers it.
    """

    def __init__(self, destination: B_co, signal: Signal) -> None:
        self._destination = destination
        self._signal = signal
        self._safecopy = signal.twin

    def wait(self) -> B_co:
        """Wait for this work and all that precedes it, and for nothing queued after it."""
        self._signal.synchronize()
        return self._destination

    def done(self) -> bool:
        """Has the work finished? A true answer counts as a wait."""
        return self._signal.done()

    def __repr__(self) -> str:
        return f"<Pending for {self._destination!r}>"

    if not TYPE_CHECKING:  # a type checker must go on rejecting these

        def __getitem__(self, *_, **__):
            raise ArgumentError("a Pending has no data: call .wait() to get its buffer")

        __setitem__ = __array__ = __getitem__
