"""Happens-before by brute force: a graph of operations, and a list of accesses for every byte.

The oracle is written from the rules in docs/rules.md, shares no code with the tracker, and prunes
nothing. It also runs each accepted step at once, which gives the program's sequential result.
"""

from collections import defaultdict
from dataclasses import dataclass, field

SIZE = 16
DEVICE, PINNED, PAGEABLE = ("d0", "d1"), ("h0", "h1"), ("p0",)
BLOCKING, NON_BLOCKING = ("a", "b"), ("x", "y")  # None is the default stream
TIMED, UNTIMED = ("e0", "e1"), ("u0",)


@dataclass(frozen=True)
class Part:
    """`rows` runs of `width` bytes of a buffer."""

    buffer: str
    start: int
    width: int
    rows: int = 1
    pitch: int = 0

    @property
    def offsets(self):
        return [
            self.start + r * self.pitch + i for r in range(self.rows) for i in range(self.width)
        ]


@dataclass(eq=False)
class Node:
    step: int
    before: set = field(default_factory=set)  # all of its ancestors
    is_async: bool = False


class Oracle:
    """Each step's method returns None, or for a hazard, its kind and the earlier step's index."""

    def __init__(self):
        self.step = -1
        self.waited = set()
        self.queues = defaultdict(list)
        self.events = defaultdict(set)
        self.accesses = defaultdict(list)
        self.freed = {}
        names = enumerate(DEVICE + PINNED + PAGEABLE)
        self.data = {name: list(range(i * SIZE, (i + 1) * SIZE)) for i, name in names}
        self.seen = []  # the values that each host read returned

    def past(self, *streams):
        return {each for s in streams for node in self.queues[s] for each in node.before | {node}}

    def next_in(self, stream):
        related = BLOCKING if stream is None else (None,) if stream in BLOCKING else ()
        return self.past(stream, *related)

    def hazard(self, ordered, reads=(), writes=()):
        for part in (*writes, *reads):
            if part.buffer in self.freed:
                return "use-after-free", max(
                    self.freed.get(p.buffer, -1) for p in (*reads, *writes)
                )
        if any(max(part.offsets) >= SIZE for part in (*reads, *writes)):
            return "out-of-bounds", None
        # The digit ranks the hazards with one earlier step, and is cut off the result.
        kinds = {(False, True): "3 read-after-write", (True, True): "2 write-after-write"}
        found = [
            (node.step, kinds.get((writing, wrote), "1 write-after-read"))
            for parts, writing in ((reads, False), (writes, True))
            for part in parts
            for offset in part.offsets
            for node, wrote in self.accesses[part.buffer, offset]
            if (writing or wrote) and node not in ordered and node not in self.waited
        ]
        return (max(found)[1][2:], max(found)[0]) if found else None

    def queue(self, stream, is_async, reads, writes, values):
        node = Node(self.step, self.next_in(stream), is_async)
        if hazard := self.hazard(node.before, reads, writes):
            return hazard
        self.queues[stream].append(node)
        for parts, writing in ((reads, False), (writes, True)):
            for part in (each for each in parts if each.buffer not in PAGEABLE):
                for offset in part.offsets:
                    self.accesses[part.buffer, offset].append((node, writing))
        self.store(writes[0], values())
        return None

    def load(self, part):
        return [self.data[part.buffer][offset] for offset in part.offsets]

    def store(self, part, values):
        for offset, value in zip(part.offsets, values, strict=False):
            self.data[part.buffer][offset] = value

    def copy(self, to, source, stream, is_async):
        if hazard := self.queue(stream, is_async, [source], [to], lambda: self.load(source)):
            return hazard
        node = self.queues[stream][-1]
        if to.buffer in PAGEABLE or (not is_async and {to.buffer, source.buffer} & set(PINNED)):
            self.waited |= node.before | {node}
        elif source.buffer in PAGEABLE and not is_async:
            self.waited |= node.before
        return None

    def memset(self, to, value, stream, is_async):
        return self.queue(stream, is_async, [], [to], lambda: [value] * SIZE)

    def read(self, part):
        return self.hazard((), reads=[part]) or self.seen.append(self.load(part))

    def write(self, part, value):
        return self.hazard((), writes=[part]) or self.store(part, [value] * SIZE)

    def free(self, buffer):
        nodes = {node for offset in range(SIZE) for node, _ in self.accesses[buffer, offset]}
        if steps := [node.step for node in nodes - self.waited if node.is_async]:
            return "free-in-flight", max(steps)
        self.freed[buffer] = self.step
        return None

    def record(self, event, stream):
        self.events[event] = self.next_in(stream)
        if event in TIMED or stream is None:
            self.queues[stream].append(Node(self.step, self.next_in(stream)))

    def wait_for_event(self, stream, event):
        earlier = self.next_in(stream) if stream is None else self.past(stream)
        self.queues[stream].append(Node(self.step, earlier | self.events[event]))

    def synchronize_stream(self, stream, polling):
        self.waited |= self.next_in(None) if stream is None and not polling else self.past(stream)

    def synchronize_event(self, event, polling):
        self.waited |= self.events[event]

    def synchronize(self):
        self.waited |= self.past(*list(self.queues))
