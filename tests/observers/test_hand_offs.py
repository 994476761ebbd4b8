"""A wait in one thread reaches another only through a hand-off."""

import asyncio
import dataclasses
import gc
import io
import logging
import queue
import sys
import sysconfig
import threading
from concurrent import futures
from multiprocessing.pool import ThreadPool
from threading import Lock

import numpy as np
import pytest

import safecopy as sc
from safecopy._observers.hand_offs import c_methods, channels, control
from safecopy._session.state import session
from safecopy._tracking import threads as thread_clocks
from tests.gates import eventually, held
from tests.support import in_threads, python

pytestmark = pytest.mark.filterwarnings("ignore::safecopy.HazardWarning")


class Download:
    def __init__(self):
        self.stream, self.device = sc.Stream(), sc.DeviceBuffer.from_array([1, 2])
        self.host = sc.HostBuffer.from_array([0, 0])
        self.pending = self.device.copy_to_async(self.host, self.stream)
        self.is_waited = False  # a plain flag, which is no hand-off

    def wait(self, *_):
        self.pending.wait()
        self.is_waited = True

    def read(self, *_):
        eventually(lambda: self.is_waited)
        assert self.host[0] == 1


def reports():
    return [each.report for each in session.findings.values()]


def assert_warned(kind="read-after-write"):
    (report,) = reports()
    assert (report.kind, report.certainty) == (kind, "possible")
    assert "only another thread had waited" in report.message
    return report


@pytest.fixture
def work():
    control.stop()
    sc.configure(debug=True)
    return Download()


@pytest.fixture
def default_work():
    control.stop()
    sc.configure(debug=False)
    return Download()


# Each of these returns (send, receive). They are called before any hook is installed.


def acquired(lock):
    lock.acquire()
    return lock.release, lock.acquire


def through_queue(kind):
    made = kind()
    put = made.put
    return lambda: put(None), made.get


def through_lock(lock):
    news = []

    def send():
        with lock:
            news.append(1)

    def receive():
        eventually(lambda: news)
        with lock:
            pass

    return send, receive


def through_condition(lock=None):
    condition, news = threading.Condition(lock), []

    def send():
        condition.acquire()
        news.append(1)
        condition.notify()
        condition.release()

    def receive():
        with condition:
            condition.wait_for(lambda: news)

    return send, receive


def through_event(is_polled):
    event = threading.Event()
    return event.set, (lambda: eventually(event.is_set)) if is_polled else event.wait


def through_cleared_event():
    busy = threading.Event()
    busy.set()
    return busy.clear, lambda: eventually(lambda: not busy.is_set())


def through_polled_lock():
    lock = Lock()
    return acquired(lock)[0], lambda: eventually(lambda: not lock.locked())


def through_semaphore_block():
    semaphore = threading.Semaphore()
    semaphore.__enter__()
    return lambda: semaphore.__exit__(None, None, None), semaphore.__enter__


def through_task_done():
    tasks = queue.Queue()
    tasks.put(None)
    return lambda: (tasks.get(), tasks.task_done()), tasks.join


def through_full_queue():
    full = queue.Queue(1)
    full.put(None)
    return full.get, lambda: full.put(None)


def through_queue_size(kind):
    made = kind()
    return lambda: made.put_nowait(item=1), lambda: eventually(lambda: not made.empty())


def through_future(receive):
    future = futures.Future()
    return lambda: future.set_result(1), lambda: receive(future)


@dataclasses.dataclass(init=False)  # which makes it unhashable
class OwnQueue(queue.Queue):
    def put(self, item):
        with self.mutex:
            self._put(item)
            self.not_empty.notify()


def through_barrier():
    barrier = threading.Barrier(2)
    return barrier.wait, barrier.wait


HAND_OFFS = {
    "Lock": lambda: acquired(Lock()),
    "with Lock": lambda: through_lock(Lock()),
    "with RLock": lambda: through_lock(threading.RLock()),
    "Lock.locked": through_polled_lock,
    "Condition": through_condition,
    "Condition of a Lock": lambda: through_condition(Lock()),
    "Event.wait": lambda: through_event(False),
    "Event.is_set": lambda: through_event(True),
    "Event.clear": through_cleared_event,
    "Semaphore": lambda: acquired(threading.Semaphore()),
    "BoundedSemaphore": lambda: acquired(threading.BoundedSemaphore()),
    "with Semaphore": through_semaphore_block,
    "Queue": lambda: through_queue(queue.Queue),
    "LifoQueue": lambda: through_queue(queue.LifoQueue),
    "PriorityQueue": lambda: through_queue(queue.PriorityQueue),
    "SimpleQueue": lambda: through_queue(queue.SimpleQueue),
    "a subclass of Queue": lambda: through_queue(OwnQueue),
    "Queue.join": through_task_done,
    "a full Queue": through_full_queue,
    "Queue.empty": lambda: through_queue_size(queue.Queue),
    "SimpleQueue.empty": lambda: through_queue_size(queue.SimpleQueue),
    "Future.result": lambda: through_future(futures.Future.result),
    "Future.done": lambda: through_future(lambda future: eventually(future.done)),
    "futures.wait": lambda: through_future(lambda future: futures.wait([future])),
    "as_completed": lambda: through_future(lambda future: list(futures.as_completed([future]))),
    "Barrier": through_barrier,
}


