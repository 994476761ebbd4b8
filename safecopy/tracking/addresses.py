"""Which allocation an address belongs to, or belonged to last."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Iterator
from operator import attrgetter

from .accesses import Allocation

MAX_TOMBSTONES = 16_384

_start = attrgetter("region.start")
_end = attrgetter("region.end")


class AddressMap:
    """Allocations that do not overlap. A released one stays as a tombstone, until displaced."""

    def __init__(self) -> None:
        self._sorted: list[Allocation] = []
        self._tombstones: OrderedDict[Allocation, None] = OrderedDict()

    def __iter__(self) -> Iterator[Allocation]:
        return iter(self._sorted)

    def find(self, address: int) -> Allocation | None:
        index = bisect_right(self._sorted, address, key=_start) - 1
        if index >= 0 and address < self._sorted[index].region.end:
            return self._sorted[index]
        return None

    def add(self, allocation: Allocation) -> list[Allocation]:
        """Add an allocation, and return those that it displaces."""
        start, end, _ = allocation.region
        if start == end:
            return []
        low = bisect_right(self._sorted, start, key=_end)
        high = bisect_left(self._sorted, end, key=_start)
        displaced = self._sorted[low:high]
        self._sorted[low:high] = [allocation]
        for old in displaced:
            self._tombstones.pop(old, None)
        return displaced

    def bury(self, allocation: Allocation) -> None:
        if self.find(allocation.region.start) is allocation:
            self._tombstones[allocation] = None
        if len(self._tombstones) > MAX_TOMBSTONES:
            oldest, _ = self._tombstones.popitem(last=False)
            del self._sorted[bisect_left(self._sorted, oldest.region.start, key=_start)]
