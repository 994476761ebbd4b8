"""A graph's accesses, which are made again and again, all in one action.

They are indexed once, and never enter their allocations' histories. So a replay costs a glance at
each allocation, and a wait ends the whole of it in one step.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import replace

from .accesses import Access, Action, Allocation, Mode
from .history import History
from .regions import Region


class Batch:
    def __init__(self, accesses: Iterable[Access]) -> None:
        self._by_allocation: dict[Allocation, list[Access]] = {}
        self._indexes: dict[History, History] = {}
        for access in accesses:
            self._by_allocation.setdefault(access.allocation, []).append(access)
            self._indexes.setdefault(access.allocation.history, History()).add(access)
        self.allocations = list(self._by_allocation)

    def touches(self, history: History) -> bool:
        return history in self._indexes

    def meets(self, other: Batch) -> bool:
        return not self._indexes.keys().isdisjoint(other._indexes)

    def made_by(self, action: Action, allocations: list[Allocation] | None = None) -> list[Access]:
        """The accesses to these allocations, or to all, in the order of capture."""
        chosen = self.allocations if allocations is None else allocations
        return _repeated(
            [access for each in chosen for access in self._by_allocation[each]], action
        )

    def near(
        self, action: Action, history: History, region: Region, modes: Container[Mode]
    ) -> list[Access]:
        """As `History.near`, with the last one captured first."""
        index = self._indexes.get(history)
        nearby = index.near(region, modes) if index else []
        return _repeated([each for access in nearby for each in access.with_trail()], action)[::-1]


def _repeated(accesses: list[Access], action: Action) -> list[Access]:
    accesses.sort(key=lambda access: access.action.serial)
    return [replace(each, action=action, captured=each.action, trail=None) for each in accesses]
