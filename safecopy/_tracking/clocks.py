"""Happens-before, by vector clocks.

A stream's actions are numbered by *ticks*. A clock maps streams to the last tick of each that
something follows.

The host's clock is spread over the streams, as `waited`. What the host has waited for precedes
everything that is queued later, so no other clock needs to mention it.
"""

from __future__ import annotations

from itertools import count
from typing import Final

from .call_sites import CallSite
from .mypyc_hints import mypyc_attr

_keys: Final = count()


@mypyc_attr(acyclic=True)
class Clock:
    """One stream's tick, or a pair of clocks: a binary trie on the bits of the streams' keys.

    A clock never changes, and `join` shares all that it can. So a stream that follows thousands of
    others costs a few nodes, and not a copy of their ticks.
    """

    def __init__(
        self, stream: StreamState | None, tick: int, even: Clock | None, odd: Clock | None
    ) -> None:
        self.stream = stream
        self.tick = tick
        self.even = even
        self.odd = odd
        self.was_waited = False  # for a pair, once `is_waited` has found it so

    def get(self, stream: StreamState) -> int:
        clock, bits = self, stream.key
        while (half := clock.odd if bits & 1 else clock.even) is not None:
            clock, bits = half, bits >> 1
        return clock.tick if clock.stream is stream else 0

    def is_waited(self) -> bool:
        """Has the host waited for all of it?"""
        if self.stream is not None:
            return self.tick <= self.stream.waited
        even, odd = self.even, self.odd
        if self.was_waited or even is None or odd is None:
            return True
        if even.is_waited() and odd.is_waited():
            self.was_waited = True
        return self.was_waited

    def first_unwaited(self) -> Clock:
        """One tick that the host has not waited for, or else `NOTHING`."""
        if self.is_waited():
            return EMPTY_CLOCK
        if self.even is None or self.odd is None:
            return self
        return (self.odd if self.even.is_waited() else self.even).first_unwaited()

    def as_dict(self, with_waited: bool = False) -> dict[StreamState, int]:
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

    def half(self, depth: int, bit: int) -> Clock:
        """The streams whose keys have this bit at this depth."""
        if self.stream is not None:
            return self if self.stream.key >> depth & 1 == bit else EMPTY_CLOCK
        half = self.odd if bit else self.even
        return EMPTY_CLOCK if half is None else half


EMPTY_CLOCK: Final = Clock(None, 0, None, None)


def join(one: Clock, other: Clock, depth: int = 0) -> Clock:
    """The latest tick of each stream. It drops the waited ticks that it comes across."""
    if _is_known_waited(one):
        return EMPTY_CLOCK if _is_known_waited(other) else other
    if one is other or _is_known_waited(other):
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


def _is_known_waited(clock: Clock) -> bool:
    if clock.stream is not None:
        return clock.tick <= clock.stream.waited
    return clock is EMPTY_CLOCK or clock.was_waited


@mypyc_attr(weakrefs=True, allow_interpreted_subclasses=True)
class ContextState:
    """A set of streams, with the default stream that orders the blocking ones."""

    def __init__(self, identity: int | None = None) -> None:
        self.identity = identity
        self.action_count = 0
        self.unwaited: set[StreamState] = set()
        # The blocking streams that have moved on since the default stream's last action.
        self.ahead_of_default: set[StreamState] = set()
        self.default = StreamState(self)