@pytest.mark.parametrize("name", HAND_OFFS)
def test_a_hand_off_after_the_wait_gives_order(work, name):
    send, receive = HAND_OFFS[name]()
    in_threads(lambda: (work.wait(), send()), lambda: (receive(), work.read()))
    assert reports() == []


@pytest.mark.parametrize("name", HAND_OFFS)
def test_a_hand_off_before_the_wait_gives_none(work, name):
    send, receive = HAND_OFFS[name]()
    in_threads(lambda: (send(), work.wait()), lambda: (receive(), work.read()))
    assert_warned()


@pytest.mark.parametrize("name", ["Queue", "SimpleQueue", "Semaphore"])
def test_a_later_item_gives_no_order_to_an_earlier_one(work, name):
    send, receive = HAND_OFFS[name]()
    is_sent = []
    in_threads(
        lambda: (send(), work.wait(), send(), is_sent.append(1)),
        lambda: (eventually(lambda: is_sent), receive(), work.read(), receive(), work.host[1]),
    )
    assert_warned()


def test_an_item_that_was_cleared_leaves_no_clock_behind(work):
    items = queue.Queue()
    in_threads(
        lambda: (items.put(None), items.queue.clear(), work.wait(), items.put(None)),
        lambda: (eventually(lambda: work.is_waited), items.get(), work.read()),
    )
    assert reports() == []


def test_start_and_join_give_order_but_a_join_that_times_out_does_not(work):
    may_end = []
    thread = threading.Thread(target=lambda: (work.wait(), eventually(lambda: may_end)))
    thread.start()
    eventually(lambda: work.is_waited)
    thread.join(0)
    work.read()
    assert_warned()
    session.findings.clear()
    may_end.append(1)
    eventually(lambda: not thread.is_alive())
    in_threads(work.read)
    assert reports() == []


@pytest.mark.parametrize("make_pool", [futures.ThreadPoolExecutor, ThreadPool])
def test_a_pool_gives_order_in_both_directions(work, make_pool):
    with make_pool(1) as first, make_pool(1) as second:
        for pool in (first, second):
            list(pool.map(str, [1]))  # starts its thread
        list(first.map(work.wait, [1]))
        list(second.map(work.read, [1]))
    assert reports() == []


def test_a_task_whose_result_is_not_taken_gives_no_order(work):
    with futures.ThreadPoolExecutor(1) as pool:
        task = pool.submit(work.wait)
        eventually(lambda: task._state == "FINISHED" and pool._idle_semaphore._value)
        pool.submit(str)
        work.read()
    assert_warned()


def test_asyncio_gives_order_to_and_from_its_threads(work):
    async def main():
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        await asyncio.to_thread(work.wait)
        work.read()

        second = Download()
        await second.pending
        await loop.run_in_executor(None, second.host.to_array)

        third = Download()
        wake = threading.Thread(target=lambda: (third.wait(), loop.call_soon_threadsafe(woken.set)))
        wake.start()
        await woken.wait()
        third.read()
        assert reports() == []

        woken.clear()
        late = Download()
        wake = threading.Thread(target=lambda: (loop.call_soon_threadsafe(woken.set), late.wait()))
        wake.start()
        await woken.wait()
        late.read()

    asyncio.run(main())
    assert_warned()


def test_logging_and_other_cuda_calls_are_no_hand_off(work):
    logger, stream = logging.Logger("both"), sc.Stream()
    logger.addHandler(logging.StreamHandler(io.StringIO()))
    is_logged = []

    def chatter():
        logger.error("hello")
        sc.HostPool().take(4, np.int32)
        stream.synchronize(sc.Notified() if is_logged else None)
        is_logged.append(1)

    in_threads(
        lambda: (work.wait(), chatter()),
        lambda: (eventually(lambda: is_logged), chatter(), work.read()),
    )
    assert_warned()


