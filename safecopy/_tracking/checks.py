"""The checks that the tracker makes on one access, or on one pair of streams."""

from __future__ import annotations

from .accesses import Access, Action, Allocation, Mode
from .clocks import StreamState
from .history import History
from .index import Search
from .regions import Region


def is_surely_safe(action: Action, allocation: Allocation, region: Region, mode: Mode) -> bool:
    """Return true only if the access is to valid memory and conflicts with nothing committed.

    False means only that a full check is needed. This leaves the history as it is, and takes no
    lock.
    """
    if allocation.freed is not None or not allocation.region.covers(region):
        return False
    if allocation.overwritten is not None:
        return False
    return allocation.history.is_surely_conflict_free(action, region.start, region.end, mode)


def committed_conflicts(history: History, search: Search) -> list[Access]:
    """Run the search on the history, and return the accesses that conflict.

    A graph's summary is replaced by those of the graph's own accesses that conflict.
    """
    if history.may_conflict(search.action, search.mode):
        history.search(search)
    if not search.found:
        return search.found
    found: list[Access] = []
    for access in search.found:
        action = access.action
        if action.graph is None:
            found.append(access)
        else:
            found += action.graph.conflicting(action, history, search.region, search.mode)
    return found


def are_serialized(one: StreamState | None, other: StreamState | None) -> bool:
    """Return whether CUDA runs two actions one after the other, whichever is queued first.

    That is so in one stream, and between a context's default stream and its blocking streams.
    """
    if one is None or other is None or one.context is not other.context:
        return False
    return one is other or (
        one.blocking and other.blocking and (one.is_default or other.is_default)
    )
