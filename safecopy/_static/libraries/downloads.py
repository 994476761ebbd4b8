"""A typed download's result belongs to that download.

If a copy or a fill has overwritten it by the time of a wait, the wait gives a view that must not
be read. The analysis makes that view an allocation of its own, and lists it in `InFlight.stale`.
"""

from __future__ import annotations

from dataclasses import replace

from ..._tracking import Mode
from ..state.frames import Site
from ..state.in_flight import DEFAULT, Access, Result
from ..state.resources import Memory
from ..state.values import Handle, Value, known
from . import steps
from .steps import Call

MAX_RESULTS = 8  # for each buffer


def note(call: Call) -> None:
    """The call's result is the `Pending` or the request of a copy, which may be a download."""
    m, pending = call.m, call["result"]
    assert isinstance(pending, Handle) and pending.waitable and pending.payload
    buffer = known(pending.payload)
    if isinstance(buffer, Handle) and buffer.memory and buffer.is_on_the_host and not m.capturing:
        results = m.in_flight.results.setdefault(buffer.memory, [])
        results[:] = [
            *results[1 - MAX_RESULTS :],
            Result(pending.waitable, Site(m.frame, call.node)),
        ]


def overwrite(call: Call, buffer: Handle | None, noun: str) -> None:
    m = call.m
    if not (buffer and buffer.memory and buffer.is_whole) or m.capturing or m.unchecked:
        return
    for result in m.in_flight.results.get(buffer.memory, ()):
        result.overwritten_when = m.either(result.overwritten_when, m.path)
        if not result.overwrite:
            site = Site(m.frame, call.node)
            result.overwrite = Access(
                buffer.memory, Mode.WRITE, DEFAULT, site, f"the {noun}", m.path
            )
            result.overwrite.ignored = m.ignored_at(call.node)


def result(call: Call) -> Value:
    """What a wait returns."""
    m, destination = call.m, steps.unwraps(call)
    buffer, pending = known(destination), call.waitable("self", kind="")
    if not isinstance(buffer, Handle) or not buffer.memory:
        return destination
    for each in m.in_flight.results.get(buffer.memory, ()):
        if each.pending is pending and m.logic.can_hold(m.both(each.overwritten_when, m.path)):
            view = Memory(buffer.memory.place, is_pooled=True)
            m.in_flight.stale[view] = each
            when = each.overwritten_when
            return m.narrow(m.choose([(when, replace(buffer, memory=view)), (-when, destination)]))
    return destination
