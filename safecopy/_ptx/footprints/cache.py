"""The cache of launch footprints, shared by all kernels."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Sequence

from ..._system.locks import ForkSafeLock
from .launches import Use

MAX_CACHE_BYTES = 64 << 20


class FootprintCache:
    """A thread-safe cache that evicts the least recently used footprints, by memory size."""

    def __init__(self) -> None:
        self.work = 0  # the budget units spent on all footprints so far, evicted ones included
        self.reset()

    def reset(self) -> None:
        """Empty the cache and replace its lock, which after a fork may be held by a lost thread."""
        self._entries: OrderedDict[Hashable, tuple[Sequence[Use], int]] = OrderedDict()
        self._size = 0
        self._lock = ForkSafeLock()

    def get(self, key: Hashable) -> Sequence[Use] | None:
        with self._lock.held():
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, uses: Sequence[Use], work: int) -> None:
        size = 1000 + sum(each.memory_size for use in uses for each in {use.may, use.must} if each)
        with self._lock.held():
            self.work += work
            self._size += size - self._entries.pop(key, ((), 0))[1]
            self._entries[key] = uses, size
            while self._size > MAX_CACHE_BYTES and len(self._entries) > 1:
                self._size -= self._entries.popitem(last=False)[1][1]
