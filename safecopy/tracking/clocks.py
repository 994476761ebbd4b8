"""Happens-before, by vector clocks.

A stream's actions are numbered by *ticks*. A clock maps other streams to the last tick of each
that something follows. Clocks are never changed once made, so they are shared and not copied.

The host's clock is spread over the streams, as `waited`. What the host has waited for precedes
everything that is queued later, so no other clock needs to mention it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple, TypeAlias

Clock: TypeAlias = Mapping["Timeline", int]

NOTHING: Clock = {}


class Site(NamedTuple):
    """A place in the program, kept in the form that is cheapest to take."""

    code: CodeType
    offset: int
    callers: tuple[Site, ...] | None = None  # innermost first, in debug mode


class Context:
    """A set of streams, with the default stream that orders the blocking ones."""

    def __init__(self, identity: int | None = None) -> None:
        self.identity = identity
        self.default = Timeline(self)
        self.unwaited: set[Timeline] = set()
        # The default stream's last action, and the blocking streams that have moved on since.
        self.barrier: Clock = {}
        self.past_barrier: set[Timeline] = set()


class _WeaklyReferable:
    __slots__ = ("__weakref__",)


@dataclass(eq=False, slots=True)
class Timeline(_WeaklyReferable):
    """One stream. It outlives the real stream for as long as any of its work is in flight."""

    context: Context
    blocking: bool = True
    number: int = 0
    created: Site | None = None
    escaped: bool = False  # other code has its handle, and may wait for it unseen
    may_be_captured: bool = False  # by other code, whose graph would then get the stream's work
    handle: int = 0
    ticks: int = 0
    waited: int = 0
    behind: Clock = field(default_factory=dict, repr=False)
    barrier_seen: int = 0  # the default stream's tick when this stream last followed it

    @property
    def is_default(self) -> bool:
        return self is self.context.default

    def upcoming(self) -> Clock:
        """What an action queued now would follow, besides this stream's own past."""
        context = self.context
        default = context.default
        if self is default:
            if context.past_barrier:
                # The barrier holds all that is behind us, and most of these streams share it.
                return join_streams(context.past_barrier, self.behind and context.barrier)
        elif self.blocking and self.barrier_seen < default.ticks > default.waited:
            if self in context.past_barrier:
                return join(self.behind, context.barrier)
            return context.barrier  # which has followed all that this stream has
        return self.behind

    def clock(self) -> Clock:
        """Everything queued here so far, and all that it follows."""
        return {**self.behind, self: self.ticks}

    def act(self, after: Clock | None = None, is_wait: bool = False) -> None:
        """Queue an action, which obeys the default stream's rules and also follows `after`.

        A wait is like one, except that it does not put a stream behind the default stream.
        """
        context = self.context
        default = context.default
        if self is default or (self.barrier_seen != default.ticks and not is_wait):
            self.behind, self.barrier_seen = self.upcoming(), default.ticks
        if after:
            self.behind = join(self.behind, after)
        self.ticks += 1
        context.unwaited.add(self)
        if self is default:
            context.barrier = self.clock()
            context.past_barrier.clear()
        elif self.blocking:
            context.past_barrier.add(self)

    def finish(self, tick: int) -> None:
        """The host has waited for this stream up to `tick`."""
        if tick > self.waited:
            self.waited = tick
        if self.waited == self.ticks:
            self.behind = NOTHING
            self.context.unwaited.discard(self)
            self.context.past_barrier.discard(self)
        elif len(self.behind) > 2 * len(self.context.unwaited):
            self.behind = join(self.behind)  # or a stream that is never idle would never shed any


@dataclass(eq=False, slots=True)
class Marker:
    """A snapshot to wait for: a stream up to `tick`, and all that is `behind` it.

    With no stream, it stands for a whole context, or for an event that was never recorded.
    """

    timeline: Timeline | None = None
    site: Site | None = None
    tick: int = 0
    behind: Clock = field(default_factory=dict, repr=False)

    def clock(self) -> Clock:
        return {**self.behind, self.timeline: self.tick} if self.timeline else self.behind


@dataclass(eq=False, slots=True)
class Event:
    """One event. Each record replaces `latest`, and a wait uses the marker of its own moment."""

    timed: bool = True
    created: Site | None = None
    latest: Marker = field(default_factory=Marker)


def join(*clocks: Clock) -> Clock:
    """The latest tick of each stream, leaving out what the host has waited for."""
    joined: dict[Timeline, int] = {}
    for clock in clocks:
        for timeline, tick in clock.items():
            if tick > joined.get(timeline, timeline.waited):
                joined[timeline] = tick
    return joined


def join_streams(timelines: Iterable[Timeline], also: Clock = NOTHING) -> Clock:
    """Join their clocks. Many may share the default stream's barrier, which is read only once."""
    ticks: dict[Timeline, int] = {}
    behind = {id(also): also}
    for timeline in timelines:
        ticks[timeline] = timeline.ticks
        behind[id(timeline.behind)] = timeline.behind
    return join(ticks, *behind.values())
