"""What the program does, in the tracker's terms: an *action* makes *accesses* to *allocations*."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import TYPE_CHECKING

from .clocks import Clock, Context, Site, Timeline
from .history import History
from .regions import Region

if TYPE_CHECKING:
    from .batches import Batch


class Mode(IntEnum):
    READ = 1
    WRITE = 2
    UPDATE = 3  # a read and a write
    ATOMIC = 4
    FREE = 5


ANY_MODE = frozenset(Mode)


class Hold(IntEnum):
    """How firmly an action in flight objects to a free of its memory."""

    NONE = 0  # a plain call in the default stream
    STREAM = 1  # other asynchronous work: an explicit free is a hazard
    COPY = 2  # an async copy: collecting the memory earns an advisory as well


class Place(Enum):
    DEVICE = "device memory"
    PAGE_LOCKED = "page-locked"
    MANAGED = "managed memory"
    PAGEABLE = "pageable"


@dataclass(eq=False, slots=True)
class Action:
    """One call: a copy, memset or launch in `timeline`, or with none, something the host does."""

    noun: str
    site: Site | None
    timeline: Timeline | None = None
    hold: Hold = Hold.NONE
    exempt: bool = False  # the user asked not to hear of its hazards
    joins: tuple[Context, ...] = ()  # other contexts in whose default streams it also acts
    batch: Batch | None = None  # for a graph's replay, which has no other accesses
    thread: int | None = None  # the thread that is making the call
    blocks: bool = False  # the work is finished when the call returns
    # The tracker fills in the rest.
    is_interrupted: bool = False  # a signal handler or a finalizer has used CUDA during the call
    serial: int = 0
    tick: int = 0
    behind: Clock = field(default_factory=dict, repr=False)

    def is_in_flight(self) -> bool:
        return self.timeline is not None and self.tick > self.timeline.waited

    def follows(self, earlier: Action) -> bool:
        """Is this ordered after `earlier`, which is in flight?"""
        timeline = earlier.timeline
        assert timeline is not None
        if timeline is self.timeline:
            return self.tick >= earlier.tick
        return self.behind.get(timeline, 0) >= earlier.tick


@dataclass(eq=False, slots=True)
class Allocation:
    """A block of memory, from its allocation until its address is used again."""

    region: Region
    place: Place = Place.DEVICE
    created: Site | None = None
    contents: str = ""  # as in "1000 x float32"
    context: Context | None = None
    slack: int = 0  # bytes after it that nobody else has
    owner: Callable[[], object] | None = None  # a weak reference to what holds the memory
    history: History = field(default_factory=History, repr=False)
    freed: Action | None = None  # from then on, any access is a hazard
    released: bool = False  # the driver has it back, and may give its address to anyone


@dataclass(eq=False, slots=True)
class Access:
    action: Action
    allocation: Allocation
    region: Region
    mode: Mode
    captured: Action | None = None  # in a graph, the call that put it there
    # With a footprint it is uncertain: it may touch any part of its region, or none. It replaces
    # nothing, so those that it repeats in all but their footprints trail behind it, oldest first.
    footprint: Hashable | None = None
    trail: OrderedDict[Hashable, Access] | None = field(default=None, repr=False)

    def with_trail(self) -> Iterator[Access]:
        """Newest first."""
        yield self
        yield from reversed(self.trail.values()) if self.trail else ()

    def not_followed_by(self, action: Action) -> Iterator[Access]:
        """This access and its trail, as far as they are in flight and not ordered before it."""
        for each in self.with_trail():
            if action.follows(each.action) or not each.action.is_in_flight():
                return
            yield each

    @property
    def origin(self) -> Action:
        """The call that asked for this access."""
        return self.captured or self.action
