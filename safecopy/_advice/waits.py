"""What the host's waits have covered, and so which of them can order an access after earlier work.

A wait counts only for later calls by the same *caller*: a thread, or an asyncio task. Between
callers, a wait may have come first by chance, so every line that covers the work has to stay.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from .._reports.sources import Location
from .._tracking import CallSite, ContextState, StreamState
from .._tracking.clocks import EMPTY_CLOCK, Clock, join
from .choices import Choices, Form, Requirement, WaitLine, Way, keeping
from .device_order import retire

MAX_CHAINS = 200  # of replacements by a stream's wait, that are tried for one requirement
MAX_REMEMBERED = 8  # of the executions of one such replacement

_MARKERS = ContextState()  # the context of each `_StreamWait.marker`


@dataclass(eq=False)
class CallerWaits:
    """The waits of one thread or task."""

    covered: Clock = EMPTY_CLOCK  # by all its waits
    surely_covered: Clock = EMPTY_CLOCK  # by those that no advice will change
    by_form: dict[Form, Clock] = field(default_factory=dict)  # by each of the others
    last_wait: WaitLine | None = None  # if it has queued no work since
    # Its latest lines that queued work, oldest first: when, and what an event there would cover.
    recent_work: dict[CallSite, tuple[int, Clock]] = field(default_factory=dict)
    last_executed: dict[WaitLine, int] = field(default_factory=dict)


class _StreamWait:
    """The executions that a line would have had, if a stream waited there in place of the host.

    The stream's clock must not gain the work, since the replacement may not be chosen. It gains a
    tick of `marker` instead, which passes on to later clocks like any other tick.
    """

    def __init__(self) -> None:
        self.marker = StreamState(_MARKERS)
        self.executions: deque[tuple[StreamState, Clock]] = deque(maxlen=MAX_REMEMBERED)

    def add(self, waiter: StreamState, clock: Clock) -> None:
        if self.executions and self.executions[0][0] is waiter:
            clock = join(clock, self.executions[0][1])
        self.executions.appendleft((waiter, clock))
        self.marker.ticks += 1
        waiter.enqueue(Clock(self.marker, self.marker.ticks, None, None), is_wait=True)

    def gained_by(self, clock: Clock) -> Clock:
        """Return what `clock` would also hold, with this replacement."""
        tick = clock.get(self.marker)
        age = self.marker.ticks - tick
        return self.executions[age][1] if tick and age < len(self.executions) else EMPTY_CLOCK


class Waits:
    def __init__(self) -> None:
        self.choices = Choices()
        self.lines: dict[Location, WaitLine] = {}
        self.covered = EMPTY_CLOCK  # by any caller's waits
        self._stream_waits: dict[Form, _StreamWait] = {}
        self._of_thread = threading.local()
        self._of_task: WeakKeyDictionary[object, CallerWaits] = WeakKeyDictionary()

    def caller(self) -> CallerWaits:
        get_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
        if get_loop and get_loop() and (task := sys.modules["asyncio"].current_task()):
            return self._of_task.get(task) or self._of_task.setdefault(task, CallerWaits())
        own: dict[str, CallerWaits] = vars(self._of_thread)
        return own.get("caller") or own.setdefault("caller", CallerWaits())

    def line_at(self, location: Location) -> WaitLine:
        return self.lines.get(location) or self.lines.setdefault(location, WaitLine(location))

    def add(self, caller: CallerWaits, line: WaitLine | None, clock: Clock) -> None:
        """Note a wait that covered `clock`. With no `line`, it is one that will stay."""
        self.covered, caller.covered = join(self.covered, clock), join(caller.covered, clock)
        if line is not None:
            line.covered, caller.last_wait = join(line.covered, clock), line
            self.add_form(caller, line.as_written, clock)
        if line is None or line in self.choices.kept:
            caller.surely_covered = join(caller.surely_covered, clock)

    def add_form(self, caller: CallerWaits, form: Form, clock: Clock) -> None:
        caller.by_form[form] = join(caller.by_form.get(form, EMPTY_CLOCK), clock)

    def add_stream_wait(self, form: Form, waiter: StreamState, clock: Clock) -> None:
        if form not in self._stream_waits:
            self._stream_waits[form] = _StreamWait()
        self._stream_waits[form].add(waiter, clock)

    def rule_out(self, form: Form) -> None:
        self.choices.rule_out(form)
        if waits := self._stream_waits.pop(form, None):
            retire(waits.marker)

    def require(
        self, caller: CallerWaits | None, stream: StreamState, first: int, last: int, follows: Clock
    ) -> None:
        self.choices.require(self.requirements(caller, stream, first, last, follows))

    def requirements(
        self, caller: CallerWaits | None, stream: StreamState, first: int, last: int, follows: Clock
    ) -> list[Requirement]:
        """Return what keeps a call ordered after a stream's work from tick `first` to `last`.

        `follows` is what the call follows on the device. `caller` makes the call, and is None if
        another one queued the work. Work that no wait has covered requires nothing.
        """
        tick = min(last, self.covered.get(stream))
        if tick < first or tick <= stream.settled or follows.get(stream) >= tick:
            return []
        if stream.context is _MARKERS:
            return []
        if caller is None or caller.covered.get(stream) < tick:
            lines = self.lines.values()
            return [keeping(line) for line in lines if line.covered.get(stream) >= tick]
        if caller.surely_covered.get(stream) >= tick:
            return []
        starts: list[tuple[Way, Clock]] = [(frozenset(), join(follows, caller.surely_covered))]
        for form, clock in caller.by_form.items():
            if self.choices.is_possible(form):
                starts.append((frozenset([form]), clock))
        return [frozenset(self._ways(starts, stream, tick))]

    def _ways(
        self, starts: list[tuple[Way, Clock]], stream: StreamState, tick: int
    ) -> Iterator[Way]:
        """Yield the ways that reach the tick: a start, and then a chain of streams' waits."""
        possible = [
            each for each in self._stream_waits.items() if self.choices.is_possible(each[0])
        ]
        queue, limit = list(starts), len(starts) + MAX_CHAINS
        for way, clock in queue:  # which grows, so that the shortest chains come first
            if clock.get(stream) >= tick:
                yield way
            elif len(queue) < limit:
                lines = {form.line for form in way}
                gains = (
                    (x, waits.gained_by(clock)) for x, waits in possible if x.line not in lines
                )
                queue += ((way | {x}, gained) for x, gained in gains if gained is not EMPTY_CLOCK)
