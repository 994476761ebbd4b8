"""What the program does, in the tracker's terms: an *action* makes *accesses* to *allocations*."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING

from .call_sites import CallSite
from .clocks import EMPTY_CLOCK, Clock, ContextState, StreamState
from .mypyc_hints import mypyc_attr
from .regions import Region

if TYPE_CHECKING:
    from .graphs import GraphAccesses
    from .history import History


class Mode(IntEnum):
    READ = 1
    WRITE = 2
    UPDATE = 3  # a read and a write
    ATOMIC = 4
    FREE = 5


class FreeCheck(IntEnum):
    """How firmly an action in flight objects to a free of its memory."""

    NONE = 0  # a plain call in the default stream
    STREAM = 1  # other asynchronous work: an explicit free is a hazard
    COPY = 2  # an async copy: collecting the memory earns an advisory as well


class MemorySpace(Enum):
    DEVICE = auto()
    PAGE_LOCKED = auto()
    MANAGED = auto()
    PAGEABLE = auto()


class ActionKind(Enum):
    """What caused an action, for the causes that a report words differently."""

    CALL = auto()  # any call that is not listed below
    KERNEL_LAUNCH = auto()
    HOST_ACCESS = auto()  # a read, write or free that was checked before it happened
    GARBAGE_COLLECTION = auto()  # a free that the program did not ask for
    END_OF_BLOCK = auto()  # a free by a `with` block. Its site is the start of the block.
    PAGE_FAULT = auto()  # an access by the main thread that debug mode's page guards caught
    PAGE_FAULT_IN_THREAD = auto()  # the same, by another thread
    SYSTEM_CALL = auto()  # the same, made by a system call
    CHANGED_CHECKSUM = auto()  # a host write that debug mode found by comparing checksums


class Completion(Enum):
    """How far an action has got when its call returns."""

    QUEUED = 1
    STAGED = 2  # all that it follows is finished, but it may not be
    FINISHED = 3


def completion(source: MemorySpace | None, destination: MemorySpace, is_async: bool) -> Completion:
    """How far a transfer has got when its call returns. A memset has no source."""
    is_from_the_host = source is MemorySpace.PAGE_LOCKED or source is MemorySpace.PAGEABLE
    if destination is MemorySpace.PAGEABLE or (
        is_from_the_host and destination is MemorySpace.PAGE_LOCKED
    ):
        return Completion.FINISHED
    is_to_the_device = destination is MemorySpace.DEVICE
    if is_async or (is_to_the_device and (source is None or source is MemorySpace.DEVICE)):
        return Completion.QUEUED
    if is_to_the_device and source is MemorySpace.PAGEABLE:
        return Completion.STAGED
    return Completion.FINISHED


@mypyc_attr(acyclic=True)
class Action:
    """One call: a copy, memset or launch in `timeline`, or with none, something the host does."""

    def __init__(
        self,
        noun: str,
        site: CallSite | None,
        stream: StreamState | None = None,
        free_check: FreeCheck = FreeCheck.NONE,
        is_unchecked: bool = False,
        completion: Completion = Completion.QUEUED,
        kind: ActionKind = ActionKind.CALL,
    ) -> None:
        self.noun = noun  # what a report calls it. Code tests `kind`, and never this text.
        self.kind = kind
        self.site = site
        self.stream = stream
        self.free_check = free_check
        self.is_unchecked = is_unchecked  # the user asked not to hear of its hazards
        self.completion = completion
        self.other_contexts: tuple[
            ContextState, ...
        ] = ()  # other contexts in whose default streams it also acts
        self.graph: GraphAccesses | None = None  # for a graph's replay, which has no other accesses
        self.may_signal = False  # a kernel that may set a flag, or wait for one
        self.thread = 0  # that is making the call
        # The tracker fills in the rest.
        self.is_interrupted = False  # a signal handler or a finalizer has used CUDA during the call
        self.serial = 0
        self.tick = 0
        self.ordered_after = EMPTY_CLOCK
        self.sync_points = 0  # as its stream had it when the action was queued

    def copy_in(self, stream: StreamState | None) -> Action:
        """The same call, of which the tracker has not been told."""
        other = Action(
            self.noun, self.site, stream, self.free_check, self.is_unchecked, kind=self.kind
        )
        other.other_contexts, other.graph, other.may_signal = (
            self.other_contexts,
            self.graph,
            self.may_signal,
        )
        return other

    def is_in_flight(self) -> bool:
        return self.stream is not None and self.tick > self.stream.waited

    def follows(self, earlier: Action) -> bool:
        """Is this ordered after `earlier`, which is in flight?"""
        stream = earlier.stream
        assert stream is not None
        if stream is self.stream:
            return self.tick >= earlier.tick
        return self.ordered_after.get(stream) >= earlier.tick

    def follows_all(self, clock: Clock) -> bool:
        """Is this, as its stream's latest action, ordered after all that the clock stands for?"""
        stream, even, odd = clock.stream, clock.even, clock.odd
        if stream is not None:
            if stream is self.stream or clock.tick <= stream.waited:
                return True
            return clock.tick <= self.ordered_after.get(stream)
        if even is None or odd is None or clock.was_waited:
            return True
        if self.stream is None:
            return clock.is_waited()
        return self.follows_all(even) and self.follows_all(odd)


class Allocation:
    """A block of memory, from its allocation until its address is used again."""

    def __init__(
        self,
        region: Region,
        history: History,
        space: MemorySpace = MemorySpace.DEVICE,
        created: CallSite | None = None,
        contents: str = "",
        context: ContextState | None = None,
    ) -> None:
        self.region = region
        self.history = history  # which it shares with other owners of the same memory
        self.space = space
        self.created = created
        self.contents = contents  # as in "1000 x float32", or nothing for plain bytes
        self.context = context
        self.padding = 0  # bytes after it that nobody else has
        self.owner: Callable[[], object] | None = None  # a weak reference to what holds the memory
        self.freed: Action | None = None  # from then on, any access is a hazard
        self.released = False  # the driver has it back, and may give its address to anyone


@mypyc_attr(acyclic=True)
class Access:
    def __init__(
        self,
        action: Action,
        allocation: Allocation,
        region: Region,
        mode: Mode,
        footprint: Hashable | None = None,
        captured: Action | None = None,
    ) -> None:
        self.action = action
        self.allocation = allocation
        self.region = region
        self.mode = mode
        # With a footprint it is uncertain: it may touch any part of its region, or none.
        self.footprint = footprint
        self.captured = captured  # in a graph, the call that put it there
        self.can_be_narrowed = False  # its footprint could give a smaller region, at some cost
        self.is_logged = False  # in its allocation's history, and not since narrowed

    @property
    def origin(self) -> Action:
        """The call that asked for this access."""
        return self.action if self.captured is None else self.captured

    def over(self, region: Region, mode: Mode, footprint: Hashable | None = None) -> Access:
        """Another access of the same call to the same allocation."""
        return Access(self.action, self.allocation, region, mode, footprint, self.captured)

    def replayed_by(self, action: Action) -> Access:
        """This captured access, as made by a replay of its graph."""
        return Access(action, self.allocation, self.region, self.mode, self.footprint, self.origin)

    def is_in_flight(self) -> bool:
        return self.is_logged and self.action.is_in_flight()
