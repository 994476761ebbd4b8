"""A graph's accesses, which are made again and again, all in one action.

They are indexed once. A replay logs one access for each allocation, its *outline*,
and the accesses behind it are listed only when it seems to conflict.
"""

from __future__ import annotations

from collections.abc import Iterable

from .accesses import Access, Action, Allocation, Mode
from .clocks import NOTHING, ContextState, StreamState
from .history import History
from .index import Index, Search
from .regions import Region


class GraphAccesses:
    def __init__(self, accesses: Iterable[Access]) -> None:
        self.last_replay = NOTHING  # which the next one follows
        self._by_allocation: dict[Allocation, list[Access]] = {}
        self._indexes: dict[History, Index] = {}
        unending = Action(
            "a graph", None, StreamState(ContextState())
        )  # so that a search finds them all
        unending.tick = 1
        for captured in accesses:
            access = captured.replayed_by(unending)
            access.is_logged = True
            self._by_allocation.setdefault(access.allocation, []).append(access)
            self._indexes.setdefault(access.allocation.history, Index()).add(access)
        self.summaries: list[Access] = []
        for allocation, own in self._by_allocation.items():
            hull = Region(min(a.region.start for a in own), max(a.region.end for a in own))
            mode = Mode.READ if all(each.mode is Mode.READ for each in own) else Mode.UPDATE
            self.summaries.append(Access(unending, allocation, hull, mode, object()))

    def made_by(self, action: Action, allocation: Allocation | None = None) -> list[Access]:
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
