"""A host access that bypasses the ndarray subclass is reported at its line, and still completes."""

import ctypes
import hashlib
import struct
import threading
import time
import warnings

import numpy as np
import pytest

import safecopy as sc
from safecopy._session.state import session
from tests.gates import eventually
from tests.observers.support import PAGE, address, assert_clean, caught, checked_call, guards

READS = {
    "np.array": lambda view: np.array(view),  # second
    "an element": lambda view: view[-1],  # second
    "a ufunc": lambda view: view + 1,  # second
    "a function that NumPy has in Python": lambda view: np.mean(view),  # second
    "an index": lambda view: np.arange(8)[view],  # second
    "a memoryview": lambda view: memoryview(view)[3],  # second
    "bytes": lambda view: bytes(view.data),  # second
    "struct": lambda view: struct.unpack_from("i", view),  # second
    "hashlib": lambda view: hashlib.sha256(view),  # second
    "ctypes": lambda view: ctypes.string_at(address(view), 4),  # second
}
WRITES = {
    "fill": lambda view: view.fill(1),  # second
    "an element": lambda view: view.__setitem__(-1, 1),  # second
    "out": lambda view: np.add(np.zeros(view.shape, np.int32), 1, out=view),  # second
    "a memoryview": lambda view: memoryview(view).__setitem__(3, 1),  # second
    "struct": lambda view: struct.pack_into("i", view, 0, 1),  # second
    "ctypes": lambda view: ctypes.memset(address(view), 1, 4),  # second
}


@pytest.mark.parametrize("size", [4, 3 * PAGE + 5])
@pytest.mark.parametrize("read", READS.values(), ids=list(READS))
def test_a_read_races_with_a_download_and_not_with_an_upload(plain, read, size):
    host, view = plain.host(size)
    plain.upload(host)
    read(view)
    assert_clean()
    plain.download(host)
    with caught(sc.ReadAfterWriteError):
        read(view)
    plain.stream.synchronize()
    read(view)
    assert view[0] == 7 and len(session.findings) == 1


@pytest.mark.parametrize("write", WRITES.values(), ids=list(WRITES))
def test_a_write_races_with_an_upload_or_a_download_and_still_completes(api, write):
    host, view = api.host(2 * PAGE)
    api.upload(host)
    with caught(sc.WriteAfterReadError):
        write(view)
    assert view.any()
    api.download(host)
    with caught(sc.WriteAfterWriteError):
        write(view)


def test_the_report_names_both_lines_and_the_buffer(plain):
    cuda, stream = plain.cuda, plain.stream
    pinned, batch = cuda.pagelocked_zeros(100, np.int32), np.zeros((2, 100), np.int32)
    cuda.memcpy_dtoh_async(pinned, plain.sevens, stream)
    with caught(sc.ReadAfterWriteError) as raised:
        batch[1] = pinned.view(np.ndarray)  # second
    report = raised.value.report
    assert report.message == "the host's code read `pinned` while a download was still writing it"
    assert report.first.source.startswith("cuda.memcpy_dtoh_async(pinned")
    assert report.fix == f"call stream.synchronize() before line {report.second.line}."
    stream.synchronize()


def test_a_hazard_is_raised_with_no_further_call(api):
    host, view = api.host(4)
    api.download(host)
    with pytest.raises(sc.ReadAfterWriteError):
        view[0]
        for _ in range(10_000):
            time.sleep(0.001)


def test_an_access_that_safecopy_makes_for_the_program_is_raised_on_its_return(api):
    (host, view), (other, _) = api.host(4), api.host(4)
    api.download(host)
    with caught(sc.ReadAfterWriteError):
        other[:] = view  # second


def test_a_hazard_is_not_raised_in_code_that_has_interrupted_the_tracker(api):
    def finalizer():
        view[0]  # second
        for _ in range(100):
            steps.append(time.sleep(0))

    (host, view), steps = api.host(4), []
    api.download(host)
    with caught(sc.ReadAfterWriteError):
        session.tracker.with_lock(finalizer)
    assert len(steps) == 100


def test_an_index_in_flight_is_reported_once(typed):
    (index, _), (values, _) = typed.host(1), typed.host(8)
    typed.download(values)
    typed.download(index)
    with pytest.raises(sc.ReadAfterWriteError):
        values[index]
    checked_call()


def test_c_code(api, c_code):
    host, view = api.host(PAGE)
    api.download(host)
    with caught(sc.ReadAfterWriteError):
        c_code.peek(address(view, 9))  # second
    with caught(sc.WriteAfterWriteError) as raised:
        c_code.poke(address(view, 9))  # second
    assert raised.value.report.second.access == "writes bytes 36-37"


