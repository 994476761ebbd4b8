"""When a repeated action may take the quick way, and what it leaves in flight."""

import sys
from collections import deque

import pytest

from safecopy.tracking import Action, Completion, Hold, Kind, Mode, Routine, routines
from tests.tracking.worlds import RAW, WAR, WAW, World

READ, WRITE, UPDATE, ATOMIC, FREE = Mode


def test_each_run_is_in_flight_until_it_is_waited_for(w):
    stream = w.stream()
    routine = w.routine(stream, WRITE)
    w.synchronize(stream)
    assert w.tracker.is_quiet(w.memory)
    calls = []
    assert w.tracker.rerun(routine, calls.append, ["copied"])
    assert calls == ["copied"]
    assert not w.tracker.is_quiet(w.memory)
    assert w.do(None, READ) == RAW
    w.synchronize(stream)
    assert w.do(None, READ) == []


def test_rivals_run_only_in_order(w):
    a, b = w.stream(), w.stream()
    writer = w.routine(a, WRITE)
    w.order(a, b)
    reader = w.routine(b, READ)
    w.order(b, a)
    assert not w.rerun(writer, pytest.fail)  # it has not met the reader yet
    assert w.recheck(writer) == []
    assert not w.rerun(reader, pytest.fail)
    w.order(a, b)
    assert w.rerun(reader)
    assert not w.rerun(writer, pytest.fail)
    w.synchronize(b)
    assert w.rerun(writer)


def test_only_a_conflicting_access_in_another_stream_calls_for_a_full_check(w):
    stream = w.stream()
    routine = w.routine(stream, READ)
    w.do(w.stream(), READ, 0, 50)
    w.do(w.stream(), WRITE, 100, 200)
    w.do(stream, WRITE, 50, 100)
    assert w.rerun(routine)
    w.tracker.wait(None, w.tracker.snapshot_context(w.context), None)
    w.do(w.stream(), WRITE, 99, 100)
    assert not w.rerun(routine)
    assert w.recheck(routine) == RAW
    assert not w.rerun(routine)


def test_an_acquitted_routine_stays_acquitted_and_others_do_not(w):
    a, b = w.stream(), w.stream()
    evens = w.routine(a, WRITE, footprint="evens")
    w.order(a, b)
    odds = w.routine(b, WRITE, footprint="odds")
    assert w.recheck(evens) == WAW
    w.synchronize(b)
    assert w.recheck(evens) == []
    assert w.recheck(odds) == WAW
    assert w.rerun(evens)
    w.order(a, b)
    w.routine(b, READ)
    assert w.recheck(evens) == [*WAR, *WAW]
    assert not w.rerun(evens)


def test_an_access_out_of_bounds_is_reported_each_time(w):
    stream = w.stream()
    action, accesses = w.plan(stream, WRITE, memory=w.allocate(99))
    routine = Routine("work", None, timeline=stream)
    assert [each.kind for each in w.tracker.begin(action, accesses, True)] == [Kind.OUT_OF_BOUNDS]
    w.tracker.commit(action, accesses, Completion.QUEUED, routine)
    assert not w.rerun(routine)


def test_a_retired_block_keeps_its_routines_last_run(w):
    routine = w.routine(w.stream(), WRITE, site="here")
    w.retire(w.memory)
    assert not w.rerun(routine)
    [advisory] = w.release(w.memory)
    first = advisory.first.action
    assert (first.noun, first.site, first.hold) == ("work", "here", Hold.COPY)


def test_a_dismissed_run_ends_with_its_own_wait_though_later_work_is_in_flight(w):
    stream, other = w.stream(), w.allocate()
    w.routine(stream, WRITE)
    marker = w.tracker.snapshot(stream)
    w.do(stream, WRITE, memory=other)
    idle = []
    w.tracker.when_idle(w.memory, lambda: idle.append(True))
    assert not idle
    w.tracker.wait(None, marker, None)
    assert idle
    assert w.do(None, READ, memory=other) == RAW


@pytest.mark.parametrize("way", ["routine", "replay"])
def test_idleness_waits_for_work_that_is_queued_later(w, way):
    a, b, idle = w.stream(), w.stream(), []
    w.do(a, READ)
    w.tracker.when_idle(w.memory, lambda: idle.append(True))
    w.routine(b, READ) if way == "routine" else w.replay(b, w.graph(READ))
    w.synchronize(a)
    assert not idle
    w.synchronize(b)
    assert idle == [True]


