"""The accesses that the GPU has made to one block of memory, whether or not they are in flight."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass

from .._session.state import session
from .._tracking import Access, ActionKind, FreeCheck, MemorySpace, Mode, Region, StreamState
from .choices import WaitLine

MAX_ENTRIES = 64  # with more, the older half is merged
SAMPLED_BYTES = 1024  # of an upload's source, to tell whether unseen code has changed it


@dataclass
class Entry:
    """The accesses of one kind to one region by one stream, between two of its ticks."""

    stream: StreamState
    region: Region
    is_write: bool
    free_check: FreeCheck
    first: int
    last: int
    caller: object  # the thread or task that queued them, or None if several did
    is_exact: bool = True  # the latest touched all of the region
    is_unread: bool = False  # the latest wrote host memory, and nothing has been seen to read that
    sample: bytes | None = None  # of the latest upload's source, until a write is seen

    def absorb(self, other: Entry) -> None:
        ours, theirs = self.region, other.region
        self.region = Region(min(ours.start, theirs.start), max(ours.end, theirs.end))
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.caller = self.caller if self.caller is other.caller else None
        self.is_unread, self.sample = self.is_unread or other.is_unread, None
        self.is_exact = False


class AccessLog:
    def __init__(self) -> None:
        self._entries: dict[object, Entry] = {}  # oldest first
        self._limit = MAX_ENTRIES
        self.is_used_unseen = False  # the host may use the memory at any time, with no checked call
        self.is_freed_when_idle = False  # so without waits, the program would hold ever more memory
        self.first_waits: set[WaitLine] = set()  # each was the first to cover some work on it

    def needs_first_waits(self) -> bool:
        """May the host have used the memory unseen? A result that nothing read suggests that."""
        return self.is_used_unseen or any(each.is_unread for each in self._entries.values())

    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def conflicts(self, region: Region, mode: Mode) -> Iterator[Entry]:
        """Yield the entries that conflict with an access, and note what the access does to them.

        Two atomic updates count as conflicting, because their order can change the result.
        """
        for entry in self._entries.values():
            if (entry.is_write or mode is not Mode.READ) and entry.region.overlaps(region):
                entry.is_unread &= mode is Mode.WRITE or mode is Mode.FREE
                entry.sample = None
                yield entry

    def add(self, access: Access, stream: StreamState, caller: object) -> None:
        """Log an access by the stream's latest action."""
        region, free_check = access.region, access.action.free_check
        is_write, tick = access.mode is not Mode.READ, stream.ticks
        key = stream, region, is_write, free_check
        entry = self._entries[key] = self._entries.pop(key, Entry(*key, tick, tick, caller))
        entry.last, entry.caller = tick, caller if entry.caller is caller else None
        entry.is_exact = not access.footprint
        space = access.allocation.space
        self.is_used_unseen |= space is MemorySpace.MANAGED  # any pointer to it works on the host
        if space is MemorySpace.PAGE_LOCKED and is_write:
            self.is_used_unseen |= entry.is_unread and not access.footprint
            entry.is_unread = True
        elif space is MemorySpace.PAGE_LOCKED and self._can_be_read(access):
            before, entry.sample = entry.sample, _sample(region)
            self.is_used_unseen |= before not in (None, entry.sample)
        if len(self._entries) > self._limit:
            self._merge_older_half()

    def _can_be_read(self, access: Access) -> bool:
        """Can the source be read now, with no fault and no race?"""
        allocation = access.allocation
        if access.action.kind is ActionKind.FOREIGN_CALL or session.tracker.step_lock.postponed:
            return False  # the tracker may have yet to learn that the memory is freed
        is_valid = allocation.freed is None and allocation.region.covers(access.region)
        return is_valid and allocation.history.writes.is_waited()

    def _merge_older_half(self) -> None:
        merged: dict[object, Entry] = {}
        for key in list(self._entries)[: len(self._entries) // 2]:
            entry = self._entries.pop(key)
            if entry.last > entry.stream.settled:
                kind = entry.stream, entry.is_write, entry.free_check
                merged.setdefault(kind, entry).absorb(entry)
            else:
                self.is_used_unseen |= entry.is_unread
        self._entries = {id(entry): entry for entry in merged.values()} | self._entries
        self._limit = max(MAX_ENTRIES, len(self._entries) * 3 // 2)


def _sample(region: Region) -> bytes:
    size = region.end - region.start
    memory = memoryview((ctypes.c_ubyte * size).from_address(region.start))
    return memory[:: size // SAMPLED_BYTES | 1].tobytes()
