"""Random loops over a ring of buffers. A program that no run shows to race gets no finding."""

import itertools
import random
from types import SimpleNamespace

import pytest

from tests.static.support import verdict

PROGRAMS = 200

START = """\
import collections
class Slot:
    def __init__(self):
        self.host, self.is_busy = cuda.pagelocked_empty(8), False
        self.stream, self.event = cuda.Stream(), cuda.Event()
device, queue, by_key, last, now = cuda.mem_alloc(8), collections.deque(), {}, None, 0
"""
# Each is a list of alternatives. `USE y` waits for a slot and reads it.
PARTS = [
    ["K = 2", "K = 3", "K = 4", "K = 10", "K = sizes.slots"],
    ["N = 1", "N = 3", "N = 7", "N = 20", "N = 33", "N = sizes.passes", "N = sizes.passes"],
    [
        "slots = [Slot() for _ in range(K)]",
        "slots = []\nfor _ in range(K): slots.append(Slot())",
        "slots = [None] * K\nfor j in range(K): slots[j] = Slot()",
    ],
    ["for i in range(N):", "i = -1\nwhile (i := i + 1) < N:"],
    [f"    x = slots[{index}]" for index in ("i % K", "i % len(slots)", "now", "(i + 1) % K")],
    [
        "    USE x",
        "    if i >= K: USE x",
        "    if x.is_busy: USE x; x.is_busy = False",
        "    if len(queue) == K: y = queue.popleft(); USE y",
        "    if i % K in by_key: y = by_key.pop(i % K); USE y",
        "    pass",
    ],
    ["    cuda.memcpy_dtoh_async(x.host, device, x.stream); x.event.record(x.stream)"],
    ["    x.is_busy = True; queue.append(x); by_key[i % K] = x"],
    ["    if last: USE last", "    if i: y = slots[(i - 1) % K]; USE y", "    pass"],
    ["    last = x; now = (now + 1) % K"],
    [
        "for y in slots: USE y",
        "for j in range(min(N, K)): y = slots[j]; USE y",
        "for j in range(max(0, N - K), N): y = slots[j % K]; USE y",
        "while queue: y = queue.popleft(); USE y",
        "for y in by_key.values(): USE y",
        "for y in slots:\n    if y.is_busy: USE y",
        "if last: USE last",
        "if N: y = slots[(N - 1) % K]; USE y",
        "pass",
    ],
    ["for y in slots: y.host.sum()", "slots[0].host.sum()", "if last: last.host.sum()"],
]


def program(rng):
    text = "\n".join(map(rng.choice, PARTS))
    for slot in ("x", "y", "last"):
        wait = f"{slot}.{rng.choice(['stream', 'event'])}.synchronize()"
        text = text.replace(f"USE {slot}", f"{wait}; {slot}.host.sum()")
    return START + text


def races(source, slots, passes):
    """Run it on a model of the driver in which a copy ends only when it is waited for."""
    in_flight, early_reads = {}, []

    class Stream:
        copies = ()

        def record(self, stream):
            self.copies = stream.copies

        def synchronize(self):
            for copy in self.copies:
                in_flight.pop(copy, None)

    class Host:
        def sum(self):
            early_reads.append(self in in_flight.values())

    def download(host, device, stream):
        stream.copies += (copy := object(),)
        in_flight[copy] = host

    cuda = SimpleNamespace(Stream=Stream, Event=Stream, mem_alloc=int, memcpy_dtoh_async=download)
    cuda.pagelocked_empty = lambda _: Host()
    exec(source, {"cuda": cuda, "sizes": SimpleNamespace(slots=slots, passes=passes)})
    return any(early_reads)


@pytest.mark.slow
def test_no_false_alarm_and_some_races_found(tmp_path):
    found = 0
    for seed in range(PROGRAMS):
        source = program(random.Random(seed))
        result = verdict(tmp_path, f"import pycuda.driver as cuda, sizes\n{source}")
        assert not result.refusals
        if result.findings:
            found += 1
            assert any(races(source, *n) for n in itertools.product(range(1, 6), range(12))), source
    assert found >= 10