def test_each_thread_may_wait_for_itself(work):
    in_threads(work.wait, lambda: (eventually(lambda: work.is_waited), work.wait(), work.read()))
    assert reports() == []


@pytest.mark.parametrize(
    ("kind", "use"),
    [
        ("write-after-write", lambda work: work.host.fill(0)),
        ("write-after-read", lambda work: work.device.fill_async(0, sc.Stream())),
        ("free-in-flight", lambda work: work.device.free()),
        ("read-after-write", lambda work: work.host.array[[0]]),
    ],
)
def test_every_kind_of_use_is_checked(work, kind, use):
    in_threads(work.wait, lambda: (eventually(lambda: work.is_waited), use(work)))
    assert_warned(kind)


@pytest.mark.skipif(sysconfig.get_config_var("Py_GIL_DISABLED") == 1, reason="NumPy has no hooks")
@pytest.mark.parametrize("use", [io.BytesIO().write, np.array])
def test_so_is_a_use_of_the_buffer(work, use):
    in_threads(work.wait, lambda: (eventually(lambda: work.is_waited), use(work.host.array)))
    assert_warned()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [queue.Queue, queue.SimpleQueue, lambda: queue.Queue(2)])
def test_a_busy_pipeline_with_several_threads_at_each_stage_is_left_alone(work, kind):
    free, filled, arrived, totals = queue.SimpleQueue(), kind(), kind(), []
    for _ in range(4):
        free.put((sc.HostBuffer.zeros(4, np.int32), sc.DeviceBuffer.zeros(4, np.int32)))

    def fill():
        for value in range(100):
            host, _ = slot = free.get()
            host.fill(value)
            filled.put(slot)

    def transfer():
        stream = sc.Stream()
        for _ in range(100):
            host, device = slot = filled.get()
            device.copy_from_async(host, stream)
            device.copy_to_async(host, stream).wait()
            arrived.put(slot)

    def add_up():
        for _ in range(100):
            host, _ = slot = arrived.get()
            totals.append(int(host[0]))
            free.put(slot)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        in_threads(*[fill, transfer, add_up] * 3)
    finally:
        sys.setswitchinterval(interval)
    assert sum(totals) == 3 * sum(range(100)) and reports() == []


def test_a_consumer_of_the_array_interface_follows_the_work(work):
    def consume():
        eventually(lambda: work.is_waited)
        assert work.device.__cuda_array_interface__["stream"] is None
        work.device.fill_async(0, sc.Stream())

    in_threads(work.wait, consume)
    assert reports() == []


def test_a_race_that_no_thread_waits_for_stays_definite(work):
    with pytest.raises(sc.ReadAfterWriteError):
        in_threads(lambda: work.host[0])


def test_a_pool_of_memory_hands_a_block_over(work, cuda):
    pool, stream, is_freed = cuda.PageLockedMemoryPool(), cuda.Stream(), []
    block = [pool.allocate((2,), np.int64)]
    cuda.memcpy_dtoh_async(block[0], work.device.inner, stream)
    in_threads(
        lambda: (stream.synchronize(), block.clear(), is_freed.append(1)),
        lambda: (eventually(lambda: is_freed), pool.allocate((2,), np.int64).fill(0)),
    )
    assert reports() == [] and pool.held_blocks == 1


def test_a_thread_from_before_the_hooks_causes_no_false_alarm(default_work):
    with futures.ThreadPoolExecutor(1) as pool:
        pool.submit(str).result()  # its thread now blocks in a call that is not hooked
        sc.configure(debug=True)
        default_work.wait()
        pool.submit(default_work.read).result()
    assert session.tracker.threads is not None and reports() == []


def test_without_debug_mode_a_wait_counts_for_every_thread(default_work):
    in_threads(default_work.wait, default_work.read)
    assert session.tracker.threads is None and reports() == []


def test_nothing_is_hooked_until_there_is_a_second_thread_or_after_debug_mode(default_work):
    code = queue.Queue.put.__code__
    if threading.active_count() == sum("safecopy" in x.name for x in threading.enumerate()) + 1:
        sc.configure(debug=True)
        assert queue.Queue.put.__code__ is code and session.tracker.threads is None
    sc.configure(debug=True)
    in_threads(default_work.wait)
    assert queue.Queue.put.__code__ is not code and type(Lock()).__module__ == "_thread"
    sc.configure(debug=False)
    assert queue.Queue.put.__code__ is code and session.tracker.threads is None


