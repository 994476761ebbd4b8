"""A signal handler uses CUDA, or raises, at each moment of a call at which Python could run it."""

import signal
from contextlib import suppress
from itertools import count

import numpy as np
import pytest

import safecopy as sc
from safecopy._session.state import session
from safecopy._system.locks import ForkSafeLock
from safecopy.sim import _queues
from tests.faults import injection
from tests.faults.test_injected import hooked, is_guarded, require_nothing_held, typed, value_in
from tests.support import PRELUDE, run

HANDLERS = {
    (typed, "stream"): lambda w: w.stream.synchronize(),
    (typed, "context"): lambda w: sc.synchronize(),
    (hooked, "stream"): lambda w: w.stream.synchronize(),
    (hooked, "context"): lambda w: w.cuda.Context.synchronize(),
    (hooked, "event"): lambda w: w.cuda.Event().record(w.stream).synchronize(),
    (hooked, "blocking copy"): lambda w: w.cuda.memcpy_dtoh(np.int32([0]), w.device),
}


@pytest.fixture
def moments(cuda):
    """Makes the call once for each moment, with the handler run there. Yields after each."""

    def each_moment(call, handler, reset):
        for number in count(1):
            sc.synchronize()
            reset()
            with injection.at(injection.interruptible, [number], handler) as places:
                call()
            if not places:
                assert number > 2
                return
            yield places

    yield each_moment
    sc.synchronize()


@pytest.mark.sim
@pytest.mark.parametrize("front, way", HANDLERS)
def test_a_handler_that_waits_may_read(cuda, moments, front, way):
    w = front(cuda)

    def handler():
        HANDLERS[front, way](w)
        w.host[0]

    for places in moments(w.download, handler, lambda: w.host.fill(0)):
        assert not session.findings, places
        assert is_guarded(w.host) or value_in(w.host) == 7, places
        sc.synchronize()
        require_nothing_held()


@pytest.mark.sim
@pytest.mark.filterwarnings("ignore::safecopy.HazardWarning")  # inside a step, it is only logged
def test_a_handler_that_does_not_wait_races_with_a_copy_that_the_driver_has(cuda, moments):
    w, was_queued = hooked(cuda), []

    def handler():
        was_queued[:] = [bool(w.stream._lane.queue.operations)]
        with suppress(sc.HazardError):
            w.host[0]

    for places in moments(w.download, handler, session.findings.clear):
        sc.synchronize()
        assert session.findings or not was_queued[0], places


@pytest.mark.sim
def test_a_handler_may_read_what_a_blocking_copy_writes(cuda, moments):
    w = hooked(cuda)
    for places in moments(lambda: cuda.memcpy_dtoh(w.host, w.device), lambda: w.host[0], int):
        assert not session.findings, places


@pytest.mark.sim
@pytest.mark.parametrize("front", [typed, hooked])
def test_a_copy_that_a_handlers_exception_cuts_short_is_not_lost(cuda, moments, front):
    w = front(cuda)

    def time_out():
        raise TimeoutError

    def download():
        with suppress(TimeoutError):
            w.download()

    for places in moments(download, time_out, lambda: w.host.fill(0)):
        was_guarded = is_guarded(w.host)
        _queues.finish_everything()
        assert was_guarded or value_in(w.host) == 0, places


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs setitimer")
@pytest.mark.parametrize("flags", [(), ("--debug",)])
def test_real_signals_land_anywhere_and_the_handler_sees_the_right_data(tmp_path, flags):
    program = """
import random, signal
def on_alarm(*_):
    s.synchronize()
    seen.append(int(h[0]))
signal.signal(signal.SIGALRM, on_alarm)
for i in range(1, 1000):
    seen = []
    cuda.memset_d32(d, i, 8)
    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 100e-6))
    cuda.memcpy_dtoh_async(h, d, s)
    expected = (i - 1, i) if seen else (i,)
    s.synchronize()
    while not seen:
        pass
    assert seen[0] in expected and h[0] == i
"""
    done = run(tmp_path, PRELUDE + program, *flags)
    assert (done.returncode, done.hazards) == (0, []), done.stderr


def test_an_interrupt_leaves_no_lock_held():
    lock = ForkSafeLock().held()

    def interrupt():
        raise KeyboardInterrupt

    for number in (1, 2):  # as `__enter__` begins, and when it has taken the lock
        injected = injection.at(injection.interruptible, [number], interrupt)
        with pytest.raises(KeyboardInterrupt), injected, lock:
            pass
        assert not lock._is_owned()