@mypyc_attr(weakrefs=True)
class StreamState:
    """One stream. It outlives the real stream for as long as any of its work is in flight."""

    def __init__(
        self,
        context: ContextState,
        blocking: bool = True,
        number: int = 0,
        created: CallSite | None = None,
        handle: int = 0,
    ) -> None:
        self.context = context
        self.blocking = blocking
        self.number = number
        self.created = created
        self.handle = handle
        self.key: int = next(_keys)
        self.is_handle_exposed = False  # other code has its handle, and may wait for it unseen
        self.may_be_captured = False  # by other code, whose graph would then get the stream's work
        self.ticks = 0
        self.waited = 0
        self.last_action_number = 0  # its context's count of actions, at its own last one
        self.ordered_after = EMPTY_CLOCK
        self.followed_default_tick = (
            0  # the default stream's tick when this stream last followed it
        )
        # How often a tick has been handed out to be waited for. No wait can tell apart two actions
        # that were queued with no mark between them.
        self.sync_points = 0
        self._cached_clock = EMPTY_CLOCK
        self._cached_tick = 0  # the tick that it is up to

    @property
    def is_default(self) -> bool:
        return self is self.context.default

    def add_sync_point(self) -> int:
        self.sync_points += 1
        return self.ticks

    def clock(self) -> Clock:
        """Everything queued here so far, and all that it follows."""
        if self._cached_tick != self.ticks:
            self._cached_clock = join(
                self.ordered_after, Clock(self, self.add_sync_point(), None, None)
            )
            self._cached_tick = self.ticks
        return self._cached_clock

    def needs_default_stream_order(self) -> bool:
        """Would the default stream's rules put an action here behind any more work?"""
        default = self.context.default
        if self is default:
            return len(self.context.ahead_of_default) > 0
        return self.blocking and self.followed_default_tick < default.ticks > default.waited

    def next_ordered_after(self) -> Clock:
        """What an action queued now would follow, besides this stream's own past."""
        if not self.needs_default_stream_order():
            return self.ordered_after
        context = self.context
        if self is context.default:
            return join_streams(context.ahead_of_default, self.ordered_after)
        if self in context.ahead_of_default:
            return join(self.ordered_after, context.default.clock())
        return context.default.clock()  # which has followed all that this stream has

    def enqueue(self, after: Clock = EMPTY_CLOCK, is_wait: bool = False) -> None:
        """Queue an action, which obeys the default stream's rules and also follows `after`.

        A wait is like one, except that it does not put a stream behind the default stream.
        """
        context = self.context
        default = context.default
        if self is default or not is_wait:
            self.ordered_after, self.followed_default_tick = (
                self.next_ordered_after(),
                default.ticks,
            )
        if after is not EMPTY_CLOCK:
            self.ordered_after = join(self.ordered_after, after)
        self.ticks += 1
        self.last_action_number = context.action_count = context.action_count + 1
        context.unwaited.add(self)
        if self is default:
            context.ahead_of_default.clear()
        elif self.blocking:
            context.ahead_of_default.add(self)

    def finish(self, tick: int) -> None:
        """The host has waited for this stream up to `tick`."""
        if tick > self.waited:
            self.waited = tick
        if self.waited == self.ticks:
            self.ordered_after = self._cached_clock = EMPTY_CLOCK
            self.context.unwaited.discard(self)
            self.context.ahead_of_default.discard(self)


def join_streams(streams: set[StreamState], joined: Clock = EMPTY_CLOCK) -> Clock:
    """Join their clocks, each of which may be large.

    The stream that acted last comes first, since it may follow most of the others. And many may
    share the default stream's clock, which is joined only once.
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
    """A snapshot to wait for: a stream up to `tick`, and all that is `behind` it.

    With no stream, it stands for a whole context, or for an event that was never recorded.
    """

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
        self.sync_points = 0  # its stream's, with its own

    def clock(self) -> Clock:
        if self.stream is None:
            return self.ordered_after
        self.stream.add_sync_point()  # so that it cannot be withdrawn
        return join(self.ordered_after, Clock(self.stream, self.tick, None, None))

    def withdraw(self) -> None:
        """It will never be waited for. If it is the last thing in its stream, its mark can go."""
        stream = self.stream
        if (
            stream is not None
            and stream.sync_points == self.sync_points
            and stream.ticks == self.tick
        ):
            stream.sync_points -= 1

    def as_dict(self) -> dict[StreamState, int]:
        """For a report, which also needs what has been waited for since."""
        ticks = self.ordered_after.as_dict(with_waited=True)
        if self.stream is not None:
            ticks[self.stream] = self.tick
        return ticks


_NEVER_RECORDED: Final = SyncPoint()


@mypyc_attr(acyclic=True)
class EventState:
    """One event. Each record replaces `latest`, and a wait uses the marker of its own moment."""

    def __init__(
        self,
        timed: bool = True,
        created: CallSite | None = None,
        latest: SyncPoint = _NEVER_RECORDED,
    ) -> None:
        self.timed = timed
        self.created = created
        self.latest = latest
