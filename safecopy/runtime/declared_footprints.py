"""The footprint of a declared argument. The declaration gives its mode, and the PTX its bytes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from ..ptx.analysis import ByteSet
from ..tracking import Doubt, Mode, Region
from .footprints import Footprint, within
from .parts import Part


class DeclaredFootprint(Footprint):
    def __init__(self, launch: Footprint, region: Region, mode: Mode) -> None:
        """`region` is the argument's buffer or slice, or the rest of its allocation."""
        self.profile, self._launch = launch.profile, launch._launch
        self._region, self._mode = region, mode
        roots = (root for root, extent in launch._extents.items() if extent is None)
        self._addresses = {
            root: region.start for root in roots if self._launch.address(root) == region.start
        }
        self._extents, self._bounds, self._hulls = {}, {}, {}

    def modes(self, whole: Region) -> set[Mode]:
        return {self._mode}

    def _parts(self, whole: Region, exact: bool) -> Iterator[Part]:
        kernel = self.profile.kernel_if_known()
        roles = kernel.roles if kernel else {}
        inferred_modes = {mode for root in self._addresses for mode in roles.get(root, ())}
        undeclared = {Mode.READ} if self._mode in (Mode.WRITE, Mode.ATOMIC) else set()
        if not (kernel and inferred_modes) or kernel.wild - undeclared:
            yield Part.exactly(self._mode, ByteSet.of_region(self._region))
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

    def _certain(self, part: Part, is_placed: bool) -> Part:
        if is_placed:
            return replace(part, must=part.may, happens=True)
        may = part.may
        if not self._region.covers(may.span):
            may = ByteSet.of_region(within(may.span, self._region))
        part = replace(part, may=may, happens=True)
        return replace(part, must=may, inferred=part.unless_signalling())


# The same launch gives the same object, so that the tracker takes it for a repeat.
declared_footprint = lru_cache(maxsize=16_384)(DeclaredFootprint)
