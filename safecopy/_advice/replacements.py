"""Follows what would have happened with each cheaper form of a wait.

There are three kinds, the best first: another stream waits in place of the host; the host waits for
one stream in place of the context; and the host waits for an event that is recorded earlier.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from weakref import WeakKeyDictionary

from .._reports.sources import Location
from .._tracking import CallSite, EventState, StreamState
from .._tracking.clocks import Clock
from .choices import Form, WaitLine
from .device_order import DeviceOrder
from .statements import WaitStatement
from .stream_names import NamedStream, event_class, streams_in
from .waits import CallerWaits, Waits

MAX_RECENT_LINES = 8  # that have queued work, after which an event could be recorded


@dataclass(frozen=True)
class _Candidate:
    """A replacement, at one execution of a wait."""

    fix: str
    clock: Clock  # the work that it waits for
    waiter: StreamState | None = None  # the stream that waits, or None for the host


class Replacements:
    def __init__(self, order: DeviceOrder, waits: Waits) -> None:
        self._order, self._waits = order, waits
        self._times = count(1)
        # A stream's wait is advised only if that stream goes on to get work.
        self._unused: WeakKeyDictionary[StreamState, set[Form]] = WeakKeyDictionary()

    def note_work(self, caller: CallerWaits, site: CallSite | None, shadow: StreamState) -> None:
        for form in self._unused.pop(shadow, ()):
            form.is_cheaper = True
        if site is not None:
            caller.recent_work.pop(site, None)
            caller.recent_work[site] = next(self._times), shadow.clock()
            if len(caller.recent_work) > MAX_RECENT_LINES:
                del caller.recent_work[next(iter(caller.recent_work))]

    def note_wait(
        self, caller: CallerWaits, line: WaitLine, wait: WaitStatement, clock: Clock
    ) -> None:
        """Note what each replacement would have covered, and rule out those that cannot be used."""
        choices, work_in = self._waits.choices, self._order.work_in
        new_work = [(x, tick) for x, tick in work_in(clock).items() if tick > caller.covered.get(x)]
        line.has_blocked |= bool(new_work)
        if line.count > 1 and not any(map(choices.is_possible, line.replacements.values())):
            return
        found = {
            x.fix: x for x in (*self._by_streams(wait, clock), *self._by_events(caller, line, wait))
        }
        caller.last_executed[line] = next(self._times)
        if line.count == 1:
            line.replacements = {fix: Form(line) for fix in found}
        for fix, form in line.replacements.items():
            each = found.get(fix) if choices.is_possible(form) else None
            # A replacement must not wait for more than the line does.
            if not each or any(tick > clock.get(x) for x, tick in work_in(each.clock).items()):
                self._waits.rule_out(form)
            elif each.waiter:
                waiter = self._order.shadow(each.waiter)
                self._waits.add_stream_wait(form, waiter, each.clock)
                self._unused.setdefault(waiter, set()).update([form] if new_work else [])
            else:
                self._waits.add_form(caller, form, each.clock)
                form.is_cheaper |= any(tick > each.clock.get(stream) for stream, tick in new_work)

    def _by_streams(self, wait: WaitStatement, clock: Clock) -> Iterator[_Candidate]:
        streams = streams_in(wait.frame)
        if isinstance(wait.waited, EventState):
            for waiter in (each for each in streams if each.is_typed == wait.is_typed):
                yield _stream_waits(waiter, wait.owner, clock)
            return
        sources = [NamedStream(wait.owner, wait.waited, wait.is_typed)] if wait.waited else streams
        new_event = f"{event_class(wait.frame)}()"
        for source in sources:
            argument = source.name if source.is_typed else f"{new_event}.record({source.name})"
            for waiter in streams:
                is_alike = waiter.is_typed == source.is_typed
                if is_alike and waiter.state is not source.state and _share_context(waiter, source):
                    yield _stream_waits(waiter, argument, self._order.all_of(source.state))
        for stream in () if wait.waited else streams:
            fix = f"replace it with {stream.name}.synchronize()."
            yield _Candidate(fix, self._order.all_of(stream.state))

    def _by_events(
        self, caller: CallerWaits, line: WaitLine, wait: WaitStatement
    ) -> Iterator[_Candidate]:
        """Yield an event after each line of the wait's function that has just queued work."""
        since = caller.last_executed.get(line, 0)
        calls_on = Counter(map(Location.of, caller.recent_work))
        for site, (time, clock) in caller.recent_work.items():
            is_near = site.code is wait.site.code and not site.helper
            if is_near and time > since and calls_on[place := Location.of(site)] == 1:
                record = f"record an event just after line {place.line}, in that line's stream"
                yield _Candidate(f"{record}, and wait for that event here instead.", clock)


def _share_context(one: NamedStream, other: NamedStream) -> bool:
    return one.state.context is other.state.context


def _stream_waits(waiter: NamedStream, argument: str, clock: Clock) -> _Candidate:
    call = f"{waiter.name}.{'wait_for' if waiter.is_typed else 'wait_for_event'}({argument})"
    return _Candidate(f"replace it with {call}.", clock, waiter.state)
