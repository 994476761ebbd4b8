"""Awaiting, strategies and callbacks."""

import asyncio
import queue
import threading

import numpy as np
import pytest

import safecopy as sc
from safecopy._typed.streams import waiter
from tests.gates import eventually, held
from tests.support import ROOT, python, refused

STRATEGIES = [sc.Blocking(), sc.Polled(), sc.Polled(0), sc.Notified(), sc.Notified(float("inf"))]
AWAITABLES = {
    "pending": lambda pending, stream: pending,
    "stream": lambda pending, stream: stream.synchronize_async(),
    "event": lambda pending, stream: stream.record().synchronize_async(),
}


@pytest.mark.parametrize("make", [sc.Stream, sc.Stream.default, lambda: sc.Stream(blocking=False)])
@pytest.mark.parametrize("kind", AWAITABLES)
def test_an_await_covers_what_was_queued_before_it_and_nothing_later(ends, make, kind):
    (device, host), stream, later = ends, make(), sc.HostBuffer.from_array([0, 0])

    async def main():
        awaitable = AWAITABLES[kind](device.copy_to_async(host, stream), stream)
        device.copy_to_async(later, stream)
        with refused(sc.ReadAfterWriteError):
            host[0]
        assert await awaitable is (host if kind == "pending" else None)

    asyncio.run(main())
    assert list(host) == [1, 2]
    with refused(sc.ReadAfterWriteError):
        later[0]


@pytest.mark.parametrize("kind", AWAITABLES)
def test_a_timeout_leaves_the_copy_guarded_and_the_loop_running(ends, stream, kind):
    device, host = ends

    async def main():
        with held(stream):
            pending = device.copy_to_async(host, stream)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(AWAITABLES[kind](pending, stream), 0.01)
        eventually(pending._driver_event.poll)
        await asyncio.sleep(0.01)
        with refused(sc.ReadAfterWriteError):
            host[0]
        return (await pending)[1]

    assert asyncio.run(main()) == 2


def test_awaiting_finished_work_still_lets_other_tasks_run(ends, stream):
    turns = []

    async def task(name):
        for awaitable in (ends[0].submit_download(stream), ends[0].fill_async(0, stream)):
            stream.synchronize()
            await awaitable
            turns.append(name)

    async def main():
        await asyncio.gather(task("a"), task("b"))

    asyncio.run(main())
    assert turns == ["a", "b", "a", "b"]


def test_a_slow_stream_delays_no_other(ends):
    (device, host), slow, quick = ends, sc.Stream(blocking=False), sc.Stream(blocking=False)
    other = sc.HostBuffer.from_array([0, 0])

    async def main():
        with held(slow):
            late = asyncio.ensure_future(device.copy_to_async(host, slow))
            await asyncio.sleep(0)
            await quick.synchronize_async()
            quick.synchronize(sc.Notified(60))
            await device.copy_to_async(other, quick)
            assert not late.done()
        await late

    asyncio.run(main())
    assert list(host) == list(other) == [1, 2]


@pytest.mark.parametrize("shared", [False, True])
def test_an_await_is_not_affected_by_a_later_record(ends, shared):
    (device, host), slow, idle = ends, sc.Stream(blocking=False), sc.Stream(blocking=False)
    event = sc.Event(shared=shared)

    async def main():
        with held(slow):
            device.copy_to_async(host, slow)
            task = asyncio.create_task(event.record(slow).synchronize_async())
            await asyncio.sleep(0)
            event.record(idle)
            await asyncio.sleep(0.02)
            assert not task.done()
        await task

    asyncio.run(main())
    assert host[1] == 2


@pytest.mark.parametrize("strategy", STRATEGIES, ids=repr)
def test_each_strategy_is_a_wait(ends, stream, strategy):
    device, host = ends
    assert device.copy_to_async(host, stream).wait(strategy)[0] == 1
    for awaited in (lambda: stream, stream.record):
        host.fill(0)
        device.copy_to_async(host, stream)
        awaited().synchronize(strategy)
        assert host[1] == 2


@pytest.mark.parametrize("strategy", [sc.Polled(0.001, 0.01), sc.Notified(0.01), sc.Notified(0)])
def test_a_strategy_that_times_out_gives_no_order(ends, stream, strategy):
    device, host = ends
    with held(stream):
        pending = device.copy_to_async(host, stream)
        with refused(sc.WaitTimeoutError, "still in flight") as caught:
            pending.wait(strategy)
    assert isinstance(caught.value, TimeoutError)
    with refused(sc.ReadAfterWriteError):
        host[0]
    assert pending.wait(sc.Polled())[0] == 1


def test_a_custom_strategy_gains_no_order_by_returning_early_or_by_polling(ends, stream):
    device, host = ends

    class ReturnsTooSoon:
        def wait(self, work):
            pass

    class ReadsTooSoon:
        def wait(self, work):
            work.block()
            assert work.poll()
            host[0]

    assert device.copy_to_async(host, stream).wait(ReturnsTooSoon())[1] == 2
    with refused(sc.ReadAfterWriteError):
        device.copy_to_async(host, stream).wait(ReadsTooSoon())


def test_bad_strategies(stream):
    for bad in (sc.Polled, 0.5):
        with refused(sc.ArgumentError, "expected a strategy"):
            stream.synchronize(bad)
    for bad in (-1, float("nan")):
        with refused(sc.UsageError, "seconds"):
            sc.Polled(timeout=bad)
    with refused(sc.ArgumentError, "seconds"):
        sc.Notified("1")


