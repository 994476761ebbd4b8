"""A graph's accesses, which are made again and again, all in one action.

They are indexed once. A replay logs one access for each allocation, its *outline*,
and the accesses behind it are listed only when it seems to conflict.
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
        self.last_replay = EMPTY_CLOCK  # which the next one follows
        self._by_allocation: dict[Allocation, list[Access]] = {}
        self._indexes: dict[History, Index] = {}
        never_finished = Action(
            "a graph", None, StreamState(ContextState())
        )  # so that a search finds them all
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
            self.summaries.append(Access(never_finished, allocation, span, mode, object()))

    def replayed_accesses(
        self, action: Action, allocation: Allocation | None = None
    ) -> list[Access]:
        """The accesses to one allocation, or to all, in the order of capture."""
        chosen = list(self._by_allocation) if allocation is None else [allocation]
        return _replayed(
            [access for each in chosen for access in self._by_allocation[each]], action
        )

    def near(self, action: Action, history: History, region: Region, mode: Mode) -> list[Access]:
        """Those that conflict with `mode` in the region, the last one captured first."""
        search = Search(Action("the host", None), region, mode, True)
        if history in self._indexes:
            self._indexes[history].search(search)
        return _replayed(search.found, action)[::-1]


def _replayed(accesses: list[Access], action: Action) -> list[Access]:
    accesses.sort(key=lambda access: access.origin.serial)
    return [each.replayed_by(action) for each in accesses]
