"""The page guards that a default run puts on a sample of its copies."""

import ctypes
import os
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import safecopy as sc
from safecopy._observers import sample_counts
from safecopy._session.sites import here
from safecopy._session.state import session
from tests.observers.support import (
    PAGE,
    PyCudaApi,
    TypedApi,
    address,
    assert_clean,
    caught,
    guards,
)
from tests.support import PRELUDE, run_forked

pytestmark = pytest.mark.usefixtures("no_other_library")

LATE = 3000  # passes of a loop, after which few of its copies are guarded


@pytest.fixture(params=["plain", "typed"])
def api(request):
    """Replaces the fixture that turns debug mode on."""
    yield PyCudaApi(request.getfixturevalue("cuda")) if request.param == "plain" else TypedApi()
    sc.synchronize()


def build_library(path):
    """Compile a library that has the name of one of the driver's waits in it."""
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path]
    subprocess.run(command, input=b"void cuCtxSynchronize(void) {}", check=True)


def chosen(count):
    sample_counts._lines.clear()
    site = here()
    return [n for n in range(count) if sample_counts.is_chosen(site, None)]


def test_the_first_copies_are_chosen_and_then_a_falling_share_that_is_always_the_same():
    sample = chosen(200_000)
    assert sample == chosen(200_000) and sample[:16] == list(range(16))
    per_decade = [sum(10**n <= each < 10 ** (n + 1) for each in sample) for n in (2, 3, 4)]
    assert all(25 < each < 50 for each in per_decade)
    for period in range(2, 9):
        assert {each % period for each in sample[40:]} == set(range(period))


def test_a_new_allocation_is_guarded_on_an_old_line_but_not_without_end(api):
    host, _ = api.host(PAGE)
    for _ in range(LATE):
        api.download(host)
    states = []
    for _ in range(sample_counts.MAX_FOR_NEW_ALLOCATIONS + 20):
        host, view = api.host(PAGE)
        api.download(host)
        states.append(guards(view))
        api.stream.synchronize()
    assert set(states[: sample_counts.MAX_FOR_NEW_ALLOCATIONS]) == {"-"}
    assert states[-20:].count("w") > 15


def test_c_code_is_caught_and_nothing_stays_on_after_the_wait(api):
    host, view = api.host(3)
    api.download(host)
    with caught(sc.ReadAfterWriteError):
        ctypes.string_at(address(view), 4)  # second
    api.stream.synchronize()
    assert guards(view) == "w" and session.observer is None
    assert "Guarded against C code and raw pointers: 1 of 1 transfer." in sc.summary()


def test_a_change_to_part_of_a_page_is_caught_at_the_wait(api):
    host, view = api.host(PAGE)
    api.upload(host[:4])
    view[0] = 1
    with caught(sc.WriteAfterReadError):
        api.stream.synchronize()  # second
    assert "Not guarded, since it covers no whole page: tests/observers/support.py" in sc.summary()


@pytest.mark.parametrize("way", ["a buffer", "a pointer"])
def test_a_use_that_happens_once_and_late_in_a_loop_is_definite(api, way):
    host, view = api.host(PAGE)
    array = getattr(host, "array", host)
    for _ in range(LATE):
        api.download(host)
        api.stream.synchronize()
    api.download(host)
    assert guards(view) == "w"
    with caught(sc.ReadAfterWriteError):
        zlib.crc32(array) if way == "a buffer" else ctypes.string_at(array.ctypes, 4)  # second
    assert len(session.findings) == 1


def test_a_line_that_borrows_all_of_a_ring_and_uses_its_idle_half_gets_no_warning(api):
    host, _ = api.host(4 * PAGE)
    array = getattr(host, "array", host)
    for _ in range(300):
        api.download(host[2 * PAGE + 1 :])
        zlib.crc32(memoryview(array)[: 2 * PAGE + 1])
        api.stream.synchronize()
    assert_clean()


def test_a_guard_that_is_set_late_is_lifted_by_the_wait_for_its_own_copy(api):
    (older, view), (newer, newer_view) = api.host(PAGE), api.host(PAGE)
    while api.download(older) or guards(view) == "-":  # until a download is not in the sample
        api.stream.synchronize()
    event = api.record()
    api.upload(newer)
    kept = np.asarray(older)
    assert guards(view) + guards(newer_view) == "-r"
    event.synchronize()
    assert guards(view) + guards(newer_view) == "wr" and kept[0] == 7
    assert_clean()


def test_later_work_on_a_checksummed_source_is_not_blamed_on_the_host(api):
    host, view = api.host(PAGE)
    for _ in range(200):  # so that often only one of the two is guarded
        view[:] = 0
        api.upload(host[:4])
        api.download(host[2:6])
        api.stream.synchronize()
    assert_clean()


@pytest.mark.usefixtures("no_cupti")
def test_giving_out_a_handle_lifts_the_guards_and_prevents_new_ones(api):
    host, view = api.host(PAGE)
    api.download(host)
    assert guards(view) == "-" and api.stream.handle and guards(view) == "w"
    api.download(host)
    assert guards(view) == "w"
    assert "Not guarded, since a stream or an event was given to other code: " in sc.summary()


