"""`IndirectLaunch`, which lets a launch, or each replay of it, work out its accesses late."""

from __future__ import annotations

from collections.abc import Sequence

from .._kernels.footprints import Footprint
from .._tracking import Access, Action
from .stored_pointers import accesses_through_tables


class IndirectLaunch:
    """A launch that has accesses that depend on what memory holds."""

    def __init__(self, footprint: Footprint) -> None:
        self.footprint = footprint

    def certain_accesses(self, analysed: Sequence[Access]) -> Sequence[Access]:
        """Return accesses that have every definite hazard that the `analysed` ones have."""
        return analysed

    def accesses(self, action: Action, analysed: Sequence[Access]) -> list[Access]:
        """Return all the accesses of the launch, given those that the analysis has found."""
        return [*analysed, *accesses_through_tables(self.footprint, action)]
