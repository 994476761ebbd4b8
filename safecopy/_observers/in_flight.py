"""The host memory that is in flight, by stream, so that a wait finds the guards that it lifts.

A program that never waits stays in bounded memory: an access takes the place of one that it
repeats, and joins one that it touches if no wait can tell the two apart.
"""

from __future__ import annotations

from collections import OrderedDict
from mmap import PAGESIZE

from .._tracking import Access, Changes, Mode, Region, StreamState
from .._tracking.history import History

Span = tuple[int, int, bool]  # a start, an end, and whether the bytes are written


class Entry:
    def __init__(self, access: Access, stream: StreamState) -> None:
        self.access = access  # the latest, over the bytes of all that have joined
        self.stream = stream
        self.key: object = None  # by which a repeat finds it
        self.page_key: object = None  # by which an access that starts on the same page finds it
        self.is_over = False
        # The guards fill in the rest.
        self.spans: list[Span] = []  # that are counted
        self.is_all_guarded = False


class InFlight:
    """After an interrupt, it may be told of the same changes again."""

    def __init__(self) -> None:
        # For the guards to take.
        self.renewed: list[Entry] = []
        self.ended: list[Entry] = []
        self._queues: dict[StreamState, OrderedDict[Entry, None]] = {}  # oldest first
        self._by_history: dict[History, dict[object, Entry]] = {}  # under both of their keys

    def entries(self) -> list[Entry]:
        return [entry for queue in self._queues.values() for entry in queue]

    def follow(self, changes: Changes) -> None:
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
        allocation, region = access.allocation, access.region
        known = self._by_history.setdefault(allocation.history, {})
        key = _key(access)
        entry = known.get(key)
        if entry is None or entry.is_over:
            page_key = (
                stream,
                allocation,
                access.mode,
                region.start // PAGESIZE,
                access.action.site,
            )
            entry = known.get(page_key)
            if entry is not None and not entry.is_over and _can_join(entry.access, access):
                other = entry.access.region
                both = Region(min(region.start, other.start), max(region.end, other.end))
                access = access.with_region(both, access.mode)
                key, entry.is_all_guarded = _key(access), False
                known.pop(entry.key, None)
                if key in known:
                    self._end(known[key])
            else:
                entry = Entry(access, stream)
            entry.access, entry.key, entry.page_key = access, key, page_key
            known[key] = known[page_key] = entry
        entry.access = access
        queue = self._queues.get(stream)
        if queue is None:
            queue = self._queues[stream] = OrderedDict()
        queue[entry] = None
        queue.move_to_end(entry)
        self.renewed.append(entry)

    def _end(self, entry: Entry) -> None:
        self.ended.append(entry)
        entry.is_over = True
        if (queue := self._queues.get(entry.stream)) is not None:
            queue.pop(entry, None)
            if not queue:
                del self._queues[entry.stream]
        history = entry.access.allocation.history
        if (known := self._by_history.get(history)) is not None:
            for key in entry.key, entry.page_key:
                if known.get(key) is entry:
                    del known[key]
            if not known:
                del self._by_history[history]


def _key(access: Access) -> object:
    return access.action.stream, access.allocation, access.mode, access.region, access.footprint


def _can_join(earlier: Access, later: Access) -> bool:
    """Sources stay apart beside a write, since bytes that it may change can have no checksum."""
    return (
        earlier.action.sync_points == later.action.sync_points
        and earlier.action.site == later.action.site
        and earlier.region.start <= later.region.end
        and later.region.start <= earlier.region.end
        and _is_plain(earlier)
        and _is_plain(later)
        and (later.mode is not Mode.READ or later.allocation.history.writes.is_waited())
    )


def _is_plain(access: Access) -> bool:
    return access.footprint is None and access.captured is None and not access.region.steps
