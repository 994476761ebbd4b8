"""A tracker with some memory, on plain integers."""

from itertools import count

from safecopy.tracking import (
    Access,
    Action,
    Allocation,
    Completion,
    Context,
    Event,
    Hold,
    Region,
    Timeline,
    Tracker,
)


class World:
    def __init__(self):
        self.late = []
        self.tracker = Tracker(self.late.extend)
        self.context = Context()
        self.default = self.context.default
        self.starts = count(0, 1 << 32)
        self.memory = self.allocate()

    def stream(self, blocking=True):
        return Timeline(self.context, blocking)

    def allocate(self, size=1 << 30):
        start = next(self.starts)
        allocation = Allocation(Region(start, start + size))
        self.tracker.allocate(allocation)
        return allocation

    def plan(self, stream, mode, start=0, end=100, hold=Hold.COPY, memory=None, **fields):
        memory = memory or self.memory
        action = Action("work", None, stream, hold, **fields)
        region = Region(memory.region.start + start, memory.region.start + end)
        return action, [Access(action, memory, region, mode)]

    def do(self, *args, **kwargs):
        """The kinds of the hazards. With none, the action has happened."""
        action, accesses = self.plan(*args, **kwargs)
        hazards = self.tracker.begin(action, accesses)
        if not hazards:
            self.tracker.commit(action, accesses, Completion.QUEUED)
        return [hazard.kind for hazard in hazards or ()]

    def synchronize(self, stream):
        self.tracker.wait(None, self.tracker.snapshot(stream), None)

    def record(self, stream):
        event = Event()
        self.tracker.record(event, stream, None)
        return event.latest
