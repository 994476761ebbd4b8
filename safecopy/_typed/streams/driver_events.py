"""A driver's event together with its twin: what `Event` and `Pending` are both made of."""

from __future__ import annotations

from functools import partial
from itertools import count
from typing import Any, Final

from typing_extensions import Self

from ... import _tracking
from ..._submit import captures, ordering
from ..._tracking.mypyc_hints import mypyc_attr
from ..contexts import TypedContext
from ..resources import DriverResource

_ranks: Final = count(1)


@mypyc_attr(allow_interpreted_subclasses=True)
class BaseStream:
    """A stream, ours or another library's: the fields that compiled code reads with no lookup."""

    def __init__(
        self,
        context: TypedContext,
        stream_state: _tracking.StreamState,
        cell: list[Any],
        handle: int,
    ) -> None:
        self._context = context
        self._state = stream_state
        self._cell = cell  # which holds the PyCUDA object, or else None
        self._handle = handle

    def _record_event(self) -> DriverEvent:
        """Record a new event after the work that is queued so far."""
        return HandleEvent.new(self._context).record(self)

    def __copy__(self) -> Self:
        return self  # the compiled build's own copy would leave out a subclass's attributes


@mypyc_attr(weakrefs=True)
class DriverEvent:
    """One of PyCUDA's events. It has no handle, and works only with PyCUDA's streams."""

    def __init__(
        self, context: TypedContext, resource: DriverResource, state: _tracking.EventState
    ) -> None:
        self.context = context
        self.resource = resource
        self.state = state
        # Signals of one lane finish in the order of their ranks.
        self.lane: object = state
        self.rank = 0

    @classmethod
    def new(cls, context: TypedContext, state: _tracking.EventState | None = None) -> Self:
        """With no twin given, an event of safecopy's own, which takes no time."""
        state = state or _tracking.EventState(timed=False)
        driver = context.backend.driver
        inner = context.call(driver.Event, 0 if state.timed else driver.event_flags.DISABLE_TIMING)
        inner._safecopy = state
        return cls(context, DriverResource(inner, context), state)

    @property
    def inner(self) -> Any:
        return self.resource.inner

    # These give order.

    def record(self, queue: BaseStream) -> Self:
        self.context.run(self.record_in_context, queue)
        return self

    def record_in_context(self, queue: BaseStream) -> None:
        """For a caller that has made the context current."""
        ordering.record(self.state, queue._state, self._record, (queue,))
        self.lane, self.rank = queue._state, next(_ranks)

    def hold_back(self, queue: BaseStream) -> None:
        context, stream_state = queue._context, queue._state
        if context is not self.context:
            self.context.require_alive()
        context.run(ordering.stream_waits, stream_state, self.state, self._hold_back, (queue,))

    def synchronize(self) -> None:
        self.context.run(ordering.wait_for_event, self.state, self._wait, (True,))

    def done(self) -> bool:
        return bool(self.context.run(ordering.wait_for_event, self.state, self._wait, (False,)))

    # These do not.

    def block(self) -> None:
        self._ask(blocking=True)

    def poll(self) -> bool:
        return self._ask(blocking=False)

    def require_queued(self) -> None:
        self.context.require_alive()
        captures.refuse_sync_point(self.state.latest)

    def relayed(self, kind: type[DriverEvent]) -> DriverEvent:
        """A new signal of that kind, for the work that this one stands for now."""
        self.require_queued()
        signal = kind.new(self.context, _tracking.EventState(False, latest=self.state.latest))

        def relay() -> None:
            queue = _new_relay(self.context)
            self._hold_back(queue)
            signal._record(queue)

        self.context.call(relay)
        return signal

    def _ask(self, blocking: bool) -> bool:
        return bool(self.context.call(self._wait, blocking, anywhere=True))

    # The driver's calls.

    def _record(self, queue: BaseStream) -> None:
        self.context.backend.unhooked["Event.record"](self.inner, queue._cell[0])

    def _hold_back(self, queue: BaseStream) -> None:
        self.context.backend.unhooked["Stream.wait_for_event"](queue._cell[0], self.inner)

    def _wait(self, blocking: bool) -> object:
        name = "Event.synchronize" if blocking else "Event.query"
        return self.context.backend.unhooked[name](self.inner)


class HandleEvent(DriverEvent):
    """An event that is only a `CUevent` handle, and so works with any stream. It takes no time."""

    @classmethod
    def new(
        cls,
        context: TypedContext,
        state: _tracking.EventState | None = None,
        interprocess: bool = False,
    ) -> Self:
        handle = context.call(context.backend.extras.new_event, interprocess)
        return cls.owning(context, handle, state or _tracking.EventState(timed=False))

    @classmethod
    def owning(cls, context: TypedContext, handle: int, state: _tracking.EventState) -> Self:
        destroy = partial(context.backend.extras.destroy_event, handle)
        return cls(context, DriverResource(handle, context, on_end=destroy), state)

    def _record(self, queue: BaseStream) -> None:
        self.context.backend.extras.record(self.inner, queue._handle)

    def _hold_back(self, queue: BaseStream) -> None:
        self.context.backend.extras.wait_in(queue._handle, self.inner)

    def _wait(self, blocking: bool) -> object:
        extras = self.context.backend.extras
        return (extras.synchronize if blocking else extras.query)(self.inner)


def _new_relay(context: TypedContext) -> BaseStream:
    """A stream that does nothing but pass one event on to another."""
    inner = context.backend.driver.Stream(1)
    handle = context.backend.unhooked["Stream.handle"](inner)
    return BaseStream(
        context, _tracking.StreamState(context.state, blocking=False), [inner], handle
    )
