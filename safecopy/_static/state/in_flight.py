"""What is in flight, and what is ordered after it, by the rules in docs/rules.md.

Where the tracker gives each stream a clock, this gives each access in flight its *followers*: the
streams and events that are ordered after it, each with the paths on which that is so. Every
method takes `path`, the paths on which it happens.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from ..._tracking import HazardKind, Mode
from ..._tracking.hazards import conflict
from .conditions import FALSE, TRUE, Condition, Logic
from .frames import Site
from .hazards import Hazard
from .resources import WHOLE, Extent, Graph, Memory, Waitable

MAX_TESTS = 200  # in a condition of an access; see `InFlight.shorten`

DEFAULT = Waitable(is_stream=True)
UNKNOWN = Waitable(is_stream=True)  # it may be any stream or event, so it is ordered with them all
# An event that the host may have waited for whenever it tests a value, which another task may set.
ANY_TEST = Waitable(is_stream=False)
_ANY_POOLED_BLOCK = Waitable(is_stream=False)  # it follows all the work on such blocks
_ANY_BLOCKING = Waitable(is_stream=True)


@dataclass(eq=False)
class Access:
    """An access in flight, or a free."""

    memory: Memory
    mode: Mode | None  # None for a use that may be a read or a write
    stream: Waitable | None  # None for a free
    site: Site
    noun: str
    when: Condition
    holds: bool = True  # it objects to a free
    extent: Extent = WHOLE
    serial: int = 0  # of its action
    graph: Graph | None = None  # it is only being captured, and races only with others that are
    followers: dict[Waitable, Condition] = field(default_factory=dict)
    is_partly_waited: bool = False
    may_share: bool = False  # see `checks.queue`
    ignored: frozenset[str] = frozenset()  # the kinds of hazard that the user accepts for it
    hazard: Hazard | None = None  # the first whose missing wait would have covered it
    queued_when: Condition = field(init=False)  # `when`, before any wait

    def __post_init__(self) -> None:
        self.queued_when = self.when

    @property
    def shown(self) -> Site:
        """The site that a finding names."""
        return self.site.outside_libraries()


@dataclass(eq=False)
class Result:
    """The data of a typed download, which a wait for `pending` gives."""

    pending: Waitable
    site: Site
    overwritten_when: Condition = FALSE
    overwrite: Access | None = None


class InFlight:
    def __init__(self, logic: Logic) -> None:
        self.live: list[Access] = []
        self.freed: dict[Memory, list[Access]] = {}
        self.results: dict[Memory, list[Result]] = {}  # of the latest downloads into each
        self.stale: dict[Memory, Result] = {}  # the views that waits gave of overwritten results
        self._logic = logic
        self.actions = self.waits = self.blind_waits = 0
        self._both, self._either, self._can_hold = logic.both, logic.either, logic.can_hold

    def has_any(self) -> bool:
        """Is there an access or a free that later code could conflict with?"""
        return bool(self.live or self.freed)

    def conflicts(
        self,
        memory: Memory,
        mode: Mode | None,
        stream: Waitable | None,
        path: Condition,
        graph: Graph | None = None,
        extent: Extent = WHOLE,
    ) -> Iterator[tuple[HazardKind, Access]]:
        """The hazards in an access in `stream`, or with none by the host: the latest first."""
        for access in reversed(self.live):
            if access.memory is not memory or access.graph is not graph:
                continue
            if mode is Mode.FREE:
                kind = HazardKind.FREE_IN_FLIGHT if access.holds else None
            elif extent.must_overlap(access.extent, memory):
                kind = conflict(access.mode or Mode.READ, mode or Mode.READ)
            else:
                continue
            unordered = self._both(path, -_follows(stream, access)) if stream else path
            if kind and self._can_hold(self._both(access.when, unordered)):
                yield kind, access

    def free_of(self, memory: Memory, path: Condition) -> Access | None:
        frees = self.freed.get(memory, ())
        return next((each for each in frees if self._can_hold(self._both(each.when, path))), None)

    def add(self, new: Access) -> None:
        assert new.stream is not None
        same = new.mode, new.stream, new.holds, new.graph, new.extent
        for old in self.live:
            if (
                old.memory is new.memory
                and (old.mode, old.stream, old.holds, old.graph, old.extent) == same
            ):
                old.when = self._both(old.when, -new.when)
        self._follow(new.stream, new, TRUE)
        self.live = [each for each in self.live if each.when != FALSE]
        self.live.append(new)

    def free(self, free: Access) -> None:
        self.freed.setdefault(free.memory, []).append(free)
        if free.memory.is_pooled:
            self._follow_pooled([each for each in self.live if each.memory is free.memory])
        for access in self.live:
            if access.memory is free.memory:
                access.when = self._both(access.when, -free.when)

    def act(self, stream: Waitable, path: Condition) -> None:
        """An action in `stream`, which obeys the default stream's rules."""
        if stream is UNKNOWN:
            # Whichever blocking stream it is, a wait for that now covers the default stream.
            for access in self.live:
                if access.stream is DEFAULT:
                    access.when = self._both(access.when, -path)
            return
        ahead = _ANY_BLOCKING if stream is DEFAULT else DEFAULT if stream.is_blocking else None
        for access in self.live if ahead else ():
            if ahead in access.followers:
                self._follow(stream, access, self._both(path, access.followers[ahead]))

    def record(self, event: Waitable, stream: Waitable, path: Condition) -> None:
        self.waits += 1  # a later wait for the event depends on it
        if event.is_timed or stream is DEFAULT:
            self.act(stream, path)
        for access in self.live:
            now = _follows(stream, access)
            if stream.is_blocking:
                now = self._either(now, _follows(DEFAULT, access))
            before = self._both(-path, access.followers.get(event, FALSE))
            access.followers[event] = self._either(before, self._both(path, now))

    def wait_in(self, stream: Waitable, awaited: Waitable, path: Condition) -> None:
        """`stream` waits for an event, or for a stream as it stands."""
        self.waits += 1
        self.blind_waits += awaited is UNKNOWN
        if stream is UNKNOWN:
            self.wait(awaited, path)
        elif stream is DEFAULT:
            self.act(stream, path)
        for access in self.live:
            self._follow(stream, access, self._both(path, _follows(awaited, access)))

    def forget(self, path: Condition) -> None:
        """Follow no work on these paths, because of what the analysis has left out."""
        self.wait(UNKNOWN, path, is_real=False)

    def wait(self, awaited: Waitable, path: Condition, is_real: bool = True) -> None:
        """The host waits, or may have."""
        if path == FALSE:
            return
        self.waits += 1
        self.blind_waits += awaited is UNKNOWN
        for access in self.live:
            left = self._both(access.when, -self._both(path, _follows(awaited, access)))
            access.is_partly_waited |= is_real and left != access.when
            access.when = left
        self.live = [each for each in self.live if each.when != FALSE]

    def wait_for_a_block(self, path: Condition) -> None:
        """A full pool waits for the work on a block that the program has freed or dropped."""
        self._follow_pooled([each for each in self.live if each.memory.is_pooled])
        self.wait(_ANY_POOLED_BLOCK, path)

    def _follow_pooled(self, on_blocks: list[Access]) -> None:
        # A block's own accesses are left out: a program that uses it again had not dropped it.
        for last in on_blocks:
            for access in self.live:
                if access.memory is not last.memory and access.serial <= last.serial:
                    self._follow(
                        _ANY_POOLED_BLOCK, access, _follows(last.stream or UNKNOWN, access)
                    )

    def wait_for_test(self, path: Condition) -> None:
        """The host tests a value, or waits for another task."""
        if any(ANY_TEST in each.followers for each in self.live):
            self.wait(ANY_TEST, path)

    def take_out_others(self, path: Condition) -> list[Access]:
        """Remove the accesses that are in flight only on other paths, and return them."""
        here: list[Access] = []
        others: list[Access] = []
        for access in self.live:
            (here if self._logic.overlap(access.when, path) else others).append(access)
        if others:
            self.live = here
        return others

    def put_back(self, accesses: list[Access]) -> None:
        self.live = sorted(self.live + accesses, key=lambda each: each.serial)

    def shorten(self, path: Condition) -> None:
        """Name what waits have added to an access's conditions, once that is large."""
        logic = self._logic

        def short(condition: Condition, access: Access) -> Condition:
            added = logic.given(condition, access.queued_when)
            return logic.shortened(added) if logic.size(added) > MAX_TESTS else added

        for access in self.live:
            # A name would hide that an access has been waited for on the current paths.
            if logic.size(access.when) > MAX_TESTS and logic.overlap(access.when, path):
                access.when = self._both(access.queued_when, short(access.when, access))
            for waitable, when in access.followers.items():
                if logic.size(when) > MAX_TESTS:
                    access.followers[waitable] = short(when, access)

    def rename(self, start: Condition, parts: Sequence[tuple[Condition, Condition]]) -> None:
        """The paths of `start` are in parts, each of which has a condition and then an equal one.

        Use the second ones, so that a later wait on one of those paths plainly covers an access.
        """

        def renamed(condition: Condition) -> Condition:
            result = self._both(condition, -start)
            for old, new in parts:
                result = self._either(result, self._both(new, self._logic.given(condition, old)))
            return result

        for access in chain(self.live, *self.freed.values()):
            access.when = renamed(access.when)

    def _follow(self, stream: Waitable, access: Access, path: Condition) -> None:
        followers = access.followers
        for waitable in (stream, _ANY_BLOCKING) if stream.is_blocking else (stream,):
            followers[waitable] = self._either(followers.get(waitable, FALSE), path)


def _follows(waitable: Waitable, access: Access) -> Condition:
    return (
        TRUE
        if waitable is UNKNOWN or access.stream is UNKNOWN
        else access.followers.get(waitable, FALSE)
    )
