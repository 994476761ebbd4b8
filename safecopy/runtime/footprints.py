"""What one launch touches, worked out in steps, and only as far as a suspected conflict needs.

At first, a launch may touch the whole of any allocation that its arguments point into. Then come
its kernel's roles, then bounds on each access, and last the bytes themselves.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from struct import iter_unpack
from typing import Any

from ..ptx import analysis
from ..ptx.analysis import ByteSet, Root, Use
from ..ptx.bytesets import NOTHING
from ..tracking import Allocation, Doubt, Mode, Region
from . import operands
from .modules import Profile
from .parts import Part
from .policy import tracker

MAX_LAUNCHES = 4096  # remembered for each kernel
SUSPICION = 30_000  # the work of clearing one pair of accesses, in the units of a budget
MAX_CREDIT = analysis.FOR_A_FOOTPRINT
MAX_ALIGNMENT_BITS = 21  # of an allocation's start

_LIKELY_ADDRESSES = range(1 << 40, 1 << 48)
_NEXT_ALLOCATION = "its pointer may be to before the start of the next allocation"

# For each allocation, the latest launch of each kernel that was given it.
launched: dict[Allocation, dict[Profile, Footprint]] = {}
_sweep_at = 0


class Footprint:
    def __init__(
        self,
        profile: Profile,
        sizes: tuple[Sequence[int], Sequence[int]],
        packed: bytes,
        extents: Mapping[int, Region | None],
    ) -> None:
        """`extents` has the bytes that some arguments stand for, or None for those to leave out."""
        self.profile = profile
        self.unknown_addresses = 0
        self._extents: Mapping[Any, Region | None] = extents
        self._addresses: dict[Root, int] = dict(profile.code.globals.items())
        self._bounds: dict[Region, list[Part]] = {}
        self._hulls: dict[Region, list[tuple[Region, Mode]]] = {}
        for index, (word,) in enumerate(iter_unpack("Q", packed[: len(packed) & -8])):
            if extents.get(8 * index, True) is None:
                continue
            if tracker.find(word):
                self._addresses[8 * index] = word
            elif word in _LIKELY_ADDRESSES and operands.is_known_to_the_driver(word):
                self._addresses[8 * index] = word
                self.unknown_addresses += 1
        pointers = frozenset(root for root in (*self._addresses, *extents) if isinstance(root, int))
        self._launch = analysis.Launch(_in_3d(sizes[0]), _in_3d(sizes[1]), packed, pointers)

    @staticmethod
    def of(
        profile: Profile,
        grid: Sequence[int],
        block: Sequence[int],
        packed: bytes,
        extents: Mapping[int, Region | None],
    ) -> Footprint:
        if profile.analysed:  # so that launches which differ only in a time step are as one
            packed = profile.analysed.essence(packed)
        key = grid, block, packed, len(profile.code.globals), *extents.items()
        footprint: Footprint | None = profile.launches.get(key)
        if footprint is None:
            if len(profile.launches) >= MAX_LAUNCHES:
                profile.launches.clear()
            footprint = profile.launches[key] = Footprint(profile, (grid, block), packed, extents)
        return footprint

    def allocations(self) -> list[Allocation | None]:
        """Those of a launch that is being made, with None for any that the tracker lacks."""
        allocations = list(dict.fromkeys(map(operands.allocation_at, self._addresses.values())))
        for allocation in filter(None, allocations):
            launched.setdefault(allocation, {})[self.profile] = self
        if len(launched) > _sweep_at:
            _sweep()
        return allocations

    def modes(self, whole: Region) -> set[Mode]:
        kernel = self.profile.kernel
        if kernel is None:
            may_write = any(map(self.profile.may_write, self._roots(whole)))
            return {Mode.READ, Mode.WRITE} if may_write else {Mode.READ}
        return {mode for root in self._roots(whole) for mode in self._modes_of(root, kernel)}

    def hulls(self, whole: Region) -> list[tuple[Region, Mode]] | None:
        """Regions that hold all it touches in an allocation, if bounds have been worked out.

        Without them, a launch is suspected of a conflict with each earlier one. So they are worked
        out ahead of need, for as long as that costs less than the kernel's suspicions have.
        """
        if whole not in self._hulls:
            profile = self.profile
            if whole not in self._bounds:
                if profile.credit <= 0:
                    return None
                before = analysis.answers.work
                self.parts(whole, exact=False)
                profile.credit -= SUSPICION + analysis.answers.work - before
            spans = ((within(each.may.span, whole), each.mode) for each in self._bounds[whole])
            self._hulls[whole] = list(dict.fromkeys(spans))
        return self._hulls[whole]

    def suspect(self) -> None:
        if self.profile.analysed:
            self.profile.credit = min(self.profile.credit + 8 * SUSPICION, MAX_CREDIT)

    def parts(self, whole: Region, exact: bool) -> list[Part]:
        if exact:
            return list(self._parts(whole, exact))
        if whole not in self._bounds:
            self._bounds[whole] = list(self._parts(whole, exact))
        return self._bounds[whole]

    def _roots(self, whole: Region) -> dict[Root, int]:
        pairs = self._addresses.items()
        return {root: address for root, address in pairs if whole.start <= address < whole.end}

    def _modes_of(self, root: Root, kernel: analysis.Kernel) -> frozenset[Mode]:
        is_constant = isinstance(root, str) and not self.profile.may_write(root)
        wild = kernel.wild & {Mode.READ} if is_constant else kernel.wild
        return kernel.roles.get(root, frozenset()) | wild

    def _parts(self, whole: Region, exact: bool) -> Iterator[Part]:
        profile, kernel = self.profile, self.profile.kernel
        roots = self._roots(whole)
        uses = (kernel.footprint if exact else kernel.bounds)(self._launch, roots) if kernel else ()
        for root in roots:
            anywhere = ByteSet.of_region(self._extents.get(root) or whole)
            if kernel is None:
                vague = {Mode.READ, Mode.WRITE} if profile.may_write(root) else {Mode.READ}
                reason = f"there is no PTX for it: {profile.problem}"
            else:
                vague = set(kernel.wild & self._modes_of(root, kernel))
                reason = kernel.doubt or ""
            for mode in vague:
                part = Part(
                    mode, anywhere, NOTHING, False, Doubt(profile.name, reason), profile.name
                )
                yield self._if_near_the_next(part, root, whole)
            for use in uses:
                if use.root == root and (found := self._part(use, whole, exact)):
                    yield found.unless_signalling()

    def _part(self, use: Use, whole: Region, exact: bool) -> Part | None:
        address, name = self._addresses[use.root], self.profile.name
        # An overrun of a typed slice may still come to light, until the work is done.
        limit = ByteSet.of_region((exact and self._extents.get(use.root)) or whole)
        may = limit if use.may is None else use.may.shifted(address)
        must = use.must.shifted(address)
        is_loose = use.doubt and (use.may is None or not whole.covers(may.span))
        if is_loose:  # as loose as an index's type allows
            ends = limit.span if may.span.overlaps(limit.span) else whole
            may = ByteSet.of_region(within(may.span, ends))
        if use.doubt and must and not may.span.covers(must.span):
            may = ByteSet.of_region(whole)
        if not may.span.overlaps(whole):
            return None
        doubt = Doubt(name, use.doubt) if use.doubt else None
        part = Part(use.mode, may, must, use.happens, doubt, name, use.sync)
        return self._if_near_the_next(part, use.root, whole) if is_loose else part

    def _if_near_the_next(self, part: Part, root: Root, whole: Region) -> Part:
        """For indexes that count from 1, a pointer is to before its own allocation's start."""
        address = self._addresses[root]
        if isinstance(root, str) or self._extents.get(root) or part.must.span.overlaps(whole):
            return part
        starts = {whole.end + -whole.end % (1 << bits) for bits in range(MAX_ALIGNMENT_BITS + 1)}
        if not any(tracker.find(each) for each in starts if each - address < address - whole.start):
            return part
        doubt = Doubt(self.profile.name, _NEXT_ALLOCATION)
        return replace(part, must=NOTHING, happens=False, doubt=doubt, may_be_elsewhere=True)


def _sweep() -> None:
    global _sweep_at
    for allocation in [each for each in list(launched) if each.freed]:
        launched.pop(allocation, None)
    _sweep_at = 2 * len(launched) + 16


def _in_3d(size: Sequence[int]) -> tuple[int, int, int]:
    x, y, z, *_ = (*size, 1, 1, 1)
    return x, y, z


def within(region: Region, whole: Region) -> Region:
    start = max(region.start, whole.start)
    return Region(start, max(start, min(region.end, whole.end)))
