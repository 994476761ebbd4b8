"""Allocations, streams, events and graphs, whichever Python objects refer to them."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..._tracking import MemorySpace, Mode
from .conditions import Condition


@dataclass(eq=False)
class Memory:
    """One allocation."""

    place: MemorySpace
    is_pooled: bool = False
    is_registered: bool = False  # an ordinary array, which outlives its free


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
    uses: dict[tuple[Memory, Mode | None, frozenset[str]], Condition] = field(default_factory=dict)
