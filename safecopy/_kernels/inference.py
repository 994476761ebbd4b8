"""What the engine in `ptx` says of one launch, as parts in absolute addresses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from .._bytesets.byte_sets import NOTHING
from .._ptx import analysis
from .._ptx.analysis import ByteSet, Launch, Root, Use
from .._session.state import session
from .._tracking import Doubt, Mode, Region
from .modules import KernelInfo
from .parts import AccessPart

MAX_ALIGNMENT_BITS = 21  # of an allocation's start

_NEXT_ALLOCATION = "its pointer may be to before the start of the next allocation"


class Inference:
    def __init__(
        self,
        kernel_info: KernelInfo,
        launch: Launch,
        addresses: Mapping[Root, int],
        extents: Mapping[Any, Region | None],
    ) -> None:
        self.kernel_info, self._launch = kernel_info, launch
        self._addresses, self._extents = addresses, extents
        self._bounds: dict[Region, list[AccessPart]] = {}

    def modes(self, whole: Region) -> set[Mode]:
        kernel = self.kernel_info.kernel
        if kernel is None:
            may_write = any(map(self.kernel_info.may_write, self._roots(whole)))
            return {Mode.READ, Mode.WRITE} if may_write else {Mode.READ}
        return {mode for root in self._roots(whole) for mode in self._modes_of(root, kernel)}

    def parts(self, whole: Region, exact: bool) -> list[AccessPart]:
        if exact:
            return list(self._parts(whole, exact))
        if whole not in self._bounds:
            self._bounds[whole] = list(self._parts(whole, exact))
        return self._bounds[whole]

    def _roots(self, whole: Region) -> dict[Root, int]:
        pairs = self._addresses.items()
        return {root: address for root, address in pairs if whole.start <= address < whole.end}

    def _modes_of(self, root: Root, kernel: analysis.KernelAnalysis) -> frozenset[Mode]:
        is_constant = isinstance(root, str) and not self.kernel_info.may_write(root)
        wild = kernel.wild & {Mode.READ} if is_constant else kernel.wild
        return kernel.roles.get(root, frozenset()) | wild

    def _parts(self, whole: Region, exact: bool) -> Iterator[AccessPart]:
        kernel_info, kernel = self.kernel_info, self.kernel_info.kernel
        roots = self._roots(whole)
        uses = (kernel.footprint if exact else kernel.bounds)(self._launch, roots) if kernel else ()
        for root in roots:
            anywhere = ByteSet.of_region(self._extents.get(root) or whole)
            if kernel is None:
                vague = {Mode.READ, Mode.WRITE} if kernel_info.may_write(root) else {Mode.READ}
                reason = f"there is no PTX for it: {kernel_info.problem}"
            else:
                vague = set(kernel.wild & self._modes_of(root, kernel))
                reason = kernel.doubt or ""
            for mode in vague:
                part = AccessPart(
                    mode,
                    anywhere,
                    NOTHING,
                    False,
                    Doubt(kernel_info.name, reason),
                    kernel_info.name,
                )
                yield self._if_near_the_next(part, root, whole)
            for use in uses:
                if use.root == root and (found := self._part(use, whole, exact)):
                    yield found.unless_signalling()

    def _part(self, use: Use, whole: Region, exact: bool) -> AccessPart | None:
        address, name = self._addresses[use.root], self.kernel_info.name
        # An overrun of a typed slice may still come to light, until the work is done.
        limit = ByteSet.of_region((exact and self._extents.get(use.root)) or whole)
        may = limit if use.may is None else use.may.shifted(address)
        must = use.must.shifted(address)
        is_loose = use.doubt and (use.may is None or not whole.covers(may.span))
        if is_loose:  # as loose as an index's type allows
            ends = limit.span if may.span.overlaps(limit.span) else whole
            may = ByteSet.of_region(may.span.within(ends))
        if use.doubt and must and not may.span.covers(must.span):
            may = ByteSet.of_region(whole)
        if not may.span.overlaps(whole):
            return None
        doubt = Doubt(name, use.doubt) if use.doubt else None
        part = AccessPart(use.mode, may, must, use.happens, doubt, name, use.sync)
        return self._if_near_the_next(part, use.root, whole) if is_loose else part

    def _if_near_the_next(self, part: AccessPart, root: Root, whole: Region) -> AccessPart:
        """For indexes that count from 1, a pointer is to before its own allocation's start."""
        address = self._addresses[root]
        if isinstance(root, str) or self._extents.get(root) or part.must.span.overlaps(whole):
            return part
        starts = {whole.end + -whole.end % (1 << bits) for bits in range(MAX_ALIGNMENT_BITS + 1)}
        if not any(
            session.tracker.find(each) for each in starts if each - address < address - whole.start
        ):
            return part
        doubt = Doubt(self.kernel_info.name, _NEXT_ALLOCATION)
        return replace(part, must=NOTHING, happens=False, doubt=doubt, may_be_elsewhere=True)


class DeclaredInference(Inference):
    def __init__(
        self,
        kernel_info: KernelInfo,
        launch: Launch,
        addresses: Mapping[Root, int],
        region: Region,
        mode: Mode,
    ) -> None:
        super().__init__(kernel_info, launch, addresses, {})
        self._region, self._mode = region, mode

    def modes(self, whole: Region) -> set[Mode]:
        return {self._mode}

    def _parts(self, whole: Region, exact: bool) -> Iterator[AccessPart]:
        kernel = self.kernel_info.kernel_if_known()
        roles = kernel.roles if kernel else {}
        inferred_modes = {mode for root in self._addresses for mode in roles.get(root, ())}
        undeclared = {Mode.READ} if self._mode in (Mode.WRITE, Mode.ATOMIC) else set()
        if not (kernel and inferred_modes) or kernel.wild - undeclared:
            yield AccessPart.exactly(self._mode, ByteSet.of_region(self._region))
            return
        for use in (kernel.footprint if exact else kernel.bounds)(self._launch, self._addresses):
            if (part := self._part(use, whole, exact)) is None:
                continue
            is_read = self._mode is Mode.UPDATE and use.mode is Mode.READ
            mode = Mode.READ if is_read and len(inferred_modes) > 1 else self._mode
            doubt = part.doubt and Doubt(None, part.doubt.reason)  # or a report says to declare it
            part = replace(part, mode=mode, doubt=doubt)
            if not part.may_be_elsewhere:
                part = self._certain(part, use.is_placed)
            yield part.unless_signalling()

    def _certain(self, part: AccessPart, is_placed: bool) -> AccessPart:
        if is_placed:
            return replace(part, must=part.may, happens=True)
        may = part.may
        if not self._region.covers(may.span):
            may = ByteSet.of_region(may.span.within(self._region))
        part = replace(part, may=may, happens=True)
        return replace(part, must=may, inferred=part.unless_signalling())
