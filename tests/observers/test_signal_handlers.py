"""A signal handler uses a buffer through a plain view, at each moment at which it could run."""

import sys
from itertools import count

import numpy as np
import pytest

import safecopy as sc
from safecopy._observers import guard_control
from safecopy._session.state import session
from tests.faults import injection
from tests.observers.support import PAGE, assert_clean, checked_call, guards

pytestmark = pytest.mark.sim


@pytest.fixture(autouse=True)
def no_retries(monkeypatch):
    """Each retry at raising a hazard would add more points at which to inject the handler."""
    monkeypatch.setattr(guard_control, "MAX_RAISE_RETRIES", 0)


def at_each_moment(before, call, handler):
    def once():
        sys.setprofile(None)  # profiling would slow down the rest of the call
        handler()

    for number in count(1):
        before()
        with injection.at(injection.interruptible, [number], once) as places:
            call()
        if not places:
            assert number > 2
            return
        yield places


@pytest.mark.parametrize("interrupted", ["a copy", "a wait"])
@pytest.mark.parametrize("size", [PAGE, 10], ids=["guarded", "with a checksum"])
def test_after_its_waits_a_handler_may_read_and_write(plain, size, interrupted):
    (result, result_view), (source, source_view) = plain.host(PAGE), plain.host(PAGE)
    other = plain.new_stream()

    def queue():
        plain.download(result)
        plain.upload(source[:size], other)

    def handler():
        plain.stream.synchronize()
        other.synchronize()
        source_view[0] += result_view[0]

    call = (lambda: plain.download(result)) if interrupted == "a copy" else other.synchronize
    for places in at_each_moment(queue, call, handler):
        source_view[1] += 1  # also legal, after the handler's waits
        sc.synchronize()
        assert not session.findings, places
        assert guards(result_view) + guards(source_view) == "ww", places
    assert_clean()


@pytest.mark.filterwarnings("ignore::safecopy.HazardWarning")
def test_a_handler_that_waits_for_the_wrong_stream_is_caught(plain):
    sc.configure(on_hazard="warn")
    host, view = plain.host(PAGE)
    other, seen = plain.new_stream(), np.zeros(1, np.int32)

    def queue():
        session.findings.clear()
        plain.download(host)

    def handler():
        other.synchronize()
        seen[0] = view[0]

    for places in at_each_moment(queue, lambda: plain.cuda.Event().record(other), handler):
        sc.synchronize()
        checked_call()
        assert session.findings, places
