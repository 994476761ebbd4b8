"""Tracks the capture of a CUDA graph, during which a stream's work is recorded and does not run.

Captured work can race only with other work in the same graph. The graph as a whole is checked
against other work each time that it is replayed.

Calls that CUDA forbids during a capture are refused here, before the driver sees them, because the
driver would invalidate the capture.

A *blocking stream* is one made without the `NON_BLOCKING` flag. CUDA implicitly orders its work
with the work in its context's default stream.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from .._errors import CaptureError
from .._reports.sources import Location
from .._session.sites import here
from .._session.state import get_backend, session
from .._tracking import (
    Access,
    Action,
    Allocation,
    ContextState,
    EventState,
    StreamState,
    SyncPoint,
    Tracker,
)
from .._tracking.history import History
from .._verdicts.policy import judge
from .replays import CapturedCall, CapturedWork

Result = TypeVar("Result")

active: dict[StreamState, Capture] = {}  # the capture that each capturing stream belongs to
session.capturing_streams = active


class Capture(ContextState):
    """One capture, from its beginning to its end.

    The captured work is checked by a private tracker, on *shadows* of the real objects: a new
    stream state for each stream in the capture, and an empty history for each allocation. The
    capture is the context of the shadow streams, which is how a captured event is recognized.
    """

    def __init__(self, origin: StreamState) -> None:
        super().__init__()
        self.origin = origin  # the stream in which the capture began
        self.began = Location.of(here())
        self.kept: list[object] = []  # objects that the graph must keep alive
        self.calls: dict[Action, CapturedCall] = {}  # all the work captured so far
        self._tracker = Tracker(on_late=lambda _: None)
        self._shadow_streams: dict[StreamState, StreamState] = {}
        self._shadow_histories: dict[History, History] = {}  # the shadow of each real history
        self._real_accesses: dict[Access, Access] = {}  # the real access behind each shadow
        self._last_actions: dict[StreamState, Action] = {}  # each stream's latest shadow action
        self._add_stream(origin)

    def _add_stream(self, stream: StreamState) -> StreamState:
        """Make the stream part of this capture, and return its shadow."""
        active[stream] = self
        return self._shadow_streams.setdefault(stream, StreamState(self, blocking=False))

    def add(self, action: Action, accesses: Sequence[Access], call: Callable[[], Result]) -> Result:
        """Check an action against the work captured so far, make its driver call, and record it."""
        assert action.stream is not None
        shadow = action.copy_in(self._shadow_streams[action.stream])
        real_by_shadow = {
            self._shadow_of(each, shadow): each.replayed_by(action) for each in accesses
        }
        hazards = self._tracker.check(shadow, list(real_by_shadow))
        # The session's tracker never sees the real action, so number the action here.
        action.serial, action.tick = shadow.serial, action.stream.ticks + 1
        if hazards:
            # A report must name the real streams and allocations, and not their shadows.
            earlier = self._real_accesses
            judge(
                [
                    replace(
                        each,
                        first=earlier.get(each.first, each.first),
                        second=real_by_shadow[each.second],
                    )
                    for each in hazards
                ]
            )
        result = call()
        self._tracker.commit(shadow, list(real_by_shadow))
        self._real_accesses |= real_by_shadow
        self._last_actions[action.stream] = shadow
        self.calls[action] = CapturedCall(action, shadow, accesses)
        # A replay needs the call's arguments, and the objects that own the memory, to be alive.
        self.kept += [
            call,
            *(each.allocation.owner() for each in accesses if each.allocation.owner),
        ]
        return result

    def _shadow_of(self, access: Access, action: Action) -> Access:
        real = access.allocation
        shadow = Allocation(real.region, self._shadow_histories.setdefault(real.history, History()))
        shadow.created, shadow.freed = real.created, real.freed
        return Access(action, shadow, access.region, access.mode, access.footprint)

    def record(self, event: EventState, stream: StreamState) -> None:
        self._tracker.record(event, self._shadow_streams[stream], here())

    def wait(self, stream: StreamState, sync_point: SyncPoint) -> None:
        """Record a wait for a captured event. As in CUDA, the stream joins the capture."""
        self._tracker.wait(self._add_stream(stream), sync_point, here())

    def uses(self, allocation: Allocation) -> bool:
        """Does captured work access the allocation? If so, the allocation must not be freed."""
        return allocation.history in self._shadow_histories

    def unjoined_action(self) -> Action | None:
        """Return a captured action that the origin stream is not ordered after, if there is one.

        CUDA refuses to end a capture until the origin has waited for every other stream in it.
        """
        joined = self._shadow_streams[self.origin].clock()
        for action in self._last_actions.values():
            if action.stream and joined.get(action.stream) < action.tick:
                return action
        return None

    def end(self) -> CapturedWork:
        """End the capture, and return the graph's work.

        Captured events keep this object alive, so it drops its references to the program's memory.
        """
        for stream in self._shadow_streams:
            del active[stream]
        graph = CapturedWork(list(self.calls.values()))
        for history in self._shadow_histories.values():
            history.clear()
        self.kept, self.calls, self._real_accesses, self._shadow_histories = [], {}, {}, {}
        return graph

    def error(self, what: str) -> CaptureError:
        """Return the error for a forbidden call. `what` is a verb phrase that follows "cannot"."""
        return CaptureError(f"cannot {what} during the capture that began at {self.began}")


def of_stream(stream: StreamState) -> Capture | None:
    """Return the capture that work in this stream would go into, or None.

    Raises CaptureError for the default stream while a blocking stream of its context is captured.
    Work in the default stream would have to wait for the captured work, which does not run.
    """
    if stream.is_default:
        for captured_stream, capture in list(active.items()):  # another thread may change `active`
            if captured_stream.blocking and captured_stream.context is stream.context:
                raise capture.error(  # "cannot ... during the capture that began at <line>"
                    "use the default stream, which waits for a captured blocking stream,"
                )
    return active.get(stream)


def is_captured_elsewhere(stream: StreamState) -> bool:
    """Is another library capturing the stream? Ask only about a stream that is not in `active`."""
    return get_backend().queries.stream_is_capturing(stream.handle)


def of_sync_point(sync_point: SyncPoint) -> Capture | None:
    """Return the capture in which the sync point was recorded, or None."""
    context = sync_point.stream and sync_point.stream.context
    return context if isinstance(context, Capture) else None


def for_wait(stream: StreamState, sync_point: SyncPoint) -> Capture | None:
    """Return the capture that the stream's wait for `sync_point` would go into, or None.

    Raises CaptureError if CUDA forbids the wait.
    """
    stream_capture, event_capture = of_stream(stream), of_sync_point(sync_point)
    if stream_capture and sync_point.stream and event_capture is not stream_capture:
        raise stream_capture.error("make a captured stream wait for work outside its graph")
    if event_capture and active.get(event_capture.origin) is not event_capture:
        refuse_sync_point(sync_point)  # the event was recorded in a capture that has since ended
    if event_capture and (stream.is_default or stream.context is not event_capture.origin.context):
        raise event_capture.error(  # "cannot ... during the capture that began at <line>"
            "fork into the default stream, or into another context,"
        )
    return event_capture or stream_capture


def captured_call(action: Action) -> CapturedCall | None:
    """Return the record of an action that has just been submitted, if it went into a graph."""
    capture = active.get(action.stream) if action.stream else None
    return capture.calls.get(action) if capture else None


def keep(stream: StreamState, thing: object) -> None:
    """If the stream is being captured, make the graph keep `thing` alive."""
    if capture := active.get(stream):
        capture.kept.append(thing)


def refuse_stream(stream: StreamState, what: str) -> None:
    """Raise CaptureError if the stream is being captured. `what` completes "cannot ..."."""
    if active and (capture := of_stream(stream)):
        raise capture.error(what)


def refuse_context(context: ContextState) -> None:
    """Raise CaptureError if any stream of the context is being captured."""
    for captured_stream, capture in list(active.items()):
        if captured_stream.context is context:
            raise capture.error("synchronize the whole context")


def refuse_sync_point(sync_point: SyncPoint) -> None:
    """Raise CaptureError if the sync point was recorded in a capture."""
    if of_sync_point(sync_point):
        raise CaptureError(
            f"cannot wait for the work of {Location.of(sync_point.site)}: it was only captured, "
            "and runs when its graph is replayed. Wait for the replay."
        )


def refuse_free(allocation: Allocation) -> None:
    """Raise CaptureError if a capture in progress uses the allocation."""
    for capture in list(active.values()):
        if capture.uses(allocation):
            raise capture.error("free a buffer that the graph uses")