@pytest.mark.parametrize("load", ["sys.modules['cupy'] = sys", "ctypes.CDLL('./libcuda.so.0')"])
@pytest.mark.usefixtures("no_cupti")
def test_a_fault_is_dropped_if_a_cuda_library_was_loaded_after_the_copy(tmp_path, load):
    build_library(tmp_path / "libcuda.so.0")
    source = f"""{PRELUDE}import ctypes, os, signal, sys
view = h.view(np.ndarray)
cuda.memset_d8(d, 0, 32)
cuda.memcpy_dtoh_async(h, d, s)
{load}
ctypes.CDLL(None).signal(signal.SIGSEGV, None)
assert os.write(1, view) == 32
view.sum()
s.synchronize()
"""
    done = run_forked(tmp_path, source)
    assert done.returncode == 0 and not done.hazards, done.stderr
    assert done.coverage["guarded_transfers"] == 1


def test_no_guard_is_set_while_another_thread_is_unchecked(api):
    host, view = api.host(PAGE)
    barrier = threading.Barrier(2)

    def peek():
        with sc.unchecked():
            barrier.wait(), barrier.wait()
            view[0]

    with ThreadPoolExecutor(1) as thread:
        peeked = thread.submit(peek)
        barrier.wait()
        api.download(host)
        barrier.wait()
        peeked.result()
    assert_clean()


def test_ctypes_gets_the_hooks_so_that_its_system_call_is_not_cut_short(api, tmp_path):
    host, view = api.host(2 * PAGE)
    api.download(host[PAGE:])
    file = os.open(tmp_path / "out", os.O_WRONLY | os.O_CREAT)
    with caught(sc.ReadAfterWriteError):
        ctypes.CDLL(None).write(file, address(view), ctypes.c_size_t(view.nbytes))  # second
    os.close(file)
    assert (tmp_path / "out").stat().st_size == view.nbytes


def test_only_a_lines_first_arrays_are_padded_and_none_from_a_pool(cuda):
    arrays = [cuda.pagelocked_empty(4, np.int32) for _ in range(300)]
    assert [each._safecopy.padding > 0 for each in arrays] == [True] * 256 + [False] * 44
    assert cuda.PageLockedMemoryPool().allocate((4,), np.int32)._safecopy.padding == 0


def test_a_large_array_is_guarded_from_its_first_byte_to_its_last(cuda):
    small = cuda.PageLockedMemoryPool().allocate((4,), np.int32)  # ends in the middle of a page
    host, stream = cuda.pagelocked_empty((1 << 19) + 1, np.int32), cuda.Stream()
    cuda.memcpy_dtoh_async(host, device := cuda.mem_alloc(host.nbytes), stream)
    view = host.view(np.ndarray)
    assert guards(view[:1]) + guards(view[-1:]) == "--"
    stream.synchronize()
    del small, device


# After a wait that safecopy cannot see, this program would be correct. It uses the memory in a
# system call that has no hook.
UNSEEN = """{before}
import ctypes, os, sys
from tests.observers.support import unhooked_libc
{setup}h[:] = 0; cuda.memcpy_htod(d, h); cuda.memcpy_dtoh_async(h, d, s){comment}
assert unhooked_libc("write")(1, h.view(np.ndarray).ctypes.data, 32) == 32
h.view(np.ndarray).sum()
s.synchronize()
"""


@pytest.mark.parametrize(
    ("before", "comment", "flags", "reason"),
    [
        ("import sys; sys.modules['torch'] = sys", "", [], "torch is loaded"),
        ("import sys; sys.modules['mpi4py.MPI'] = sys", "", [], "MPI is loaded"),
        ("import ctypes; ctypes.CDLL('./kernels.so')", "", [], "kernels.so is loaded"),
        ("import ctypes; own = ctypes.CDLL('./libcuda.so.0')", "", [], "libcuda.so.0 is loaded"),
        ("", "  # safecopy: ignore", [], "hazards are ignored there"),
        ("", "", ["--on-hazard", "warn"], "hazards are only warned of"),
    ],
)
@pytest.mark.usefixtures("no_cupti")
def test_a_guard_is_not_set_where_it_could_do_harm(tmp_path, before, comment, flags, reason):
    if ".so" in before:
        build_library(tmp_path / before.split("'")[1])
    source = UNSEEN.format(before=before, setup=PRELUDE, comment=comment)
    done = run_forked(tmp_path, source, *flags)
    assert done.returncode == 0 and not done.hazards, done.stderr
    assert f"Not guarded, since {reason}: main.py:6." in done.stderr
    assert "0 of 1 transfer. Debug mode (--debug) guards more." in done.stderr


def test_with_no_hooks_a_program_that_calls_pycuda_itself_gets_no_guards(monkeypatch):
    module = type(sys)("program")
    module.cuda = type(sys)("pycuda.driver")
    monkeypatch.setitem(sys.modules, "program", module)
    api = TypedApi()
    host, view = api.host(PAGE)
    api.download(host)
    assert guards(view) == "w" and "the program calls pycuda directly" in sc.summary()


def test_the_summary_has_no_line_on_guards_if_no_host_memory_was_in_flight(tmp_path):
    source = PRELUDE + "cuda.memset_d8_async(d, 0, 8, s); cuda.memcpy_dtoh(h, d)"
    assert "uarded" not in run_forked(tmp_path, source).stderr
