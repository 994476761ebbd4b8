"""Vector clocks, which say what is ordered after what, and the state of streams and events.

Everything that is queued in a stream gets that stream's next *tick*: 1, 2, 3 and so on. That
includes a wait for an event, and most event records. A *clock* maps streams to ticks, and stands
for all the work in each of those streams up to that tick. X *follows* Y means that X is ordered
after Y.

Each stream has a clock, `ordered_after`, of the work that its latest action follows. A *sync point*
is a stream's tick and clock, saved so that something can wait for them later. For example:

    copy in A               the copy has tick 1 in A
    record event E in A     E's sync point has tick 2 in A
    B waits for E           B.ordered_after is now {A: 2}
    kernel in B             follows the copy, because {A: 2} includes tick 1 in A
    synchronize B           sets B.waited = 2 and A.waited = 2, so nothing is in flight

Order is transitive: a stream that waits for a sync point takes over its whole clock as well as its
tick. So one lookup in one clock tells whether an action follows another.

Each stream has `waited`, the last tick that some host thread has waited for, and `settled`, the
last tick that every thread is ordered after. Settled work precedes everything that is queued later,
so any clock may leave it out. The two ticks are equal, unless `threads` gives threads clocks.
"""

from __future__ import annotations

from itertools import count
from typing import Final

from .call_sites import CallSite
from .mypyc_hints import mypyc_attr

_keys: Final = count()


@mypyc_attr(acyclic=True)
class Clock:
    """An immutable map from streams to ticks, stored as a binary trie on the bits of `stream.key`.

    A node is one of three things:

    - a leaf, which has one `stream` and its `tick`;
    - a branch, whose `even` and `odd` halves hold the streams whose next key bit is 0 and 1;
    - `EMPTY_CLOCK`, which has neither.

    `join` reuses every node that it can. So a stream that follows thousands of others costs a few
    new nodes, and not a copy of all their ticks.
    """

    def __init__(
        self, stream: StreamState | None, tick: int, even: Clock | None, odd: Clock | None
    ) -> None:
        self.stream = stream
        self.tick = tick
        self.even = even
        self.odd = odd
        # In a branch, these cache a true result of `is_waited` and of `is_settled`.
        self.was_waited = self.was_settled = False

    def get(self, stream: StreamState) -> int:
        """Return the stream's tick, or 0 if the clock does not have the stream."""
        clock, bits = self, stream.key
        while (half := clock.odd if bits & 1 else clock.even) is not None:
            clock, bits = half, bits >> 1
        return clock.tick if clock.stream is stream else 0

    def is_waited(self) -> bool:
        """Return whether the host has waited for every tick in the clock."""
        if self.stream is not None:
            return self.tick <= self.stream.waited
        even, odd = self.even, self.odd
        if self.was_waited or even is None or odd is None:
            return True
        if even.is_waited() and odd.is_waited():
            self.was_waited = True
        return self.was_waited

    def is_settled(self) -> bool:
        """Return whether every thread is ordered after every tick in the clock."""
        if self.stream is not None:
            return self.tick <= self.stream.settled
        even, odd = self.even, self.odd
        if self.was_settled or even is None or odd is None:
            return True
        if even.is_settled() and odd.is_settled():
            self.was_settled = True
        return self.was_settled

    def first_unwaited(self) -> Clock:
        """Return one leaf that the host has not waited for, or `EMPTY_CLOCK` if there is none."""
        if self.is_waited():
            return EMPTY_CLOCK
        if self.even is None or self.odd is None:
            return self
        return (self.odd if self.even.is_waited() else self.even).first_unwaited()

    def as_dict(self, with_waited: bool = False) -> dict[StreamState, int]:
        """Return the ticks that the host has not waited for, or with `with_waited`, all of them."""
        ticks: dict[StreamState, int] = {}
        self._add_to(ticks, with_waited)
        return ticks

    def _add_to(self, ticks: dict[StreamState, int], with_waited: bool) -> None:
        if with_waited or not self.is_waited():
            if self.stream is not None:
                ticks[self.stream] = self.tick
            elif self.even is not None and self.odd is not None:
                self.even._add_to(ticks, with_waited)
                self.odd._add_to(ticks, with_waited)

    def settle(self) -> None:
        """Order every thread after the work in the clock, which some thread has waited for."""
        if self.stream is not None:
            self.stream.settle(self.tick)
        elif self.even is not None and self.odd is not None and not self.was_settled:
            self.even.settle()
            self.odd.settle()
            self.was_settled = True

    def half(self, depth: int, bit: int) -> Clock:
        """Return the part of this node whose keys have `bit` at `depth`, the node's own depth."""
        if self.stream is not None:
            return self if self.stream.key >> depth & 1 == bit else EMPTY_CLOCK
        half = self.odd if bit else self.even
        return EMPTY_CLOCK if half is None else half


