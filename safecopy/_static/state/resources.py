"""Allocations, streams, events and graphs, whichever Python objects refer to them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from ..._tracking import MemorySpace, Mode
from .conditions import Condition

BEGINNING = ()  # the start of an extent that has an allocation's first byte
NOWHERE = "nowhere"  # the start of an empty slice


@dataclass(eq=False)
class Memory:
    """One allocation."""

    place: MemorySpace
    is_pooled: bool = False
    is_registered: bool = False  # an ordinary array, which outlives its free
    has_offsets: bool = False  # the program adds to its address, so a copy to it may be of a part


@dataclass(frozen=True)
class Extent:
    """Which bytes of an allocation are accessed, as far as the source code shows."""

    start: Hashable  # equal for extents that begin at the same byte; None if that is unknown
    is_whole: bool = False
    # A copy to a bare pointer counts as whole, but may end before an offset from that pointer.
    is_inside: bool = True

    def must_overlap(self, other: Extent, memory: Memory) -> bool:
        if self.start is not None and self.start == other.start:
            return True
        is_within = (self.is_whole and other.is_inside) or (other.is_whole and self.is_inside)
        return is_within and not memory.has_offsets


WHOLE = Extent(BEGINNING, is_whole=True)


@dataclass(eq=False)
class Waitable:
    """A stream, or an event: something that work is ordered before, and that can be waited for."""

    is_stream: bool
    is_blocking: bool = False
    is_timed: bool = True


@dataclass(eq=False)
class Graph(Waitable):
    """Captured work. As an event, it stands for its latest replay."""

    members: set[Waitable] = field(default_factory=set)  # the streams and events of its capture
    # Each access, with the kinds of hazard that a comment accepts for it.
    uses: dict[tuple[Memory, Mode | None, Extent, frozenset[str]], Condition] = field(
        default_factory=dict
    )
