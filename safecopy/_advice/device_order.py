"""The order that streams and events give, as if the host never waited.

Each real stream has a *shadow*, which is a `StreamState` that no wait of the host settles. So the
shadows follow the tracker's own rules, and their clocks hold only the order on the device.
"""

from __future__ import annotations

from collections import deque

from .._tracking import Action, ContextState, StreamState
from .._tracking.clocks import EMPTY_CLOCK, Clock, join, join_streams

MAX_STREAMS = 64  # with more, the older half of the idle ones is retired
MAX_WORK = 32  # the ticks of work that are remembered for each stream


class DeviceOrder:
    def __init__(self) -> None:
        self._shadows: dict[StreamState, StreamState] = {}  # least recently used first
        self._contexts: dict[ContextState, ContextState] = {}
        self._limit = MAX_STREAMS
        # For each shadow, the ticks of its latest copies, memsets and launches.
        self._work: dict[StreamState, deque[int]] = {}

    def shadow(self, stream: StreamState) -> StreamState:
        context = self._context(stream.context)
        if stream.is_default:
            return context.default
        shadow = self._shadows.pop(stream, None) or StreamState(context, stream.blocking)
        self._shadows[stream] = shadow
        return shadow

    def _context(self, context: ContextState) -> ContextState:
        return self._contexts.get(context) or self._contexts.setdefault(context, ContextState())

    def follows(self, shadow: StreamState, action: Action) -> Clock:
        """Return all the work that the action is ordered after, if it is queued in `shadow` now."""
        clock = join(shadow.next_ordered_after(), shadow.clock())
        for context in action.other_contexts:
            default = self._context(context).default
            clock = join(clock, join(default.next_ordered_after(), default.clock()))
        return clock

    def queue(self, shadow: StreamState, action: Action) -> None:
        shadow.enqueue(self.follows(shadow, action) if action.other_contexts else EMPTY_CLOCK)
        self._work.setdefault(shadow, deque(maxlen=MAX_WORK)).append(shadow.ticks)
        for context in action.other_contexts:
            self._context(context).default.enqueue(shadow.clock())

    def record(self, stream: StreamState, is_timed: bool) -> Clock:
        """Record an event as the tracker does, and return the work that it stands for."""
        shadow = self.shadow(stream)
        if is_timed or stream.is_default:
            shadow.enqueue()
        return join(shadow.next_ordered_after(), shadow.clock())

    def all_of(self, source: StreamState | ContextState) -> Clock:
        """Return what a wait for a stream or a context covers."""
        if isinstance(source, StreamState):
            return self.shadow(source).clock()
        return join_streams(self._context(source).unsettled)

    def work_in(self, clock: Clock) -> dict[StreamState, int]:
        """Return each stream's last tick in the clock, not counting records and streams' waits."""
        ticks = clock.as_dict().items()
        return {each: self.work_up_to(each, tick) for each, tick in ticks if each in self._work}

    def work_up_to(self, shadow: StreamState, tick: int) -> int:
        work = self._work.get(shadow, ())
        unknown = tick if len(work) == MAX_WORK else 0
        return next((each for each in reversed(work) if each <= tick), unknown)

    def take_old_shadows(self) -> list[StreamState]:
        """If there are too many streams, drop some that have nothing in flight, and return them."""
        if len(self._shadows) <= self._limit:
            return []
        older = list(self._shadows)[: len(self._shadows) // 2]
        old = [self._shadows.pop(each) for each in older if each.waited == each.ticks]
        self._limit = max(MAX_STREAMS, len(self._shadows) * 3 // 2)
        return old

    def retire(self, shadow: StreamState) -> None:
        """Drop a shadow whose work the host is now sure to wait for."""
        self._work.pop(shadow, None)
        retire(shadow)


def retire(stream: StreamState) -> None:
    """Let every clock leave the stream out."""
    stream.waited = stream.ticks
    stream.settle(stream.ticks)
