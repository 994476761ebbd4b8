"""Footprints of accesses that a kernel may make to a region, but that no analysis can confirm."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Final

from .._bytesets.byte_sets import NOTHING, ByteSet
from .._tracking import Doubt, DoubtKind, Mode, Region
from .modules import KernelInfo
from .parts import AccessPart


@dataclass(frozen=True)
class PossibleFootprint:
    """The footprint of a kernel that is given an address, or a texture, and may use what is there.

    Attributes:
        kernel: The kernel that is given the texture, or None for another library's kernel.
    """

    kernel: KernelInfo | None

    def parts(self, region: Region, mode: Mode) -> list[AccessPart]:
        doubt = Doubt(None, "", DoubtKind.FOREIGN_KERNEL)
        if kernel := self.kernel:
            # A texture's handle is a small integer, which any other argument may equal by chance.
            if not (kernel.uses_textures() or kernel.module.problem):
                return []
            doubt = Doubt(None, "it is given a texture or a surface over this memory")
        return [_possibly(region, mode, doubt)]


@dataclass(frozen=True)
class ThroughStoredPointer(PossibleFootprint):
    """The footprint of a kernel that loads pointers from memory that holds the region's address."""

    why_unrecorded: str | None  # as in `Footprint`

    def parts(self, region: Region, mode: Mode) -> list[AccessPart]:
        assert self.kernel is not None
        reason = f"{self.kernel.noun} loads pointers from memory that holds this buffer's address"
        return [replace(_possibly(region, mode, Doubt(None, reason)), is_recordable=True)]


def _possibly(region: Region, mode: Mode, doubt: Doubt) -> AccessPart:
    may = ByteSet.of_region(region)
    return AccessPart(mode, may, NOTHING, False, doubt, may_be_other_allocation=True)


FOREIGN_KERNEL: Final = PossibleFootprint(None)
