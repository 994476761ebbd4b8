"""How the tracker's work and memory grow, measured in lines run and in objects kept."""

import gc
import sys
from itertools import count, islice, pairwise

import pytest

from safecopy._tracking import GraphAccesses, Mode, history, pruning
from tests.tracking.worlds import World, needs_frames

READ, WRITE = Mode.READ, Mode.WRITE


def lines_run(step):
    lines = 0

    def trace(frame, *_):
        nonlocal lines
        lines += "safecopy/_tracking" in frame.f_code.co_filename
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        step()
    finally:
        sys.settrace(previous)
    return lines


def chunk(i):
    return 64 * i, 64 * i + 64


def many_buffers(w, n):
    stream = w.stream()
    for _ in range(n):
        assert not w.do(stream, WRITE, memory=w.allocate())


def slices_in_two_streams(w, n):
    streams = w.stream(), w.stream()
    for i in range(n):
        assert not w.do(streams[i % 2], WRITE, *chunk(i * 7919 % n))


def columns_in_two_streams(w, n):
    streams = w.stream(), w.stream()
    for i in range(n):
        assert not w.do(streams[i % 2], WRITE, 4 * i, 4 * i + 4, rows=(4 * n, 256))


def a_sliding_window_beside_another_stream(w, n):
    stream, line = w.stream(), w.line()
    w.do(w.stream(), WRITE, 1 << 20, 1 << 21)
    for i in range(n):
        assert not w.do(stream, WRITE, i, i + 4096, site=line)


def a_chain_of_fresh_streams(w, n):
    last, sync_points = w.stream(), []
    for _ in range(n):
        w.order(last, last := w.stream())
        assert not w.do(last, WRITE)
        sync_points.append(w.record(last))
    for sync_point in sync_points:
        w.tracker.wait(None, sync_point, None)


def a_chain_that_the_context_waits_for(w, n):
    streams = [w.stream() for _ in range(n)][::-1]
    for last, stream in pairwise(streams):
        w.order(last, stream)
        assert not w.do(stream, WRITE)
    w.tracker.wait(None, w.tracker.snapshot_context(w.context), None)


def two_chains_that_wait_for_each_other(w, n):
    last = [w.stream(), w.stream()]
    for _ in range(n):
        before, last = last, [w.stream(), w.stream()]
        for i, stream in enumerate(last):
            w.order(before[0], stream)
            w.order(before[1], stream)
            assert not w.do(stream, WRITE, *chunk(i))


def many_streams_that_read_one_source(w, n):
    streams = [w.stream() for _ in range(n)]
    for stream in streams:
        assert not w.do(stream, READ)
    for stream in streams:
        assert not w.do(None, READ)
        w.synchronize(stream)
    assert not w.do(None, WRITE)


def many_streams_that_write_one_buffer_and_are_joined(w, n):
    streams, reader = [w.stream() for _ in range(n)], w.stream()
    for i, stream in enumerate(streams):
        assert not w.do(stream, WRITE, *chunk(i))
        w.order(stream, reader)
    for _ in streams:
        assert not w.do(reader, READ, 0, 64 * n)


def the_default_stream_among_many(w, n):
    streams = [w.stream() for _ in range(n)]
    for _ in range(3):
        for i, stream in enumerate(streams):
            assert not w.do(stream, WRITE, *chunk(i))
        assert not w.do(w.default, READ, 0, 64 * n)
    w.tracker.wait(None, w.tracker.snapshot_context(w.context), None)


def one_line_against_ever_more_accesses(w, n):
    stream = w.stream()
    for i in range(n):
        w.do(stream, WRITE, *chunk(i))
        assert w.tracker.check(*w.plan(None, READ, 0, 64 * n), is_complete=False)


def one_line_against_ever_more_streams(w, n):
    for _ in range(n):
        action, accesses = w.plan(w.stream(), WRITE)
        w.tracker.begin(action, accesses, despite_hazards=True)
        w.tracker.commit(action, accesses)


