"""Raises KeyboardInterrupt at each line of a step in turn. The tracker must stay correct."""

import sys
from functools import partial
from itertools import count

import pytest

from safecopy._tracking import Mode, history
from tests.tracking.worlds import World, needs_frames

READ, WRITE = Mode.READ, Mode.WRITE
ROWS = 200, 2

pytestmark = needs_frames


@pytest.fixture(autouse=True, params=[False, True], ids=["short log", "pruned and indexed"])
def limits(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(history, "MIN_PRUNED", -1000)
        monkeypatch.setattr(history, "MAX_UNINDEXED", 0)


def is_interrupted(step, line_number):
    lines = count()

    def trace(frame, event, _):
        # Python does not interrupt the plain stores with which `StepLock` cleans up.
        path = frame.f_code.co_filename
        is_ours = "safecopy/_tracking" in path and "step_lock" not in path
        if event == "line" and is_ours and next(lines) == line_number:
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


def footprints_in_flight(w):
    return {each.first.footprint for each in w.tracker.check(*w.plan(None, READ))}


def assert_tracker_still_works(w, stream):
    idle = []
    for footprint in None, "again":
        assert w.do(stream, WRITE, rows=ROWS, footprint=footprint) == []
    w.tracker.when_idle(w.memory, lambda: idle.append(True))
    w.synchronize(stream)
    assert idle == [True]
    assert w.tracker.is_allocation_safe(w.memory)
    assert w.tracker.unwaited_actions() == []


def busy_world():
    w = World()
    stream = w.stream()
    w.do(stream, READ, rows=ROWS)
    for footprint in "ab":
        w.do(stream, WRITE, rows=ROWS, footprint=footprint)
    return w, stream


@pytest.mark.parametrize("footprint", [None, "c"])
def test_an_interrupted_commit_can_be_repeated(footprint):
    def attempt(line_number):
        w, stream = busy_world()
        action, accesses = w.plan(stream, WRITE, rows=ROWS, footprint=footprint)
        w.tracker.begin(action, accesses)
        if not is_interrupted(lambda: w.tracker.commit(action, accesses), line_number):
            return False
        if w.tracker.is_submitting(action):  # as `operations.submit` does
            w.tracker.commit(action, accesses)
        assert footprints_in_flight(w) == {"a", "b", footprint}
        assert_tracker_still_works(w, stream)
        return True

    assert next(line_number for line_number in count() if not attempt(line_number)) > 30


@pytest.mark.parametrize("way", ["wait", "search"])
def test_an_interrupted_wait_or_search_loses_nothing(way):
    def attempt(line_number):
        w, stream = busy_world()
        step = partial(w.synchronize, stream) if way == "wait" else partial(footprints_in_flight, w)
        if not is_interrupted(step, line_number):
            return False
        assert footprints_in_flight(w) == {"a", "b"} or stream.waited == stream.ticks
        assert_tracker_still_works(w, stream)
        return True

    assert next(line_number for line_number in count() if not attempt(line_number)) > 30
