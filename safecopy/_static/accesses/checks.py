"""Accesses to buffers, by the host and by the device: check each, then put it in flight."""

from __future__ import annotations

from collections.abc import Sequence

from ..._tracking import Completion, HazardKind, MemorySpace, Mode
from ..._tracking.accesses import completion
from ..project import concurrency
from ..state.conditions import FALSE
from ..state.frames import Node, Site
from ..state.hazards import Hazard
from ..state.in_flight import DEFAULT, UNKNOWN, Access
from ..state.machine import Machine
from ..state.resources import NOWHERE, Extent, Graph, Memory, Waitable
from ..state.values import Handle
from . import messages
from .messages import HOST

Use = tuple[Handle | None, Mode | None]

MAX_IN_FLIGHT = 500  # past this, the oldest are forgotten

_HOST_PLACES = (MemorySpace.PAGE_LOCKED, MemorySpace.PAGEABLE)


def touch(m: Machine, array: Handle, mode: Mode, node: Node) -> Hazard | None:
    """The host reads or writes."""
    m.activity += 1
    if not array.memory or not (m.in_flight.has_any() or m.in_flight.stale):
        return None
    return _check(m, [(array.memory, mode, array.extent)], HOST, None, node, m.ignored_at(node))


def queue(
    m: Machine,
    noun: str,
    stream: Waitable,
    uses: Sequence[Use],
    node: Node,
    *,
    holds: bool = False,
    outcome: Completion = Completion.QUEUED,
    keeps_arrays: bool = False,
    may_share: bool = False,
    ignored: frozenset[str] = frozenset(),
) -> None:
    """Work in a stream.

    With `holds`, it objects to a free even in the default stream. Unless it `keeps_arrays`, it is
    done with pageable memory on return.
    If it `may_share` its buffers, as launches at different offsets do, it does not conflict with
    other work that may. A replay gives the kinds of hazard that are `ignored` where the work was
    captured.
    """
    in_flight, graph = m.in_flight, m.capturing
    ignored |= m.ignored_at(node)
    if graph and stream not in graph.members:
        # It may have joined the capture unseen, so only a call that blocks is known to be real.
        graph, uses = None, () if outcome is Completion.QUEUED else uses
    if m.path == FALSE:
        return
    in_flight.act(stream, m.path)
    accesses = [(h.memory, mode, h.extent) for h, mode in uses if h and h.memory]
    if in_flight.has_any() or in_flight.stale:
        _check(m, accesses, f"this {noun}", stream, node, ignored, graph, may_share)
    if outcome is not Completion.QUEUED:
        in_flight.wait(stream, m.path)
    if outcome is Completion.FINISHED or m.unchecked:
        return
    site, holds = Site(m.frame, node), holds or stream not in (DEFAULT, UNKNOWN)
    if (
        stream is DEFAULT
        and not holds
        and not concurrency.has_non_blocking_stream(m.project, m.source.path)
    ):
        # All later work on the device is ordered after it, and a free waits for it.
        accesses = [each for each in accesses if each[0].place is not MemorySpace.DEVICE]
    in_flight.actions += bool(accesses)
    for memory, mode, extent in accesses:
        if keeps_arrays or memory.place is not MemorySpace.PAGEABLE:
            access = Access(memory, mode, stream, site, f"the {noun}", m.path, holds, extent)
            access.serial, access.graph, access.ignored = in_flight.actions, graph, ignored
            access.may_share = may_share
            in_flight.add(access)
            if graph:
                use = memory, mode, Extent(None, is_inside=False) if may_share else extent, ignored
                graph.uses[use] = m.either(graph.uses.get(use, FALSE), m.path)
    if len(in_flight.live) > MAX_IN_FLIGHT:
        m.meet_limit(f"only the latest {MAX_IN_FLIGHT} accesses in flight are followed")
        in_flight.live = in_flight.live[-MAX_IN_FLIGHT:]


