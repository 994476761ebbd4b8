import asyncio
import concurrent.futures as futures
import queue
import threading

import numpy as np
import pytest

import safecopy as sc
from safecopy.runtime import backend
from tests.gates import eventually, held
from tests.support import python, refused

DTYPES = [np.bool_, np.int8, np.float16, np.complex128, "M8[s]", [("id", "u2"), ("x", "f8")]]


def has_finished(request):
    return futures.Future.done(request)


def called_back(request):
    entered = queue.SimpleQueue()
    request.add_done_callback(entered.put)
    assert entered.get(timeout=60) is request


async def awaited(request):
    await request


async def wrapped(request):
    await asyncio.wrap_future(request)


WAYS_TO_SEE = {
    "result": lambda request: request.result(),
    "exception": lambda request: request.exception(),
    "done": lambda request: eventually(request.done),
    "callback": called_back,
    "wait": lambda request: futures.wait([request]),
    "as_completed": lambda request: next(futures.as_completed([request])),
    "await": lambda request: asyncio.run(awaited(request)),
    "wrap_future": lambda request: asyncio.run(wrapped(request)),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("where", ["new", "pinned", "view", "pool", "array", "strided"])
def test_a_download_of_any_dtype_into_any_destination(stream, dtype, where):
    data = np.arange(6).reshape(2, 3).astype(dtype)
    into = {
        "new": lambda: None,
        "pinned": lambda: sc.HostBuffer.zeros((2, 3), dtype),
        "view": lambda: sc.HostBuffer.zeros((2, 3), dtype).array,
        "pool": sc.HostPool,
        "array": lambda: np.zeros((2, 3), dtype),
        "strided": lambda: np.zeros((3, 2), dtype).T,
    }[where]()
    request = sc.DeviceBuffer.from_array(data).submit_download(stream, into=into)
    assert isinstance(request, futures.Future) and request.dtype == data.dtype
    result = request.result(60)
    assert isinstance(result, sc.HostBuffer) if where in ("new", "pool") else result is into
    assert np.array_equal(result, data)


def test_an_upload_replies_with_its_source(ends, stream):
    device, host = ends
    request = device.submit_upload(host, stream)
    with refused(sc.WriteAfterReadError):
        host[0] = 1
    assert request.result() is host and list(device.to_array()) == [0, 0]
    array = np.array([5, 6])
    request = device.submit_upload(array, stream)
    array[:] = 0
    assert request.result() is array and list(device.to_array()) == [5, 6]


@pytest.mark.parametrize("way", WAYS_TO_SEE)
def test_being_done_gives_no_order_and_seeing_it_does(ends, stream, way):
    device, host = ends
    request = device.submit_download(stream, into=host)
    eventually(lambda: has_finished(request))
    repr(request), request.running(), request.cancel()
    with refused(sc.ReadAfterWriteError):
        host[0]
    WAYS_TO_SEE[way](request)
    assert list(host) == [1, 2]


@pytest.mark.parametrize("way", WAYS_TO_SEE)
def test_seeing_the_end_of_a_request_that_was_still_running(ends, stream, way):
    device, array = ends[0], np.zeros(2, int)
    with futures.ThreadPoolExecutor(1) as thread:
        with held(stream):
            request = device.submit_download(stream, into=array)
            seen = thread.submit(lambda: (WAYS_TO_SEE[way](request), list(array))[1])
            assert not futures.wait([seen], timeout=0.02).done
        assert seen.result(60) == [1, 2]


def test_an_ordinary_array_changes_only_in_the_wait_that_covers_it(ends, stream):
    device, array = ends[0], np.zeros(2, int)
    request = device.submit_download(stream, into=array)
    eventually(lambda: has_finished(request))
    assert list(array) == [0, 0]
    stream.synchronize()
    assert list(array) == [1, 2]
    array[:] = 9
    assert list(request.result()) == [9, 9]


@pytest.mark.parametrize("step", [1, 2])
def test_later_copies_of_an_ordinary_array_follow_its_download(stream, step):
    ones, twos, other = (sc.DeviceBuffer.from_array([each] * 2) for each in (1, 2, 0))
    array = np.zeros(2 * step, int)[::step]
    for error, use in [
        (sc.WriteAfterWriteError, lambda queue: twos.submit_download(queue, into=array)),
        (sc.ReadAfterWriteError, lambda queue: other.submit_upload(array, queue)),
        (sc.ReadAfterWriteError, lambda queue: other.copy_from(array, queue)),
    ]:
        array[:] = 0
        other.fill(0)
        ones.submit_download(stream, into=array)
        with refused(error, "a download was still writing"):
            use(sc.Stream())
        with refused(sc.ReadAfterWriteError):
            sc.HostBuffer.from_array(array)
        use(stream)
        stream.synchronize()
        assert (array[1], other.to_array()[1]) == (
            (2, 0) if error is sc.WriteAfterWriteError else (1, 1)
        )


def test_a_blocking_download_is_not_overwritten_by_an_earlier_request(ends, stream):
    array = np.zeros(2, int)
    ends[0].submit_download(stream, into=array)
    sc.DeviceBuffer.from_array([7, 7]).copy_to(array, stream)
    assert list(array) == [7, 7]


def test_a_wait_does_not_return_while_another_thread_delivers(stream):
    device, array = sc.DeviceBuffer.empty(1 << 24, np.int8), np.zeros(1 << 24, np.int8)
    for value in range(1, 9):
        device.fill_async(value, stream)
        request = device.submit_download(stream, into=array)
        request.add_done_callback(id)
        eventually(lambda request=request: has_finished(request))
        stream.synchronize()
        assert array[-1] == value


def test_an_array_that_can_no_longer_be_filled_is_a_failure(driver):
    context = driver.Device(0).make_context()
    request = sc.DeviceBuffer.zeros(2, int).submit_download(into=np.ones(2, int))
    eventually(lambda: has_finished(request))
    context.detach()
    with refused(sc.TransferError, "detached"):
        request.result()


def test_as_completed_gives_order_only_for_what_it_has_handed_over(ends):
    requests = [
        ends[0].submit_download(sc.Stream(), into=sc.HostBuffer.zeros(2, int)) for _ in "ab"
    ]
    eventually(lambda: all(map(has_finished, requests)))
    requests.remove(next(futures.as_completed(requests)))
    with refused(sc.ReadAfterWriteError):
        requests[0]._buffer[0]


def test_polling_runs_no_callback_in_the_pollers_thread(ends, stream):
    threads = queue.SimpleQueue()
    with held(stream):
        request = ends[0].submit_download(stream, into=ends[1])
        request.add_done_callback(lambda _: threads.put(threading.current_thread().name))
    while not request.done():
        pass
    assert threads.get(timeout=60) == "safecopy-callbacks"


def test_a_dropped_request_gives_its_block_back_at_the_wait(ends, stream):
    pool = sc.HostPool(max_buffers=1)
    pool.take(2, int)
    with held(stream):
        ends[0].submit_download(stream, into=pool)
    stream.synchronize()
    assert pool.statistics().idle == 1


def test_a_timeout_or_a_cancel_leaves_it_guarded(ends, stream):
    device, host = ends
    with held(stream):
        request = device.submit_download(stream, into=host)
        with pytest.raises(futures.TimeoutError):
            request.result(0.01)
        assert not futures.wait([request], timeout=0.01).done
        assert not request.cancel() and not request.done()
    eventually(lambda: has_finished(request))
    with refused(sc.ReadAfterWriteError):
        host[0]


def test_what_makes_no_sense_is_refused_at_once_and_loses_no_block(ends, stream):
    (device, host), pool = ends, sc.HostPool()
    frozen = np.zeros(2, int)
    frozen.flags.writeable = False
    for error, into in [
        (sc.DtypeError, np.zeros(2, np.int8)),
        (sc.ShapeError, host[:1]),
        (sc.LayoutError, frozen),
        (sc.ArgumentError, device),
        (sc.ArgumentError, [0, 0]),
    ]:
        with refused(error):
            device.submit_download(stream, into=into)
    device.fill_async(0, sc.Stream())
    with pytest.raises(sc.ReadAfterWriteError) as caught:
        device.submit_download(stream, into=pool)
    assert caught.value.report.kind and pool.statistics().in_use == 0


def test_a_failure_to_queue_carries_the_buffer_back(ends, stream, monkeypatch):
    def fail(*_):
        raise backend.get().driver.LogicError("no")

    device, host = ends
    monkeypatch.setitem(backend.get().plain, "memcpy_dtoh_async", fail)
    error = device.submit_download(stream, into=host).exception(60)
    assert isinstance(error, sc.TransferError) and error.buffer is host and host[0] == 0
    assert isinstance(error.__cause__, backend.get().driver.LogicError)


def test_a_kernels_fault_carries_the_buffer_back():
    done = python(
        "-W",
        "ignore",
        "-c",
        """
import numpy as np, safecopy as sc
faulty = sc.Kernel("__global__ void k() { __trap(); }", "k", stand_in=lambda: 1 / 0)
stream, device = sc.Stream(), sc.DeviceBuffer.from_array([1, 2])
host = sc.HostBuffer.from_array([0, 0])
faulty(grid=1, block=1, stream=stream)
try:
    device.submit_download(stream, into=host).result(60)
except sc.TransferError as error:
    host[:] = 3
    print(error.buffer is host, host[0])
""",
    )
    assert (done.returncode, done.stdout) == (0, "True 3\n"), done.stderr
