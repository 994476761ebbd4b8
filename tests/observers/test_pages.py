"""Which pages are guarded and when, and how checksums cover the memory that has no guard."""

import ctypes
import gc
import random
from contextlib import suppress
from importlib import import_module
from itertools import count

import numpy as np
import pytest

import safecopy as sc
from safecopy import sim
from safecopy._observers import devices, guard_control
from safecopy._session.state import session
from tests.faults import injection
from tests.observers.support import PAGE, assert_clean, caught, guards

WAITS = {
    "the stream": lambda api: api.stream.synchronize(),
    "an event": lambda api: api.record().synchronize(),
    "the context": lambda api: sc.synchronize(),
    "a blocking copy": lambda api: sc.DeviceBuffer.zeros(1, np.int32).to_array(),
    "a declared wait": lambda api: sc.declare_wait(api.stream),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=list(WAITS))
def test_a_wait_lifts_the_guards(api, wait):
    (result, result_view), (source, source_view) = api.host(2 * PAGE), api.host(3)
    api.download(result)
    api.upload(source)
    assert guards(result_view) + guards(source_view) == "--r"
    wait(api)
    assert guards(result_view) + guards(source_view) == "www"
    api.stream.synchronize()


def test_a_wait_lifts_only_what_it_covers(api):
    host, view = api.host(3 * PAGE)
    api.download(host[: 2 * PAGE])
    first = api.record()
    api.upload(host[PAGE:])
    assert guards(view) == "--r"
    first.synchronize()
    assert guards(view) == "wrr"


def expected_guards(view, spans):
    """Compute the guards element by element. A span's level is 1 if read, and 2 if written."""
    levels = np.zeros(len(view), int)
    for start, end, level in spans:
        levels[start:end] = np.maximum(levels[start:end], level)
    pages = (levels[start : start + PAGE].min() for start in range(0, len(view), PAGE))
    return "".join("wr-"[level] for level in pages)


@pytest.mark.parametrize("seed", range(4))
def test_the_guards_are_always_those_of_the_work_in_flight(api, seed):
    choose = random.Random(seed)
    host, view = api.host(6 * PAGE - 7)
    edges = [*range(0, len(view), PAGE), len(view)] + [5, 3 * PAGE + 9, 4 * PAGE - 1] * (seed % 2)
    spans = [sorted(choose.sample(sorted(edges), 2)) for _ in range(2 + 2 * seed)]
    queue = []
    for _ in range(150):
        if queue and choose.random() < 0.4:
            count = choose.randint(1, len(queue))
            queue[count - 1][0].synchronize()
            del queue[:count]
        else:
            (start, end), level = choose.choice(spans), choose.choice([1, 2])
            (api.upload if level == 1 else api.download)(host[start:end])
            queue.append((api.record(), start, end, level))
        assert guards(view) == expected_guards(view, [each[1:] for each in queue])
    api.stream.synchronize()
    assert_clean()


@pytest.mark.parametrize("seed", range(6))
def test_the_guards_match_unaligned_copies_in_two_streams_with_few_events(api, seed):
    choose, streams = random.Random(seed), [api.stream, api.new_stream()]
    host, view = api.host(4 * PAGE - 7)
    # Only the first stream uses the elements from `writes_from` on.
    queues, writes_from = [[], []], 2 * PAGE + 256 * seed
    for _ in range(200):
        side = choose.randrange(2)
        if choose.random() < 0.06:
            streams[side].synchronize()
            queues[side].clear()
        else:
            level = 2 if side == 0 and choose.random() < 0.3 else 1
            low, high = writes_from * (level - 1), writes_from if side else len(view)
            start = choose.randrange(low, high, 128)
            end = min(high, start + choose.choice([128, 200, 384, PAGE + 1]))
            access = {"reads" if level == 1 else "writes": [host[start:end]]}
            sc.declare_access(streams[side], **access)
            queues[side].append((start, end, level))
        assert guards(view) == expected_guards(view, queues[0] + queues[1])
    sc.synchronize()
    assert_clean()


