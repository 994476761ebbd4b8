"""A KeyboardInterrupt at each line of a step in turn: nothing is lost, and nothing is left."""

import sys
from itertools import count

import pytest

from safecopy.tracking import Completion, Mode, Routine
from tests.tracking.worlds import World

READ, WRITE = Mode.READ, Mode.WRITE
ROWS = 200, 2


def is_interrupted(step, moment):
    lines = count()

    def trace(frame, event, _):
        # Python does not interrupt the plain stores with which `Exclusion` cleans up.
        path = frame.f_code.co_filename
        is_ours = "safecopy/tracking" in path and "exclusion" not in path
        if event == "line" and is_ours and next(lines) == moment:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        step()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


def footprints_met(w):
    return {each.first.footprint for each in w.tracker.check(*w.plan(None, READ))}


def assert_it_goes_on_working(w, stream):
    idle = []
    for footprint in None, "again":
        assert w.do(stream, WRITE, rows=ROWS, footprint=footprint) == []
    w.tracker.when_idle(w.memory, lambda: idle.append(True))
    w.synchronize(stream)
    assert idle == [True]
    assert w.tracker.is_quiet(w.memory)
    assert w.tracker.unwaited_actions() == []


def busy_world():
    w = World()
    stream = w.stream()
    w.do(stream, READ, rows=ROWS)
    for footprint in "ab":
        w.do(stream, WRITE, rows=ROWS, footprint=footprint)
    return w, stream


@pytest.mark.parametrize("way", ["certain", "uncertain", "routine"])
def test_an_interrupted_commit_may_be_made_again(way):
    footprint = None if way == "certain" else "c"

    def attempt(moment):
        w, stream = busy_world()
        action, accesses = w.plan(stream, WRITE, rows=ROWS, footprint=footprint)
        routine = Routine("work", None, timeline=stream) if way == "routine" else None
        w.tracker.begin(action, accesses)
        commit = w.tracker.commit
        if not is_interrupted(lambda: commit(action, accesses, Completion.QUEUED, routine), moment):
            return False
        if w.tracker.is_underway(action):  # as `runtime.operations` does
            commit(action, accesses, Completion.QUEUED)
        assert footprints_met(w) >= ({"a", "b", "c"} if footprint else {None})
        if routine and w.rerun(routine):
            assert routine in [
                each.action for each in w.tracker.in_flight(w.memory, w.memory.region)
            ]
        assert_it_goes_on_working(w, stream)
        return True

    assert next(moment for moment in count() if not attempt(moment)) > 30


@pytest.mark.parametrize("way", ["wait", "dismissal"])
def test_an_interrupted_wait_or_dismissal_is_finished_later(way):
    def attempt(moment):
        w, stream = busy_world()
        w.routine(stream, WRITE, rows=ROWS, footprint="c")
        steps = {"wait": lambda: w.synchronize(stream), "dismissal": lambda: w.tracker.watch(None)}
        if not is_interrupted(steps[way], moment):
            return False
        assert footprints_met(w) == {"a", "b", "c"} or stream.waited == stream.ticks
        assert_it_goes_on_working(w, stream)
        return True

    assert next(moment for moment in count() if not attempt(moment)) > 30
