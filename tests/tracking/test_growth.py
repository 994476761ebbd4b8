"""The benchmark's workloads, at small sizes, measured in lines run and in objects kept."""

import gc
import sys
from itertools import islice

import pytest

from safecopy.tracking import Mode, history, routines
from tests.benchmarks.growth import PATTERNS, WORKLOADS, rounds_of
from tests.tracking.worlds import World


def lines_run(step):
    lines = 0

    def trace(*_):
        nonlocal lines
        lines += 1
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


def test_a_trail_sheds_what_has_been_waited_for(w):
    stream, markers = w.stream(), []
    for footprint in range(1, 10):
        w.do(stream, Mode.WRITE, footprint=footprint)
        markers.append(w.record(stream))
        if footprint > 2:
            w.tracker.wait(None, markers.pop(0), None)
    [latest] = w.memory.history
    assert [each.footprint for each in latest.with_trail()] == [9, 8, 7]