def changes_of_protection():
    return ctypes.c_ulong.in_dll(
        guard_control._process_guards().handler._library, "sc_protection_changes"
    ).value


@pytest.mark.parametrize(
    "starts, size, changes",
    [
        ([*range(0, 4 * PAGE, PAGE)] * 3, PAGE, 4),
        (range(5, 3 * PAGE, 16), PAGE, 2),
        (range(3 * PAGE - 5, 0, -16), PAGE, 2),
        (range(0, 4 * PAGE, 32), 16, 0),
    ],
    ids=["repeats", "a sliding window", "backwards", "rows with gaps"],
)
def test_mprotect_is_called_only_for_a_page_whose_protection_changes(api, starts, size, changes):
    host, _ = api.host(4 * PAGE)
    before = changes_of_protection()
    for start in starts:
        api.upload(host[start : start + size])
    assert changes_of_protection() - before == changes
    api.stream.synchronize()
    assert changes_of_protection() - before == changes + bool(changes)


@pytest.mark.parametrize("order", [list, reversed, lambda each: sorted(each, key=str)])
def test_a_sliding_window_that_is_never_waited_for_keeps_few_entries(plain, order):
    host, _ = plain.host(2 * PAGE)
    for start in order(range(0, PAGE, 3)):
        plain.upload(host[start : start + PAGE // 2])
    state = guard_control._process_guards()
    assert len(state._in_flight.entries()) < 10 and len(state.checksums.by_entry) < 10


def test_a_loop_of_rows_and_events_keeps_one_entry(plain):
    host, _ = plain.host(PAGE)
    for _ in range(50):
        for start in range(0, 40, 10):
            plain.upload(host[start : start + 10])
        plain.record()
    assert len(guard_control._process_guards()._in_flight.entries()) == 1


@pytest.mark.parametrize("index", [10, 25, 49])
def test_rows_that_share_a_checksum_are_all_watched(api, index):
    host, view = api.host(PAGE)
    for start in range(10, 50, 10):
        api.upload(host[start : start + 10])
    api.download(host[30:40])
    view[index] = 1
    with caught(sc.WriteAfterReadError):
        api.stream.synchronize()  # second


def test_a_row_may_be_written_after_a_wait_for_its_own_event(api):
    (host, view), events = api.host(PAGE), []
    for start in range(0, 30, 10):
        api.upload(host[start : start + 10])
        events.append(api.record())
    events[0].synchronize()
    view[9] = 1
    api.stream.synchronize()
    assert_clean()


def test_a_write_to_the_rows_that_guard_a_page_is_caught_once(plain):
    host, view = plain.host(2 * PAGE)
    for start in range(0, PAGE + 200, 100):
        plain.upload(host[start : start + 100])
    with pytest.raises(sc.WriteAfterReadError):
        view[500 : PAGE + 50] = 1
        plain.record()
    plain.stream.synchronize()


@pytest.mark.sim
@pytest.mark.parametrize("interrupted", ["a copy", "a wait"])
@pytest.mark.slow
def test_after_an_interrupt_at_any_moment_the_guards_are_those_of_the_work_in_flight(
    plain, interrupted
):
    def interrupt():
        raise KeyboardInterrupt

    def upload(start):
        plain.upload(host[start : start + PAGE + PAGE // 2])

    host, view = plain.host(5 * PAGE)
    for number in count(1):
        plain.download(host[3 * PAGE :])
        event = plain.record()
        upload(0)
        moment = injection.at(injection.interruptible, [number], interrupt)
        with suppress(KeyboardInterrupt), moment as places:
            upload(PAGE - 5) if interrupted == "a copy" else event.synchronize()
        event.synchronize()
        upload(PAGE - 5)
        assert guards(view) == "rrwww", places
        plain.stream.synchronize()
        assert guards(view) == "wwwww", places
        if not places:
            break
    assert number > 2
    assert_clean()


def test_a_copy_that_the_driver_refuses_leaves_no_guard(plain):
    host, view = plain.host(PAGE)
    host.flags.writeable = False
    with pytest.raises((ValueError, BufferError, TypeError)):
        plain.download(host)
    assert guards(view) == "w"


def test_a_copy_that_raises_a_hazard_leaves_no_guard(api):
    (host, _), (other, view) = api.host(PAGE), api.host(PAGE)
    api.upload(host)
    with pytest.raises(sc.WriteAfterWriteError):
        api.upload(other, api.new_stream())
    assert guards(view) == "w"


@pytest.mark.filterwarnings("ignore::safecopy.HazardWarning")
def test_memory_that_is_collected_in_flight_comes_back_unguarded(plain):
    for _ in range(3):
        host, view = plain.host(PAGE)
        assert guards(view) == "w"
        plain.download(host)
        del host, view, plain.kept[:]
        gc.collect()
    assert not session.has_definite_hazard()


def test_switching_debug_mode_off_lifts_every_guard(api):
    host, view = api.host(PAGE)
    api.download(host)
    sc.configure(debug=False)
    assert guards(view) == "w"


def test_the_drivers_own_accesses_are_legal(plain):
    host, view = plain.host(4)
    plain.download(host)
    plain.cuda.memcpy_htod(plain.sink, host)  # ordered after the download, by the default stream
    plain.upload(host)
    plain.cuda.memcpy_dtoh(host, plain.sink)
    assert_clean()
    assert list(view) == [7] * 4


def test_small_arrays_have_pages_of_their_own(api):
    hosts, views = zip(*(api.host(3) for _ in range(4)), strict=True)
    api.download(hosts[1])
    assert "".join(map(guards, views)) == "w-ww"
    assert "Not guarded" not in sc.summary()


def test_padding_changes_nothing_else_about_an_array(plain):
    cuda, mapped = plain.cuda, plain.cuda.host_alloc_flags.DEVICEMAP
    sc.configure(debug=False)
    # This allocation would leave the next one unaligned, but for padding.
    unpadded = cuda.pagelocked_empty(1, np.int32, mem_flags=mapped)
    sc.configure(debug=True)
    array = cuda.pagelocked_zeros(range(2, 4), np.int32, order="F", mem_flags=mapped)
    assert (
        array.shape == (2, 3) and array.flags.f_contiguous and array.ctypes.data % (4 * PAGE) == 0
    )
    assert type(array.base) is type(unpadded.base) and array.base.get_flags() & mapped
    assert array.base.get_device_pointer() == array.ctypes.data


def test_the_rest_of_a_shared_page_stays_legal_and_the_summary_says_so(api):
    host, view = api.host(3 * PAGE)
    api.download(host[10:-10])
    assert guards(view) == "w-w"
    view[:10] = view[-10:] = 1
    with caught(sc.ReadAfterWriteError):
        view.sum()  # second
    api.stream.synchronize()
    assert view[9] == 1 and view[10] == 7
    assert "Not guarded: part of a page, in 1 access." in sc.summary()


def test_a_checksum_covers_a_source_on_a_shared_page(api):
    host, view = api.host(PAGE)
    api.upload(host[10:20])
    view[9] = view[20] = 1
    api.stream.synchronize()
    api.upload(host[10:20])
    view[19] = 1
    with caught(sc.WriteAfterReadError) as raised:
        api.stream.synchronize()  # second
    assert "A checksum shows" in str(raised.value)


def test_a_source_that_later_work_overwrites_is_not_reported(api):
    host, view = api.host(PAGE)
    api.upload(host[10:20])
    api.download(host[15:30])
    api.upload(host[20:40])
    api.stream.synchronize()
    assert_clean()
    assert view[15] == 7


def test_strided_rows_are_guarded_and_their_gaps_are_not(plain):
    host, view = plain.host(4 * PAGE)
    copy = plain.cuda.Memcpy2D()
    copy.set_src_device(plain.sevens)
    copy.set_dst_host(host)
    copy.width_in_bytes = copy.src_pitch = 4 * PAGE
    copy.dst_pitch, copy.height = 8 * PAGE, 2
    copy(plain.stream)
    assert guards(view) == "-w-w"


def test_narrow_strided_rows_have_a_checksum(plain):
    host, view = plain.host(4 * PAGE)
    copy = plain.cuda.Memcpy2D()
    copy.set_src_host(host)
    copy.set_dst_device(plain.sink)
    copy.width_in_bytes = copy.dst_pitch = 16
    copy.src_pitch, copy.height = 64, 100
    copy(plain.stream)
    view[4] = 1
    plain.stream.synchronize()
    copy(plain.stream)
    view[16] = 1
    with caught(sc.WriteAfterReadError):
        plain.stream.synchronize()  # second


def test_managed_memory_has_checksums_and_the_summary_says_so(typed):
    managed = sc.ManagedBuffer.zeros(2 * PAGE, np.int32)
    view = managed.array.view(np.ndarray)
    typed.upload(managed)
    view[PAGE] = 1
    with caught(sc.WriteAfterReadError):
        typed.stream.synchronize()  # second
    assert "Not guarded: managed memory. There, C code" in sc.summary()


@pytest.mark.gpu
def test_the_driver_takes_a_device_attribute_by_its_number(driver):
    """`devices` relies on this for an attribute that PyCUDA has no name for."""
    warp_size, unnamed = 10, 102  # the second is VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
    assert set(devices._of_every_device(warp_size)) == {32}
    assert set(devices._of_every_device(unnamed)) == {1}


KERNELS = """
#define I (blockIdx.x * blockDim.x + threadIdx.x)
__global__ void move(int *out, const int *in) { out[I] = in[I]; }
__global__ void scatter(int *out, const int *where) { out[where[I]] = 1; }
"""


@pytest.fixture
def launch(plain):
    for name in ("move", "scatter"):
        sim.stand_in(name)(lambda *_: None)
    module = import_module("pycuda.compiler").SourceModule(KERNELS)

    def launch(name, *views):
        pointers = [np.uintp(each.ctypes.data) for each in views]
        sizes = {"grid": (PAGE // 256, 1), "block": (256, 1, 1)}
        module.get_function(name)(*pointers, **sizes, stream=plain.stream)

    return launch


@pytest.mark.nvcc
def test_a_kernel_on_mapped_memory_guards_what_it_touches_until_its_own_wait(plain, launch):
    (_, result), (_, source) = plain.host(3 * PAGE), plain.host(3 * PAGE)
    launch("move", result, source)
    first = plain.record()
    launch("move", result[PAGE:], source[PAGE:])
    assert guards(result) + guards(source) == "--wrrw"
    with caught(sc.ReadAfterWriteError):
        result[5]  # second
    first.synchronize()
    assert guards(result) + guards(source) == "w-wwrw"
    plain.stream.synchronize()
    assert guards(result) + guards(source) == "wwwwww"


@pytest.mark.nvcc
def test_what_a_kernel_only_might_touch_is_unguarded_and_the_summary_says_so(plain, launch):
    (_, result), (_, where) = plain.host(PAGE), plain.host(PAGE)
    launch("scatter", result, where)
    assert guards(result) + guards(where) == "wr"
    plain.stream.synchronize()
    assert "Not guarded: a kernel's scattered or uncertain accesses" in sc.summary()


def test_a_write_that_a_guard_has_caught_is_not_caught_again_by_a_checksum(api):
    host, view = api.host(3 * PAGE)
    api.upload(host[: PAGE + 8])
    with pytest.raises(sc.WriteAfterReadError):
        view[: PAGE + 8] = 1
        api.record()
    api.stream.synchronize()
