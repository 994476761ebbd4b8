"""Keeps freed device addresses from being used again, so that a stale pointer finds its grave.

A free is a real one. It is an allocation that lands on a recent grave that is kept, unused, in
place of the freed one; and the driver is asked again.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ...tracking import Allocation, Place, Region
from .. import backend, settings

Result = TypeVar("Result")

MAX_GRAVES, MAX_BYTES = 256, 256 << 20


@dataclass(eq=False)
class _Held:
    region: Region
    context: int | None
    owner: object


_graves: deque[Region] = deque(maxlen=MAX_GRAVES)
_held: list[_Held] = []


def bury(allocation: Allocation) -> None:
    if settings.debug and allocation.place is Place.DEVICE:
        _graves.append(allocation.region)


def holds(address: int) -> bool:
    return any(each.region.start <= address < each.region.end for each in list(_held))


def allocate(call: Callable[[], Result]) -> Result:
    """`call` returns a device allocation, or a tuple that starts with one."""
    if not settings.debug:
        return call()
    queries = backend.get().queries
    _let_go(lambda held: not _is_buried(held.region))
    while True:
        result = making_room(call)
        owner: Any = result[0] if isinstance(result, tuple) else result
        extent = queries.memory_range(int(owner))
        region = Region(extent.start, extent.stop)
        if not _is_buried(region):
            return result
        while _graves and len(extent) <= MAX_BYTES < len(extent) + _held_bytes():
            _graves.popleft()
            _let_go(lambda held: not _is_buried(held.region))
        if len(extent) + _held_bytes() > MAX_BYTES or not _is_buried(region):
            return result
        _held.append(_Held(region, queries.context_id(), owner))
        del result, owner


def making_room(call: Callable[[], Result]) -> Result:
    """Allocate; and if memory is short, give all that is held back to the driver and try again."""
    try:
        return call()
    except backend.get().driver.MemoryError:
        if not _held:
            raise
    _graves.clear()
    _let_go(lambda _: True)
    return call()


def _is_buried(region: Region) -> bool:
    return any(start < region.end and region.start < end for start, end, _ in list(_graves))


def _held_bytes() -> int:
    return sum(each.region.width for each in list(_held))


def _let_go(is_spent: Callable[[_Held], bool]) -> None:
    """PyCUDA frees an allocation only where its context is current."""
    context = backend.get().queries.context_id()
    _held[:] = [each for each in _held if each.context != context or not is_spent(each)]
