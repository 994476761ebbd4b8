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
    """What an access does to its bytes."""

    READ = 1
    WRITE = 2
    UPDATE = 3  # a read and a write
    ATOMIC = 4
    FREE = 5


class FreeCheck(IntEnum):
    """What is reported if memory is freed while an action that uses it is in flight."""

    NONE = 0  # nothing. For a call without `_async` in the default stream.
    STREAM = 1  # an explicit free is a hazard. For other asynchronous work, except copies.
    COPY = 2  # as `STREAM`, and a free by garbage collection is an advisory. For an async copy.


class MemorySpace(Enum):
    DEVICE = auto()
    PAGE_LOCKED = auto()
    MANAGED = auto()
    PAGEABLE = auto()


class ActionKind(Enum):
    """What caused an action, for the causes that a report words differently."""

    CALL = auto()  # any call that is not listed below
    KERNEL_LAUNCH = auto()
    FOREIGN_CALL = auto()  # a launch, a copy or a memset by another library, seen through CUPTI
    HOST_ACCESS = auto()  # a read, write or free that was checked before it happened
    ARGUMENT_BY_VALUE = auto()  # the host's read of an array that a launch takes by value
    GARBAGE_COLLECTION = auto()  # a free that the program did not ask for
    END_OF_BLOCK = auto()  # a free by a `with` block. Its site is the start of the block.
    PAGE_FAULT = auto()  # an access by the main thread that a page guard caught
    PAGE_FAULT_IN_THREAD = auto()  # an access by another thread that the page guards caught
    SYSTEM_CALL = auto()  # an access by a system call that the page guards caught
    CHANGED_CHECKSUM = auto()  # a host write that was found by comparing checksums


class Completion(Enum):
    """How far an action has got when its call returns."""

    QUEUED = 1  # the host has waited for nothing
    STAGED = 2  # the host has waited for all that the action follows, but not for the action
    FINISHED = 3  # the host has waited for the action too


def completion(source: MemorySpace | None, destination: MemorySpace, is_async: bool) -> Completion:
    """Return how far a transfer has got when its call returns. A memset has no source.

    This is the table of copies in docs/rules.md.
    """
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


def transfer_noun(source: MemorySpace | None, destination: MemorySpace) -> str:
    """Return what reports call a transfer."""
    if source is None:
        return "a memset"
    if (source is MemorySpace.DEVICE) == (destination is MemorySpace.DEVICE):
        return "a copy"
    return "an upload" if destination is MemorySpace.DEVICE else "a download"


def other_contexts(stream: StreamState, end: Allocation | None) -> tuple[ContextState, ...]:
    """Return `(context,)` if another context than the stream's owns this end of a copy, else `()`.

    A copy in the default stream is also ordered in the default stream of the context that owns its
    device memory. This was measured on a GPU.
    """
    if end is None or end.space is not MemorySpace.DEVICE:
        return ()
    return () if end.context is None or end.context is stream.context else (end.context,)


