"""The accesses of a CUDA graph, all of which each replay makes in one action.

Logging them all at every replay would be slow. So they are indexed once, and a replay logs only one
*summary* for each allocation: an access that spans all the graph's accesses to that allocation. The
individual accesses are looked at only when a summary conflicts with something.
"""

from __future__ import annotations

from collections.abc import Iterable

from .accesses import Access, Action, Allocation, Mode
from .clocks import EMPTY_CLOCK, ContextState, StreamState
from .history import History
from .index import Index, Search
from .regions import Region


class GraphAccesses:
    def __init__(self, accesses: Iterable[Access]) -> None:
        self.last_replay = EMPTY_CLOCK  # CUDA orders each replay of a graph after the last one
        self._by_allocation: dict[Allocation, list[Access]] = {}
        # The same accesses as in `_by_allocation`, for searches. The key is a history, because
        # successive allocations in one block of a pool share their memory and their history.
        self._indexes: dict[History, Index] = {}
        # A search finds only accesses in flight, so the indexed ones belong to an action in a
        # private stream that nothing ever waits for.
        never_finished = Action("a graph", None, StreamState(ContextState()))
        never_finished.tick = 1
        for captured in accesses:
            access = captured.replayed_by(never_finished)
            access.is_logged = True
            self._by_allocation.setdefault(access.allocation, []).append(access)
            self._indexes.setdefault(access.allocation.history, Index()).add(access)
        self.summaries: list[Access] = []
        for allocation, group in self._by_allocation.items():
            span = Region(min(a.region.start for a in group), max(a.region.end for a in group))
            mode = Mode.READ if all(each.mode is Mode.READ for each in group) else Mode.UPDATE
            # A unique footprint marks the summary as inexact, and keeps pruning from taking another
            # graph's summary for a repeat of it.
            self.summaries.append(Access(never_finished, allocation, span, mode, object()))

    def replayed_accesses(
        self, action: Action, allocation: Allocation | None = None
    ) -> list[Access]:
        """Return the replay `action`'s accesses to one allocation, or to all, in capture order."""
        chosen = list(self._by_allocation) if allocation is None else [allocation]
        return _replayed(
            [access for each in chosen for access in self._by_allocation[each]], action
        )

    def conflicting(
        self, action: Action, history: History, region: Region, mode: Mode
    ) -> list[Access]:
        """Return the replay `action`'s accesses that conflict with an access in `mode` to `region`.

        The one that was captured last comes first.
        """
        search = Search(Action("the host", None), region, mode, is_complete=True)
        if history in self._indexes:
            self._indexes[history].search(search)
        return _replayed(search.found, action)[::-1]


def _replayed(accesses: list[Access], action: Action) -> list[Access]:
    accesses.sort(key=lambda access: access.origin.serial)
    return [each.replayed_by(action) for each in accesses]
