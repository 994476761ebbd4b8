import copy
import weakref

import numpy as np
import pytest

import safecopy as sc
from tests.support import in_threads, python, refused


def test_wait_covers_its_copy_and_earlier_ones_but_no_later_one(ends, stream):
    device, host = ends
    later = sc.HostBuffer.from_array([0, 0])
    device[:1].copy_to_async(host[:1], stream)
    pending = device[1:].copy_to_async(host[1:], stream)
    device.copy_to_async(later, stream)
    pending.wait()
    assert list(host) == [1, 2]
    with refused(sc.ReadAfterWriteError, "`pending` was synchronized"):
        later[0]


@pytest.mark.parametrize("make", [sc.Stream, sc.Stream.default, lambda: sc.Stream(blocking=False)])
@pytest.mark.parametrize("poll", ["pending", "stream", "event"])
def test_a_true_poll_is_a_wait(ends, make, poll):
    (device, host), stream = ends, make()
    pending = device.copy_to_async(host, stream)
    polled = {"pending": pending, "stream": stream, "event": stream.record()}[poll]
    while not polled.done():
        with refused(sc.ReadAfterWriteError):
            host[0]
    assert host[1] == 2 and polled.done()


@pytest.mark.parametrize("make", [sc.Stream.default, lambda: sc.Stream(blocking=False)])
@pytest.mark.parametrize("what", ["pending", "stream", "event"])
def test_wait_for_orders_a_stream_and_not_the_host(ends, make, what):
    (device, host), stream, waiter = ends, sc.Stream(blocking=False), make()
    pending = device.copy_to_async(host, stream)
    with refused(sc.WriteAfterReadError):
        device.fill_async(0, waiter)
    waiter.wait_for({"pending": pending, "stream": stream, "event": stream.record()}[what])
    device.fill_async(0, waiter)
    with refused(sc.ReadAfterWriteError):
        host[0]
    waiter.synchronize()
    assert host[0] == 1


def test_elapsed_time_waits_for_both_events(ends, stream):
    device, host = ends
    start, end = stream.record(), sc.Event()
    with refused(sc.UsageError, "recorded"):
        end.milliseconds_since(start)
    device.copy_to_async(host, stream)
    assert end.record(stream).milliseconds_since(start) >= 0
    assert host[0] == 1


def test_an_event_is_destroyed_with_its_last_reference(stream):
    event = stream.record()
    shared, inner = event, weakref.ref(event.inner)
    del event
    shared.synchronize()
    del shared
    assert inner() is None


def test_the_callers_context_is_used_and_outlives_its_pop(driver, ends):
    context = driver.Device(0).make_context()
    theirs, stream, event = sc.DeviceBuffer.from_array([5, 6]), sc.Stream(), sc.Event()
    context.pop()
    assert theirs.copy_to_async(ends[1], stream).wait()[0] == 5
    ends[0].copy_from(theirs)
    assert ends[0].to_array().tolist() == [5, 6]
    with refused(sc.ContextError, "own context"):
        event.record(sc.Stream())
    with refused(sc.ContextError, "current context"):
        sc.Stream.adopt(stream.inner)
    assert driver.Context.get_current() != context


def test_devices():
    device = sc.Device.current()
    assert device.ordinal == 0 and device.name
    buffer = sc.DeviceBuffer.empty(1 << 28, np.uint8)
    info = device.memory_info()
    assert 0 < info.free <= info.total - buffer.nbytes
    with refused(sc.UsageError, "no device 99"):
        sc.Device(99)


@pytest.mark.sim
def test_a_block_chooses_the_device():
    with sc.Device(1) as second:
        before = second.memory_info().free
        buffer = sc.DeviceBuffer.zeros(1024, np.uint8)
        assert sc.Device.current().ordinal == 1
    assert sc.Device.current().ordinal == 0
    assert second.memory_info().free == before - 1024 and not buffer.to_array().any()


def test_select_chooses_it_for_every_thread():
    done = python(
        "-c",
        "import safecopy as sc, threading; sc.Stream(); last = sc.Device.count() - 1\n"
        "sc.Device(last).select(); show = lambda: print(sc.Device.current().ordinal == last)\n"
        "show(); threading.Thread(target=show).start()",
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\nTrue\n", "")


@pytest.mark.parametrize("start", ["work()", "threading.Thread(target=work).start()"])
def test_exit_is_clean_with_work_in_flight(start):
    done = python(
        "-c",
        "import safecopy as sc, threading\n"
        "def work():\n"
        "    global kept\n"
        "    device, host = sc.DeviceBuffer.empty(9, 'f4'), sc.HostBuffer.empty(9, 'f4')\n"
        "    kept = device.copy_to_async(host, sc.Stream())\n" + start,
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_threads_may_share_a_stream_and_an_event(stream):
    event = sc.Event()

    def work():
        device, host = sc.DeviceBuffer.from_array([3]), sc.HostBuffer.from_array([0])
        for _ in range(300):
            device.copy_to_async(host, stream)
            event.record(stream).synchronize()
            assert host[0] == 3

    in_threads(*[work] * 4)


def test_equal_things_compare_equal(stream):
    assert sc.Stream.default() == sc.Stream.default() != stream == sc.Stream.adopt(stream.inner)
    assert {sc.Device(0), sc.Device.current()} == {sc.Device(0)}
    with refused(sc.ContextError, "main thread"):
        in_threads(sc.Device(0).select)


@pytest.mark.parametrize(
    "temporaries",
    [
        "sc.Stream().synchronize(), sc.Stream().done(), sc.Stream.default().synchronize()",
        "sc.Stream().record().done(), sc.Stream.default().wait_for(sc.Stream())",
        "sc.Event().record().milliseconds_since(sc.Event().record())",
        "sc.DeviceBox.from_value(1).copy_to_async(sc.HostBuffer.from_array(0), sc.Stream()).wait()",
        "sc.DeviceBuffer.from_array([1]).fill_async(0, sc.Stream()).wait().free()",
        "sc.Kernel('__global__ void k(){}', 'k', stand_in=int)(grid=1,block=1,stream=sc.Stream())",
    ],
)
def test_a_thread_with_no_context_leaks_no_temporary(temporaries, stream, recwarn):
    in_threads(lambda: exec(temporaries))
    assert not [each for each in recwarn if "out-of-thread" in str(each.message)]


def test_a_copy_of_a_stream_is_the_same_stream(ends, stream):
    device, host = ends
    device.copy_to_async(host, copy.copy(stream))
    stream.synchronize()
    assert list(host) == [1, 2]
