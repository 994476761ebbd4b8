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
        """Empty the cache and replace its lock, in case a thread held it during a fork."""
        # Each footprint with its size in bytes, least recently used first.
        self._entries: OrderedDict[Hashable, tuple[Sequence[Use], int]] = OrderedDict()
        self._size = 0  # the sum of those sizes
        self._lock = ForkSafeLock()

    def get(self, key: Hashable) -> Sequence[Use] | None:
        with self._lock.held():
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            uses, _ = self._entries[key]
            return uses

    def put(self, key: Hashable, uses: Sequence[Use], work: int) -> None:
        """Store a footprint that took `work` budget units to compute."""
        size = 1000 + sum(each.memory_size for use in uses for each in {use.may, use.must} if each)
        with self._lock.held():
            self.work += work
            _, replaced_size = self._entries.pop(key, ((), 0))
            self._size += size - replaced_size
            self._entries[key] = uses, size
            while self._size > MAX_CACHE_BYTES and len(self._entries) > 1:
                _, (_, evicted_size) = self._entries.popitem(last=False)
                self._size -= evicted_size
