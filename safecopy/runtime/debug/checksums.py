"""For a source that no guard covers: shows afterwards that it changed while it was being read."""

from __future__ import annotations

import ctypes
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...tracking import Access, Action, Mode, Place, Region
from ...tracking.history import History
from .. import backend
from . import devices


@dataclass(eq=False)
class _Sum:
    access: Access  # narrowed to the bytes that are summed
    value: int

    def has_changed(self) -> bool:
        """Since it was last asked. Memory can also go unseen, with its context."""
        allocation, region, before = self.access.allocation, self.access.region, self.value
        if not allocation.released and backend.get().queries.memory_type(region.start):
            self.value = _sum(region)
        return self.value != before


class Checksums:
    """Each method that returns accesses lists the sources that have changed."""

    def __init__(self) -> None:
        self.watched: dict[History, dict[Action, list[_Sum]]] = {}

    def add(self, access: Access, region: Region) -> None:
        if access.allocation.place is not Place.MANAGED or devices.can_read_managed_memory():
            source = access.over(region, Mode.READ)
            by_action = self.watched.setdefault(access.allocation.history, {})
            by_action.setdefault(access.action, []).append(_Sum(source, _sum(region)))

    def end(self, access: Access) -> list[Access]:
        """Stop watching what this access's action reads there."""
        history = access.allocation.history
        if access.action not in self.watched.get(history, ()):
            return []
        return self._end(history, access.action, lambda _: True)

    def make_way(self, history: History, is_written: Callable[[Region], bool]) -> list[Access]:
        """Stop watching the bytes that are about to be changed legally."""
        actions = list(self.watched.get(history, ()))
        return [changed for each in actions for changed in self._end(history, each, is_written)]

    def verify(self) -> list[Access]:
        """Go on watching, from the present contents."""
        groups = [sums for by_action in self.watched.values() for sums in by_action.values()]
        return [each.access for sums in groups for each in sums if each.has_changed()]

    def _end(
        self, history: History, action: Action, is_ended: Callable[[Region], bool]
    ) -> list[Access]:
        by_action = self.watched[history]
        ended = [each for each in by_action[action] if is_ended(each.access.region)]
        by_action[action] = [each for each in by_action[action] if each not in ended]
        if not by_action[action]:
            del by_action[action]
        if not by_action:
            del self.watched[history]
        return [each.access for each in ended if each.has_changed()]


def _sum(region: Region) -> int:
    data = (ctypes.c_uint8 * (region.end - region.start)).from_address(region.start)
    if not region.steps:
        return zlib.crc32(data)
    strides, counts = zip(*reversed(region.steps), strict=True)
    rows = np.ndarray((*counts, region.width), np.uint8, memoryview(data), strides=(*strides, 1))
    return zlib.crc32(rows.tobytes())
