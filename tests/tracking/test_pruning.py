"""What a history keeps when it is pruned at every chance."""

import pytest

from safecopy._tracking import GraphAccesses, Mode, Region, history, pruning
from safecopy._tracking.pruning import MERGED_FOOTPRINT
from tests.tracking.worlds import RAW

READ, WRITE = Mode.READ, Mode.WRITE


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(history, "MIN_PRUNED", -1000)
    monkeypatch.setattr(pruning, "MAX_DISTINCT", 3)


def conflicts_of_a_read(w, stream=None):
    return [each.first for each in w.tracker.check(*w.plan(stream, READ, 0, 1000))]


def launch(w, stream, footprints):
    for footprint in footprints:
        assert w.do(stream, WRITE, footprint=footprint) == []


def test_only_the_latest_launch_with_each_footprint_is_kept(w):
    launch(w, w.stream(), "abcbba")
    assert [each.footprint for each in conflicts_of_a_read(w)] == ["a", "b", "c"]


def test_the_oldest_launches_are_merged_into_one(w):
    stream, other = w.stream(), w.stream()
    launch(w, stream, "ab")
    w.order(stream, other)
    launch(w, stream, "cde")
    assert [each.footprint for each in conflicts_of_a_read(w)] == ["e", "d", "c", MERGED_FOOTPRINT]
    assert [each.footprint for each in conflicts_of_a_read(w, other)] == ["e", "d", "c"]


def test_a_repeat_from_another_line_does_not_replace_an_access(w):
    stream, lines = w.stream(), [w.line(), w.line()]
    for line in lines * 3:
        w.do(stream, WRITE, site=line)
    assert [each.action.site for each in conflicts_of_a_read(w)] == lines[::-1]


def test_a_repeat_in_a_stream_that_follows_takes_the_place_of_the_first(w):
    a, b, c = w.stream(), w.stream(), w.stream()
    w.do(a, READ)
    w.order(a, b)
    w.do(b, READ)
    w.do(c, READ)
    assert [each.action.stream for each in w.memory.history.accesses()] == [b, c]


def test_adjacent_copies_with_no_sync_point_between_them_are_merged(w):
    stream = w.stream()
    for start in 0, 10, 20, 40:
        w.do(stream, WRITE, start, start + 10)
    assert [each.region for each in conflicts_of_a_read(w)] == [Region(40, 50), Region(0, 30)]


@pytest.mark.parametrize("way", ["event", "default stream", "signalling kernel"])
def test_copies_on_either_side_of_a_sync_point_are_not_merged(w, way):
    stream = w.stream()
    for start in range(0, 80, 10):
        if start == 40 and way == "event":
            w.record(stream)
        elif start == 40 and way == "default stream":
            w.do(w.default, READ, memory=w.allocate())
        elif start == 40:
            w.do(stream, READ, memory=w.allocate(), may_signal=True)
        w.do(stream, WRITE, start, start + 10)
    regions = [each.region for each in conflicts_of_a_read(w)]
    assert len(regions) < 8 and not any(each.start < 40 < each.end for each in regions)


def test_a_narrowed_access_conflicts_only_in_its_parts(w):
    stream = w.stream()
    launch(w, stream, "a")
    [whole] = conflicts_of_a_read(w)
    w.tracker.narrow(whole, [whole.with_region(Region(10, 20), WRITE, "a")])
    assert (w.do(None, READ, 0, 10), w.do(None, READ, 0, 11)) == ([], RAW)
    w.synchronize(stream)
    assert w.do(None, READ) == []


def test_a_replay_has_each_captured_footprint_once(w):
    stream = w.stream()
    plans = [w.plan(stream, WRITE, footprint=each, serial=ord(each)) for each in "abc"]
    graph = GraphAccesses(accesses[0] for _, accesses in plans)
    assert [w.replay(w.stream(False), graph) for _ in range(3)] == [[]] * 3
    assert [each.footprint for each in conflicts_of_a_read(w)] == ["c", "b", "a"]
