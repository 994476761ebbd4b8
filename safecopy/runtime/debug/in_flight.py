"""The host memory that is in flight, by stream, so that a wait finds the guards that it lifts."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable

from ...tracking import Access, Changes, Timeline


class InFlight:
    """After an interrupt, it may be told of the same changes again."""

    def __init__(self) -> None:
        self.dropped: list[Access] = []  # for the guards to take
        self._queues: dict[Timeline, OrderedDict[Hashable, Access]] = {}  # oldest first

    def follow(self, changes: Changes) -> None:
        for access in changes.added:
            if timeline := access.action.timeline:
                queue = self._queues.get(timeline) or self._queues.setdefault(
                    timeline, OrderedDict()
                )
                key = access.allocation, access.region, access.mode, access.footprint
                if (repeated := queue.get(key, access)) is not access:
                    self.dropped.append(repeated)
                queue[key] = access
                queue.move_to_end(key)
        for timeline in changes.waited:
            if timeline in self._queues:
                self._drop_waited(timeline)
        if changes.cleared:
            self._drop_cleared(changes)

    def _drop_waited(self, timeline: Timeline) -> None:
        queue = self._queues[timeline]
        while queue and (oldest := next(iter(queue.values()))).action.tick <= timeline.waited:
            self.dropped.append(oldest)
            queue.popitem(last=False)
        if not queue:
            del self._queues[timeline]

    def _drop_cleared(self, changes: Changes) -> None:
        cleared = set(changes.cleared)
        for queue in self._queues.values():
            for key in [key for key, each in queue.items() if each.allocation.history in cleared]:
                self.dropped.append(queue[key])
                del queue[key]
