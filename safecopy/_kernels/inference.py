"""Turns the PTX analysis of one launch into `AccessPart` objects, in absolute addresses.

A *root* is where a pointer comes from: an offset in the packed arguments, or the name of a module
variable. The analysis gives bytes relative to a root. `whole` is always the region of the
allocation that is being asked about.

A root's *extent* is the region of the typed buffer or slice that was passed there, if one was. With
`exact`, the analysis gets a large budget and finds the exact bytes where it can. Without, it gives
quick *bounds*. An argument is *declared* if the program has said how the kernel uses it.
"""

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

MAX_ALIGNMENT_BITS = 21  # an allocation's start is taken to be aligned to at most 2 MiB

# A report prints this after "What the kernel touches is not certain:".
_NEXT_ALLOCATION = "its pointer may be meant for the next allocation, as `array - 1` is"


class Inference:
    """Works out what one launch does to an allocation, through its undeclared pointers."""

    def __init__(
        self,
        kernel_info: KernelInfo,
        launch: Launch,
        addresses: Mapping[Root, int],
        extents: Mapping[Any, Region | None],
    ) -> None:
        self.kernel_info, self._launch = kernel_info, launch
        self._addresses, self._extents = addresses, extents
        self._cached_bounds: dict[Region, list[AccessPart]] = {}  # by the allocation's region

    def modes(self, whole: Region) -> set[Mode]:
        """Return the modes in which the kernel may access the allocation, in any launch."""
        kernel = self.kernel_info.kernel
        if kernel is None:  # with no analysis, only `const` can rule out a write
            may_write = any(map(self.kernel_info.may_write, self._roots_into(whole)))
            return {Mode.READ, Mode.WRITE} if may_write else {Mode.READ}
        return {mode for root in self._roots_into(whole) for mode in self._modes_of(root, kernel)}

    def parts(self, whole: Region, exact: bool) -> list[AccessPart]:
        """Return the launch's parts in the allocation: quick bounds, or else the exact bytes."""
        if exact:
            return list(self._parts(whole, exact))
        if whole not in self._cached_bounds:
            self._cached_bounds[whole] = list(self._parts(whole, exact))
        return self._cached_bounds[whole]

    def _roots_into(self, whole: Region) -> dict[Root, int]:
        pairs = self._addresses.items()
        return {root: address for root, address in pairs if whole.start <= address < whole.end}

    def _modes_of(self, root: Root, kernel: analysis.KernelAnalysis) -> frozenset[Mode]:
        """Return the root's own modes, plus the modes of accesses whose root is unknown."""
        # No pointer can write to a `__constant__` variable.
        is_constant = isinstance(root, str) and not self.kernel_info.may_write(root)
        untraced = kernel.wild & {Mode.READ} if is_constant else kernel.wild
        return kernel.roles.get(root, frozenset()) | untraced

    def _parts(self, whole: Region, exact: bool) -> Iterator[AccessPart]:
        """Yield the parts for each root that points into the allocation, without any caching."""
        kernel_info, kernel = self.kernel_info, self.kernel_info.kernel
        roots = self._roots_into(whole)
        uses = (kernel.footprint if exact else kernel.bounds)(self._launch, roots) if kernel else ()
        for root in roots:
            anywhere = ByteSet.of_region(self._extents.get(root) or whole)
            if kernel is None:
                unknown_modes = (
                    {Mode.READ, Mode.WRITE} if kernel_info.may_write(root) else {Mode.READ}
                )
                doubt = Doubt(kernel_info.name, f"there is no PTX for it: {kernel_info.problem}")
            else:
                unknown_modes = set(kernel.wild & self._modes_of(root, kernel))
                doubt = Doubt(kernel_info.name, kernel.doubt or "")
            # An access that the analysis could not trace may touch any byte of this argument.
            for mode in unknown_modes:
                part = AccessPart(
                    mode,
                    may=anywhere,
                    must=NOTHING,
                    happens=False,
                    doubt=doubt,
                    kernel=kernel_info.name,
                    is_recordable=kernel is not None and not kernel_info.uses_textures(),
                )
                yield self._doubt_if_near_next_allocation(part, root, whole)
            for use in uses:
                if use.root == root and (found := self._part(use, whole, exact)):
                    yield found.uncertain_if_signalling()

    def _part(self, use: Use, whole: Region, exact: bool) -> AccessPart | None:
        """Convert one result of the analysis to a part. Return None if it misses the allocation."""
        address, name = self._addresses[use.root], self.kernel_info.name
        # An unknown index is assumed to stay within `limit`. For an exact footprint, that is the
        # root's extent, if it has one. Bounds use the whole allocation, because the exact footprint
        # may still show that the kernel overruns the extent.
        limit = ByteSet.of_region((exact and self._extents.get(use.root)) or whole)
        may = limit if use.may is None else use.may.shifted(address)
        must = use.must.shifted(address)
        is_unbounded = use.doubt and (use.may is None or not whole.covers(may.span))
        if is_unbounded:  # the bounds may be as wide as the index's type, so clamp them
            clamp_to = limit.span if may.span.overlaps(limit.span) else whole
            may = ByteSet.of_region(may.span.within(clamp_to))
        if use.doubt and must and not may.span.covers(must.span):  # a certain overrun
            may = ByteSet.of_region(whole)
        if not may.span.overlaps(whole):
            return None
        doubt = Doubt(name, use.doubt) if use.doubt else None
        part = AccessPart(
            use.mode, may, must, use.happens, doubt, name, use.sync, is_recordable=True
        )
        return self._doubt_if_near_next_allocation(part, use.root, whole) if is_unbounded else part

    def _doubt_if_near_next_allocation(
        self, part: AccessPart, root: Root, whole: Region
    ) -> AccessPart:
        """Make a part uncertain if its pointer is nearer the next allocation than `whole.start`.

        Code that indexes from 1 passes `array - 1`. That address may lie in the allocation before
        `array`, although the kernel never touches that allocation.
        """
        address = self._addresses[root]
        # The allocation is not in doubt for a module variable, a typed buffer or a certain access.
        if isinstance(root, str) or self._extents.get(root) or part.must.span.overlaps(whole):
            return part
        # The next allocation would start at this one's end, rounded up to some power of two.
        starts = {whole.end + -whole.end % (1 << bits) for bits in range(MAX_ALIGNMENT_BITS + 1)}
        if not any(
            session.tracker.find(each) for each in starts if each - address < address - whole.start
        ):
            return part
        doubt = Doubt(self.kernel_info.name, _NEXT_ALLOCATION)
        return replace(part, must=NOTHING, happens=False, doubt=doubt, may_be_other_allocation=True)