def test_entering_a_callback_is_a_wait(ends, stream):
    (device, host), seen = ends, queue.SimpleQueue()
    pending = device.copy_to_async(host, stream)
    pending.add_done_callback(lambda done: seen.put((done, list(host))))
    assert seen.get(timeout=60) == (pending, [1, 2])


def test_a_callback_that_blocks_or_raises_stops_no_completion(ends, stream, monkeypatch):
    (device, host), go, errors = ends, threading.Event(), queue.SimpleQueue()
    monkeypatch.setattr(threading, "excepthook", lambda details: errors.put(details.exc_type))
    device.copy_to_async(host, stream).add_done_callback(lambda _: go.wait(60) / 0)
    assert device.submit_download(stream).result(60)[1] == 2
    go.set()
    assert errors.get(timeout=60) is ZeroDivisionError
    device.copy_to_async(host, stream).add_done_callback(lambda _: errors.put(None))
    assert errors.get(timeout=60) is None


def test_two_threads_serve_every_copy_and_poll_nothing_when_idle(stream, monkeypatch):
    device, seen = sc.DeviceBuffer.zeros(200, np.int8), queue.SimpleQueue()
    for index, part in enumerate(device.chunks(1)):
        part.fill_async(1, stream).add_done_callback(lambda _, index=index: seen.put(index))
    assert [seen.get(timeout=60) for _ in range(200)] == list(range(200))

    def thread_names():
        return sorted(each.name for each in threading.enumerate() if "safecopy" in each.name)

    device.fill_async(1, stream).add_done_callback(lambda _: seen.put(thread_names()))
    assert seen.get(timeout=60) == ["safecopy-callbacks", "safecopy-waiter"]
    eventually(lambda: thread_names() == ["safecopy-waiter"])

    timeouts, receive = [], waiter._receive
    monkeypatch.setattr(
        waiter, "_receive", lambda *args: timeouts.append(args[2]) or receive(*args)
    )
    device.fill_async(2, stream).add_done_callback(seen.put)
    eventually(lambda: timeouts[-1:] == [None])


@pytest.mark.sim
def test_a_fault_that_the_waiter_polls_first_is_still_raised(stream):
    faulty = sc.Kernel("__global__ void k() {}", "k", stand_in=lambda: 1 / 0)
    device, entered = sc.DeviceBuffer.zeros(1, np.int8), queue.SimpleQueue()
    faulty(grid=1, block=1, stream=stream)
    device.fill_async(1, stream).add_done_callback(entered.put)
    with refused(sc.DriverError, "ZeroDivisionError"):
        entered.get(timeout=60).wait()


def test_frees_while_the_waiter_works_and_an_exit_with_work_pending():
    done = python(
        "-c",
        """
import asyncio, atexit, numpy as np, safecopy as sc
atexit.register(lambda: print(last.result()[0]))  # this handler runs after the waiter has stopped
stream, device = sc.Stream(), sc.DeviceBuffer.from_array(np.full(1 << 20, 7))
for _ in range(50):
    device.submit_download(stream).add_done_callback(lambda request: request.result().free())
    sc.DeviceBuffer.empty(8, np.int8).free()
async def abandon():
    asyncio.ensure_future(stream.synchronize_async())
    await asyncio.sleep(0)
asyncio.run(abandon())
last = [device.submit_download(stream) for _ in range(20)][-1]
""",
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "7\n", "")


SAVING = """
import atexit, multiprocessing, sys, threading, time, numpy as np, safecopy as sc
def start():
    global stream, device
    stream, device = sc.Stream(), sc.DeviceBuffer.from_array([7])
def save(done):
    time.sleep(0.05)
    print(done.result()[0] if isinstance(done, sc.Request) else done.wait()[0], flush=True)
def both():
    device.submit_download(stream).add_done_callback(save)
    device.copy_to_async(sc.HostBuffer.empty(1, int), stream).add_done_callback(save)
"""
ENDINGS = {
    "the end": "start(); both()",
    "a wait": "start(); both(); stream.synchronize()",
    "sys.exit": "start(); both(); sys.exit()",
    "a callback": "start(); device.submit_download(stream).add_done_callback(lambda _: both())",
    "a late thread": "start(); threading.Timer(0.2, both).start()",
    "an exit handler": "start(); atexit.register(both)",
    "a last exit handler": "atexit.register(lambda: device.fill_async(7, stream)"
    ".add_done_callback(lambda _: both())); start()",
    "a child": "multiprocessing.get_context('fork').Process(target=lambda: (start(), both(), "
    "sc.synchronize())).start()",
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.slow
def test_outstanding_callbacks_are_run_before_the_exit(ending):
    done = python("-c", SAVING + ENDINGS[ending])
    assert (done.returncode, done.stdout) == (0, "7\n7\n"), done.stderr


def test_callbacks_come_before_the_programs_exit_handlers():
    done = python("-c", SAVING + "start(); both(); atexit.register(print, 'closed'); 1 / 0")
    assert (done.returncode, done.stdout) == (1, "7\n7\nclosed\n"), done.stderr


def test_the_example_keeps_its_downloads_in_flight():
    done = python(ROOT / "docs/examples/downloads.py", 256)
    assert done.stdout.startswith("1024 frames through 64 buffers\n"), done.stderr
