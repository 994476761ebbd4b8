"""The number of lines that the simulator executes grows linearly with the program's calls."""

import gc
import sys
from functools import partial

import pytest

from safecopy import sim
from safecopy.sim import _extras, _queues
from safecopy.sim._pycuda import driver as cuda


@pytest.fixture(autouse=True)
def context():
    context = cuda.Device(1).make_context()
    yield context
    context.detach()


def busy_streams(count, work):
    streams = [cuda.Stream() for _ in range(count)]
    for stream in streams:
        work(stream)
    return streams


def chain(count, work):
    last = cuda.Event()
    for _ in range(count):
        stream = cuda.Stream()
        stream.wait_for_event(last)
        work(stream)
        last = cuda.Event().record(stream)
    return last


def chain_that_is_polled(count, work):
    last = chain(count, work)
    while not last.query():
        pass


def dropped_streams(count, work):
    busy_streams(count, work)


def many_streams_wait_for_one_event(count, work):
    work(source := cuda.Stream())
    event = cuda.Event().record(source)
    busy_streams(count, lambda stream: (stream.wait_for_event(event), work(stream)))


def one_stream_waits_for_many(count, work):
    last = cuda.Stream()
    for stream in busy_streams(count, work):
        last.wait_for_event(cuda.Event().record(stream))


def each_stream_waited_for(count, work):
    for stream in busy_streams(count, work):
        stream.synchronize()


def each_stream_polled(count, work):
    for stream in busy_streams(count, work):
        stream.is_done()


def default_stream_among_blocking_ones(count, work):
    for stream in busy_streams(count, work):
        work(None)
        work(stream)


def context_waits_among_idle_streams(count, work):
    for stream in busy_streams(count, work):
        work(stream)
        cuda.Context.synchronize()


def context_waits_beside_a_busy_context(count, work):
    streams, other = busy_streams(count, work), cuda.Device(0).make_context()
    for _ in streams:
        cuda.Context.synchronize()
    other.detach()


def frees_among_streams(count, work):
    for stream in busy_streams(count, work):
        work(stream)
        cuda.mem_alloc(1).free()


def full_queues(count, work):
    streams = cuda.Stream(), cuda.Stream()
    for step in range(count):
        streams[step % 2].wait_for_event(cuda.Event().record(streams[1 - step % 2]))
        work(streams[step % 2])


def graph_of_many_branches(count, work):
    origin = cuda.Stream()
    _extras.begin_capture(origin.handle)
    fork = cuda.Event().record(origin)
    for stream in busy_streams(count, lambda each: (each.wait_for_event(fork), work(each))):
        origin.wait_for_event(cuda.Event().record(stream))
    _extras.launch_graph(graph := _extras.end_capture(origin.handle), origin.handle)
    _extras.destroy_graph(graph)


PROGRAMS = [
    chain,
    chain_that_is_polled,
    dropped_streams,
    many_streams_wait_for_one_event,
    one_stream_waits_for_many,
    each_stream_waited_for,
    each_stream_polled,
    default_stream_among_blocking_ones,
    context_waits_among_idle_streams,
    context_waits_beside_a_busy_context,
    frees_among_streams,
    full_queues,
    graph_of_many_branches,
]


def run_program(program, count):
    memory = cuda.mem_alloc(1)
    program(count, partial(cuda.memset_d8_async, memory, 1, 1))
    cuda.Context.synchronize()


def lines_run(program, count):
    lines = 0

    def trace(*_):
        nonlocal lines
        lines += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        run_program(program, count)
    finally:
        sys.settrace(previous)
    return lines


@pytest.mark.slow
@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("program", PROGRAMS)
def test_ten_times_the_program_is_ten_times_the_work(program, seed, monkeypatch):
    monkeypatch.setattr(_queues, "MAX_DEPTH", 20)
    sim.set_schedule(seed)
    gc.collect()
    assert lines_run(program, 300) < 12 * lines_run(program, 30)


def test_a_chain_may_be_longer_than_the_recursion_limit():
    memory = cuda.managed_zeros(2 * sys.getrecursionlimit(), "u1", mem_flags=1)
    addresses = iter(range(int(memory.base), 1 << 62))
    chain(len(memory), lambda each: cuda.memset_d8_async(next(addresses), 1, 1, each)).synchronize()
    assert memory.all()


@pytest.mark.parametrize("seed", [None, 1])
def test_streams_that_were_waited_for_and_dropped_leak_no_objects(seed):
    sim.set_schedule(seed)
    memory, counts = cuda.mem_alloc(1), []
    for rounds in 50, 500:
        for _ in range(rounds):
            each_stream_waited_for(1, partial(cuda.memset_d8_async, memory, 1, 1))
        gc.collect()
        counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 100
