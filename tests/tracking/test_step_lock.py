"""Steps that are requested in the middle of another step, as a finalizer's may be."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import Mock

import pytest

from safecopy._tracking import EventState, Mode
from safecopy._tracking.step_lock import StepLock


def is_unlocked(lock):
    def attempt():
        return lock.acquire(blocking=False) and not lock.release()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(attempt).result()


def test_an_inner_step_runs_after_the_outer_one_and_its_result_comes_late():
    log = []
    step_lock = StepLock(lambda result: log.append((result, is_unlocked(step_lock.lock))))
    step_lock.epilogue = partial(log.append, "epilogue")

    def outer():
        assert step_lock.run(log.append, "inner") is None
        assert step_lock.run(str, "late") is None
        assert step_lock.read(len, log) == 0
        assert step_lock.run(log.append, "after a query") is None
        log.append("outer")
        return "result"

    assert step_lock.run(outer) == "result"
    assert log == ["outer", "inner", "after a query", "epilogue", ("late", True)]


@pytest.mark.parametrize("way", ["run", "read"])
def test_a_step_that_interrupts_a_query_runs_before_the_next_step_or_query(way):
    step_lock, log = StepLock(pytest.fail), []
    step_lock.read(step_lock.run, log.append, "step")
    assert log == []
    assert getattr(step_lock, way)(len, log) == 1


def test_a_callback_that_raises_leaves_the_others_for_the_next_step():
    step_lock, log = StepLock(pytest.fail), []
    step_lock.due_callbacks.append(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        step_lock.run(step_lock.due_callbacks.append, partial(log.append, "called"))
    assert log == []
    step_lock.run(int)
    assert log == ["called"]


def test_an_interrupted_callback_is_repeated_before_the_interrupt_propagates():
    step_lock, callback = StepLock(pytest.fail), Mock(side_effect=[KeyboardInterrupt, None])
    with pytest.raises(KeyboardInterrupt):
        step_lock.run(step_lock.due_callbacks.append, callback)
    assert callback.call_count == 2
    step_lock.run(int)
    assert callback.call_count == 2


def test_a_late_result_whose_warning_is_an_error_is_reported_once():
    on_late = Mock(side_effect=UserWarning)
    step_lock = StepLock(on_late)
    with pytest.raises(UserWarning):
        step_lock.run(step_lock.run, str, "late")
    step_lock.run(int)
    on_late.assert_called_once_with("late")


def test_a_finalizer_may_queue_work_and_wait_for_it(w):
    a, b, event = w.stream(), w.stream(), EventState()
    w.do(b, Mode.WRITE, 200, 300)

    def finalizer():
        w.order(b, a)
        w.do(a, Mode.WRITE)
        assert not w.tracker.is_allocation_safe(w.allocate())
        w.synchronize(a)
        w.do(b, Mode.WRITE, 400, 500)
        w.tracker.record(event, b, None)
        w.tracker.wait(None, event.latest, None)

    w.tracker.with_lock(finalizer)
    assert w.do(None, Mode.READ, 0, 500) == w.late == []


def test_a_finalizers_snapshot_holds_what_its_stream_follows(w):
    a, b = w.stream(), w.stream()
    w.do(b, Mode.WRITE)
    w.tracker.with_lock(lambda: (w.order(b, a), w.synchronize(a)))
    assert w.do(None, Mode.READ) == []


def test_a_forked_child_drops_other_threads_calls_and_releases_the_lock(w):
    w.tracker.begin(*w.plan(w.stream(), Mode.WRITE))
    w.tracker.step_lock.lock.acquire()
    w.tracker.after_fork()
    assert is_unlocked(w.tracker.step_lock.lock)
    assert w.do(None, Mode.READ) == []
