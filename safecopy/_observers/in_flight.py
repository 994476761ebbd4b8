"""Lists the accesses to host memory that are in flight, and finds those that a wait has ended.

The list stays bounded even if the program never waits. An access replaces an earlier one that it
repeats. It is joined with an adjacent or overlapping one if every wait would end both or neither.
"""

from __future__ import annotations

from collections import OrderedDict
from mmap import PAGESIZE

from .._tracking import Access, Changes, Mode, Region, StreamState
from .._tracking.history import History

Span = tuple[int, int, bool]  # a start, an end, and whether the bytes are written


class InFlightEntry:
    """One access in flight, or several that have been joined."""

    def __init__(self, access: Access, stream: StreamState) -> None:
        self.access = access  # the latest access, widened to the bytes of all the joined ones
        self.stream = stream
        self.repeat_key: object = None  # finds this entry for a repeat of its access
        self.page_key: object = None  # finds this entry for an access that starts on the same page
        self.has_ended = False  # the access has been waited for, freed or forgotten
        # `Guards` sets these two.
        self.spans: list[Span] = []  # the spans that counts.c has counted for this entry
        self.is_fully_guarded = False  # its guards leave no bytes over that need a checksum


class InFlight:
    """The entries in flight, indexed by stream and by allocation history."""

    def __init__(self) -> None:
        # The results of `apply_changes`. `Guards` processes these lists and then empties them.
        self.updated: list[InFlightEntry] = []
        self.ended: list[InFlightEntry] = []
        self._queues: dict[StreamState, OrderedDict[InFlightEntry, None]] = {}  # oldest first
        # For each allocation's history, its entries, each under its `repeat_key` and `page_key`.
        self._by_history: dict[History, dict[object, InFlightEntry]] = {}

    def entries(self) -> list[InFlightEntry]:
        return [entry for queue in self._queues.values() for entry in queue]

    def is_empty(self) -> bool:
        return not self._queues

    def sort(self) -> None:
        """Put each stream's entries oldest first, after one was added out of order."""
        for queue in self._queues.values():
            for entry in sorted(queue, key=lambda each: each.access.action.tick):
                queue.move_to_end(entry)

    def apply_changes(self, changes: Changes) -> None:
        """Add and end entries. After an interrupt, it is safe to pass the same changes again."""
        for access in changes.added:
            if access.action.stream is not None:
                self._add(access, access.action.stream)
        for stream in changes.waited:
            queue = self._queues.get(stream)
            while queue and not (oldest := next(iter(queue))).access.action.is_in_flight():
                self._end(oldest)
        for history in changes.cleared:
            for entry in list(self._by_history.get(history, {}).values()):
                self._end(entry)

    def _add(self, access: Access, stream: StreamState) -> None:
        """Put the access in the entry that it repeats, or in one that it can join, or a new one."""
        allocation, region = access.allocation, access.region
        by_key = self._by_history.setdefault(allocation.history, {})
        key = _repeat_key(access)
        entry = by_key.get(key)
        if entry is None or entry.has_ended:
            page_key = (
                stream,
                allocation,
                access.mode,
                region.start // PAGESIZE,
                access.action.site,
            )
            entry = by_key.get(page_key)
            if entry is not None and not entry.has_ended and _can_join(entry.access, access):
                other = entry.access.region
                joined = Region(min(region.start, other.start), max(region.end, other.end))
                access = access.with_region(joined, access.mode)
                key, entry.is_fully_guarded = _repeat_key(access), False
                by_key.pop(entry.repeat_key, None)
                if key in by_key:  # the joined entry now repeats another one, which it replaces
                    self._end(by_key[key])
            else:
                entry = InFlightEntry(access, stream)
            entry.access, entry.repeat_key, entry.page_key = access, key, page_key
            by_key[key] = by_key[page_key] = entry
        entry.access = access
        queue = self._queues.get(stream)
        if queue is None:
            queue = self._queues[stream] = OrderedDict()
        queue[entry] = None
        queue.move_to_end(entry)
        self.updated.append(entry)

    def _end(self, entry: InFlightEntry) -> None:
        self.ended.append(entry)
        entry.has_ended = True
        if (queue := self._queues.get(entry.stream)) is not None:
            queue.pop(entry, None)
            if not queue:
                del self._queues[entry.stream]
        history = entry.access.allocation.history
        if (by_key := self._by_history.get(history)) is not None:
            for key in entry.repeat_key, entry.page_key:
                if by_key.get(key) is entry:
                    del by_key[key]
            if not by_key:
                del self._by_history[history]


def _repeat_key(access: Access) -> object:
    return access.action.stream, access.allocation, access.mode, access.region, access.footprint


def _can_join(earlier: Access, later: Access) -> bool:
    """Return whether one entry can stand for both accesses.

    Sources are not joined while a write to their allocation is in flight. Bytes that the write may
    change can have no checksum, and joining would take the checksum from their neighbours too.
    """
    return (
        earlier.action.sync_points == later.action.sync_points
        and earlier.action.site == later.action.site
        and earlier.region.start <= later.region.end
        and later.region.start <= earlier.region.end
        and _is_simple_range(earlier)
        and _is_simple_range(later)
        and (later.mode is not Mode.READ or later.allocation.history.writes.is_waited())
    )


def _is_simple_range(access: Access) -> bool:
    """Is the access contiguous, exact, and not part of a graph? Only such accesses are joined."""
    return access.footprint is None and access.captured is None and not access.region.steps
