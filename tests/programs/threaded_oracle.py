"""The oracle for a program with threads, written from docs/threads.md.

Each thread has the set of operations that it is ordered after, and a hand-off copies such a set.
"""

from collections import defaultdict

from tests.programs.oracle import Node, Oracle

THREADS = ("t0", "t1", "t2")
LOCKS = ("lock", "rlock", "condition")
QUEUES = ("queue", "simple_queue", "lifo_queue", "bounded_queue")
KINDS = (*LOCKS, *QUEUES, "event", "semaphore", "future", "thread")
BOUND = 2


class ThreadedOracle(Oracle):
    """Set `thread` before each step. `warning` is then that step's possible hazard, or None."""

    def __init__(self, typed):
        self.typed = typed
        self.thread, self.warning = THREADS[0], None
        self.known = defaultdict(frozenset)  # by thread, and by lock or event
        self.items = defaultdict(list)  # for each queue, what each item's sender knew
        self.releases, self.acquisitions = [], 0
        self.gets, self.puts = [], 0
        super().__init__()

    @property
    def waited(self):
        return self.known[self.thread]

    @waited.setter
    def waited(self, nodes):
        self.known[self.thread] = frozenset(nodes)

    def judge(self, find):
        """Return the hazard if all the threads were one. If there is none, note this thread's."""
        own = self.waited
        self.waited = set().union(*(self.known[each] for each in THREADS))
        definite = find()
        self.waited = own
        self.warning = None if definite else find()
        return definite

    def hazard(self, ordered, reads=(), writes=()):
        return self.judge(lambda: Oracle.hazard(self, ordered, reads, writes))

    def free(self, buffer):
        return self.judge(lambda: Oracle.free(self, buffer))

    def next_in(self, stream):
        return super().next_in(stream) | self.waited

    def wait_for_event(self, stream, event):
        super().wait_for_event(stream, event)
        self.queues[stream][-1].before |= self.waited

    def synchronize_stream(self, stream, polling):
        if self.typed and stream is None and not polling:  # this records an event and waits for it
            self.queues[None].append(Node(self.step, self.next_in(None)))
        super().synchronize_stream(stream, polling)

    def copy(self, to, source, stream, is_async):
        hazard = super().copy(to, source, stream, is_async)
        if not hazard and (node := self.queues[stream][-1]) in self.waited:
            # A copy that is over when its call returns is like an access by the host.
            self.queues[stream].pop()
            for accesses in self.accesses.values():
                accesses[:] = [each for each in accesses if each[0] is not node]
        return hazard

    # Hand-offs

    def hold(self, lock):
        self.waited = self.known[lock] = self.waited | self.known[lock]

    def set(self):
        self.known["event"] |= self.waited

    def is_set(self):
        self.waited |= self.known["event"]

    def put(self, queue):
        self.items[queue].append(self.waited)
        if queue == "bounded_queue":
            self.puts += 1
            self.waited = self.waited.union(*self.gets[: max(self.puts - BOUND, 0)])

    def get(self, queue):
        if queue == "bounded_queue":
            self.gets.append(self.waited)
        self.waited |= self.items[queue].pop(-1 if queue == "lifo_queue" else 0)

    def release(self):
        self.releases.append(self.waited)

    def acquire(self):
        self.acquisitions += 1
        self.waited = self.waited.union(*self.releases[: self.acquisitions])

    def set_result(self):
        self.put("futures")

    def result(self):
        self.get("futures")

    def replace(self, thread):
        """Join that thread, and start another in its place."""
        self.waited = self.known[thread] = self.waited | self.known[thread]

    def log(self):
        pass

    def possible_hand_offs(self, kind):
        """Return the steps on one kind of object that would not block."""
        if kind in LOCKS:
            return [("hold", kind)]
        if kind in QUEUES:
            has_room = kind != "bounded_queue" or len(self.items[kind]) < BOUND
            return [("put", kind)] * has_room + [("get", kind)] * 2 * bool(self.items[kind])
        return {
            "event": [("set",), ("is_set",)],
            "semaphore": [("release",)]
            + [("acquire",)] * 2 * (self.acquisitions < len(self.releases)),
            "future": [("set_result",)] + [("result",)] * 2 * bool(self.items["futures"]),
            "thread": [("replace", each) for each in THREADS if each != self.thread] + [("log",)],
        }[kind]
