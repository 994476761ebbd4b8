"""Finds the allocations that a kernel may reach through pointers that are stored in memory.

A *table* is any allocation that holds addresses: an array of pointers, a struct or a variable.
safecopy never reads device memory, so it looks for addresses in the source of an upload. A table in
mapped or managed memory is read at the launch. The analysis says from which of its arguments a
kernel loads pointers, and what it does through them. Each allocation that such a table points
into is then possibly accessed.

Scanning every upload would be slow. Until an allocation is known to be a table, only its first few
uploads are scanned, and those that fill a part of it that no upload has filled before.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from functools import partial
from typing import Final

import numpy as np
from numpy.typing import NDArray

from .._kernels.footprints import Footprint
from .._kernels.possible import ThroughStoredPointer
from .._observers import devices
from .._session import operands
from .._session.operands import Operand
from .._session.state import session
from .._tracking import Access, Action, Allocation, MemorySpace, Mode, Region

FIRST_UPLOADS: Final = 8  # this many uploads to any allocation are scanned
MAX_PROBE = 256 << 10  # the rest of an upload is scanned only if this many bytes hold an address

_WORD = 8  # the size and the alignment of a pointer
_NONE: NDArray[np.int64] = np.empty(0, np.int64)
# All of the process's memory, so that a slice by addresses gives the bytes there without a copy.
_address_space = memoryview((ctypes.c_uint8 * sys.maxsize).from_address(0))


class StoredPointers:
    """The addresses that copies have put in one allocation."""

    def __init__(self) -> None:
        self.is_table = False  # it has held an address, or a kernel has loaded pointers from it
        self.places = _NONE  # where each of `values` is stored, in ascending order
        self.values = _NONE
        self._targets: list[Allocation] | None = None  # the cached result of `targets`
        self._uploads = 0
        self._scanned_start, self._scanned_end = 1 << 61, 0  # of all the uploads that were scanned

    def should_scan(self, region: Region) -> bool:
        """Count an upload to `region`, and return whether to look for addresses in it."""
        self._uploads += 1
        middle = (region.start + region.end) >> 1
        is_new_part = not self._scanned_start <= middle < self._scanned_end
        if is_new_part:
            self._scanned_start = min(self._scanned_start, region.start)
            self._scanned_end = max(self._scanned_end, region.end)
        return is_new_part or self.is_table or self._uploads <= FIRST_UPLOADS

    def replace(self, region: Region, places: NDArray[np.int64], values: NDArray[np.int64]) -> None:
        """Note that `region` has been overwritten, and now holds these addresses."""
        if len(places) or len(self.places):
            old = self._positions(region)
            self.places, self.values = (
                np.concatenate([kept[: old.start], new, kept[old.stop :]])
                for kept, new in ((self.places, places), (self.values, values))
            )
            self.is_table, self._targets = True, None

    def within(self, region: Region) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        positions = self._positions(region)
        return self.places[positions], self.values[positions]

    def _positions(self, region: Region) -> slice:
        return slice(*np.searchsorted(self.places, [region.start, region.end]))

    def targets(self) -> list[Allocation]:
        """Return the allocations that the addresses now point into, including freed ones."""
        targets = self._targets
        if targets is None or any(each.freed for each in targets):  # its address may be reused
            targets = self._targets = list(_allocations_at(self.values))
        return targets


def note_transfer(destination: Operand, source: Operand | None) -> None:
    """Update the addresses that are stored in the destination of a copy, or of a memset."""
    allocation, region = destination.allocation, destination.region
    if allocation is None or region.steps:
        return
    if source is not None and (
        source.space is MemorySpace.PAGE_LOCKED or source.space is MemorySpace.PAGEABLE
    ):
        stored = _stored_in(allocation)
        if stored.should_scan(region) and _is_readable(source):
            places, values = _scan_upload(source.region, region, stored.is_table)
            stored.replace(region, places, values)
        return
    origin = source.allocation.stored_pointers if source and source.allocation else None
    if source and isinstance(origin, StoredPointers) and not source.region.steps:
        places, values = origin.within(source.region)
        _stored_in(allocation).replace(
            region, places + (region.start - source.region.start), values
        )
    elif isinstance(allocation.stored_pointers, StoredPointers):
        allocation.stored_pointers.replace(region, _NONE, _NONE)


def accesses_through_tables(footprint: Footprint, action: Action) -> list[Access]:
    """Return a possible access to each allocation that the launch may reach through its tables."""
    kernel = footprint.kernel_info.cached_analysis
    if kernel is None or not kernel.wild:
        return []
    footprint.kernel_info.note_unchecked()  # a pointer that another kernel has stored is not seen
    reached: dict[tuple[Allocation, Mode], None] = {}  # an ordered set
    for pointer in footprint.pointers + footprint.declared_pointers:
        direct, nested = kernel.modes_through_table(pointer.root)
        if pointer.allocation is None or not (direct or nested):
            continue
        level = _targets_of(pointer.allocation)
        reached.update({(each, mode): None for each in level for mode in direct})
        seen = set(level)
        while nested and level:
            level = [each for table in level for each in _targets_of(table)]
            reached.update({(each, mode): None for each in level for mode in nested})
            level = [each for each in dict.fromkeys(level) if each not in seen]
            seen.update(level)
    possible = ThroughStoredPointer(footprint.kernel_info, footprint.why_unrecorded)
    return [Access(action, each, each.region, mode, possible) for each, mode in reached]


def _stored_in(allocation: Allocation) -> StoredPointers:
    if not isinstance(stored := allocation.stored_pointers, StoredPointers):
        stored = allocation.stored_pointers = StoredPointers()
    return stored


def _targets_of(table: Allocation) -> list[Allocation]:
    """Return the allocations whose addresses are in `table`, which a kernel may load from."""
    if table.freed:
        return []
    stored = _stored_in(table)
    stored.is_table = True
    is_on_host = table.space is MemorySpace.PAGE_LOCKED or (
        table.space is MemorySpace.MANAGED and devices.can_read_managed_memory()
    )
    if not is_on_host or table.is_foreign:
        return stored.targets()
    _, values = _scan_upload(table.region, table.region, is_table=False)
    return [*stored.targets(), *_allocations_at(values)]


def _is_readable(source: Operand) -> bool:
    """Is the source of an upload known to be one run of bytes that the host can read?"""
    allocation = source.allocation
    if allocation is None:
        return source.space is MemorySpace.PAGEABLE and not source.region.steps
    is_valid = not allocation.freed and allocation.region.covers(source.region)
    return is_valid and not (source.region.steps or allocation.is_foreign)


def _scan_upload(
    source: Region, destination: Region, is_table: bool
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the places in `destination` that get an address from `source`, and the addresses."""
    skipped = -destination.start % _WORD
    count = (source.end - source.start - skipped) // _WORD
    if count <= 0:
        return _NONE, _NONE
    memory = _address_space[source.start + skipped :][: count * _WORD]
    scan = partial(_scan, np.frombuffer(memory, np.int64), is_table)
    # The memory may have a page guard, and this read is not the program's.
    indexes, values = session.observer.call_unguarded(scan) if session.observer else scan()
    return destination.start + skipped + _WORD * indexes, values


def _scan(words: NDArray[np.int64], is_table: bool) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the index and the value of each word that may be an address."""
    span = session.tracker.address_span()

    def candidates(some: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.flatnonzero((some >= span.start) & (some < span.end))

    if not is_table:
        head = words[: MAX_PROBE // _WORD]
        found = candidates(head)
        if not (len(found) and any(_allocations_at(head[found]))):
            return _NONE, _NONE
    found = candidates(words)
    return found, words[found]


def _allocations_at(addresses: NDArray[np.int64]) -> Iterator[Allocation]:
    """Yield each allocation that holds one of the addresses, or held it last."""
    addresses, at = np.sort(addresses), 0
    while at < len(addresses):
        address = int(addresses[at])
        allocation = session.tracker.find(address)
        # Another library may have been given a freed address.
        if allocation and not (allocation.released and operands.is_known_to_the_driver(address)):
            yield allocation
        end = allocation.region.end if allocation else address + 1
        at = int(addresses.searchsorted(end))
