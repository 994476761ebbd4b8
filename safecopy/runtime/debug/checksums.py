"""For a source that no guard covers: shows afterwards that it changed while it was being read."""

from __future__ import annotations

import ctypes
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...tracking import Access, Action, Region
from ...tracking.history import History


@dataclass(frozen=True)
class _Sum:
    access: Access
    region: Region
    value: int


class Checksums:
    def __init__(self) -> None:
        self._sums: dict[History, dict[Action, list[_Sum]]] = {}

    def add(self, access: Access, region: Region) -> None:
        if region.start < region.end:
            by_action = self._sums.setdefault(access.allocation.history, {})
            by_action.setdefault(access.action, []).append(_Sum(access, region, _sum(region)))

    def end(self, access: Access) -> list[Access]:
        """Stop watching what this access's action reads in its memory, and list what changed."""
        by_action = self._sums.get(access.allocation.history, {})
        sums = by_action.pop(access.action, [])
        if not by_action:
            self._sums.pop(access.allocation.history, None)
        return [
            each.access
            for each in sums
            if not each.access.allocation.released and _sum(each.region) != each.value
        ]

    def end_where(self, history: History, wanted: Callable[[Region], bool]) -> list[Access]:
        sums = [each for group in self._sums.get(history, {}).values() for each in group]
        return [
            changed for each in sums if wanted(each.region) for changed in self.end(each.access)
        ]

    def histories(self) -> list[History]:
        return list(self._sums)

    def clear(self) -> None:
        self._sums.clear()


def _sum(region: Region) -> int:
    data = (ctypes.c_uint8 * (region.end - region.start)).from_address(region.start)
    if not region.steps:
        return zlib.crc32(data)
    strides, counts = zip(*reversed(region.steps), strict=True)
    rows = np.ndarray((*counts, region.width), np.uint8, memoryview(data), strides=(*strides, 1))
    return zlib.crc32(rows.tobytes())
