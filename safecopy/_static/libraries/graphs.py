"""The steps of a graph. Work in a captured stream is noted, and each replay puts it in flight."""

from __future__ import annotations

from ..accesses import checks
from ..state.in_flight import UNKNOWN
from ..state.resources import Graph, Waitable
from ..state.values import Handle, Value, is_none
from .steps import Call

GRAPH = "safecopy.Graph"


def make(stream: Waitable = UNKNOWN) -> Handle:
    graph = Graph(is_stream=False, is_timed=False, members={stream} - {UNKNOWN})
    return Handle(GRAPH, waitable=graph, payload=Handle("safecopy.Stream", waitable=stream))


def creates(call: Call) -> Value:
    return make(Waitable(is_stream=True) if is_none(call["stream"]) else call.waitable("stream"))


def begins(call: Call) -> None:
    call.m.capturing = _graph(call)


def ends(call: Call) -> None:
    call.m.capturing = None


def replays(call: Call) -> None:
    m, graph, stream = call.m, _graph(call), call.waitable("stream")
    m.in_flight.wait_in(stream, graph, m.path)  # the replays of one graph run in turn
    m.in_flight.act(stream, m.path)
    m.budget -= len(graph.uses)
    for (memory, mode, extent, ignored), when in list(graph.uses.items()):
        others = m.split(when)
        buffer = Handle(
            "", memory, is_whole=extent.is_whole, start=extent.start, is_inside=extent.is_inside
        )
        checks.queue(m, "replay", stream, [(buffer, mode)], call.node, ignored=ignored)
        m.rejoin(others)
    m.in_flight.record(graph, stream, m.path)


def _graph(call: Call) -> Graph:
    waitable = call.waitable("self", kind="")
    return waitable if isinstance(waitable, Graph) else Graph(is_stream=False)
