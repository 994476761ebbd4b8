"""The tracker alone, on plain integers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from safecopy._tracking import (
    Action,
    Allocation,
    Certainty,
    Completion,
    ContextState,
    EventState,
    FreeCheck,
    HazardKind,
    History,
    Mode,
    Region,
    addresses,
)
from tests.tracking.worlds import RAW, WAR, WAW, World, needs_frames, replay_of

READ, WRITE, UPDATE, ATOMIC, FREE = Mode


def test_the_package_imports_neither_numpy_nor_cuda():
    code = "import sys, safecopy._tracking; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "safecopy._tracking.tracker" in done.stdout
    assert {"numpy", "pycuda", "cuda", "safecopy.sim"}.isdisjoint(done.stdout.split())


@pytest.mark.parametrize(
    ("first", "outcomes"),
    [
        (READ, {READ: [], WRITE: WAR, UPDATE: WAR, ATOMIC: WAR}),
        (WRITE, {READ: RAW, WRITE: WAW, UPDATE: RAW, ATOMIC: RAW}),
        (UPDATE, {READ: RAW, WRITE: WAW, UPDATE: RAW, ATOMIC: RAW}),
        (ATOMIC, {READ: RAW, WRITE: WAW, UPDATE: RAW, ATOMIC: []}),
    ],
)
def test_the_kind_of_each_pair_of_modes(first, outcomes):
    for second, kinds in outcomes.items():
        w = World()
        w.do(w.stream(), first)
        assert w.do(w.stream(), second) == kinds


def test_a_refused_or_abandoned_action_orders_nothing(w):
    a, b, non_blocking = w.stream(), w.stream(), w.stream(blocking=False)
    w.do(a, WRITE)
    w.do(non_blocking, WRITE, 200, 300)
    assert w.do(w.default, WRITE, 200, 300) == WAW
    action, accesses = w.plan(w.default, WRITE, 400, 500)
    w.tracker.begin(action, accesses)
    w.tracker.abandon(action)
    assert w.do(b, READ) == RAW
    assert w.do(None, READ, 400, 500) == []


def test_each_context_has_its_own_default_stream(w):
    other = ContextState()
    w.do(w.stream(), WRITE)
    assert w.do(other.default, READ) == RAW
    w.tracker.wait(None, w.tracker.snapshot_context(other), None)
    assert w.do(None, READ) == RAW
    assert w.do(other.default, READ, other_contexts=(w.context,)) == []
    assert w.do(w.stream(), WRITE) == []


def test_a_wait_covers_only_its_snapshot(w):
    stream = w.stream()
    w.do(stream, WRITE)
    sync_point = w.tracker.snapshot(stream)
    w.do(stream, WRITE, 200, 300)  # as by another thread, during the wait
    w.tracker.wait(None, sync_point, None)
    assert w.do(None, READ) == []
    assert w.do(None, READ, 200, 300) == RAW


def test_a_blocking_call_covers_only_what_was_there_when_it_began(w):
    action, accesses = w.plan(w.default, READ, completion=Completion.FINISHED)
    w.tracker.begin(action, accesses)
    w.do(w.stream(), WRITE, 200, 300)
    w.tracker.commit(action, accesses)
    assert w.do(None, READ, 200, 300) == RAW


def test_an_action_conflicts_before_it_is_committed(w):
    stream = w.stream()
    w.tracker.begin(*w.plan(stream, WRITE))
    assert not w.tracker.is_allocation_safe(w.memory)
    assert w.do(w.stream(), READ) == w.do(None, READ) == RAW
    assert w.do(stream, READ) == w.do(w.default, READ) == []


def test_a_free_conflicts_with_async_work_that_a_default_stream_write_follows(w):
    w.do(w.stream(), WRITE)
    w.do(w.default, WRITE, free_check=FreeCheck.NONE)
    assert w.do(None, FREE) == [HazardKind.FREE_IN_FLIGHT]


@pytest.mark.parametrize(
    ("free_check", "advised"), [(FreeCheck.NONE, 0), (FreeCheck.STREAM, 0), (FreeCheck.COPY, 1)]
)
def test_garbage_collection_is_an_advisory_only_during_an_async_copy(w, free_check, advised):
    w.do(w.default, WRITE, free_check=free_check)
    hazards = w.tracker.release(w.memory, Action("a free", None))
    assert [each.certainty for each in hazards] == [Certainty.ADVISORY] * advised
    assert w.do(w.default, READ) == [HazardKind.USE_AFTER_FREE]


def test_an_unchecked_write_hides_no_earlier_access(w):
    stream = w.stream()
    w.do(stream, WRITE)
    w.do(stream, WRITE, is_unchecked=True)
    hazards = w.tracker.check(*w.plan(None, READ))
    assert [each.first.action.is_unchecked for each in hazards] == [True, False]


def test_a_tombstone_lasts_until_its_address_is_used_again(w):
    w.tracker.release(w.memory, Action("a free", None))
    assert w.tracker.find(5) is w.memory
    new = Allocation(Region(100, 200), History())
    w.tracker.allocate(new)
    assert [w.tracker.find(each) for each in (5, 100, 199, 200)] == [None, new, new, None]


def test_only_the_newest_tombstones_are_kept(w, monkeypatch):
    monkeypatch.setattr(addresses, "MAX_TOMBSTONES", 2)
    blocks = [w.allocate() for _ in range(3)]
    for block in blocks:
        w.tracker.release(block, Action("a free", None))
    assert [w.tracker.find(block.region.start) for block in blocks] == [None, *blocks[1:]]


def test_an_idle_callback_runs_once_the_last_access_is_waited_for(w):
    a, b, calls = w.stream(), w.stream(), []
    w.do(a, READ)
    w.do(b, READ)
    w.tracker.when_idle(w.memory, lambda: calls.append(w.tracker.is_allocation_safe(w.memory)))
    w.synchronize(a)
    assert calls == []
    w.synchronize(b)
    assert calls == [True]


def test_of_racing_threads_exactly_one_goes_ahead(w):
    blocks, winners = [w.allocate() for _ in range(300)], []

    def race(_):
        stream = w.stream()
        winners.extend([block for block in blocks if not w.do(stream, WRITE, memory=block)])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(race, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert sorted(map(id, winners)) == sorted(map(id, blocks))


@needs_frames
def test_a_finalizer_may_interrupt_any_line_of_the_tracker():
    """A trace function acts as the finalizer, at each line in turn."""

    def attempt(line_number):
        w, lines, seen = World(), count(), []
        a, b, to_free, shared = w.stream(), w.stream(False), w.allocate(), w.allocate()
        w.do(a, WRITE, memory=to_free)
        w.do(b, WRITE, memory=shared)

        def trace(frame, event, _):
            if (
                event == "line"
                and "tracking" in frame.f_code.co_filename
                and next(lines) == line_number
            ):
                w.tracker.release(to_free, Action("a free", None))
                w.do(b, WRITE, 500, 600)
                seen.append(w.do(w.stream(False), READ, memory=shared))
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            w.do(a, WRITE)
            w.do(a, WRITE, 0, 200)
            w.synchronize(a)
        finally:
            sys.settrace(previous)
        if seen:
            assert w.do(None, READ, 0, 200) == []
            assert w.do(None, READ, 500, 600) == RAW
            assert w.do(a, READ, memory=to_free) == [HazardKind.USE_AFTER_FREE]
            late = [each.kind for each in w.late if each.certainty is Certainty.DEFINITE]
            assert seen[0] + late == RAW
        return seen

    assert next(line_number for line_number in count() if not attempt(line_number)) > 100


@needs_frames
def test_other_threads_never_see_a_record_half_made(w):
    stream, event, ticks = w.stream(), EventState(), []
    w.tracker.record(event, stream, None)

    def trace(*_):
        ticks.append(event.latest.tick)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        w.tracker.record(event, stream, None)
    finally:
        sys.settrace(previous)
    assert set(ticks) == {1, 2}


def test_an_allocation_displaces_those_that_it_overlaps_and_ends_their_work(w):
    blocks = [Allocation(Region(-start, 10 - start), History()) for start in (40, 30, 20)]
    for block in blocks:
        w.tracker.allocate(block)
        w.do(w.stream(), WRITE, 0, 10, memory=block)
    new = Allocation(Region(-30, -20), History())
    w.tracker.allocate(new)
    w.tracker.allocate(Allocation(Region(-35, -35), History()))
    found = [w.tracker.find(address) for address in (-41, -40, -31, -30, -21, -20, -10)]
    assert found == [None, blocks[0], blocks[0], new, new, blocks[2], None]
    assert [w.tracker.is_allocation_safe(block) for block in blocks] == [False, True, False]


def test_dropping_old_tombstones_keeps_the_allocations_that_replaced_them(w, monkeypatch):
    monkeypatch.setattr(addresses, "MAX_TOMBSTONES", 1)
    early, late, last = w.allocate(), w.allocate(), w.allocate()
    w.release(early)
    replacements = [Allocation(early.region, History()), Allocation(late.region, History())]
    for replacement in replacements:
        w.tracker.allocate(replacement)
    w.release(late)
    w.release(last)
    assert [w.tracker.find(each.region.start) for each in (early, late, last)] == [
        *replacements,
        last,
    ]


def test_untracked_memory_is_safe(w):
    assert w.tracker.is_allocation_safe(None)


def test_actions_submitted_together_conflict_unless_their_streams_are_serialized(w):
    blocking, non_blocking, other_default = w.stream(), w.stream(False), ContextState().default
    for first, second, kinds in [
        (non_blocking, non_blocking, []),
        (w.default, blocking, []),
        (w.default, non_blocking, WAW),
        (non_blocking, w.default, WAW),
        (other_default, w.default, WAW),
        (None, blocking, WAW),
    ]:
        action, accesses = w.plan(first, WRITE)
        w.tracker.begin(action, accesses)
        assert [each.kind for each in w.tracker.check(*w.plan(second, WRITE))] == kinds
        assert w.tracker.check(*w.plan(second, WRITE, 100, 200)) == []
        w.tracker.abandon(action)


def test_a_replay_conflicts_with_an_action_that_is_submitting(w):
    graph = w.graph(WRITE)
    for action, accesses in w.plan(None, FREE), (replay_of(graph, w.stream()), []):
        w.tracker.begin(action, accesses)
        kinds = [HazardKind.USE_AFTER_FREE] if accesses else RAW
        assert w.replay(w.stream(), w.graph(READ)) == kinds
        w.tracker.abandon(action)


def test_a_replay_that_is_submitting_hides_nothing_in_flight(w):
    w.do(w.stream(), READ)
    w.tracker.begin(replay_of(w.graph(READ), w.stream()), [])
    assert w.do(None, WRITE) == 2 * WAR


def test_an_action_that_begins_despite_hazards_is_submitting(w):
    w.do(w.stream(), WRITE)
    action, accesses = w.plan(w.stream(), WRITE)
    assert w.tracker.begin(action, accesses, despite_hazards=True)
    assert w.tracker.is_submitting(action)


def test_the_default_stream_goes_on_following_what_it_has_waited_for(w):
    non_blocking = w.stream(blocking=False)
    w.do(non_blocking, WRITE)
    w.order(non_blocking, w.default)
    w.order(w.stream(False), w.stream())
    assert w.do(w.default, READ) == []


def test_a_copy_between_contexts_follows_both_default_streams(w):
    other = ContextState()
    w.do(other.default, WRITE, 0, 50)
    w.do(w.stream(), WRITE, 50, 100)
    assert w.do(w.default, READ, other_contexts=(other,)) == []


def test_an_incomplete_search_does_not_stop_at_a_graphs_summary(w):
    stream, gaps = w.stream(), dict(start=0, end=10, rows=(90, 2))
    for graph in [w.graph(WRITE), *(w.graph(WRITE, **gaps) for _ in range(40))]:
        assert w.replay(stream, graph) == []
    assert w.do(None, READ, 40, 50) == RAW