class DeclaredInference(Inference):
    """An `Inference` for one declared argument.

    The declaration gives the mode and the outer region. The PTX gives the bytes within the region.
    """

    def __init__(
        self,
        kernel_info: KernelInfo,
        launch: Launch,
        addresses: Mapping[Root, int],
        region: Region,
        mode: Mode,
    ) -> None:
        super().__init__(kernel_info, launch, addresses, extents={})
        self._region, self._mode = region, mode

    def modes(self, whole: Region) -> set[Mode]:
        return {self._mode}

    def _parts(self, whole: Region, exact: bool) -> Iterator[AccessPart]:
        kernel = self.kernel_info.try_analyse()
        roles = kernel.roles if kernel else {}
        inferred_modes = {mode for root in self._addresses for mode in roles.get(root, ())}
        # Reads that the analysis could not trace do not change which bytes are written.
        harmless_modes = {Mode.READ} if self._mode in (Mode.WRITE, Mode.ATOMIC) else set()
        if not (kernel and inferred_modes) or kernel.wild - harmless_modes:
            # The PTX does not show the bytes, so the declaration covers the whole argument.
            yield AccessPart.exactly(self._mode, ByteSet.of_region(self._region))
            return
        for use in (kernel.footprint if exact else kernel.bounds)(self._launch, self._addresses):
            if (part := self._part(use, whole, exact)) is None:
                continue
            # For an argument declared as read and written, the PTX can tell which bytes are only
            # read. But if the PTX shows nothing except reads, the declared write still counts.
            is_read = self._mode is Mode.UPDATE and use.mode is Mode.READ
            mode = Mode.READ if is_read and len(inferred_modes) > 1 else self._mode
            # Drop the kernel's name, or the report would advise declaring a declared kernel.
            doubt = part.doubt and Doubt(None, part.doubt.reason)
            part = replace(part, mode=mode, doubt=doubt, is_recordable=False)
            if not part.may_be_other_allocation:
                part = self._made_certain(part, use.is_placed)
            yield part.uncertain_if_signalling()

    def _made_certain(self, part: AccessPart, is_placed: bool) -> AccessPart:
        """Treat every byte that a declared access may touch as certainly touched.

        `is_placed` means that the analysis knows every address, and is unsure only whether each
        access happens. If it is False, the uncertain part is kept too, in the result's `inferred`,
        for comparisons with other launches.
        """
        if is_placed:
            return replace(part, must=part.may, happens=True)
        may = part.may
        if not self._region.covers(may.span):
            may = ByteSet.of_region(may.span.within(self._region))
        part = replace(part, may=may, happens=True)
        return replace(part, must=may, inferred=part.uncertain_if_signalling())