def transfer(
    m: Machine,
    ends: Sequence[tuple[Handle | None, MemorySpace]],
    stream: Waitable,
    is_async: bool,
    node: Node,
    *,
    is_awaited: bool = False,
) -> None:
    """A copy between a destination and a source, or with no source a memset.

    Each end comes with the place to suppose for it if it is unknown. An async copy that
    `is_awaited` is the first step of a blocking call.
    """
    if is_async and len(ends) > 1 and not is_awaited:
        line, is_known = (m.frame.source, node.lineno), all(end for end, _ in ends)
        m.async_copies[line] = is_known or m.async_copies.get(line, False)
    if any(end and end.start == NOWHERE for end, _ in ends):
        return
    places = [end.memory.place if end and end.memory else supposed for end, supposed in ends]
    to, source = places[0], places[1] if len(places) > 1 else None
    if source is None:
        noun = "memset"
    else:
        noun = "download" if to in _HOST_PLACES else "upload" if source in _HOST_PLACES else "copy"
    uses = [(end, mode) for (end, _), mode in zip(ends, (Mode.WRITE, Mode.READ), strict=False)]
    queue(m, noun, stream, uses, node, holds=is_async, outcome=completion(source, to, is_async))


def free(m: Machine, buffer: Handle, actor: str, node: Node) -> None:
    memory = buffer.memory
    if memory is None or buffer.is_adopted or m.unchecked:
        return
    ignored = m.ignored_at(node)
    if not memory.is_pooled:
        for kind, first in m.in_flight.conflicts(memory, Mode.FREE, None, m.path):
            is_ignored = kind.value in ignored | first.ignored
            messages.report(m, kind, first, actor, Mode.FREE, None, node, is_ignored)
            if not is_ignored:
                return  # as the runtime refuses it, and so that one fault gives one finding
    if memory.is_registered:
        memory.place = MemorySpace.PAGEABLE
    else:
        site = Site(m.frame, node)
        m.in_flight.free(Access(memory, Mode.FREE, None, site, actor, m.path, ignored=ignored))


def join(m: Machine, waitable: Waitable, source: Waitable) -> None:
    """A stream or an event that follows a captured one is captured too."""
    if m.capturing and source in m.capturing.members and waitable is not UNKNOWN:
        m.capturing.members.add(waitable)


def synchronize(m: Machine, awaited: Waitable) -> None:
    if awaited is DEFAULT:
        m.in_flight.act(DEFAULT, m.path)
    m.in_flight.wait(awaited, m.path)


def _check(
    m: Machine,
    accesses: Sequence[tuple[Memory, Mode | None, Extent]],
    actor: str,
    stream: Waitable | None,
    node: Node,
    ignored: frozenset[str],
    graph: Graph | None = None,
    may_share: bool = False,
) -> Hazard | None:
    if node in m.not_again:
        return None
    m.checked.add(node)
    for memory, mode, _ in accesses:
        if (result := m.in_flight.stale.get(memory)) and (write := result.overwrite):
            if mode is Mode.WRITE:
                del m.in_flight.stale[memory]  # the view is being reused as a buffer
            elif mode:
                kind = HazardKind.READ_AFTER_WRITE
                is_ignored = kind.value in ignored | write.ignored
                hazard = messages.report(m, kind, write, actor, mode, stream, node, is_ignored)
                if not is_ignored:
                    return hazard
    found = [
        (HazardKind.USE_AFTER_FREE, freed, mode)
        for memory, mode, _ in accesses
        if (freed := m.in_flight.free_of(memory, m.path))
    ]
    found += [
        (kind, first, mode)
        for memory, mode, extent in accesses
        for kind, first in m.in_flight.conflicts(memory, mode, stream, m.path, graph, extent)
        if not (may_share and first.may_share)
    ]
    if not found:
        return None

    def precedence(each: tuple[HazardKind, Access, Mode | None]) -> tuple[bool, bool, int, int]:
        kind, first, _ = each
        is_ignored, is_in_flight = kind.value in ignored | first.ignored, first.stream is not None
        return is_ignored, is_in_flight, -first.serial, list(HazardKind).index(kind)

    kind, first, mode = chosen = min(found, key=precedence)
    return messages.report(m, kind, first, actor, mode, stream, node, precedence(chosen)[0])
