"""The benchmark's workloads, at small sizes, measured in lines run and in objects kept."""

import gc
import sys
from itertools import islice

import pytest

from safecopy.tracking import Batch, Mode, history, routines
from tests.benchmarks.growth import PATTERNS, WORKLOADS, busy_streams, rounds_of
from tests.tracking.worlds import World


def lines_run(step):
    lines = 0

    def trace(frame, *_):
        nonlocal lines
        lines += "safecopy/tracking" in frame.f_code.co_filename
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        step()
    finally:
        sys.settrace(previous)
    return lines


def cost(workload, size, quick):
    steps = workload.scene(World(), size, quick)
    next(steps)()
    return lines_run(next(steps))


@pytest.mark.parametrize(
    ("workload", "quick"),
    [
        pytest.param(each, quick, id=f"{each.scene.__name__}-{'routine' if quick else 'long'}")
        for each in WORKLOADS
        for quick in each.ways
    ],
)
def test_ten_times_the_size_costs_the_same_or_at_worst_ten_times_as_much(workload, quick):
    most = 10 if workload.is_linear else 1.2
    assert cost(workload, 200, quick) <= most * cost(workload, 20, quick)


def growth_in_objects(rounds):
    counts = []
    for length in 50, 300:
        assert len(list(islice(rounds, length))) == length
        gc.collect()
        counts.append(len(gc.get_objects()))
    return counts[1] - counts[0]


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_memory_stays_flat(w, pattern, quick, monkeypatch):
    monkeypatch.setattr(routines, "MAX_NEIGHBOURS", 2)
    assert growth_in_objects(rounds_of(w, pattern, quick)) < 50


@pytest.mark.parametrize("footprints", [False, True])
def test_memory_stays_flat_while_routines_are_dismissed_in_flight(w, footprints, monkeypatch):
    monkeypatch.setattr(history, "MAX_TRAIL", 4)
    stream = w.stream()

    def rounds():
        for i in range(1, 1000):
            w.routine(stream, Mode.READ, footprint=i if footprints else None)
            if footprints:
                w.do(stream, Mode.READ, footprint=-i)
            w.tracker.watch(None)
            yield

    assert growth_in_objects(rounds()) < 50


def test_a_replay_does_not_look_at_accesses_that_nothing_can_conflict_with():
    def replay_cost(size):
        w = World()
        a, b, other = w.stream(), w.stream(), w.allocate()
        batch = Batch(w.plan(a, Mode.WRITE, i, i + 1)[1][0] for i in range(size))
        w.routine(b, Mode.READ)
        w.order(b, a)
        w.replay(w.stream(), w.graph(Mode.WRITE, memory=other))
        w.routine(idle := w.stream(), Mode.READ)
        w.synchronize(idle)
        return lines_run(lambda: w.replay(a, batch))

    assert replay_cost(200) == replay_cost(20)


def test_idle_routines_are_looked_over_only_once(w):
    stream = w.stream()
    for i in range(routines.MAX_GLANCED_AT):
        w.routine(stream, Mode.WRITE, i, i + 1)
    w.synchronize(stream)
    w.do(stream, Mode.WRITE, memory=w.allocate())
    first, second = (lines_run(lambda: w.tracker.is_quiet(w.memory)) for _ in range(2))
    assert w.tracker.is_quiet(w.memory)
    assert first - second > routines.MAX_GLANCED_AT


def test_a_blocking_call_does_not_pay_for_streams_that_have_been_waited_for():
    def call_cost(size):
        w = World()
        stream = busy_streams(w, size)[0]
        w.tracker.wait(None, w.tracker.snapshot_context(w.context), None)
        w.do(stream, Mode.WRITE)
        assert w.tracker.snapshot(stream).behind == {}
        return lines_run(lambda: w.tracker.check(*w.plan(w.default, Mode.READ)))

    assert call_cost(200) == call_cost(20)