@mypyc_attr(acyclic=True)
class Action:
    """One call: a copy, memset or launch in `stream`, or with no stream, a host access or free."""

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
        self.noun = noun  # what a report calls the action. Code tests `kind`, never this text.
        self.kind = kind
        self.site = site
        self.stream = stream
        self.free_check = free_check
        self.is_unchecked = is_unchecked  # the user turned off reports of its hazards
        self.completion = completion
        # A copy in the default stream that accesses another context's memory is also an action in
        # that context's default stream.
        self.other_contexts: tuple[ContextState, ...] = ()
        self.graph: GraphAccesses | None = None  # set for a replay, which has no other accesses
        self.may_signal = False  # a kernel that may set a flag in memory, or wait for one
        self.thread = 0  # the ID of the thread that is making the call

        # The tracker fills in the rest.
        self.is_interrupted = False  # a signal handler or a finalizer has used CUDA during the call
        self.serial = 0  # increases with every action and wait that the tracker is told of
        # The action's own tick once it is queued. Until then, the latest tick of its stream.
        self.tick = 0
        self.ordered_after = EMPTY_CLOCK  # what it follows, besides its stream's earlier work
        self.sync_points = 0  # `stream.sync_points` when the action was queued

    def copy_in(self, stream: StreamState | None) -> Action:
        """Return a copy of this action in `stream`, of which the tracker has not been told."""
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

    def is_unsettled(self) -> bool:
        """Return whether the action is in flight, or some thread is not yet ordered after it."""
        return self.stream is not None and self.tick > self.stream.settled

    def follows(self, earlier: Action) -> bool:
        """Return whether this action is ordered after `earlier`, which must be unsettled."""
        stream = earlier.stream
        assert stream is not None
        if stream is self.stream:
            return self.tick >= earlier.tick
        return self.ordered_after.get(stream) >= earlier.tick

    def follows_all(self, clock: Clock) -> bool:
        """Return whether this action is ordered after all the work in `clock`.

        The action must be the newest in its stream, since it is taken to follow every tick of that
        stream. An action of the host follows only settled work and its thread's clock.
        """
        # A clock is a tree: a leaf has one stream and its tick, and a branch has two halves.
        stream, even, odd = clock.stream, clock.even, clock.odd
        if stream is not None:
            if stream is self.stream or clock.tick <= stream.settled:
                return True
            return clock.tick <= self.ordered_after.get(stream)
        if even is None or odd is None or clock.was_settled:
            return True
        if self.stream is None and self.ordered_after is EMPTY_CLOCK:
            return clock.is_settled()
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
        self.history = history  # shared by the successive owners of a block from a pool
        self.space = space
        self.created = created
        self.contents = contents  # such as "1000 x float32", or empty for plain bytes
        self.context = context
        self.is_foreign = False  # another library owns it, and may have divided it among arrays
        self.padding = 0  # how many bytes after `region` are known to belong to nothing else
        self.transfers = 0  # how often work has been queued on it, if it is host memory
        self.owner: Callable[[], object] | None = None  # a weak reference to what holds the memory
        self.stored_pointers: object = None  # the addresses that the memory holds; see `_submit`
        self.freed: Action | None = None  # the free, after which any access is a hazard
        self.released = False  # the driver has the memory back, and may reuse the address
        self.is_pooled = False  # after the free, a pool hands the same memory to another owner
        self.overwritten: Overwritten | None = None  # set for a view that `downloads` has made


class Overwritten:
    """The writes that had replaced a download's data when a wait returned its buffer."""

    def __init__(self, original: Allocation, download: Action, writes: list[Access]) -> None:
        self.original = original  # the buffer's own allocation, which is the one that gets freed
        self.download = download
        self.writes = writes


@mypyc_attr(acyclic=True)
class Access:
    """One action's use of one region of one allocation."""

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
        # Set if the access may touch only part of its region, or none, as a kernel's may. The
        # tracker only compares footprints for equality, and leaves their meaning to its callers.
        self.footprint = footprint
        self.captured = captured  # in a graph, the captured call that makes this access
        self.can_be_narrowed = False  # more analysis of the footprint may give a smaller region
        self.is_logged = False  # added to a history, and not since replaced by narrower accesses

    @property
    def origin(self) -> Action:
        """The call that asked for this access: in a replay of a graph, the captured call."""
        return self.action if self.captured is None else self.captured

    def with_region(self, region: Region, mode: Mode, footprint: Hashable | None = None) -> Access:
        """Return another access by the same call to the same allocation."""
        return Access(self.action, self.allocation, region, mode, footprint, self.captured)

    def replayed_by(self, action: Action) -> Access:
        """Return this captured access as it is made by `action`, a replay of its graph."""
        return Access(action, self.allocation, self.region, self.mode, self.footprint, self.origin)

    def is_in_flight(self) -> bool:
        return self.is_logged and self.action.is_in_flight()

    def is_unsettled(self) -> bool:
        return self.is_logged and self.action.is_unsettled()
