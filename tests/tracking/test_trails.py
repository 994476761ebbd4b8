"""Uncertain accesses that repeat each other in all but their footprints."""

import pytest

from safecopy.tracking import Batch, Mode, history
from safecopy.tracking.history import FORGOTTEN

READ, WRITE = Mode.READ, Mode.WRITE


def footprints_met(w, stream=None):
    return [each.first.footprint for each in w.tracker.check(*w.plan(stream, READ))]


def launch(w, stream, footprints):
    for footprint in footprints:
        assert w.do(stream, WRITE, footprint=footprint) == []


def test_each_footprint_is_kept_once_at_its_latest(w):
    launch(w, w.stream(), "abcbba")
    assert footprints_met(w) == ["a", "b", "c"]


def test_the_oldest_are_forgotten_together(w, monkeypatch):
    monkeypatch.setattr(history, "MAX_TRAIL", 2)
    stream, other = w.stream(), w.stream()
    launch(w, stream, "ab")
    w.order(stream, other)
    launch(w, stream, "cde")
    assert footprints_met(w) == ["e", "d", "c", FORGOTTEN]
    assert footprints_met(w, other) == ["e", "d", "c"]
    launch(w, stream, "ccd")
    assert footprints_met(w) == ["d", "c", "e", FORGOTTEN]


@pytest.mark.parametrize(
    ("later", "met"), [("c", "cba"), ("b", "ba"), ("bc", "cba"), ("ac", "cab")]
)
def test_a_dismissed_routine_takes_its_place_in_the_trail(w, later, met):
    stream = w.stream()
    launch(w, stream, "a")
    w.routine(stream, WRITE, footprint="b")
    launch(w, stream, later)
    w.tracker.watch(None)
    assert footprints_met(w) == list(met)


def test_a_dismissed_routine_does_not_shorten_what_has_been_forgotten(w, monkeypatch):
    monkeypatch.setattr(history, "MAX_TRAIL", 1)
    stream, other = w.stream(), w.stream()
    w.routine(stream, WRITE, footprint="routine")
    w.order(stream, other)
    launch(w, stream, "abc")
    w.tracker.watch(None)
    assert footprints_met(w, other) == ["c", "b", FORGOTTEN]


def test_a_trail_sheds_what_has_been_waited_for(w):
    stream, markers = w.stream(), []
    for footprint in "abcdefg":
        launch(w, stream, footprint)
        markers.append(w.record(stream))
        if len(markers) > 2:
            w.tracker.wait(None, markers.pop(0), None)
    [latest] = w.memory.history
    assert [each.footprint for each in latest.with_trail()] == ["g", "f", "e"]


def test_a_replay_has_each_captured_footprint_once(w):
    stream = w.stream()
    plans = [w.plan(stream, WRITE, footprint=each, serial=ord(each), tick=1) for each in "abc"]
    w.replay(stream, Batch(accesses[0] for _, accesses in plans))
    assert footprints_met(w) == ["c", "b", "a"]
