"""What is in flight, and what is ordered after it, by the rules in docs/rules.md.

Where the tracker gives each stream a clock, this gives each access in flight its *followers*: the
streams and events that are ordered after it, each with the paths on which that is so. Every
method takes `path`, the paths on which it happens.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._tracking import HazardKind, Mode
from .._tracking.hazards import conflict
from .logic import FALSE, TRUE, Condition, Logic
from .values import Graph, Lane, Memory

if TYPE_CHECKING:
    from .machine import Site


DEFAULT = Lane(is_stream=True)
UNKNOWN = Lane(is_stream=True)  # it may be any stream or event, so it is ordered with them all
_ANY_BLOCKING = Lane(is_stream=True)


@dataclass(eq=False)
class Flight:
    """An access in flight, or a free."""

    memory: Memory
    mode: Mode | None  # None if the role or the extent is unknown
    lane: Lane | None
    site: Site
    noun: str
    when: Condition
    holds: bool = True  # it objects to a free
    serial: int = 0  # of its action
    graph: Graph | None = None  # it is only being captured, and races only with others that are
    followers: dict[Lane, Condition] = field(default_factory=dict)
    is_partly_waited: bool = False
    may_share: bool = False  # see `work.queue`
    ignored: frozenset[str] = frozenset()  # the kinds of hazard that a comment accepts for it


class Flights:
    def __init__(self, logic: Logic) -> None:
        self.live: list[Flight] = []
        self.freed: dict[Memory, list[Flight]] = {}
        self.actions = self.waits = self.blind_waits = 0
        self._both, self._either = logic.both, logic.either

    def rivals(
        self,
        memory: Memory,
        mode: Mode | None,
        lane: Lane | None,
        path: Condition,
        graph: Graph | None = None,
    ) -> Iterator[tuple[HazardKind, Flight]]:
        """The hazards in an access in `lane`, or with none by the host: the latest first."""
        for flight in reversed(self.live):
            if flight.memory is not memory or flight.graph is not graph:
                continue
            if mode is Mode.FREE:
                kind = HazardKind.FREE_IN_FLIGHT if flight.holds else None
            else:
                kind = conflict(flight.mode, mode) if flight.mode and mode else None
            unordered = self._both(path, -_follows(lane, flight)) if lane else path
            if kind and self._both(flight.when, unordered) != FALSE:
                yield kind, flight

    def free_of(self, memory: Memory, path: Condition) -> Flight | None:
        frees = self.freed.get(memory, ())
        return next((each for each in frees if self._both(each.when, path) != FALSE), None)

    def add(self, new: Flight) -> None:
        assert new.lane is not None
        same = new.mode, new.lane, new.holds, new.graph
        for old in self.live:
            if old.memory is new.memory and (old.mode, old.lane, old.holds, old.graph) == same:
                old.when = self._both(old.when, -new.when)
        self._follow(new.lane, new, TRUE)
        self.live = [each for each in self.live if each.when != FALSE]
        self.live.append(new)

    def free(self, free: Flight) -> None:
        self.freed.setdefault(free.memory, []).append(free)
        for flight in self.live:
            if flight.memory is free.memory:
                flight.when = self._both(flight.when, -free.when)

    def act(self, stream: Lane, path: Condition) -> None:
        """An action in `stream`, which obeys the default stream's rules."""
        if stream is UNKNOWN:
            # Whichever blocking stream it is, a wait for that now covers the default stream.
            for flight in self.live:
                if flight.lane is DEFAULT:
                    flight.when = self._both(flight.when, -path)
            return
        ahead = _ANY_BLOCKING if stream is DEFAULT else DEFAULT if stream.is_blocking else None
        for flight in self.live if ahead else ():
            if ahead in flight.followers:
                self._follow(stream, flight, self._both(path, flight.followers[ahead]))

    def record(self, event: Lane, stream: Lane, path: Condition) -> None:
        if event.is_timed or stream is DEFAULT:
            self.act(stream, path)
        for flight in self.live:
            now = _follows(stream, flight)
            if stream.is_blocking:
                now = self._either(now, _follows(DEFAULT, flight))
            before = self._both(-path, flight.followers.get(event, FALSE))
            flight.followers[event] = self._either(before, self._both(path, now))

    def wait_in(self, stream: Lane, awaited: Lane, path: Condition) -> None:
        """`stream` waits for an event, or for a stream as it stands."""
        self.waits += 1
        if stream is UNKNOWN:
            self.wait(awaited, path)
        elif stream is DEFAULT:
            self.act(stream, path)
        for flight in self.live:
            self._follow(stream, flight, self._both(path, _follows(awaited, flight)))

    def wait(self, awaited: Lane, path: Condition) -> None:
        """The host waits, or may have."""
        self.waits += 1
        self.blind_waits += awaited is UNKNOWN
        for flight in self.live:
            left = self._both(flight.when, -self._both(path, _follows(awaited, flight)))
            flight.is_partly_waited |= left != flight.when
            flight.when = left
        self.live = [each for each in self.live if each.when != FALSE]

    def _follow(self, stream: Lane, flight: Flight, path: Condition) -> None:
        followers = flight.followers
        for lane in (stream, _ANY_BLOCKING) if stream.is_blocking else (stream,):
            followers[lane] = self._either(followers.get(lane, FALSE), path)


def _follows(lane: Lane, flight: Flight) -> Condition:
    return TRUE if lane is UNKNOWN or flight.lane is UNKNOWN else flight.followers.get(lane, FALSE)
