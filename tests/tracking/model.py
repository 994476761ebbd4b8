"""What the tracker should conclude, worked out by brute force, with no clocks and no pruning.

A set of actions is an integer with one bit for each action's number, and a set of bytes is an
integer with one bit for each address. A *past* is a set of actions: some work, and all that it
follows.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from safecopy._tracking import Allocation, FreeCheck, HazardKind, Mode, Region


@cache
def bytes_of(region):
    members = ((1 << region.width) - 1) << region.start
    for stride, count in region.steps:
        row = members
        for i in range(count):
            members |= row << stride * i
    return members


@dataclass(frozen=True)
class Use:
    """An access without its action."""

    allocation: Allocation
    region: Region
    mode: Mode
    footprint: int | None = None  # the bytes that an uncertain access really touches

    @property
    def touched(self):
        return self.footprint or bytes_of(self.region)

    def invalid_memory_kind(self, freed):
        if self.allocation in freed:
            return HazardKind.USE_AFTER_FREE
        is_outside = bytes_of(self.region) & ~bytes_of(self.allocation.region)
        return HazardKind.OUT_OF_BOUNDS if is_outside else None


@dataclass(frozen=True)
class QueuedUse:
    use: Use
    number: int  # the number of its action
    past: int  # its action, and all that it follows
    free_check: FreeCheck
    is_unchecked: bool

    def race_with(self, use):
        first, second = self.use.mode, use.mode
        if second is Mode.FREE:
            return HazardKind.FREE_IN_FLIGHT if self.free_check else None
        if first is Mode.READ:
            return None if second is Mode.READ else HazardKind.WRITE_AFTER_READ
        if first is second is Mode.ATOMIC:
            return None
        return HazardKind.WRITE_AFTER_WRITE if second is Mode.WRITE else HazardKind.READ_AFTER_WRITE


class Model:
    def __init__(self):
        self.past = defaultdict(int)  # each stream's past
        self.replayed = defaultdict(int)  # the past of each graph's last replay
        self.waited = 0
        self.queued = []
        self.forgotten = []
        self.freed = set()

    def all_of(self, context, only_blocking=False):
        past = 0
        for stream, each in self.past.items():
            if stream.context is context and (stream.blocking or not only_blocking):
                past |= each
        return past

    def next_ordered_after(self, stream):
        context = stream.context
        if stream is context.default:
            return self.all_of(context, only_blocking=True)
        return self.past[stream] | (self.past[context.default] if stream.blocking else 0)

    def before(self, action):
        """Return the set of actions that `action` would follow."""
        past = self.replayed[action.graph] if action.graph else 0
        for stream in filter(
            None, [action.stream, *(each.default for each in action.other_contexts)]
        ):
            past |= self.next_ordered_after(stream)
        return past

    def in_flight(self, allocation, region=None):
        return [
            earlier
            for earlier in self.queued
            if earlier.use.allocation.history is allocation.history
            and (not region or bytes_of(earlier.use.region) & bytes_of(region))
        ]

    def forgotten_uses(self, allocation):
        """Return the allocation's work that was forgotten, and has not been waited for."""
        return [
            each for each in self.forgotten if each.use.allocation.history is allocation.history
        ]

    def races(self, action, use):
        """Return the queued uses that `use` conflicts with and does not follow."""
        before, nearby = self.before(action), self.in_flight(use.allocation, use.region)
        return [each for each in nearby if each.race_with(use) and not before >> each.number & 1]

    def queue(self, action, uses):
        past = self.before(action) | 1 << int(action.noun)
        for stream in [action.stream, *(each.default for each in action.other_contexts)]:
            self.past[stream] = past
        if action.graph:
            self.replayed[action.graph] = past
        self.queued += [
            QueuedUse(use, int(action.noun), past, action.free_check, action.is_unchecked)
            for use in uses
            if not use.allocation.released
        ]

    def record(self, stream, timed):
        past = self.next_ordered_after(stream)
        if timed or stream is stream.context.default:
            self.past[stream] = past
        return past

    def wait(self, stream, past):
        is_default = stream is stream.context.default
        self.past[stream] = past | (
            self.next_ordered_after(stream) if is_default else self.past[stream]
        )

    def finish(self, past):
        self.waited |= past
        self.queued = [earlier for earlier in self.queued if not self.waited >> earlier.number & 1]
        self.forgotten = [
            earlier for earlier in self.forgotten if not self.waited >> earlier.number & 1
        ]

    def release(self, allocation):
        self.freed.add(allocation)
        ended = self.in_flight(allocation)
        self.queued = [earlier for earlier in self.queued if earlier not in ended]
        self.forgotten = [
            each for each in self.forgotten if each not in self.forgotten_uses(allocation)
        ]
        return ended

    def forget(self):
        self.forgotten += self.queued
        self.queued.clear()
