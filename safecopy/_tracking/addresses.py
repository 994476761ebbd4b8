"""Finds the allocation that holds an address, or that held it last."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import OrderedDict

from .accesses import Allocation

MAX_TOMBSTONES = 16_384


class AddressMap:
    """Allocations by address. No two overlap.

    A released allocation stays in the map as a *tombstone*, so that a use after free can be
    reported. A tombstone goes when a new allocation overlaps it, or when it is the oldest of too
    many.
    """

    def __init__(self) -> None:
        self.by_start: dict[int, Allocation] = {}
        self.lowest, self.highest = 1 << 61, 0  # the bounds of all allocations ever added
        self.last_found: Allocation | None = None  # a cache for `Tracker.find`
        # The keys of `by_start`, sorted. After an interrupt, some may be missing from `by_start`.
        self._starts: list[int] = []
        self._tombstones: OrderedDict[Allocation, None] = OrderedDict()  # oldest first

    def find(self, address: int) -> Allocation | None:
        index = bisect_right(self._starts, address)
        allocation = self.by_start.get(self._starts[index - 1]) if index else None
        if allocation is None or address >= allocation.region.end:
            return None
        self.last_found = allocation
        return allocation

    def add(self, allocation: Allocation) -> list[Allocation]:
        """Add an allocation. Remove those that it overlaps, and return them."""
        start, end = allocation.region.start, allocation.region.end
        if start == end:
            return []
        self.lowest, self.highest = min(self.lowest, start), max(self.highest, end)
        previous = self.by_start.get(start)
        if previous is not None and not previous.released and previous.region.end >= end:
            # A pool is reusing a block. Nothing else can overlap, and `_starts` stays as it is.
            self.by_start[start], self.last_found = allocation, None
            return [previous]
        low, high = self._positions(start, end)
        displaced = []
        for each in self._starts[low:high]:
            if (old := self.by_start.pop(each, None)) is not None:
                displaced.append(old)
                if old.released:
                    self._tombstones.pop(old, None)
        self._starts[low:high] = [start]
        self.by_start[start], self.last_found = allocation, None
        return displaced

    def overlapping(self, allocation: Allocation) -> list[Allocation]:
        low, high = self._positions(allocation.region.start, allocation.region.end)
        return [self.by_start[each] for each in self._starts[low:high] if each in self.by_start]

    def _positions(self, start: int, end: int) -> tuple[int, int]:
        """Return the slice of `_starts` for the allocations that overlap these addresses."""
        first = self.find(start)
        low = bisect_left(self._starts, start if first is None else first.region.start)
        return low, bisect_left(self._starts, end, low)

    def remove_foreign(self) -> None:
        self.last_found = None
        self.by_start = {
            start: each for start, each in self.by_start.items() if not each.is_foreign
        }
        self._starts = sorted(self.by_start)
        for each in [each for each in self._tombstones if each.is_foreign]:
            del self._tombstones[each]

    def add_tombstone(self, allocation: Allocation) -> None:
        if self.by_start.get(allocation.region.start) is allocation:
            self._tombstones[allocation] = None
        if len(self._tombstones) > MAX_TOMBSTONES:
            start = self._tombstones.popitem(last=False)[0].region.start
            self.last_found = None
            if self.by_start.pop(start, None) is not None:
                del self._starts[bisect_left(self._starts, start)]
