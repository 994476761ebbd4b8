"""Accesses to buffers, by the host and by the device: check each, then put it in flight."""

from __future__ import annotations

from collections.abc import Sequence

from .._tracking import Completion, HazardKind, MemorySpace, Mode
from .._tracking.accesses import completion
from . import findings
from .findings import HOST, Hazard
from .flights import DEFAULT, UNKNOWN, Flight
from .logic import FALSE
from .machine import Machine, Node, Site
from .values import Graph, Handle, Lane, Memory

Use = tuple[Handle | None, Mode | None]

MAX_FLIGHTS = 500  # past this, the oldest are forgotten

_HOST_PLACES = (MemorySpace.PAGE_LOCKED, MemorySpace.PAGEABLE)


def touch(m: Machine, memory: Memory, mode: Mode, node: Node) -> Hazard | None:
    """The host reads or writes."""
    m.activity += 1
    if not (m.flights.live or m.flights.freed):
        return None
    return _check(m, [(memory, mode, True)], HOST, None, node, m.ignored_at(node))


def queue(
    m: Machine,
    noun: str,
    stream: Lane,
    uses: Sequence[Use],
    node: Node,
    *,
    holds: bool = False,
    outcome: Completion = Completion.QUEUED,
    is_exact: bool = True,
    keeps_arrays: bool = False,
    may_share: bool = False,
    ignored: frozenset[str] = frozenset(),
) -> None:
    """Work in a stream.

    With `holds`, it objects to a free even in the default stream. Unless it `is_exact`, its
    extents are unknown. Unless it `keeps_arrays`, it is done with pageable memory on return.
    If it `may_share` its buffers, as launches at different offsets do, it does not conflict with
    other work that may. A replay gives the kinds of hazard that are `ignored` where the work was
    captured.
    """
    flights, graph = m.flights, m.capturing
    ignored |= m.ignored_at(node)
    if graph and stream not in graph.members:
        # It may have joined the capture unseen, so only a call that blocks is known to be real.
        graph, uses = None, () if outcome is Completion.QUEUED else uses
    if m.path == FALSE:
        return
    flights.act(stream, m.path)
    accesses = [(h.memory, mode, is_exact and h.is_whole) for h, mode in uses if h and h.memory]
    if flights.live or flights.freed:
        _check(m, accesses, f"this {noun}", stream, node, ignored, graph, may_share)
    if outcome is not Completion.QUEUED:
        flights.wait(stream, m.path)
    if outcome is Completion.FINISHED or m.unchecked:
        return
    site, holds = Site(m.frame, node), holds or stream not in (DEFAULT, UNKNOWN)
    flights.actions += 1
    for memory, mode, is_known in accesses:
        if keeps_arrays or memory.place is not MemorySpace.PAGEABLE:
            mode = mode if is_known else None  # whatever its extent, it objects to a free
            flight = Flight(memory, mode, stream, site, f"the {noun}", m.path, holds)
            flight.serial, flight.graph, flight.ignored = flights.actions, graph, ignored
            flight.may_share = may_share
            flights.add(flight)
            if graph:
                use = memory, None if may_share else mode, ignored
                graph.uses[use] = m.either(graph.uses.get(use, FALSE), m.path)
    if len(flights.live) > MAX_FLIGHTS:
        m.meet_limit(f"only the latest {MAX_FLIGHTS} accesses in flight are followed")
        flights.live = flights.live[-MAX_FLIGHTS:]


def transfer(
    m: Machine,
    ends: Sequence[tuple[Handle | None, MemorySpace]],
    stream: Lane,
    is_async: bool,
    node: Node,
    is_exact: bool = True,
) -> None:
    """A copy between a destination and a source, or with no source a memset.

    Each end comes with the place to suppose for it if it is unknown.
    """
    places = [end.memory.place if end and end.memory else supposed for end, supposed in ends]
    to, source = places[0], places[1] if len(places) > 1 else None
    if source is None:
        noun = "memset"
    else:
        noun = "download" if to in _HOST_PLACES else "upload" if source in _HOST_PLACES else "copy"
    uses = [(end, mode) for (end, _), mode in zip(ends, (Mode.WRITE, Mode.READ), strict=False)]
    is_exact = is_exact and all(end.is_whole for end, _ in ends if end)
    outcome = completion(source, to, is_async)
    queue(m, noun, stream, uses, node, holds=is_async, outcome=outcome, is_exact=is_exact)


def free(m: Machine, buffer: Handle, actor: str, node: Node) -> None:
    memory = buffer.memory
    if memory is None or buffer.is_adopted or m.unchecked:
        return
    ignored = m.ignored_at(node)
    if not memory.is_pooled:
        for kind, first in m.flights.rivals(memory, Mode.FREE, None, m.path):
            if kind.value not in ignored | first.ignored:
                findings.report(m, kind, first, actor, Mode.FREE, None, node)
                return  # as the runtime refuses it, and so that one fault gives one finding
    if memory.is_registered:
        memory.place = MemorySpace.PAGEABLE
    else:
        site = Site(m.frame, node)
        m.flights.free(Flight(memory, Mode.FREE, None, site, actor, m.path, ignored=ignored))


def join(m: Machine, lane: Lane, source: Lane) -> None:
    """A stream or an event that follows a captured one is captured too."""
    if m.capturing and source in m.capturing.members and lane is not UNKNOWN:
        m.capturing.members.add(lane)


def synchronize(m: Machine, awaited: Lane) -> None:
    if awaited is DEFAULT:
        m.flights.act(DEFAULT, m.path)
    m.flights.wait(awaited, m.path)


def _check(
    m: Machine,
    accesses: Sequence[tuple[Memory, Mode | None, bool]],
    actor: str,
    stream: Lane | None,
    node: Node,
    ignored: frozenset[str],
    graph: Graph | None = None,
    may_share: bool = False,
) -> Hazard | None:
    for memory, mode, _ in accesses:
        freed = m.flights.free_of(memory, m.path)
        if freed and HazardKind.USE_AFTER_FREE.value not in ignored | freed.ignored:
            return findings.report(m, HazardKind.USE_AFTER_FREE, freed, actor, mode, stream, node)
    found = [
        (kind, first, mode)
        for memory, mode, is_known in accesses
        if is_known
        for kind, first in m.flights.rivals(memory, mode, stream, m.path, graph)
        if kind.value not in ignored | first.ignored and not (may_share and first.may_share)
    ]
    if not found:
        return None
    kind, first, mode = min(
        found, key=lambda each: (-each[1].serial, list(HazardKind).index(each[0]))
    )
    return findings.report(m, kind, first, actor, mode, stream, node)
