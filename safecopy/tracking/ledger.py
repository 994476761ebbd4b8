"""The accesses in flight, by stream, so that a wait finds those that it ends.

An access stays in its allocation's history from its commit until the host has waited for it, or
until a later access replaces it. So whatever is in a history is in flight.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

from .accesses import Access, Mode
from .clocks import Timeline
from .hazards import RIVALS
from .history import History
from .steps import Changes

_WRITES = frozenset((Mode.WRITE, Mode.UPDATE))


class Ledger:
    def __init__(self, on_empty: Callable[[Iterable[Callable[[], None]]], None]) -> None:
        """`on_empty` is given the callbacks of each history that has lost its last access."""
        self.changes: Changes | None = None  # given some, it adds to them
        self.queues: dict[Timeline, OrderedDict[Access, None]] = {}  # oldest first
        self._on_empty = on_empty

    def __iter__(self) -> Iterator[Access]:
        return iter([access for queue in self.queues.values() for access in queue])

    def add(self, access: Access, timeline: Timeline) -> None:
        """Enter the latest access of a stream."""
        history = access.allocation.history
        was_empty = not history.grids
        queue = self.queues.get(timeline)
        if queue is None:
            queue = self.queues[timeline] = OrderedDict()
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
        tick, queue = access.action.tick, self.queues.get(timeline, OrderedDict())
        later = list(takewhile(lambda each: each.action.tick > tick, reversed(queue)))
        history = access.allocation.history
        if (newer := history.repeated_by(access)) and newer.action.tick > tick:
            history.put_behind(newer, access)
            return
        self.add(access, timeline)
        queue = self.queues[timeline]
        for each in filter(queue.__contains__, reversed(later)):
            queue.move_to_end(each)

    def drop(self, access: Access) -> None:
        history, timeline = access.allocation.history, access.action.timeline
        assert timeline is not None
        history.remove(access)
        if history.when_empty and not history.grids:
            self._on_empty(history.when_empty)
            history.when_empty = []
        if self.changes:
            self.changes.dropped += access.with_trail()
        queue = self.queues[timeline]
        del queue[access]  # last, so that the next wait finishes a drop that was interrupted
        if not queue:
            del self.queues[timeline]

    def drop_waited(self, timeline: Timeline) -> None:
        while queue := self.queues.get(timeline):
            oldest = next(iter(queue))
            if oldest.action.tick > timeline.waited:
                break
            self.drop(oldest)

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
