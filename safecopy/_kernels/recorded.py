"""Turns what the simulator has recorded of a launch into accesses, whose bytes are exact.

A recording has only bytes and modes. The analysis of the kernel adds what the simulator cannot
know: which accesses are to flags, and which loads the source code does not depend on.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from .._bytesets.bit_sets import BitSet
from .._bytesets.byte_sets import NOTHING, ByteSet
from .._ptx.analysis import Sync
from .._ptx.cpu.launches import Touched
from .._session.state import session
from .._system.locks import ForkSafeLock
from .._tracking import Access, Action, Doubt, Mode, Region
from .footprints import Footprint
from .inference import Inference
from .parts import AccessPart

MAX_KEPT_BYTES = 256 << 20  # of all recordings. Each takes at most a quarter of the memory touched.
MAX_FINISHED_BYTES = 16 << 20  # past this, the recordings of finished launches are dropped
MAX_EXACT_SHAPES = 4096  # for one kernel

_MODES = {"read": Mode.READ, "write": Mode.WRITE, "atomic": Mode.ATOMIC}
# The analysis counts the read that starts an `atomicCAS` loop and a relaxed store as atomic, and
# `atomicAdd(p, 0)` as a read. For each recorded mode, the mode that the analysis may give instead:
_ANALYSED_AS = {Mode.READ: Mode.ATOMIC, Mode.WRITE: Mode.ATOMIC, Mode.ATOMIC: Mode.READ}


def is_needed(footprint: Footprint) -> bool:
    """Is the launch's footprint inexact, so that the simulator should record it?"""
    kernel_info, kernel = footprint.kernel_info, footprint.kernel_info.cached_analysis
    if kernel is None:
        # It may be too complex to analyse. Flags cannot be told from data without the analysis.
        is_too_complex = kernel_info.problem is not None and kernel_info.module.problem is None
        return is_too_complex and not kernel_info.may_signal
    if kernel.wild or kernel_info.has_been_inexact:
        return True
    launch, shape = footprint.launch(), None
    if kernel.depends_on_data:
        uses = kernel.bounds(launch)
    else:
        # Only a launch's size can then make it inexact, so one launch stands for all of its size.
        numbers, _ = kernel.scalars(launch)
        sizes = [int.from_bytes(each or b"", "little") for each in numbers]
        shape = tuple(each.bit_length() for each in (prod(launch.grid + launch.block), *sizes))
        if shape in kernel_info.exact_shapes:
            return False
        uses = kernel.footprint(launch)
    if any(use.doubt for use in uses):
        kernel_info.has_been_inexact = True
    elif shape and len(kernel_info.exact_shapes) < MAX_EXACT_SHAPES:
        kernel_info.exact_shapes.add(shape)
    return kernel_info.has_been_inexact


def accesses(footprint: Footprint, action: Action, recording: list[Touched]) -> Iterator[Access]:
    """Yield an access for each allocation and mode in which the launch has touched memory."""
    for touched in recording:
        bits = BitSet.of_bitmap(touched.start, touched.bits, touched.marks)
        allocation = bits and session.tracker.find(bits.span.start)
        if not (bits and allocation) or allocation.released or footprint.is_declared(allocation):
            continue
        whole, kept = allocation.region, _store.keep(bits)
        inference = _RecordedInference(footprint, kept, _MODES[touched.mode], whole)
        recorded = footprint.with_inference(inference, (footprint.key(), kept, inference.mode))
        yield Access(action, allocation, bits.span.within(whole), inference.mode, recorded)


def certain_accesses(footprint: Footprint, analysed: Access) -> Iterator[Access]:
    """Yield accesses that overlap anything with which `analysed` has a definite hazard."""
    whole = analysed.allocation.region
    for part in footprint.parts(whole, exact=True):
        if analysed.mode in (Mode.UPDATE, part.mode):
            # For an unknown index, the other access must cover all that it can reach.
            first_byte = Region(part.may.span.start, part.may.span.start + part.happens)
            for region in part.must.span.within(whole), first_byte.within(whole):
                if region.start < region.end:
                    yield analysed.with_region(region, part.mode, footprint)


def still_needed(
    footprint: Footprint, analysed: Sequence[Access], recorded: list[Access]
) -> list[Access]:
    """Return the analysed accesses that may have a definite hazard that the recorded ones lack.

    An argument must not be freed, even if this data leaves it untouched. And a recording does not
    tell an access to a flag from other accesses to the flag's allocation.
    """
    kernel = footprint.kernel_info.cached_analysis
    replaced = {each.allocation for each in recorded} - {
        each.allocation for each in footprint.pointers if kernel and each.root in kernel.sync_roots
    }
    return [
        each
        for each in analysed
        if not footprint.settles(each) or (kernel and each.allocation not in replaced)
    ]


class _KeptBytes:
    """The bytes of a recording, which `_Store` may drop."""

    def __init__(self, bits: BitSet) -> None:
        self.span = bits.span
        self.bits: BitSet | None = bits


