"""Detects that the host changed a source while it was in flight, in memory with no page guard.

A checksum is computed when the work is queued, and compared when the host waits for the work.
"""

from __future__ import annotations

import ctypes
import sys
import zlib

import numpy as np

from .._session.state import get_backend
from .._tracking import Access, MemorySpace, Region
from . import devices
from .in_flight import InFlightEntry

BUCKET_SIZE = 1 << 14  # checksums are indexed by address, in buckets of this many bytes

ChangedSource = tuple[Access, Region]  # a source, and the part of it whose checksum has changed

# All of the process's memory, so that a slice by addresses gives the bytes there without a copy.
_address_space = memoryview((ctypes.c_uint8 * sys.maxsize).from_address(0))


class _Checksum:
    def __init__(self, entry: InFlightEntry, region: Region) -> None:
        self.entry = entry
        self.access = entry.access  # saved, because `entry.access` can be replaced later
        self.region = region
        self.buckets = _buckets(region)
        self.value = _crc32(region)

    def extend(self, longer: Region) -> bool:
        """Try to grow to `longer`, by summing only the added bytes. Return whether that worked.

        `longer` must have the same start, and must not reach into another bucket.
        """
        start, end = self.region.start, self.region.end
        if longer.start != start or not end < longer.end <= self.buckets.stop * BUCKET_SIZE:
            return False
        self.region, self.value = longer, zlib.crc32(_address_space[end : longer.end], self.value)
        return True


class Checksums:
    """The checksums of the sources in flight.

    Each public method returns the changed sources among the checksums that it compared.
    """

    def __init__(self) -> None:
        self.by_entry: dict[InFlightEntry, list[_Checksum]] = {}
        self._by_bucket: dict[int, dict[_Checksum, None]] = {}  # each value is an ordered set

    def replace(self, entry: InFlightEntry, regions: list[Region]) -> list[ChangedSource]:
        """Compare and drop the entry's checksums, and compute new ones for `regions`.

        If the only difference is that the last region has grown, its checksum is just extended.
        """
        checksums = self.by_entry.get(entry)
        if checksums and len(checksums) == len(regions):
            is_rest_unchanged = (
                len(checksums) == 1 or [each.region for each in checksums[:-1]] == regions[:-1]
            )
            if is_rest_unchanged and checksums[-1].extend(regions[-1]):
                return []
        changed = self.end(entry)
        for region in regions:
            self._add(entry, region)
        return changed

    def _add(self, entry: InFlightEntry, region: Region) -> None:
        if (
            entry.access.allocation.space is not MemorySpace.MANAGED
            or devices.can_read_managed_memory()
        ):
            new = _Checksum(entry, region)
            # Fill the index first, so that `exclude` finds the checksum even after an interrupt.
            for bucket in new.buckets:
                self._by_bucket.setdefault(bucket, {})[new] = None
            self.by_entry.setdefault(entry, []).append(new)

    def end(self, entry: InFlightEntry) -> list[ChangedSource]:
        """Compare and drop the entry's checksums."""
        checksums = self.by_entry.pop(entry, [])
        for each in checksums:
            self._remove_from_buckets(each)
        return _find_changes(checksums)

    def exclude(self, written: Region) -> list[ChangedSource]:
        """Compare and drop the checksums that overlap `written`, before an expected write."""
        buckets, by_bucket = _buckets(written), self._by_bucket
        # Go through the region's buckets or the occupied buckets, whichever are fewer.
        candidates = (
            buckets if len(buckets) < len(by_bucket) else filter(buckets.__contains__, by_bucket)
        )
        nearby = {each: None for bucket in candidates for each in by_bucket.get(bucket, ())}
        changed: list[ChangedSource] = []
        for each in nearby:
            region, checksums = each.region, self.by_entry.get(each.entry, [])
            if each in checksums and region.overlaps(written):
                checksums.remove(each)
                self._remove_from_buckets(each)
                changed += _find_changes([each])
                # A small region may be several joined accesses, so keep checking its other bytes.
                if not region.steps and region.width <= BUCKET_SIZE:
                    for start, end in (region.start, written.start), (written.end, region.end):
                        if start < end:
                            self._add(each.entry, Region(start, end))
        return changed

    def verify(self) -> list[ChangedSource]:
        """Compare every checksum, and update each to the memory's current contents."""
        return [
            change for checksums in self.by_entry.values() for change in _find_changes(checksums)
        ]

    def _remove_from_buckets(self, ended: _Checksum) -> None:
        for bucket in ended.buckets:
            del self._by_bucket[bucket][ended]
            if not self._by_bucket[bucket]:
                del self._by_bucket[bucket]


def _buckets(region: Region) -> range:
    return range(region.start // BUCKET_SIZE, (region.end - 1) // BUCKET_SIZE + 1)


def _find_changes(checksums: list[_Checksum]) -> list[ChangedSource]:
    """Recompute these checksums, which are of one allocation, and return those that differ.

    Freed memory must not be read. The driver is asked too whether the memory still exists, because
    destroying a context can free it without the tracker's knowledge.
    """
    changed: list[ChangedSource] = []
    if not checksums or checksums[0].access.allocation.released:
        return changed
    is_known_to_the_driver = get_backend().queries.memory_type(checksums[0].region.start)
    if is_known_to_the_driver:
        for each in checksums:
            before, each.value = each.value, _crc32(each.region)
            if each.value != before:
                changed.append((each.access, each.region))
    return changed


def _crc32(region: Region) -> int:
    data = _address_space[region.start : region.end]
    if not region.steps:
        return zlib.crc32(data)
    strides, counts = zip(*reversed(region.steps), strict=True)
    rows = np.ndarray((*counts, region.width), np.uint8, data, strides=(*strides, 1))
    return zlib.crc32(rows.tobytes())