def test_without_the_c_library_the_summary_says_so(work, monkeypatch):
    control.stop()
    monkeypatch.setattr(c_methods, "library", lambda: "there is no compiler")
    sc.configure(debug=True)
    in_threads(work.wait, work.read)
    assert reports() == []
    assert "another thread's wait hides, since there is no compiler" in sc.summary()


# Callbacks


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("is_request", [False, True])
def test_a_callback_hides_no_race(default_work, debug, is_request):
    sc.configure(debug=debug)
    work, called = default_work, []
    if is_request:
        with held(work.stream):
            work.device.submit_download(work.stream, into=work.host).add_done_callback(
                called.append
            )
    else:
        work.pending.add_done_callback(called.append)
    eventually(lambda: called)
    work.host[0]
    assert "The callback thread waited" in "".join(assert_warned().notes)


@pytest.mark.parametrize("kind", [queue.Queue, queue.SimpleQueue])
def test_a_callback_can_hand_over(default_work, kind):
    done = kind()
    default_work.pending.add_done_callback(done.put)
    done.get()
    assert default_work.host[0] == 1 and reports() == []


def test_a_callback_follows_its_caller_and_the_earlier_callbacks(work):
    second, third, seen = Download(), Download(), []
    second.pending.add_done_callback(seen.append)
    eventually(lambda: seen and "safecopy-callbacks" not in [x.name for x in threading.enumerate()])
    work.wait()
    third.pending.add_done_callback(lambda _: seen.append(work.host[0] + second.host[0]))
    eventually(lambda: len(seen) == 2)
    assert reports() == []


# Limits


def test_a_wait_counts_for_all_threads_once_enough_later_ones_have_come(work):
    def wait_often(count):
        for _ in range(count):
            work.device.copy_to_async(other, work.stream).wait()

    other, steps = sc.HostBuffer.from_array([0, 0]), []

    def waiter():
        work.wait()
        wait_often(thread_clocks.MAX_UNSETTLED_WAITS)
        steps.append(1)
        eventually(lambda: len(steps) == 2)
        wait_often(1)
        steps.append(3)

    def reader():
        eventually(lambda: steps)
        work.read()
        steps.append(2)
        eventually(lambda: len(steps) == 3)
        work.host[1]

    in_threads(waiter, reader)
    assert_warned()


@pytest.mark.slow
def test_memory_is_bounded_with_many_short_threads_streams_and_locks(work):
    results = queue.SimpleQueue()

    def task():
        with Lock():
            work.device.copy_to_async(work.host, sc.Stream()).wait()
        results.put(object())

    def memory_after(count):
        for _ in range(count):
            threading.Thread(target=task).start()
            results.get()
        gc.collect()
        return len(gc.get_objects())

    work.wait()
    before, after = memory_after(1000), memory_after(3000)
    assert after - before < 1500 and reports() == []


def test_a_queue_or_a_semaphore_that_is_never_read_keeps_few_clocks(work, monkeypatch):
    monkeypatch.setattr(channels, "MAX_KEPT", 8)
    items, semaphore = queue.SimpleQueue(), threading.Semaphore(0)

    def send():
        work.wait()
        for _ in range(100):
            items.put(object())
            semaphore.release()

    in_threads(send, lambda: (items.get(), work.read()), lambda: (semaphore.acquire(), work.read()))
    assert len(channels.queues.of(items)._items) <= 8
    assert len(channels.permits.of(semaphore)._unused) <= 8 and reports() == []


@pytest.mark.parametrize("failing", ["find", "of"], ids=["acquire", "release"])
def test_an_interrupt_in_a_hook_leaves_no_lock_held(work, monkeypatch, failing):
    def interrupt(owner):
        if owner is lock:
            raise KeyboardInterrupt
        return original(owner)

    in_threads(work.wait)
    lock, original = Lock(), getattr(channels.channels, failing)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(channels.channels, failing, interrupt)
        with lock:
            pass
    assert not lock.locked()


@pytest.mark.slow
@pytest.mark.sim
def test_a_forked_child_and_an_exit_handler_follow_every_wait():
    source = """if True:
        import atexit, os, threading, time, safecopy as sc
        sc.configure(debug=True)
        host, device, waited = sc.HostBuffer.from_array([0]), sc.DeviceBuffer.from_array([1]), []
        pending = device.copy_to_async(host, sc.Stream())
        threading.Thread(target=lambda: waited.append(pending.wait())).start()
        while not waited:
            time.sleep(0.01)
        if not os.fork():
            print(host[0], flush=True)
            os._exit(0)
        os.wait()
        atexit.register(lambda: print(host[0]))
    """
    done = python("-c", source)
    assert done.stdout == "1\n1\n" and "HazardWarning" not in done.stderr, done.stderr
