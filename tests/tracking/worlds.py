"""`World`, a tracker with one context and one allocation, and shorthands for driving it."""

from itertools import count

import pytest

from safecopy._tracking import (
    Access,
    Action,
    Allocation,
    CallSite,
    ContextState,
    EventState,
    FreeCheck,
    GraphAccesses,
    HazardKind,
    History,
    Region,
    StreamState,
    Tracker,
    is_compiled,
)

needs_frames = pytest.mark.skipif(is_compiled(), reason="the test traces or patches compiled code")

RAW, WAR, WAW = (
    [HazardKind.READ_AFTER_WRITE],
    [HazardKind.WRITE_AFTER_READ],
    [HazardKind.WRITE_AFTER_WRITE],
)


def site(number):
    return CallSite(site.__code__, number)


def replay_of(graph, stream):
    action = Action("a graph", None, stream, FreeCheck.STREAM)
    action.graph = graph
    return action


class World:
    def __init__(self):
        self.late = []
        self.tracker = Tracker(self.late.extend)
        self.context = ContextState()
        self.default = self.context.default
        self.starts = count(0, 1 << 32)
        self.memory = self.allocate()

    def line(self):
        """Return a new call site."""
        return site(next(self.starts))

    def stream(self, blocking=True):
        return StreamState(self.context, blocking)

    def allocate(self, size=1 << 30):
        start = next(self.starts)
        allocation = Allocation(Region(start, start + size), History())
        self.tracker.allocate(allocation)
        return allocation

    def plan(
        self, stream, mode, start=0, end=100, free_check=FreeCheck.COPY, memory=None, **fields
    ):
        """Return an action and its one access, without telling the tracker.

        `start` and `end` are offsets in `memory`. With `rows`, a (stride, count), that range is
        repeated.
        """
        memory, rows = memory or self.memory, fields.pop("rows", None)
        footprint = fields.pop("footprint", None)
        action = Action("work", None, stream, free_check)
        for name, value in fields.items():
            setattr(action, name, value)
        region = Region(memory.region.start + start, memory.region.start + end)
        if rows:
            region = Region.strided(region.start, end - start, [rows])
        return action, [Access(action, memory, region, mode, footprint=footprint)]

    def do(self, *args, **kwargs):
        """Plan an action, and return the kinds of its hazards. If it has none, commit it."""
        return self.perform(*self.plan(*args, **kwargs))

    def perform(self, action, accesses):
        hazards = self.tracker.begin(action, accesses)
        if not hazards:
            self.tracker.commit(action, accesses)
        return [hazard.kind for hazard in hazards or ()]

    def graph(self, *args, **kwargs):
        return GraphAccesses(self.plan(self.stream(), *args, **kwargs)[1])

    def replay(self, stream, graph):
        return self.perform(replay_of(graph, stream), [])

    def mark_freed(self, memory):
        self.tracker.mark_freed(memory, Action("a free", None))

    def release(self, memory):
        return self.tracker.release(memory, Action("a free", None))

    def synchronize(self, stream):
        self.tracker.wait(None, self.tracker.snapshot(stream), None)

    def record(self, stream):
        event = EventState()
        self.tracker.record(event, stream, None)
        return event.latest

    def order(self, first, second):
        """Make the stream `second`, or the host for None, wait for the stream `first`."""
        self.tracker.wait(second, self.record(first), None)