def test_only_an_idle_routine_gives_way_to_a_new_one(w, monkeypatch):
    monkeypatch.setattr(routines, "MAX_ROUTINES", 2)
    a, b = w.stream(), w.stream()
    busy, idle = w.routine(a, READ), w.routine(b, READ)
    w.synchronize(b)
    turned_away, admitted = w.routine(b, READ), w.routine(b, READ)
    outcomes = [w.rerun(each) for each in (busy, idle, turned_away, admitted)]
    assert outcomes == [True, False, False, True]


def test_a_crowd_of_neighbours_is_thinned_once_some_are_idle(w, monkeypatch):
    monkeypatch.setattr(routines, "MAX_NEIGHBOURS", 2)
    a, b = w.stream(), w.stream()
    busy, idle, turned_away = w.routine(a, READ), w.routine(b, READ), w.routine(b, READ)
    assert not w.rerun(turned_away)
    far = w.routine(b, READ, 100, 200)
    w.synchronize(b)
    admitted = w.routine(b, READ)
    outcomes = [w.rerun(each) for each in (busy, idle, turned_away, far, admitted)]
    assert outcomes == [True, False, False, True, True]


def test_a_crowded_allocation_is_quiet_once_its_streams_are(w, monkeypatch):
    monkeypatch.setattr(routines, "MAX_GLANCED_AT", 1)
    monkeypatch.setattr(routines, "MAX_ROUTINES", 4)
    a, b = w.stream(), w.stream()
    for stream in a, b, b, b:
        w.routine(stream, READ)
    w.synchronize(a)
    w.routine(a, READ, memory=w.allocate())  # which pushes out the first
    assert not w.tracker.is_quiet(w.memory)
    w.synchronize(b)
    assert w.tracker.is_quiet(w.memory)


def test_a_run_conflicts_from_its_beginning(w):
    stream, seen = w.stream(), []
    routine = w.routine(stream, WRITE)
    w.synchronize(stream)
    assert w.rerun(routine, lambda: seen.extend(w.do(None, READ)))
    assert seen == RAW


def test_no_run_is_quick_beside_an_action_underway_or_a_replay_or_a_journal(w):
    stream = w.stream()
    routine = w.routine(stream, READ)
    action, accesses = w.plan(stream, READ)
    w.tracker.begin(action, accesses)
    assert not w.rerun(routine)
    w.tracker.abandon(action)
    w.replay(stream, w.graph(READ))
    assert not w.rerun(routine)
    w.synchronize(stream)
    assert w.rerun(routine)
    w.tracker.journal = deque()
    assert not w.rerun(routine)
    assert not w.tracker.is_underway(routine)


def test_a_run_that_is_dismissed_during_its_call_is_still_the_latest(w):
    stream = w.stream()
    routine = w.routine(stream, WRITE)
    w.synchronize(stream)
    w.do(w.stream(), WRITE, 100, 200)
    assert w.rerun(routine, lambda: w.tracker.when_idle(w.memory, int))
    hazards = w.tracker.check(*w.plan(None, READ, 0, 200))
    assert [each.first.action.timeline is stream for each in hazards] == [True, False]


@pytest.mark.parametrize(("error", "kinds"), [(ValueError, []), (KeyboardInterrupt, RAW)])
def test_a_failed_run_is_not_queued_and_an_interrupted_one_is(w, error, kinds):
    def fail():
        raise error

    stream = w.stream()
    routine = w.routine(stream, WRITE)
    w.synchronize(stream)
    with pytest.raises(error):
        w.rerun(routine, fail)
    assert not w.tracker.is_underway(routine)
    assert w.do(None, READ) == kinds


def at_each_line_of_a_run(set_scene):
    """Yield each scene, once its second part has interrupted a run at one more line."""
    for moment in range(1000):
        lines = iter(range(1000))
        w, routine, interrupt = set_scene()
        results = []

        def trace(frame, event, _, lines=lines, moment=moment, todo=interrupt, results=results):
            if event == "line" and "tracking" in frame.f_code.co_filename and next(lines) == moment:
                results.append(todo())
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            has_run = w.rerun(routine)
        finally:
            sys.settrace(previous)
        if not results:
            assert moment > 20
            return
        yield w, has_run, results[0]


@pytest.mark.parametrize("is_routine", [False, True])
def test_of_a_run_and_a_rival_that_interrupts_it_one_is_stopped_or_reported(is_routine):
    def set_scene():
        world = World()
        a, b = world.stream(), world.stream()
        rival = world.routine(b, WRITE)
        world.synchronize(b)
        routine = world.routine(a, WRITE)
        world.synchronize(a)
        world.recheck(rival)
        world.synchronize(b)
        if is_routine:
            return world, routine, lambda: world.rerun(rival)
        return world, routine, lambda: not world.do(b, WRITE)

    for world, has_run, rival_has_run in at_each_line_of_a_run(set_scene):
        world.tracker.abandon(Action("", None))  # any step delivers late hazards
        assert not (has_run and rival_has_run) or [each.kind for each in world.late] == WAW