class _Store:
    """Keeps recordings within `MAX_KEPT_BYTES`. Launches that touch the same bytes share one."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, _KeptBytes] = OrderedDict()  # least recently used first
        self._size = 0
        self._next_sweep = MAX_FINISHED_BYTES
        self._lock = ForkSafeLock()

    def keep(self, bits: BitSet) -> _KeptBytes:
        key: Hashable = bits.span, int(bits.words.sum()), int(bits.addresses.sum())
        with self._lock.held():
            if (known := self._kept.get(key)) and known.bits:
                if _are_equal(known.bits, bits):
                    self._kept.move_to_end(key)
                    return known
                key = object()
            kept = self._kept[key] = _KeptBytes(bits)
            self._size += bits.memory_size
            return kept

    def trim(self) -> None:
        """Drop the recordings that no access in flight has, and if need be the oldest others."""
        if self._size <= min(self._next_sweep, MAX_KEPT_BYTES):
            return
        in_flight = {
            inference.kept
            for access in session.tracker.accesses_in_flight()
            for each in (
                access.action.graph.replayed_accesses(access.action, access.allocation)
                if access.action.graph
                else [access]
            )
            if isinstance(each.footprint, Footprint) and each.footprint.is_exact
            if isinstance(inference := each.footprint.inference(), _RecordedInference)
        }
        with self._lock.held():
            is_full = self._size > MAX_KEPT_BYTES
            for key in [key for key, kept in self._kept.items() if kept not in in_flight]:
                self._drop(key)
            # Leave some room, so that the next launches need not search again.
            while is_full and self._size > MAX_KEPT_BYTES * 7 // 8:
                self._drop(next(iter(self._kept)))
            self._next_sweep = 2 * self._size + MAX_FINISHED_BYTES

    def _drop(self, key: Hashable) -> None:
        kept = self._kept.pop(key)
        self._size -= kept.bits.memory_size if kept.bits else 0
        kept.bits = None


_store = _Store()
trim = _store.trim


def _are_equal(one: BitSet, other: BitSet) -> bool:
    return np.array_equal(one.words, other.words) and np.array_equal(one.addresses, other.addresses)


class _RecordedInference(Inference):
    """What one launch was recorded to do to one allocation, in one mode."""

    def __init__(self, launch: Footprint, kept: _KeptBytes, mode: Mode, whole: Region) -> None:
        self.kernel_info, self.kept, self._analysed = launch.kernel_info, kept, launch
        kernel = self.kernel_info.cached_analysis
        self._analysed_modes = launch.modes(whole) | kernel.wild if kernel else set()
        is_renamed = mode not in self._analysed_modes and _ANALYSED_AS[mode] in self._analysed_modes
        self.mode = _ANALYSED_AS[mode] if is_renamed else mode

    def modes(self, whole: Region) -> set[Mode]:
        return {self.mode}

    def parts(self, whole: Region, exact: bool) -> list[AccessPart]:
        name, kernel = self.kernel_info.name, self.kernel_info.cached_analysis
        if (bits := self.kept.bits) is None:
            reason = (
                f"its recording was dropped, to keep all of them within {MAX_KEPT_BYTES >> 20} MiB"
            )
            may = ByteSet.of_region(self.kept.span)
            return [AccessPart(self.mode, may, NOTHING, False, Doubt(name, reason), name)]
        part = AccessPart(self.mode, bits, bits, happens=True, kernel=name)
        if kernel is None:
            return [part]
        variables = self.kernel_info.module.globals
        if self.mode is Mode.READ and whole.start in map(
            variables.get, kernel.speculated_variables
        ):
            # The compiler loads these bytes ahead of a condition, so a load does not show a use.
            return [
                replace(each, is_recordable=False) for each in self._analysed_parts(whole, exact)
            ]
        if self.mode in kernel.counted_as_atomic and Mode.ATOMIC in self._analysed_modes:
            part = replace(part, may_be_atomic=True)
        if kernel.has_volatile_or_atomic_accesses:
            part = self._with_sync(part, whole)
        return [part.uncertain_if_signalling()]

    def _analysed_parts(self, whole: Region, exact: bool) -> list[AccessPart]:
        return [each for each in self._analysed.parts(whole, exact) if each.mode is self.mode]

    def _with_sync(self, part: AccessPart, whole: Region) -> AccessPart:
        """Give the part every role in signalling that some access to its bytes may have."""
        kernel = self.kernel_info.cached_analysis
        assert kernel is not None
        analysed = [
            each for each in self._analysed_parts(whole, False) if each.may.meeting(part.may)
        ]
        sync = kernel.untraced_sync.get(self.mode, Sync.NONE)
        for each in analysed:
            sync |= each.sync
        # A flag that says "finished" is set whatever the data, and one that publishes results
        # follows a fence.
        is_result = sync is Sync.VOLATILE and not any(each.happens for each in analysed)
        return replace(part, sync=sync, result_size=kernel.widest_volatile if is_result else 0)
