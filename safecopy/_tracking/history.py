"""One allocation's accesses in flight.

Two clocks, of its reads and of its writes, show that most new accesses are ordered after all the
earlier ones that matter. Only otherwise is the log of accesses searched, and only a long log that
is searched gets an index. A wait changes nothing here: the log is pruned as it grows.
"""

from __future__ import annotations

from collections.abc import Callable

from .accesses import Access, Action, Mode
from .clocks import EMPTY_CLOCK, Clock, join
from .hazards import modes_conflict
from .index import Index, Search
from .pruning import pruned

MAX_UNINDEXED = 24
MIN_PRUNED = 256  # entries that are logged between one pruning and the next


class History:
    def __init__(self) -> None:
        # Whatever follows one of these follows every access of that kind.
        self.reads = EMPTY_CLOCK
        self.writes = EMPTY_CLOCK
        self.forgotten = EMPTY_CLOCK  # work that is no hazard, but may still be running
        self.idle_callbacks: list[Callable[[], None]] = []
        self._index: Index | None = None  # the older part of the log
        self._log: list[Access] = []
        self._until_pruning = MIN_PRUNED
        self._is_log_in_use = False  # so a finalizer's search must not rearrange it

    def is_waited(self) -> bool:
        return self.reads.is_waited() and self.writes.is_waited()

    def all_work(self) -> Clock:
        return join(join(self.reads, self.writes), self.forgotten)

    def may_conflict(self, action: Action, mode: Mode) -> bool:
        """It is safe with no lock."""
        if mode is not Mode.READ and not action.follows_all(self.reads):
            return True
        return not action.follows_all(self.writes)

    def is_surely_conflict_free(self, action: Action, start: int, end: int, mode: Mode) -> bool:
        """True only if nothing conflicts with these bytes. It changes nothing."""
        if not self.may_conflict(action, mode):
            return True
        if self._index is not None or len(self._log) > MAX_UNINDEXED:
            return False
        for access in self._log:
            if (
                access.region.start < end
                and start < access.region.end
                and modes_conflict(access.mode, mode)
                and access.is_in_flight()
                and not action.follows(access.action)
            ):
                return False
        return True

    def add(self, access: Access, action_clock: Clock) -> None:
        """Log an access of its stream's latest action, whose tick is `own`."""
        action = access.action
        if self.is_waited():
            self.clear()
        log = self._log
        while 0 < len(log) <= MAX_UNINDEXED and not log[0].is_in_flight():
            log.pop(0)
        if access.mode is Mode.READ:
            self.reads = (
                action_clock if action.follows_all(self.reads) else join(self.reads, action_clock)
            )
            if self.writes.even is not None and action.follows_all(self.writes):
                self.writes = (
                    action_clock  # so that the next reader need not go through all those streams
                )
        else:
            self.writes = (
                action_clock if action.follows_all(self.writes) else join(self.writes, action_clock)
            )
            if action.follows_all(self.reads):
                self.reads = EMPTY_CLOCK
        self._append(access)
        if self._until_pruning <= 0:
            self._prune_and_index()

    def narrow(self, access: Access, parts: list[Access]) -> None:
        """Put in an access's place others of its action, which hold all that it touches."""
        if access.is_in_flight():
            for part in parts:
                self._append(part)
            access.is_logged = False

    def search(self, search: Search) -> None:
        was_in_use = self._is_log_in_use
        if not was_in_use and (len(self._log) > MAX_UNINDEXED or self._until_pruning <= 0):
            self._prune_and_index(for_search=True)
        try:
            self._is_log_in_use = True
            for access in self._log:
                search.consider(access)
            if self._index is not None:
                stale = search.stale
                self._index.search(search)
                self._until_pruning -= search.stale - stale
        finally:
            self._is_log_in_use = was_in_use

    def accesses(self) -> list[Access]:
        logged = ([] if self._index is None else self._index.accesses) + self._log
        return [access for access in logged if access.is_in_flight()]

    def clear(self) -> None:
        self._log.clear()
        self._index, self._until_pruning = None, MIN_PRUNED
        self.reads = self.writes = EMPTY_CLOCK

    def _append(self, access: Access) -> None:
        access.is_logged = True
        self._log.append(access)
        self._until_pruning -= 1

    def _prune_and_index(self, for_search: bool = False) -> None:
        """An access is in its new place before it leaves the old one."""
        try:
            self._is_log_in_use = True
            if self._until_pruning <= 0:
                self._log[:] = pruned(self.accesses())
                self._index, self._until_pruning = None, len(self._log) + MIN_PRUNED
            if for_search:
                self._log[:] = [access for access in self._log if access.is_in_flight()]
                if 2 * len(self._log) > MAX_UNINDEXED:
                    index = self._index = self._index or Index()
                    for access in self._log:
                        index.add(access)
                    self._log.clear()
        finally:
            self._is_log_in_use = False