def test_a_finalizer_that_interrupts_a_run_sees_all_of_it_or_none():
    def set_scene():
        world = World()
        routine = world.routine(stream := world.stream(), WRITE)
        world.synchronize(stream)
        return world, routine, lambda: (stream, world.do(stream, READ, 200, 300))

    for world, has_run, (stream, _) in at_each_line_of_a_run(set_scene):
        ticks = sorted(each.tick for each in world.tracker.unwaited_actions())
        assert ticks == [2, 3][: 1 + has_run]
        assert world.tracker.snapshot(stream).tick == ticks[-1]


def test_two_threads_may_start_one_routine_at_the_same_moment(w):
    routine = w.routine(w.stream(), WRITE)
    # The other thread got past the first test too, and ends its run during our call.
    assert w.rerun(routine, lambda: w.tracker._end_run(routine))
    assert routine.tick == 3
    w.tracker.watch(lambda _: None)
    watched = w.routine(w.stream(), READ, 200, 300)
    assert w.rerun(watched, lambda: w.tracker._end_run(watched))
    with pytest.raises(ZeroDivisionError):
        w.rerun(watched, lambda: (w.tracker._end_run(watched), 1 / 0))


def test_a_watcher_hears_when_a_routine_takes_off_and_lands(w):
    stream, heard = w.stream(), []
    w.tracker.watch(lambda changes: heard.append((len(changes.added), len(changes.dropped))))
    routine = w.routine(stream, WRITE)
    marker = w.tracker.snapshot(stream)
    assert w.rerun(routine)
    w.tracker.wait(None, marker, None)
    assert heard == [(1, 0)]
    w.synchronize(stream)
    assert w.rerun(routine)
    w.retire(w.memory)
    assert heard == [(1, 0), (0, 1), (1, 0), (1, 1)]
    w.tracker.watch(None)
    w.synchronize(stream)
    assert len(heard) == 4


def test_dismissed_runs_end_in_order_however_many_have_come_and_gone(w):
    stream, other = w.stream(), w.allocate()
    w.routine(stream, WRITE)
    marker = w.tracker.snapshot(stream)
    w.do(stream, WRITE, memory=other)
    for _ in range(20):
        w.routine(stream, READ, memory=other)
        w.tracker.watch(None)
    w.tracker.wait(None, marker, None)
    assert w.tracker.is_quiet(w.memory)


def test_a_rival_is_noticed_from_its_streams_first_tick(w):
    w.routine(w.stream(), WRITE)
    action, accesses = w.plan(stream := w.stream(), READ)
    routine = Routine("work", None, timeline=stream)
    w.tracker.commit(action, accesses, Completion.QUEUED, routine)
    assert not w.rerun(routine)


def test_a_run_and_a_rival_are_never_underway_together():
    def set_scene():
        world = World()
        routine = world.routine(stream := world.stream(), WRITE)
        world.synchronize(stream)
        return world, routine, lambda: world.tracker.begin(*world.plan(world.stream(), WRITE))

    for _, has_run, hazards in at_each_line_of_a_run(set_scene):
        assert not (has_run and hazards == [])


def test_a_dismissal_leaves_the_other_routines_of_its_stream(w, monkeypatch):
    monkeypatch.setattr(routines, "MAX_GLANCED_AT", 1)
    monkeypatch.setattr(routines, "MAX_ROUTINES", 3)
    stream = w.stream()
    first, second, third = (w.routine(stream, WRITE) for _ in range(3))
    w.synchronize(stream)
    assert w.rerun(second)
    w.routine(w.stream(), READ, memory=w.allocate())
    assert not first.is_admitted
    assert not w.tracker.is_quiet(w.memory)
    assert w.replay(w.stream(), w.graph(READ)) == RAW
    assert list(w.tracker._routines.homes[w.memory.history].routines) == [second, third]


def test_a_journal_that_is_started_during_a_run_has_it_as_queued(w):
    def meanwhile():
        w.tracker.journal = deque()
        w.retire(w.memory)

    assert w.rerun(w.routine(w.stream(), WRITE), meanwhile)
    assert [each.completion for each in w.tracker.recent_steps()] == [Completion.QUEUED]
