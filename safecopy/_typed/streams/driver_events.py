"""A driver's event together with its twin: what `Event` and `Pending` are both made of."""

from __future__ import annotations

from functools import partial
from itertools import count
from typing import Any, Final

from typing_extensions import Self

from ... import _tracking
from ..._submit import captures, ordering
from ..._tracking.mypyc_hints import mypyc_attr
from ..contexts import Context
from ..resources import Lease

_ranks: Final = count(1)


@mypyc_attr(allow_interpreted_subclasses=True)
class Queue:
    """A stream, ours or another library's: the fields that compiled code reads with no lookup."""

    def __init__(
        self, context: Context, timeline: _tracking.Timeline, cell: list[Any], handle: int
    ) -> None:
        self._context = context
        self._timeline = timeline
        self._cell = cell  # which holds the PyCUDA object, or else None
        self._handle = handle

    def _mark(self) -> Signal:
        """Record a new event after the work that is queued so far."""
        return RawSignal.new(self._context).record(self)

    def __copy__(self) -> Self:
        return self  # the compiled build's own copy would leave out a subclass's attributes


@mypyc_attr(weakrefs=True)
class Signal:
    """One of PyCUDA's events. It has no handle, and works only with PyCUDA's streams."""

    def __init__(self, context: Context, lease: Lease, twin: _tracking.Event) -> None:
        self.context = context
        self.lease = lease
        self.twin = twin
        # Signals of one lane finish in the order of their ranks.
        self.lane: object = twin
        self.rank = 0

    @classmethod
    def new(cls, context: Context, twin: _tracking.Event | None = None) -> Self:
        """With no twin given, an event of safecopy's own, which takes no time."""
        twin = twin or _tracking.Event(timed=False)
        driver = context.backend.driver
        inner = context.call(driver.Event, 0 if twin.timed else driver.event_flags.DISABLE_TIMING)
        inner._safecopy = twin
        return cls(context, Lease(inner, context), twin)

    @property
    def inner(self) -> Any:
        return self.lease.inner

    # These give order.

    def record(self, queue: Queue) -> Self:
        self.context.run(self.record_in_context, queue)
        return self

    def record_in_context(self, queue: Queue) -> None:
        """For a caller that has made the context current."""
        ordering.record(self.twin, queue._timeline, self._record, (queue,))
        self.lane, self.rank = queue._timeline, next(_ranks)

    def hold_back(self, queue: Queue) -> None:
        context, timeline = queue._context, queue._timeline
        if context is not self.context:
            self.context.require_alive()
        context.run(ordering.stream_waits, timeline, self.twin, self._hold_back, (queue,))

    def synchronize(self) -> None:
        self.context.run(ordering.wait_for_event, self.twin, self._wait, (True,))

    def done(self) -> bool:
        return bool(self.context.run(ordering.wait_for_event, self.twin, self._wait, (False,)))

    # These do not.

    def block(self) -> None:
        self._ask(blocking=True)

    def poll(self) -> bool:
        return self._ask(blocking=False)

    def require_queued(self) -> None:
        self.context.require_alive()
        captures.refuse_marker(self.twin.latest)

    def relayed(self, kind: type[Signal]) -> Signal:
        """A new signal of that kind, for the work that this one stands for now."""
        self.require_queued()
        signal = kind.new(self.context, _tracking.Event(False, latest=self.twin.latest))

        def relay() -> None:
            queue = _new_relay(self.context)
            self._hold_back(queue)
            signal._record(queue)

        self.context.call(relay)
        return signal

    def _ask(self, blocking: bool) -> bool:
        return bool(self.context.call(self._wait, blocking, anywhere=True))

    # The driver's calls.

    def _record(self, queue: Queue) -> None:
        self.context.backend.plain["Event.record"](self.inner, queue._cell[0])

    def _hold_back(self, queue: Queue) -> None:
        self.context.backend.plain["Stream.wait_for_event"](queue._cell[0], self.inner)

    def _wait(self, blocking: bool) -> object:
        name = "Event.synchronize" if blocking else "Event.query"
        return self.context.backend.plain[name](self.inner)


class RawSignal(Signal):
    """An event that is only a `CUevent` handle, and so works with any stream. It takes no time."""

    @classmethod
    def new(
        cls, context: Context, twin: _tracking.Event | None = None, interprocess: bool = False
    ) -> Self:
        handle = context.call(context.backend.extras.new_event, interprocess)
        return cls.owning(context, handle, twin or _tracking.Event(timed=False))

    @classmethod
    def owning(cls, context: Context, handle: int, twin: _tracking.Event) -> Self:
        destroy = partial(context.backend.extras.destroy_event, handle)
        return cls(context, Lease(handle, context, on_end=destroy), twin)

    def _record(self, queue: Queue) -> None:
        self.context.backend.extras.record(self.inner, queue._handle)

    def _hold_back(self, queue: Queue) -> None:
        self.context.backend.extras.wait_in(queue._handle, self.inner)

    def _wait(self, blocking: bool) -> object:
        extras = self.context.backend.extras
        return (extras.synchronize if blocking else extras.query)(self.inner)


def _new_relay(context: Context) -> Queue:
    """A stream that does nothing but pass one event on to another."""
    inner = context.backend.driver.Stream(1)
    handle = context.backend.plain["Stream.handle"](inner)
    return Queue(context, _tracking.Timeline(context.twin, blocking=False), [inner], handle)