def test_a_thread_that_runs_no_python_is_reported_at_the_main_threads_line(api, c_code):
    host, view = api.host(PAGE)
    api.upload(host)
    with caught(sc.WriteAfterReadError) as raised:
        c_code.poke_in_parallel(address(view))  # second
        view[1]
    assert "in a thread that runs no Python" in raised.value.report.message
    assert view[0] == 0x01010101 and len(session.findings) == 1


def test_a_python_thread_is_named_with_its_own_line(api, c_code):
    host, view = api.host(PAGE)
    may_end = threading.Event()

    def work():
        c_code.peek(address(view))  # second
        may_end.wait(60)

    api.download(host)
    thread = threading.Thread(target=work, name="loader")
    with caught(sc.ReadAfterWriteError) as raised:
        thread.start()
        eventually(checked_call)
    may_end.set()
    thread.join()
    assert "in thread 'loader'" in raised.value.report.message


def test_a_guard_closes_again_after_its_hazard(api):
    host, view = api.host(PAGE)
    api.download(host)
    with caught(sc.ReadAfterWriteError):
        view[0]  # second
    with caught(sc.ReadAfterWriteError):
        view[1]  # second


def test_registered_memory(typed):
    array = np.zeros(8 * PAGE, np.int32)
    with sc.HostBuffer.register(array) as host:
        typed.download(host)
        with caught(sc.ReadAfterWriteError):
            array[4 * PAGE]  # second
        typed.stream.synchronize()
    assert guards(array) == "w" * 8 and (array == 7).all()


def test_a_typed_pool(typed):
    pool = sc.HostPool()
    for size in (3 * PAGE, 2 * PAGE - 5):  # the second has a larger block than it needs
        host = pool.take(size, np.int32)
        view = host.array.view(np.ndarray)
        typed.download(host)
        with caught(sc.ReadAfterWriteError):
            view[-1]  # second
        host.free()
        typed.stream.synchronize()
        assert set(guards(view)) == {"w"}
    assert pool.statistics().reuses == 1


def test_pycudas_pool_hands_out_a_block_that_is_still_in_flight(plain):
    pool = plain.cuda.PageLockedMemoryPool()
    plain.upload(pool.allocate((10,), np.int32))
    view = pool.allocate((10,), np.int32).view(np.ndarray)
    with caught(sc.WriteAfterReadError):
        view[0] = 1  # second
    plain.stream.synchronize()
    assert guards(view) == "w"


def test_a_graph_is_guarded_at_each_replay_and_not_at_its_capture(typed):
    (source, source_view), (result, result_view) = typed.host(PAGE), typed.host(10)
    with sc.Graph.capture() as graph:
        typed.upload(source, graph.stream)
        typed.download(result, graph.stream)
    for _ in range(2):
        assert guards(source_view) + guards(result_view) == "ww"
        graph.replay(typed.stream)
        pending = graph.replay(typed.stream)
        assert guards(source_view) + guards(result_view) == "r-"
        with caught(sc.ReadAfterWriteError):
            result_view[0]  # second
        pending.wait()


def test_declared_work(api):
    host, view = api.host(PAGE)
    sc.declare_access(api.stream, writes=[host])
    with caught(sc.ReadAfterWriteError):
        view[0]  # second


def test_warn_mode_warns_once_for_each_line_and_goes_on(api):
    sc.configure(on_hazard="warn")
    host, view = api.host(PAGE)
    api.download(host)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        host[0]  # reported by the ndarray subclass, so the guard must not report it again
        for index in range(PAGE):
            view[index]
        checked_call()
    assert [each.message.report.second.source[:4] for each in warned] == ["host", "view"]
    assert [each.count for each in session.findings.values()] == [1, 1]


def test_an_ignored_line_does_not_hide_the_next(api):
    host, view = api.host(PAGE)
    api.download(host)
    host[0]  # safecopy: ignore
    int(view[0])  # safecopy: ignore
    with caught(sc.ReadAfterWriteError):
        view[1]  # second


def test_unchecked_covers_its_block_and_no_more(api):
    (host, view), (source, source_view) = api.host(PAGE), api.host(PAGE)
    api.download(host)
    api.upload(source[:10])
    with sc.unchecked():
        view[0]
        source_view[0] = 1
    assert_clean()
    with caught(sc.ReadAfterWriteError):
        view[0]  # second
    api.stream.synchronize()


def test_unchecked_leaves_other_threads_checked(api):
    host, view = api.host(PAGE)
    may_end = threading.Event()

    def work():
        may_end.wait(60)
        view[0]  # second

    api.download(host)
    thread = threading.Thread(target=work)
    thread.start()
    with caught(sc.ReadAfterWriteError), sc.unchecked():
        may_end.set()
        thread.join()


def test_a_copy_queued_in_unchecked_has_no_guard(api):
    host, view = api.host(PAGE)
    with sc.unchecked():
        api.download(host)
    assert guards(view) == "w"
