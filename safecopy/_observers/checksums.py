"""For a source that no guard covers: shows afterwards that it changed while it was being read."""

from __future__ import annotations

import ctypes
import sys
import zlib

import numpy as np

from .._session.state import get_backend
from .._tracking import Access, MemorySpace, Region
from . import devices
from .in_flight import Entry

CELL = 1 << 14  # bytes: a write looks only at the sums in the cells that it meets

Change = tuple[Access, Region]  # a source, and the summed part of it that has changed

_memory = memoryview((ctypes.c_uint8 * sys.maxsize).from_address(0))


class _Sum:
    def __init__(self, entry: Entry, region: Region) -> None:
        self.entry = entry
        self.access = entry.access  # as it was when the sum was taken
        self.region = region
        self.cells = _cells(region)
        self.value = _sum(region)

    def extend(self, longer: Region) -> bool:
        """Grow to a region that starts where this one does, if that needs no further cell."""
        start, end = self.region.start, self.region.end
        if longer.start != start or not end < longer.end <= self.cells.stop * CELL:
            return False
        self.region, self.value = longer, zlib.crc32(_memory[end : longer.end], self.value)
        return True


class Checksums:
    def __init__(self) -> None:
        self.watched: dict[Entry, list[_Sum]] = {}
        self._by_cell: dict[int, dict[_Sum, None]] = {}

    def renew(self, entry: Entry, regions: list[Region]) -> list[Change]:
        """Watch these parts of an entry, in place of its earlier ones."""
        sums = self.watched.get(entry)
        if sums and len(sums) == len(regions):
            is_same = len(sums) == 1 or [each.region for each in sums[:-1]] == regions[:-1]
            if is_same and sums[-1].extend(regions[-1]):
                return []
        changed = self.end(entry)
        for region in regions:
            self._add(entry, region)
        return changed

    def _add(self, entry: Entry, region: Region) -> None:
        if (
            entry.access.allocation.space is not MemorySpace.MANAGED
            or devices.can_read_managed_memory()
        ):
            new = _Sum(entry, region)
            for cell in new.cells:  # first, so that after an interrupt a write still finds it
                self._by_cell.setdefault(cell, {})[new] = None
            self.watched.setdefault(entry, []).append(new)

    def end(self, entry: Entry) -> list[Change]:
        sums = self.watched.pop(entry, [])
        for each in sums:
            self._unlist(each)
        return _changed(sums)

    def make_way(self, written: Region) -> list[Change]:
        """Stop watching the bytes that are about to be changed legally."""
        cells, by_cell = _cells(written), self._by_cell
        chosen = cells if len(cells) < len(by_cell) else filter(cells.__contains__, by_cell)
        near = {each: None for cell in chosen for each in by_cell.get(cell, ())}
        changed: list[Change] = []
        for each in near:
            region, sums = each.region, self.watched.get(each.entry, [])
            if each in sums and region.overlaps(written):
                sums.remove(each)
                self._unlist(each)
                changed += _changed([each])
                if not region.steps and region.width <= CELL:  # it may be of several accesses
                    for start, end in (region.start, written.start), (written.end, region.end):
                        if start < end:
                            self._add(each.entry, Region(start, end))
        return changed

    def verify(self) -> list[Change]:
        """Go on watching, from the present contents."""
        return [change for sums in self.watched.values() for change in _changed(sums)]

    def _unlist(self, ended: _Sum) -> None:
        for cell in ended.cells:
            del self._by_cell[cell][ended]
            if not self._by_cell[cell]:
                del self._by_cell[cell]


def _cells(region: Region) -> range:
    return range(region.start // CELL, (region.end - 1) // CELL + 1)


def _changed(sums: list[_Sum]) -> list[Change]:
    """Since they were last asked. Their one allocation can also go unseen, with its context."""
    changed: list[Change] = []
    if sums and not sums[0].access.allocation.released:
        for each in sums if get_backend().queries.memory_type(sums[0].region.start) else ():
            before, each.value = each.value, _sum(each.region)
            if each.value != before:
                changed.append((each.access, each.region))
    return changed


def _sum(region: Region) -> int:
    data = _memory[region.start : region.end]
    if not region.steps:
        return zlib.crc32(data)
    strides, counts = zip(*reversed(region.steps), strict=True)
    rows = np.ndarray((*counts, region.width), np.uint8, data, strides=(*strides, 1))
    return zlib.crc32(rows.tobytes())
