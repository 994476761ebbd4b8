"""One allocation's accesses in flight, kept so that a new access can be checked quickly.

A check has up to three stages:

1. Two clocks, `reads` and `writes`, summarize all the accesses. Most new accesses are ordered
   after the clocks that matter to them, and so conflict with nothing.
2. Otherwise the new access is compared with each entry in the *log*, the list of accesses.
3. If a search finds the log long, the entries move to an `Index`, which is searched instead.

A wait does not update any history. It only raises `StreamState.settled`, at once or later. The
log's entries up to that tick are skipped by searches, and removed as the log grows.
"""

from __future__ import annotations

from collections.abc import Callable

from .accesses import Access, Action, Mode
from .clocks import EMPTY_CLOCK, Clock, join
from .downloads import Downloads
from .hazards import modes_conflict
from .index import Index, Search
from .pruning import pruned

MAX_UNINDEXED = 24  # the longest log that is searched entry by entry
MIN_PRUNED = 256  # the fewest entries to log between one pruning and the next


class History:
    """The accesses to one block of memory, and two clocks that summarize them.

    An action that follows `writes` follows every logged access that is not a read. An action that
    follows both `writes` and `reads` follows every logged access.
    """

    def __init__(self) -> None:
        self.reads = EMPTY_CLOCK
        self.writes = EMPTY_CLOCK
        # Work that `Tracker.forget_work_in_flight` removed from the log.
        # It causes no hazards, but it may still be running, so the memory must not be freed yet.
        self.forgotten = EMPTY_CLOCK
        self.idle_callbacks: list[Callable[[], None]] = []  # see `Tracker.when_idle`
        self.downloads: Downloads | None = None  # set by the first typed download to the memory
        self._index: Index | None = None  # holds the entries that are older than those in `_log`
        self._log: list[Access] = []
        self._until_pruning = MIN_PRUNED  # counts down as entries are logged
        # True while the log is being searched or rearranged. A search by a finalizer that
        # interrupts that work must not rearrange the log.
        self._is_log_in_use = False

    def is_waited(self) -> bool:
        """Return whether the host has waited for every logged access."""
        return self.reads.is_waited() and self.writes.is_waited()

    def all_work(self) -> Clock:
        """Return a clock that covers all the work on the memory, including forgotten work."""
        return join(join(self.reads, self.writes), self.forgotten)

    def has_undelivered_downloads(self) -> bool:
        """Return whether a write by the host may overwrite a result that no wait has returned."""
        downloads = self.downloads
        return downloads is not None and len(downloads.undelivered) > 0

    def may_conflict(self, action: Action, mode: Mode) -> bool:
        """Return false if the two clocks rule out a conflict. This is safe without the lock."""
        if mode is not Mode.READ and not action.follows_all(self.reads):
            return True
        return not action.follows_all(self.writes)

    def is_surely_conflict_free(self, action: Action, start: int, end: int, mode: Mode) -> bool:
        """Return true only if nothing logged conflicts with an access from `start` to `end`.

        This is for callers that do not hold the lock, so it leaves the log as it is. It gives up,
        and returns false, if the clocks do not settle the matter and the log is long or indexed.
        """
        if not self.may_conflict(action, mode):
            return True
        if self._index is not None or len(self._log) > MAX_UNINDEXED:
            return False
        for access in self._log:
            if (
                access.region.start < end
                and start < access.region.end
                and modes_conflict(access.mode, mode)
                and access.is_unsettled()
                and not action.follows(access.action)
            ):
                return False
        return True

    def add(self, access: Access, latest: Clock) -> None:
        """Log an access, whose action must be the newest in its stream.

        `latest` is a clock that holds only that action's stream and tick.
        """
        action = access.action
        if self.reads.is_settled() and self.writes.is_settled():
            self.clear()
        log = self._log
        while 0 < len(log) <= MAX_UNINDEXED and not log[0].is_unsettled():
            log.pop(0)
        if access.mode is Mode.READ:
            self.reads = latest if action.follows_all(self.reads) else join(self.reads, latest)
            if self.writes.even is not None and action.follows_all(self.writes):
                # The writes are in several streams, and this read follows them all. Its one tick
                # can stand for them, which makes the next reader's check cheaper.
                self.writes = latest
        else:
            self.writes = latest if action.follows_all(self.writes) else join(self.writes, latest)
            if action.follows_all(self.reads):
                self.reads = EMPTY_CLOCK  # whatever follows this write follows those reads too
        self._append(access)
        if self._until_pruning <= 0:
            self._prune_and_index()

    def narrow(self, access: Access, parts: list[Access]) -> None:
        """Replace a logged access with `parts`, which must hold every byte that it really touches.

        The parts belong to the same action, so the two clocks stay as they are.
        """
        if access.is_unsettled():
            for part in parts:
                self._append(part)
            access.is_logged = False

    def search(self, search: Search) -> None:
        """Add to `search.found` the logged accesses that conflict with the search's access."""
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
                # Finished accesses in the index slow every search, so each one that is met brings
                # the next pruning closer.
                self._until_pruning -= search.stale - stale
        finally:
            self._is_log_in_use = was_in_use

    def accesses(self) -> list[Access]:
        """Return the accesses that are not settled."""
        logged = ([] if self._index is None else self._index.accesses) + self._log
        return [access for access in logged if access.is_unsettled()]

    def clear(self) -> None:
        self._log.clear()
        self._index, self._until_pruning = None, MIN_PRUNED
        self.reads = self.writes = EMPTY_CLOCK

    def _append(self, access: Access) -> None:
        access.is_logged = True
        self._log.append(access)
        self._until_pruning -= 1

    def _prune_and_index(self, for_search: bool = False) -> None:
        """Prune the log if that is due. Then, for a search, move a long log to the index.

        Each access is put in its new place before it is removed from the old one, so that an
        interrupt cannot lose it and a finalizer's search cannot miss it.
        """
        try:
            self._is_log_in_use = True
            if self._until_pruning <= 0:
                self._log[:] = pruned(self.accesses())
                self._index, self._until_pruning = None, len(self._log) + MIN_PRUNED
            if for_search:
                self._log[:] = [access for access in self._log if access.is_unsettled()]
                # Index at half the limit, or a log just under it would soon be filtered again.
                if 2 * len(self._log) > MAX_UNINDEXED:
                    index = self._index = self._index or Index()
                    for access in self._log:
                        index.add(access)
                    self._log.clear()
        finally:
            self._is_log_in_use = False
