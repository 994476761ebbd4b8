"""The steps of a graph. Work in a captured stream is noted, and each replay puts it in flight."""

from __future__ import annotations

from . import work
from .flights import UNKNOWN
from .steps import Call
from .values import Graph, Handle, Lane, Value, is_none

GRAPH = "safecopy.Graph"


def make(stream: Lane = UNKNOWN) -> Handle:
    graph = Graph(is_stream=False, is_timed=False, members={stream} - {UNKNOWN})
    return Handle(GRAPH, lane=graph, payload=Handle("safecopy.Stream", lane=stream))


def creates(call: Call) -> Value:
    return make(Lane(is_stream=True) if is_none(call["stream"]) else call.lane("stream"))


def begins(call: Call) -> None:
    call.m.capturing = _graph(call)


def ends(call: Call) -> None:
    call.m.capturing = None


def replays(call: Call) -> None:
    m, graph, stream = call.m, _graph(call), call.lane("stream")
    m.flights.wait_in(stream, graph, m.path)  # the replays of one graph run in turn
    m.flights.act(stream, m.path)
    m.fuel -= len(graph.uses)
    for (memory, mode, ignored), when in list(graph.uses.items()):
        others = m.split(when)
        work.queue(m, "replay", stream, [(Handle("", memory), mode)], call.node, ignored=ignored)
        m.rejoin(others)
    m.flights.record(graph, stream, m.path)


def _graph(call: Call) -> Graph:
    lane = call.lane("self", kind="")
    return lane if isinstance(lane, Graph) else Graph(is_stream=False)
