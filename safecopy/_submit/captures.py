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
from .._tracking import Access, Action, Allocation, Batch, Context, Event, Marker, Timeline, Tracker
from .._tracking.history import History
from .._verdicts.policy import judge

Result = TypeVar("Result")

active: dict[Timeline, Capture] = {}


class Capture(Context):
    def __init__(self, origin: Timeline) -> None:
        super().__init__()
        self.origin = origin
        self.began = Location.of(here())
        self.kept: list[object] = []  # what the graph must keep alive
        self.accesses: list[Access] = []
        self._tracker = Tracker(on_late=lambda _: None)
        self._shadows: dict[Timeline, Timeline] = {}
        self._histories: dict[History, History] = {}
        self._originals: dict[Access, Access] = {}
        self._last: dict[Timeline, Action] = {}
        self._enter(origin)

    def _enter(self, timeline: Timeline) -> Timeline:
        active[timeline] = self
        return self._shadows.setdefault(timeline, Timeline(self, blocking=False))

    def add(self, action: Action, accesses: Sequence[Access], call: Callable[[], Result]) -> Result:
        assert action.timeline is not None
        shadow = action.copy_in(self._shadows[action.timeline])
        pairs = {self._shadow_of(each, shadow): each.replayed_by(action) for each in accesses}
        hazards = self._tracker.check(shadow, list(pairs))
        action.serial, action.tick = shadow.serial, action.timeline.ticks + 1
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
        self._last[action.timeline] = shadow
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

    def record(self, event: Event, timeline: Timeline) -> None:
        self._tracker.record(event, self._shadows[timeline], here())

    def wait(self, timeline: Timeline, marker: Marker) -> None:
        """A stream that waits for a captured event is captured from then on."""
        self._tracker.wait(self._enter(timeline), marker, here())

    def uses(self, allocation: Allocation) -> bool:
        return allocation.history in self._histories

    def loose_end(self) -> Action | None:
        """Work in another stream that the first one has not waited for."""
        joined = self._shadows[self.origin].clock()
        for action in self._last.values():
            if action.timeline and joined.get(action.timeline) < action.tick:
                return action
        return None

    def end(self) -> Batch:
        """Captured events go on pointing here, so nothing else may be left."""
        for timeline in self._shadows:
            del active[timeline]
        batch = Batch(self.accesses)
        for history in self._histories.values():
            history.clear()
        self.kept, self.accesses, self._originals, self._histories = [], [], {}, {}
        return batch

    def refusal(self, what: str) -> CaptureError:
        return CaptureError(f"cannot {what} during the capture that began at {self.began}")


def of_stream(timeline: Timeline) -> Capture | None:
    """The capture that work in this stream would go into."""
    for member, capture in list(active.items()) if timeline.is_default else ():
        if member.blocking and member.context is timeline.context:
            raise capture.refusal(
                "use the default stream, which a captured blocking stream orders,"
            )
    return active.get(timeline)


def is_captured_elsewhere(timeline: Timeline) -> bool:
    """Is other code capturing the stream? Its work then runs only in that code's graph."""
    return get_backend().queries.stream_is_capturing(timeline.handle)


def of_marker(marker: Marker) -> Capture | None:
    context = marker.timeline and marker.timeline.context
    return context if isinstance(context, Capture) else None


def for_wait(timeline: Timeline, marker: Marker) -> Capture | None:
    """The capture that this stream's wait for `marker` would go into."""
    ours, theirs = of_stream(timeline), of_marker(marker)
    if ours and marker.timeline and theirs is not ours:
        raise ours.refusal("make a captured stream wait for work outside its graph")
    if theirs and active.get(theirs.origin) is not theirs:
        refuse_marker(marker)
    if theirs and (timeline.is_default or timeline.context is not theirs.origin.context):
        raise theirs.refusal("fork into the default stream, or into another context,")
    return theirs or ours


def keep(timeline: Timeline, thing: object) -> None:
    if capture := active.get(timeline):
        capture.kept.append(thing)


def refuse_stream(timeline: Timeline, what: str) -> None:
    if active and (capture := of_stream(timeline)):
        raise capture.refusal(what)


def refuse_context(context: Context) -> None:
    for member, capture in list(active.items()):
        if member.context is context:
            raise capture.refusal("synchronize the whole context")


def refuse_marker(marker: Marker) -> None:
    if of_marker(marker):
        raise CaptureError(
            f"cannot wait for the work of {Location.of(marker.site)}: it was only captured, and "
            "runs when its graph is replayed. Wait for the replay."
        )


def refuse_free(allocation: Allocation) -> None:
    for capture in list(active.values()):
        if capture.uses(allocation):
            raise capture.refusal("free a buffer that the graph uses")