EMPTY_CLOCK: Final = Clock(None, 0, None, None)


def join(one: Clock, other: Clock, depth: int = 0) -> Clock:
    """Return a clock that has, for each stream, the later of its ticks in the two clocks.

    The result may leave out ticks that are settled. `depth` is for the recursion.
    """
    if _is_known_settled(one):
        return EMPTY_CLOCK if _is_known_settled(other) else other
    if one is other or _is_known_settled(other):
        return one
    if one.stream is not None and one.stream is other.stream:
        return one if one.tick >= other.tick else other
    even = join(one.half(depth, 0), other.half(depth, 0), depth + 1)
    odd = join(one.half(depth, 1), other.half(depth, 1), depth + 1)
    if even is one.even and odd is one.odd:
        return one
    if even is other.even and odd is other.odd:
        return other
    return Clock(None, 0, even, odd)


def _is_known_settled(clock: Clock) -> bool:
    """Like `Clock.is_settled`, but for a branch, use only the cached answer and do not descend."""
    if clock.stream is not None:
        return clock.tick <= clock.stream.settled
    return clock is EMPTY_CLOCK or clock.was_settled


@mypyc_attr(weakrefs=True, allow_interpreted_subclasses=True)
class ContextState:
    """One CUDA context: its default stream, and which of its streams have work in flight.

    The *default stream's rule* is that CUDA orders an action in the default stream after the
    earlier work of all blocking streams, and before their later work.
    """

    def __init__(self, identity: int | None = None) -> None:
        self.identity = identity  # the back end's ID for the context
        self.action_count = 0  # the ticks of all its streams together
        self.unsettled: set[StreamState] = set()  # the streams that have work which is not settled
        # The blocking streams with unsettled work that was queued after the default stream's last
        # action. The default stream's next action follows these.
        self.ahead_of_default: set[StreamState] = set()
        self.default = StreamState(self)


@mypyc_attr(weakrefs=True)
class StreamState:
    """One CUDA stream. This outlives the real stream for as long as its work is in flight."""

    def __init__(
        self,
        context: ContextState,
        blocking: bool = True,
        number: int = 0,
        created: CallSite | None = None,
        handle: int = 0,
    ) -> None:
        self.context = context
        self.blocking = blocking  # made without `NON_BLOCKING`, so the default stream orders it
        self.number = number  # what reports call the stream, if it has no name
        self.name: str | None = None  # given by the program
        self.created = created
        self.handle = handle
        self.key: int = next(_keys)  # unique, and gives the stream's place in a `Clock`
        self.is_foreign = False  # only another library has its handle, and only CUPTI has shown it
        # Other code has the stream's handle, and so may wait for it.
        self.is_handle_exposed = False
        # Other code may be capturing the stream. Work would then go into that code's graph.
        self.may_be_captured = False
        self.ticks = 0  # the tick of the latest action
        self.waited = 0  # the last tick that some host thread has waited for
        self.settled = 0  # the last tick that every thread is ordered after
        self.last_action_number = 0  # `context.action_count` at this stream's latest action
        self.ordered_after = EMPTY_CLOCK  # what the latest action follows
        # The default stream's tick when this stream was last ordered after it.
        self.followed_default_tick = 0
        # How many times a tick has been saved for something to wait for. If this count is the same
        # for two actions, every wait covers both or neither, so their accesses can be merged.
        self.sync_points = 0
        self._cached_clock = EMPTY_CLOCK  # the result of `clock()` at `_cached_tick`
        self._cached_tick = 0

    @property
    def is_default(self) -> bool:
        return self is self.context.default

    def add_sync_point(self) -> int:
        """Note that something may wait for the current tick, and return that tick."""
        self.sync_points += 1
        return self.ticks

    def clock(self) -> Clock:
        """Return a clock of all the work queued in this stream, and all that the work follows."""
        if self._cached_tick != self.ticks:
            self._cached_clock = join(
                self.ordered_after, Clock(self, self.add_sync_point(), None, None)
            )
            self._cached_tick = self.ticks
        return self._cached_clock

    def needs_default_stream_order(self) -> bool:
        """Return whether the default stream's rule adds to what the next action here follows."""
        default = self.context.default
        if self is default:
            return len(self.context.ahead_of_default) > 0
        # The default stream's latest action is not settled, and this stream does not follow it yet.
        return self.blocking and self.followed_default_tick < default.ticks > default.settled

    def next_ordered_after(self) -> Clock:
        """Return what an action queued now would follow, besides this stream's earlier work."""
        if not self.needs_default_stream_order():
            return self.ordered_after
        context = self.context
        if self is context.default:
            return join_streams(context.ahead_of_default, self.ordered_after)
        if self in context.ahead_of_default:
            return join(self.ordered_after, context.default.clock())
        # The default stream already follows all of this stream's work, so no join is needed.
        return context.default.clock()

    def enqueue(self, after: Clock = EMPTY_CLOCK, is_wait: bool = False) -> None:
        """Add a tick, for an action that obeys the default stream's rule and follows `after`.

        `is_wait` means that the action is a wait for an event. Such a wait does not order a
        blocking stream after the default stream.
        """
        context = self.context
        default = context.default
        if self is default or not is_wait:
            ordered_after = self.next_ordered_after()
            self.ordered_after, self.followed_default_tick = ordered_after, default.ticks
        if after is not EMPTY_CLOCK:
            self.ordered_after = join(self.ordered_after, after)
        self.ticks += 1
        self.last_action_number = context.action_count = context.action_count + 1
        context.unsettled.add(self)
        if self is default:
            context.ahead_of_default.clear()
        elif self.blocking:
            context.ahead_of_default.add(self)

    def settle(self, tick: int) -> None:
        """Note that every thread is ordered after this stream up to `tick`."""
        if tick > self.settled:
            self.settled = tick
        if self.settled == self.ticks:
            self.ordered_after = self._cached_clock = EMPTY_CLOCK
            self.context.unsettled.discard(self)
            self.context.ahead_of_default.discard(self)


