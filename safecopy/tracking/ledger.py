"""The accesses in flight, by stream, so that a wait finds those that it ends.

An access stays in its allocation's history from its commit until the host has waited for it, or
until a later access replaces it. So whatever is in a history is in flight.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from heapq import heappop, heappush

from .accesses import Access, Mode
from .clocks import Timeline
from .hazards import RIVALS
from .history import History, put_behind
from .steps import Changes

_WRITES = frozenset((Mode.WRITE, Mode.UPDATE))


class Queue(OrderedDict[Access, None]):
    """One stream's accesses, oldest first, but for the *stragglers* that were entered late."""

    def __init__(self) -> None:
        # A heap, by tick. Some of them may have left the queue.
        self._stragglers: list[tuple[int, int, Access]] = []

    def note_straggler(self, access: Access) -> None:
        if len(self._stragglers) > 2 * len(self):
            self._stragglers = sorted(each for each in self._stragglers if each[-1] in self)
        heappush(self._stragglers, (access.action.tick, id(access), access))

    def up_to(self, tick: int) -> Iterator[Access]:
        """Each has to leave the queue before the next is asked for."""
        while self._stragglers and self._stragglers[0][0] <= tick:
            if (straggler := self._stragglers[0][-1]) in self:
                yield straggler
            heappop(self._stragglers)
        while self and (oldest := next(iter(self))).action.tick <= tick:
            yield oldest


class Ledger:
    def __init__(self, on_drop: Callable[[History], None]) -> None:
        """`on_drop` hears when a history that has `when_idle` callbacks loses an access."""
        self.changes: Changes | None = None  # given some, it adds to them
        self.queues: dict[Timeline, Queue] = {}
        self._on_drop = on_drop

    def __iter__(self) -> Iterator[Access]:
        return iter([access for queue in self.queues.values() for access in queue])

    def add(self, access: Access, timeline: Timeline) -> None:
        """Enter the latest access of a stream."""
        history = access.allocation.history
        was_empty = not history.grids
        queue = self.queues.get(timeline)
        if queue is None:
            queue = self.queues[timeline] = Queue()
        queue[access] = None
        if repeated := history.add(access):
            del queue[repeated]
        if self.changes:
            self.changes.added.append(access)
            self.changes.dropped += [repeated] if repeated else []
        while access.trail and not next(iter(access.trail.values())).action.is_in_flight():
            access.trail.popitem(last=False)
        if not was_empty and access.mode in _WRITES and not access.footprint:
            for earlier in history.near(access.region, RIVALS[access.mode]):
                if earlier is not access and _replaces(access, earlier):
                    self.drop(earlier)

    def insert(self, access: Access, timeline: Timeline) -> None:
        """Enter an access that later ones of its stream may have got in ahead of."""
        newer = access.allocation.history.repeated_by(access)
        if newer and newer.action.tick > access.action.tick:
            put_behind(newer, access)
        else:
            self.add(access, timeline)
            self.queues[timeline].note_straggler(access)

    def drop(self, access: Access) -> None:
        history, timeline = access.allocation.history, access.action.timeline
        assert timeline is not None
        history.remove(access)
        if history.when_idle:
            self._on_drop(history)
        if self.changes:
            self.changes.dropped += access.with_trail()
        queue = self.queues[timeline]
        del queue[access]  # last, so that the next wait finishes a drop that was interrupted
        if not queue:
            del self.queues[timeline]

    def drop_waited(self, timeline: Timeline) -> None:
        for access in self.queues[timeline].up_to(timeline.waited):
            self.drop(access)

    def clear(self, history: History) -> None:
        for access in list(history):
            self.drop(access)


def _replaces(write: Access, earlier: Access) -> bool:
    """Would whatever conflicts with `earlier`, a free included, conflict with `write` as well?"""
    action = write.action
    return (
        write.region.covers(earlier.region)
        and action.follows(earlier.action)
        and action.hold >= earlier.action.hold
        and not action.exempt
    )
