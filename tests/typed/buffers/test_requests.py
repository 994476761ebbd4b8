import asyncio
import concurrent.futures as futures
import inspect
import queue
import threading
import weakref

import numpy as np
import pytest

import safecopy as sc
from safecopy._session.state import get_backend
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
@pytest.mark.parametrize("where", ["new", "pinned", "view", "pool"])
def test_a_download_of_any_dtype_into_any_destination(stream, dtype, where):
    data = np.arange(6).reshape(2, 3).astype(dtype)
    into = {
        "new": lambda: None,
        "pinned": lambda: sc.HostBuffer.zeros((2, 3), dtype),
        "view": lambda: sc.HostBuffer.zeros((2, 3), dtype).array,
        "pool": sc.HostPool,
    }[where]()
    request = sc.DeviceBuffer.from_array(data).submit_download(stream, into=into)
    assert isinstance(request, futures.Future) and request.dtype == data.dtype
    result = request.result(60)
    assert isinstance(result, sc.HostBuffer) if where in ("new", "pool") else result is into
    assert np.array_equal(result, data)


def test_the_result_of_an_upload_is_its_source(ends, stream):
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
    device, array = ends
    with futures.ThreadPoolExecutor(1) as thread:
        with held(stream):
            request = device.submit_download(stream, into=array)
            seen = thread.submit(lambda: (WAYS_TO_SEE[way](request), list(array))[1])
            assert not futures.wait([seen], timeout=0.02).done
        assert seen.result(60) == [1, 2]


def test_a_destination_whose_reads_cannot_be_checked_is_refused(ends, stream):
    (device, host), registered = ends, np.zeros(2, int)
    with sc.HostBuffer.register(registered):
        for into in np.zeros(2, int), host.inner, np.asarray(host), registered:
            with refused(sc.PageableMemoryError, "plain array.*copy_to"):
                device.submit_download(stream, into=into)
            stream.synchronize()
            assert list(into) == [0, 0]


def test_an_array_that_is_accepted_checks_its_reads(cuda, ends, stream):
    for into in ends[1].array, cuda.pagelocked_zeros(2, int):
        request = ends[0].submit_download(stream, into=into)
        with refused(sc.ReadAfterWriteError):
            into[0]
        assert request.result() is into and list(into) == [1, 2]


def test_callbacks_run_in_the_order_in_which_they_were_added(ends, stream):
    seen = queue.SimpleQueue()
    with held(stream):
        request = ends[0].submit_download(stream, into=ends[1])
        for index in range(20):
            request.add_done_callback(lambda done, index=index: seen.put((index, done.result(0))))
    assert [seen.get(timeout=60)[0] for _ in range(20)] == list(range(20))


def test_as_completed_gives_order_only_for_what_it_has_handed_over(ends):
    requests = [
        ends[0].submit_download(sc.Stream(), into=sc.HostBuffer.zeros(2, int)) for _ in "ab"
    ]
    eventually(lambda: all(map(has_finished, requests)))
    requests.remove(next(futures.as_completed(requests)))
    with refused(sc.ReadAfterWriteError):
        requests[0]._buffer[0]


def test_wait_gives_order_if_it_was_imported_before_safecopy():
    source = """
from concurrent.futures import wait
import safecopy as sc
host = sc.HostBuffer.zeros(2, int)
wait([sc.DeviceBuffer.from_array([1, 2]).submit_download(sc.Stream(), into=host)])
print(host[1])
"""
    assert python("-c", source).stdout == "2\n"


def test_other_futures_are_waited_for_as_before():
    finished, running = futures.Future(), futures.Future()
    finished.set_result(1)
    both = [finished, running]
    assert futures.wait(fs=both, return_when=futures.FIRST_COMPLETED) == ({finished}, {running})
    assert list(inspect.signature(futures.wait).parameters) == ["fs", "timeout", "return_when"]
    with pytest.raises(futures.TimeoutError):
        list(futures.as_completed(both, timeout=0))


def test_as_completed_does_not_keep_a_future_that_it_has_yielded():
    both = [futures.Future(), futures.Future()]
    both[0].set_result(1)
    iterator = futures.as_completed(both)
    del both
    yielded = weakref.ref(next(iterator))
    assert yielded() is None


@pytest.mark.parametrize("cls", [sc.Pending, sc.Work, sc.Request])
def test_what_only_safecopy_creates_cannot_be_constructed(cls):
    with refused(sc.ArgumentError, cls.__name__):
        cls()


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


def test_an_invalid_request_is_refused_at_once_and_loses_no_block(ends, stream):
    (device, host), pool = ends, sc.HostPool()
    frozen = host.array
    frozen.flags.writeable = False
    for error, into in [
        (sc.DtypeError, sc.HostBuffer.zeros(2, np.int8).array),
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
        raise get_backend().driver.LogicError("no")

    device, host = ends
    monkeypatch.setitem(get_backend().unhooked, "memcpy_dtoh_async", fail)
    error = device.submit_download(stream, into=host).exception(60)
    assert isinstance(error, sc.TransferError) and error.buffer is host and host[0] == 0
    assert isinstance(error.__cause__, get_backend().driver.LogicError)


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