def join_streams(streams: set[StreamState], joined: Clock = EMPTY_CLOCK) -> Clock:
    """Return `joined`, joined with all the work queued in `streams` and all that it follows.

    Each stream's clock may be large, so this avoids joining most of them. The stream with the most
    recent action comes first, because it may already follow most of the others, which are then
    skipped. And a clock that many streams share, such as the default stream's, is joined only once.
    """
    ticks = EMPTY_CLOCK
    seen: set[Clock] = set()
    listed = list(streams)
    if len(listed) > 2:
        listed.sort(key=lambda each: -each.last_action_number)
    for stream in listed:
        if joined.get(stream) < stream.ticks:
            ticks = join(ticks, Clock(stream, stream.add_sync_point(), None, None))
            if stream.ordered_after not in seen:
                seen.add(stream.ordered_after)
                joined = join(joined, stream.ordered_after)
    return join(joined, ticks)


@mypyc_attr(acyclic=True)
class SyncPoint:
    """The work that a wait covers: `stream` up to `tick`, and everything in `ordered_after`.

    A sync point is made when an event is recorded, and just before the host waits for a stream or a
    context. Work that is queued later is not part of it. `stream` is None for a whole context, and
    for an event that was never recorded.
    """

    for_advice: object = None  # what the advisor knows of an event's record

    def __init__(
        self,
        stream: StreamState | None = None,
        site: CallSite | None = None,
        tick: int = 0,
        ordered_after: Clock = EMPTY_CLOCK,
    ) -> None:
        self.stream = stream
        self.site = site
        self.tick = tick
        self.ordered_after = ordered_after
        self.sync_points = 0  # for a record, `stream.sync_points` just after this one was added

    def clock(self) -> Clock:
        """Return the covered work as one clock, for a wait."""
        if self.stream is None:
            return self.ordered_after
        self.stream.add_sync_point()  # changes the count, so that `withdraw` does nothing
        return join(self.ordered_after, Clock(self.stream, self.tick, None, None))

    def withdraw(self) -> None:
        """Note that nothing will ever wait for this sync point.

        If its stream has had no tick and no other sync point since, the stream stops counting this
        one. The accesses before and after it can then be merged.
        """
        stream = self.stream
        if (
            stream is not None
            and stream.sync_points == self.sync_points
            and stream.ticks == self.tick
        ):
            stream.sync_points -= 1

    def as_dict(self) -> dict[StreamState, int]:
        """Return the covered ticks for a report, including those that the host has waited for."""
        ticks = self.ordered_after.as_dict(with_waited=True)
        if self.stream is not None:
            ticks[self.stream] = self.tick
        return ticks


_NEVER_RECORDED: Final = SyncPoint()


@mypyc_attr(acyclic=True)
class EventState:
    """One CUDA event.

    Each record replaces `latest`. A wait uses the sync point that was `latest` when the wait was
    called.
    """

    def __init__(
        self,
        timed: bool = True,
        created: CallSite | None = None,
        latest: SyncPoint = _NEVER_RECORDED,
    ) -> None:
        self.timed = timed  # false if it was made with `DISABLE_TIMING`
        self.created = created
        self.latest = latest
