"""A signal handler uses CUDA, or raises, at each point of a call where Python could run it."""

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
from tests.faults.test_injected import (
    hooked,
    is_in_flight,
    require_nothing_held,
    typed,
    unchecked_value_in,
)
from tests.support import PRELUDE, run

HANDLERS = {
    (typed, "stream"): lambda env: env.stream.synchronize(),
    (typed, "context"): lambda env: sc.synchronize(),
    (hooked, "stream"): lambda env: env.stream.synchronize(),
    (hooked, "context"): lambda env: env.cuda.Context.synchronize(),
    (hooked, "event"): lambda env: env.cuda.Event().record(env.stream).synchronize(),
    (hooked, "blocking copy"): lambda env: env.cuda.memcpy_dtoh(np.int32([0]), env.device),
}


@pytest.fixture
def moments(cuda):
    """A generator that repeats `call`, running `handler` one point later each time.

    It yields after each repetition.
    """

    def each_moment(call, handler, reset):
        for number in count(1):
            sc.synchronize()
            reset()
            with injection.at(injection.interruptible, [number], handler) as locations:
                call()
            if not locations:
                assert number > 2
                return
            yield locations

    yield each_moment
    sc.synchronize()


@pytest.mark.slow
@pytest.mark.sim
@pytest.mark.parametrize("front_end, way", HANDLERS)
def test_a_handler_that_waits_may_read(cuda, moments, front_end, way):
    env = front_end(cuda)

    def handler():
        HANDLERS[front_end, way](env)
        env.host[0]

    for locations in moments(env.download, handler, lambda: env.host.fill(0)):
        assert not session.findings, locations
        assert is_in_flight(env.host) or unchecked_value_in(env.host) == 7, locations
        sc.synchronize()
        require_nothing_held()


# A hazard inside one of the tracker's own steps cannot be raised, so it is a warning.
@pytest.mark.slow
@pytest.mark.sim
@pytest.mark.filterwarnings("ignore::safecopy.HazardWarning")
def test_a_handler_that_does_not_wait_races_with_a_queued_copy(cuda, moments):
    env, was_queued = hooked(cuda), []

    def handler():
        was_queued[:] = [bool(env.stream._cu_stream.queue.operations)]
        with suppress(sc.HazardError):
            env.host[0]

    for locations in moments(env.download, handler, session.findings.clear):
        sc.synchronize()
        assert session.findings or not was_queued[0], locations


@pytest.mark.sim
def test_a_handler_may_read_what_a_blocking_copy_writes(cuda, moments):
    env = hooked(cuda)
    for locations in moments(
        lambda: cuda.memcpy_dtoh(env.host, env.device), lambda: env.host[0], int
    ):
        assert not session.findings, locations


@pytest.mark.sim
@pytest.mark.parametrize("front_end", [typed, hooked])
def test_a_copy_interrupted_by_a_handlers_exception_is_still_tracked(cuda, moments, front_end):
    env = front_end(cuda)

    def time_out():
        raise TimeoutError

    def download():
        with suppress(TimeoutError):
            env.download()

    for locations in moments(download, time_out, lambda: env.host.fill(0)):
        was_in_flight = is_in_flight(env.host)
        _queues.finish_everything()
        assert was_in_flight or unchecked_value_in(env.host) == 0, locations


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs setitimer")
@pytest.mark.parametrize("flags", [(), ("--debug",)])
@pytest.mark.slow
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
