"""The capture of a graph, during which a stream's work is noted and not queued.

A capture is a context of its own, with a tracker of its own, a shadow for each stream in it and an
empty history for each allocation. So its work races only with itself. What CUDA forbids is refused
here, before the driver can see it and abandon the capture.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from .._errors import CaptureError
from .._reports.sources import Location
from .._session.sites import here
from .._session.state import get_backend
from .._tracking import (
    Access,
    Action,
    Allocation,
    ContextState,
    EventState,
    GraphAccesses,
    StreamState,
    SyncPoint,
    Tracker,
)
from .._tracking.history import History
from .._verdicts.policy import judge

Result = TypeVar("Result")

active: dict[StreamState, Capture] = {}


class Capture(ContextState):
    def __init__(self, origin: StreamState) -> None:
        super().__init__()
        self.origin = origin
        self.began = Location.of(here())
        self.kept: list[object] = []  # what the graph must keep alive
        self.accesses: list[Access] = []
        self._tracker = Tracker(on_late=lambda _: None)
        self._shadows: dict[StreamState, StreamState] = {}
        self._histories: dict[History, History] = {}
        self._originals: dict[Access, Access] = {}
        self._last: dict[StreamState, Action] = {}
        self._enter(origin)

    def _enter(self, stream: StreamState) -> StreamState:
        active[stream] = self
        return self._shadows.setdefault(stream, StreamState(self, blocking=False))

    def add(self, action: Action, accesses: Sequence[Access], call: Callable[[], Result]) -> Result:
        assert action.stream is not None
        shadow = action.copy_in(self._shadows[action.stream])
        pairs = {self._shadow_of(each, shadow): each.replayed_by(action) for each in accesses}
        hazards = self._tracker.check(shadow, list(pairs))
        action.serial, action.tick = shadow.serial, action.stream.ticks + 1
        if hazards:
            earlier = self._originals
            judge(
                [
                    replace(
                        each, first=earlier.get(each.first, each.first), second=pairs[each.second]
                    )
                    for each in hazards
                ]
            )
        result = call()
        self._tracker.commit(shadow, list(pairs))
        self._originals |= pairs
        self._last[action.stream] = shadow
        self.accesses += accesses
        self.kept += [
            call,
            *(each.allocation.owner() for each in accesses if each.allocation.owner),
        ]
        return result

    def _shadow_of(self, access: Access, action: Action) -> Access:
        real = access.allocation
        shadow = Allocation(real.region, self._histories.setdefault(real.history, History()))
        shadow.created, shadow.freed = real.created, real.freed
        return Access(action, shadow, access.region, access.mode, access.footprint)

    def record(self, event: EventState, stream: StreamState) -> None:
        self._tracker.record(event, self._shadows[stream], here())

    def wait(self, stream: StreamState, sync_point: SyncPoint) -> None:
        """A stream that waits for a captured event is captured from then on."""
        self._tracker.wait(self._enter(stream), sync_point, here())

    def uses(self, allocation: Allocation) -> bool:
        return allocation.history in self._histories

    def loose_end(self) -> Action | None:
        """Work in another stream that the first one has not waited for."""
        joined = self._shadows[self.origin].clock()
        for action in self._last.values():
            if action.stream and joined.get(action.stream) < action.tick:
                return action
        return None

    def end(self) -> GraphAccesses:
        """Captured events go on pointing here, so nothing else may be left."""
        for stream in self._shadows:
            del active[stream]
        graph = GraphAccesses(self.accesses)
        for history in self._histories.values():
            history.clear()
        self.kept, self.accesses, self._originals, self._histories = [], [], {}, {}
        return graph

    def refusal(self, what: str) -> CaptureError:
        return CaptureError(f"cannot {what} during the capture that began at {self.began}")


def of_stream(stream: StreamState) -> Capture | None:
    """The capture that work in this stream would go into."""
    for member, capture in list(active.items()) if stream.is_default else ():
        if member.blocking and member.context is stream.context:
            raise capture.refusal(
                "use the default stream, which a captured blocking stream orders,"
            )
    return active.get(stream)


def is_captured_elsewhere(stream: StreamState) -> bool:
    """Is other code capturing the stream? Its work then runs only in that code's graph."""
    return get_backend().queries.stream_is_capturing(stream.handle)


def of_sync_point(sync_point: SyncPoint) -> Capture | None:
    context = sync_point.stream and sync_point.stream.context
    return context if isinstance(context, Capture) else None


def for_wait(stream: StreamState, sync_point: SyncPoint) -> Capture | None:
    """The capture that this stream's wait for `marker` would go into."""
    ours, theirs = of_stream(stream), of_sync_point(sync_point)
    if ours and sync_point.stream and theirs is not ours:
        raise ours.refusal("make a captured stream wait for work outside its graph")
    if theirs and active.get(theirs.origin) is not theirs:
        refuse_sync_point(sync_point)
    if theirs and (stream.is_default or stream.context is not theirs.origin.context):
        raise theirs.refusal("fork into the default stream, or into another context,")
    return theirs or ours


def keep(stream: StreamState, thing: object) -> None:
    if capture := active.get(stream):
        capture.kept.append(thing)


def refuse_stream(stream: StreamState, what: str) -> None:
    if active and (capture := of_stream(stream)):
        raise capture.refusal(what)


def refuse_context(context: ContextState) -> None:
    for member, capture in list(active.items()):
        if member.context is context:
            raise capture.refusal("synchronize the whole context")


def refuse_sync_point(sync_point: SyncPoint) -> None:
    if of_sync_point(sync_point):
        raise CaptureError(
            f"cannot wait for the work of {Location.of(sync_point.site)}: it was only captured, "
            "and runs when its graph is replayed. Wait for the replay."
        )


def refuse_free(allocation: Allocation) -> None:
    for capture in list(active.values()):
        if capture.uses(allocation):
            raise capture.refusal("free a buffer that the graph uses")
