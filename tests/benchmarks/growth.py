"""How the tracker's time and memory grow. It needs no GPU. From the project's root:

    python -m tests.benchmarks.growth

Each workload sets a scene of some size, and then yields the step to measure, as often as it is
asked. `tests/tracking/test_growth.py` counts the lines that the same steps run.
"""

import gc
import sys
from dataclasses import dataclass
from functools import partial
from itertools import count, cycle
from time import process_time

from safecopy.tracking import Allocation, Mode, Region
from tests.tracking.worlds import World

READ, WRITE = Mode.READ, Mode.WRITE
ROUNDS = 7


def copy(w, quick, stream, mode=WRITE, *args, **kwargs):
    """A step that queues an access: as a routine, or the long way, which finds its memory first."""
    if quick:
        routine = w.routine(stream, mode, *args, **kwargs)

        def step():
            assert w.rerun(routine)
    else:

        def step():
            w.tracker.find(0)
            assert not w.do(stream, mode, *args, **kwargs)

    return step


def busy_streams(w, n):
    """Blocking streams that are all behind an action in the default stream, which follows them."""
    streams = [w.stream() for _ in range(n)]
    keep_busy(w, streams)
    w.record(w.default)
    keep_busy(w, streams)
    return streams


def keep_busy(w, streams):
    for i, stream in enumerate(streams, 1):
        assert not w.do(stream, WRITE, 100 * i, 100 * i + 100)


def among_buffers(w, n, quick):
    stream = w.stream()
    for _ in range(n):
        w.do(stream, WRITE, memory=w.allocate())
    yield from cycle([copy(w, quick, stream)])


def among_slices(w, n, quick):
    streams = w.stream(), w.stream()
    for i in range(n):
        w.do(streams[i % 2], WRITE, 64 * i, 64 * i + 64)
    i = n // 2
    yield from cycle([copy(w, quick, streams[i % 2], WRITE, 64 * i, 64 * i + 64)])


def among_columns(w, n, quick):
    streams, rows = (w.stream(), w.stream()), (4 * n, 256)
    for i in range(n):
        w.do(streams[i % 2], WRITE, 4 * i, 4 * i + 4, rows=rows)
    i = n // 2
    yield from cycle([copy(w, quick, streams[i % 2], WRITE, 4 * i, 4 * i + 4, rows=rows)])


def of_rows(w, n, quick):
    """One half of each row, while another stream writes the other. One row is a plain copy."""
    w.do(w.stream(), WRITE, 64, 128, rows=(128, n))
    yield from cycle([copy(w, quick, w.stream(), WRITE, 0, 64, rows=(128, n))])


def among_streams(w, n, quick):
    yield from cycle([copy(w, quick, busy_streams(w, n)[0])])


def record(w, n, _):
    yield from cycle([partial(w.record, busy_streams(w, n)[0])])


def stream_wait(w, n, _):
    streams = busy_streams(w, n)
    yield from cycle([partial(w.tracker.wait, streams[0], w.record(streams[1]), None)])


def host_wait(w, n, quick):
    """With a copy to wait for, in a stream that follows none of the others."""
    busy_streams(w, n)
    stream = w.stream(blocking=False)
    queue = copy(w, quick, stream)
    yield from cycle([lambda: (queue(), w.synchronize(stream))])


def lagging_wait(w, n, quick):
    """In a stream that is never idle, and that once followed streams which are idle now."""
    streams, stream = busy_streams(w, n), w.stream(blocking=False)
    w.order(w.default, stream)
    queue, markers = copy(w, quick, stream), [w.record(stream)]

    def step():
        queue()
        markers.append(w.record(stream))
        w.tracker.wait(None, markers.pop(0), None)

    step()
    step()
    assert all(each.waited == each.ticks for each in streams)
    yield from cycle([step])


def default_action(w, n, quick):
    streams, step = busy_streams(w, n), copy(w, quick, w.default)
    while True:
        keep_busy(w, streams)
        yield step


def context_wait(w, n, _):
    while True:
        busy_streams(w, n)
        yield lambda: w.tracker.wait(None, w.tracker.snapshot_context(w.context), None)


def allocation(w, n, _):
    """At the lowest address, which is the worst, and where none has been before."""
    for _ in range(n):
        w.allocate()

    def step():
        block = Allocation(Region(start := next(starts), start + 1))
        w.tracker.allocate(block)
        w.release(block)

    starts = iter(range(-1, -(1 << 60), -1))
    yield from cycle([step])