def the_host_waits_for_one_event_at_a_time(w, n):
    stream, sync_points = w.stream(), []
    for i in range(n):
        w.do(stream, WRITE, *chunk(i))
        sync_points.append(w.record(stream))
    for i, sync_point in enumerate(sync_points):
        w.tracker.wait(None, sync_point, None)
        assert not w.do(None, READ, *chunk(i))


def buffers_dropped_in_flight(w, n):
    stream, sync_points, idle = w.stream(), [], []
    for _ in range(n):
        w.do(stream, WRITE, memory=(block := w.allocate()))
        w.tracker.when_idle(block, lambda: idle.append(None))
        sync_points.append(w.record(stream))
    for sync_point in sync_points:
        w.tracker.wait(None, sync_point, None)
    assert len(idle) == n


@pytest.mark.slow
@needs_frames
@pytest.mark.parametrize(
    "program",
    [
        many_buffers,
        slices_in_two_streams,
        columns_in_two_streams,
        a_sliding_window_beside_another_stream,
        a_chain_of_fresh_streams,
        a_chain_that_the_context_waits_for,
        two_chains_that_wait_for_each_other,
        many_streams_that_read_one_source,
        many_streams_that_write_one_buffer_and_are_joined,
        the_default_stream_among_many,
        one_line_against_ever_more_accesses,
        one_line_against_ever_more_streams,
        the_host_waits_for_one_event_at_a_time,
        buffers_dropped_in_flight,
    ],
)
def test_a_step_costs_about_the_same_in_a_program_ten_times_as_long(program, monkeypatch):
    """The margin allows for a clock's depth, which grows with the logarithm of its streams."""
    monkeypatch.setattr(history, "MIN_PRUNED", 16)
    short, long = (lines_run(lambda n=n: program(World(), n)) / n for n in (100, 1000))
    assert long < 1.8 * short


def two_streams(w, waits, fresh_streams=False):
    for i in count():
        if fresh_streams or not i:
            a, b = w.stream(), w.stream()
        start = 100 * i if waits else 0
        for stream, mode, waiter in (a, WRITE, b), (b, READ, None if waits else a):
            assert not w.do(stream, mode, start, start + 100)
            w.order(stream, waiter)
        yield


def never_repeated_copies(w):
    stream = w.stream()
    for i in count():
        yield w.do(stream, WRITE, 4 * i, 4 * i + 4096)


def never_repeated_launches(w):
    stream = w.stream()
    for i in count(1):
        yield w.do(stream, WRITE, footprint=i)


def a_stream_that_is_never_idle(w):
    stream, sync_point = w.stream(), None
    while True:
        w.do(helper := w.stream(), READ)
        w.order(helper, stream)
        last, sync_point = sync_point, w.record(stream)
        w.tracker.wait(None, last or w.record(helper), None)
        yield


@pytest.mark.parametrize(
    "rounds",
    [
        lambda w: two_streams(w, waits=True),
        lambda w: two_streams(w, waits=False),
        lambda w: two_streams(w, waits=True, fresh_streams=True),
        never_repeated_copies,
        never_repeated_launches,
        a_stream_that_is_never_idle,
    ],
    ids=["waits", "no waits", "fresh streams", "new offsets", "new scalars", "never idle"],
)
def test_memory_stays_flat(w, rounds, monkeypatch):
    monkeypatch.setattr(history, "MIN_PRUNED", 4)
    monkeypatch.setattr(pruning, "MAX_DISTINCT", 4)
    steps, counts = rounds(w), []
    for length in 100, 2000:
        assert len(list(islice(steps, length))) == length
        gc.collect()
        counts.append(sys.getallocatedblocks())
    assert counts[1] - counts[0] < 500


@needs_frames
def test_a_replay_does_not_look_at_accesses_that_nothing_can_conflict_with():
    def replay_cost(size):
        w = World()
        a, b = w.stream(), w.stream()
        graph = GraphAccesses(w.plan(a, WRITE, i, i + 1)[1][0] for i in range(size))
        w.do(b, READ)
        w.order(b, a)
        return lines_run(lambda: w.replay(a, graph))

    assert replay_cost(200) < 1.5 * replay_cost(20)