def dismissal(w, n, _):
    """Of routines in flight, which ordinary accesses in their stream have followed."""
    stream, blocks = w.stream(), [w.allocate() for _ in range(100 * ROUNDS)]
    for block in blocks:
        w.routine(stream, WRITE, memory=block)
    for i in range(n):
        w.do(stream, WRITE, 64 * i, 64 * i + 64)
    yield from cycle([lambda: w.retire(blocks.pop())])


def quiet_buffer(w, n, _):
    """The host touches a buffer of idle routines, after each run of one elsewhere."""
    stream = w.stream()
    for i in range(n):
        w.routine(stream, WRITE, 64 * i, 64 * i + 64)
    w.synchronize(stream)
    elsewhere = copy(w, True, w.stream(), memory=w.allocate())
    yield from cycle([lambda: (elsewhere(), w.tracker.is_quiet(w.memory))])


@dataclass(frozen=True)
class Workload:
    title: str
    scene: object
    sizes: tuple[int, ...]
    ways: tuple[bool, ...] = (False, True)  # the long way, and as a routine
    repeats: int = 2000
    is_linear: bool = False


WORKLOADS = [
    Workload("Copy, among live buffers", among_buffers, (10_000, 100_000)),
    Workload("Copy, among slices in flight", among_slices, (10_000, 100_000)),
    Workload("Copy, among columns in flight", among_columns, (10_000, 100_000)),
    Workload("Copy, of this many rows", of_rows, (1, 410, 4096)),
    Workload("Copy, among busy streams", among_streams, (100, 1000)),
    Workload("Record, among busy streams", record, (100, 1000), (False,)),
    Workload("Stream's wait, behind busy streams", stream_wait, (100, 1000), (False,), 100, True),
    Workload("Copy and wait, beside busy streams", host_wait, (100, 1000)),
    Workload("Copy, record and wait, after idle streams", lagging_wait, (100, 1000)),
    Workload("Default-stream copy", default_action, (100, 1000), repeats=1, is_linear=True),
    Workload("Context's wait, for busy streams", context_wait, (100, 1000), (False,), 1, True),
    Workload("Allocate and free, among buffers", allocation, (10_000, 100_000), (False,)),
    Workload("Dismiss a routine, behind accesses", dismissal, (10_000, 100_000), (True,), 100),
    Workload("Run and `is_quiet`, of idle routines", quiet_buffer, (400, 4000), (True,)),
]


def microseconds(workload, size, quick):
    """Of CPU time, in the best round."""
    steps, times = workload.scene(World(), size, quick), []
    for _, step in zip(range(ROUNDS), steps, strict=False):
        start = process_time()
        for _ in range(workload.repeats):
            step()
        times.append(process_time() - start)
    return 1e6 * min(times) / workload.repeats


def rounds_of(w, pattern, quick):
    """Each is six operations: a write, a read in another stream, two records and two waits."""
    for i in count():
        if not i or pattern == "new streams":
            a, b = w.stream(), w.stream()
            routines = {}
        start = 0 if quick or pattern == "no waits" else 100 * i
        for stream, mode, waiter in (a, WRITE, b), (b, READ, a if pattern == "no waits" else None):
            if not quick:
                assert not w.do(stream, mode, start, start + 100)
            elif stream not in routines:
                routines[stream] = w.routine(stream, mode)
            elif not w.rerun(routines[stream]):
                assert not w.recheck(routines[stream])
            w.order(stream, waiter)
        yield


PATTERNS = "waits", "no waits", "new streams"


def blocks_kept(pattern, quick, operations):
    """The most of Python's memory blocks that are seen in use, up to each count of operations."""
    gc.collect()
    before, rounds, done, most = sys.getallocatedblocks(), rounds_of(World(), pattern, quick), 0, 0
    for goal in operations:
        while done < goal:
            for _ in range(1000):
                next(rounds)
            done += 6000
            gc.collect()
            most = max(most, sys.getallocatedblocks() - before)
        yield most


def main():
    print("| Step | Sizes | The long way, µs | As a routine, µs |\n|---|---|---|---|")
    gc.disable()
    for workload in WORKLOADS:
        cells = [workload.title, " / ".join(f"{size:,}" for size in workload.sizes)]
        for quick in False, True:
            sizes = workload.sizes if quick in workload.ways else ()
            cells.append(" / ".join(f"{microseconds(workload, n, quick):.1f}" for n in sizes))
            gc.collect()
        print("|", " | ".join(cells), "|", flush=True)
    gc.enable()
    print("\n| Memory blocks, by 100,000 / 1,000,000 operations | The long way | As routines |")
    print("|---|---|---|")
    for pattern in PATTERNS:
        counts = [blocks_kept(pattern, quick, (100_000, 1_000_000)) for quick in (False, True)]
        cells = [" / ".join(f"{each:,}" for each in way) for way in counts]
        print("|", " | ".join([pattern, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
