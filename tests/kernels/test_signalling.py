"""Work that signals through a flag is never stopped, and work that cannot signal still is.

Every flag is set before its kernel is launched, so nothing here waits on a real GPU.
"""

import warnings
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

import safecopy as sc
from tests.support import refused, run

pytestmark = pytest.mark.nvcc

SOURCE = """
#define X threadIdx.x
__device__ volatile int ready;
__device__ void release(int *at) { asm volatile("st.release.gpu.b32 [%0], 1;" :: "l"(at)); }
__device__ int acquire(int *at) {
    int value;
    asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(value) : "l"(at));
    return value;
}
#define PRODUCER(name, signal) __global__ void produce_##name(int *data, int *flag) { \\
    data[X] = 1; __threadfence(); __syncthreads(); if (!X) signal; }
#define CONSUMER(name, is_set) __global__ void consume_##name(int *data, int *flag, int *out) { \\
    if (!X) while (!(is_set)); __syncthreads(); out[X] = data[X]; }
PRODUCER(volatile, *(volatile int *)flag = 1) CONSUMER(volatile, *(volatile int *)flag)
PRODUCER(add, atomicAdd(flag, 1)) CONSUMER(add, atomicAdd(flag, 0))
PRODUCER(swap, atomicExch(flag, 1)) CONSUMER(swap, atomicCAS(flag, 1, 1))
PRODUCER(release, release(flag)) CONSUMER(release, acquire(flag))
PRODUCER(variable, ready = 1) CONSUMER(variable, ready + *flag)
__global__ void set(volatile int *flag) { *flag = 1; }
__global__ void wait(volatile int *flag) { while (!*flag); }
__device__ __noinline__ void spin(int *flag) { while (!acquire(flag)); }
__global__ void wait_in_a_call(int *flag) { spin(flag); }
__global__ void relay(volatile int *in, volatile int *out) { while (!*in); *out = 1; }
__global__ void cancellable(volatile int *stop, int *out) { if (!*stop) out[X] = 1; }
__global__ void read_early(int *data, volatile int *flag, int *out) {
    out[X] = data[X]; while (!*flag);
}
__global__ void locked(int *data, int *lock) {
    if (X) return;
    while (atomicCAS(lock, 1, 0) != 1);
    ++*data; __threadfence(); atomicExch(lock, 1);
}
__global__ void fill(int *data) { data[X] = 1; }
__global__ void copy(int *data, int *out) { out[X] = data[X]; }
__global__ void count(int *data, int *total) { atomicAdd(total, 1); data[X] = 1; }
__global__ void histogram(int *bins) { atomicAdd(bins + X, 1); }
__global__ void wait_behind(volatile int **flag) { while (!**flag); }
__global__ void fill_volatile(volatile int *data) { data[X] = 1; }
__global__ void copy_volatile(volatile int *data, int *out) { out[X] = data[X]; }
"""
WAYS = "volatile add swap release variable".split()


@cache
def kernel(name, options):
    return sc.Kernel(SOURCE, name, options=options, stand_in=lambda *_: None)


def launch(name, *arguments, stream, options=()):
    kernel(name, options)(*arguments, grid=1, block=32, stream=stream)


class Scene:
    def __init__(self):
        self.data, self.out = (sc.DeviceBuffer.zeros(32, np.int32) for _ in range(2))
        self.flag, self.other_flag = (sc.DeviceBuffer.from_array(np.int32([1])) for _ in range(2))
        self.s, self.t, self.u = sc.Stream(), sc.Stream(), sc.Stream()
        sc.synchronize()


@pytest.fixture
def it():
    return Scene()


@contextmanager
def only_warned(reason):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        yield
    (report,) = (each.message.report for each in heard)
    assert report.certainty == "possible" and reason in " ".join(report.notes)
    assert "deadlock" in report.fix and "call " not in report.fix


def test_a_flag_itself_is_no_race(it):
    for _ in range(4):
        launch("wait", it.flag, stream=it.s)
        launch("set", it.flag, stream=it.t)
        launch("set", it.flag, stream=it.u)
        launch("cancellable", it.flag, it.out, stream=it.s)


@pytest.mark.parametrize("options", [(), ("-G",)], ids=["optimized", "debug"])
@pytest.mark.parametrize("order", [1, -1], ids=["producer first", "consumer first"])
@pytest.mark.parametrize("way", WAYS)
def test_data_behind_a_flag(it, way, order, options):
    first, second = [
        lambda: launch(f"produce_{way}", it.data, it.flag, stream=it.s, options=options),
        lambda: launch(f"consume_{way}", it.data, it.flag, it.out, stream=it.t, options=options),
    ][::order]
    first()
    with only_warned(f"`consume_{way}` waits for a flag"):
        second()


def test_data_under_a_lock(it):
    launch("locked", it.data, it.flag, stream=it.s)
    with only_warned("`locked` waits for a flag"):
        launch("locked", it.data, it.flag, stream=it.t)


def test_a_chain_through_a_third_kernel(it):
    launch("produce_volatile", it.data, it.flag, stream=it.s)
    launch("relay", it.flag, it.other_flag, stream=it.u)
    with only_warned("waits for a flag"):
        launch("consume_volatile", it.data, it.other_flag, it.out, stream=it.t)


def test_kernels_that_only_wait_and_only_signal(it):
    launch("fill", it.data, stream=it.s)
    launch("set", it.flag, stream=it.s)
    launch("wait", it.flag, stream=it.t)
    with only_warned("`wait` waits for a flag"):
        launch("copy", it.data, it.out, stream=it.t)
    with refused(sc.ReadAfterWriteError):
        it.data.to_array(it.u)


def test_copies_on_both_sides_of_a_flag(it):
    host = sc.HostBuffer.zeros(32, np.int32)
    launch("wait", it.flag, stream=it.t)
    it.data.copy_from_async(host, it.t)
    with only_warned("`wait` waits for a flag"):
        host.array[:] = 7
    with only_warned("`wait` waits for a flag"):
        it.data.fill_async(1, it.s)


def test_a_write_that_debug_mode_reports_after_the_wait(tmp_path):
    program = """
        import numpy as np, safecopy as sc
        source = "__global__ void wait(volatile int *flag) { while (!*flag); }"
        wait, stream = sc.Kernel(source, "wait", stand_in=lambda _: None), sc.Stream()
        flag, host = sc.HostBuffer.from_array(np.int32([1])), sc.HostBuffer.zeros(4096, np.int32)
        device, unseen = sc.DeviceBuffer.zeros(4096, np.int32), memoryview(host.array)
        wait(flag, grid=1, block=1, stream=stream)
        device.copy_from_async(host, stream)
        unseen[0] = 7
        stream.synchronize()
    """
    done = run(tmp_path, program, "--debug")
    assert (done.returncode, [each["certainty"] for each in done.hazards]) == (0, ["possible"])


def test_declared_kernels_may_signal_too(it):
    sc.declare_kernel("produce_volatile", writes=[0, 1])
    sc.declare_kernel("consume_volatile", reads=[0, 1])
    launch("produce_volatile", it.data, it.flag, stream=it.s)
    with only_warned("`consume_volatile` waits for a flag"):
        launch("consume_volatile", it.data, it.flag, it.out, stream=it.t)


def test_a_signal_that_is_not_queued_yet(it):
    launch("wait", it.flag, stream=it.t)
    launch("copy", it.data, it.out, stream=it.t)
    with only_warned("`wait` waits for a flag"):
        launch("fill", it.data, stream=it.s)


def test_a_flag_behind_a_stored_pointer(it):
    table = sc.DeviceBuffer.from_array(np.uint64([it.flag.address]))
    launch("fill", it.data, stream=it.s)
    launch("wait_behind", table, stream=it.t)
    with only_warned("`wait_behind` waits for a flag"):
        launch("copy", it.data, it.out, stream=it.t)


def test_a_wait_inside_a_graph(it):
    with sc.Graph.capture(it.t) as graph:
        launch("wait", it.flag, stream=it.t)
        launch("copy", it.data, it.out, stream=it.t)
    launch("produce_volatile", it.data, it.flag, stream=it.s)
    with only_warned("`wait` waits for a flag"):
        graph.replay(it.t)


def test_the_host_waits_for_the_kernel_that_waited(it):
    launch("wait", it.flag, stream=it.t)
    launch("produce_volatile", it.data, it.flag, stream=it.s)
    it.t.synchronize()
    with only_warned("`wait` has waited for a flag"):
        it.data.to_array(it.t)


@pytest.mark.parametrize("name", ["wait", "cancellable"])
def test_a_memset_or_a_copy_sets_the_flag(it, name):
    one = sc.HostBuffer.from_array(np.int32([1]))
    launch(name, it.flag, *[it.out][: name != "wait"], stream=it.s)
    with only_warned("as a flag"):
        it.flag.fill_async(1, it.t)
    with only_warned("as a flag"):
        it.flag.copy_from_async(one, it.t)


@pytest.mark.parametrize("kind", [sc.HostBuffer, sc.ManagedBuffer])
def test_the_host_feeds_a_running_kernel(it, kind):
    data, flag = kind.zeros(32, np.int32), kind.from_array(np.int32([1]))
    launch("consume_volatile", data, flag, it.out, stream=it.s)
    with only_warned("waits for a flag"):
        data.array[:] = 7
    with only_warned("as a flag"):
        flag.array[0] = 1


@pytest.mark.parametrize("kind", [sc.HostBuffer, sc.ManagedBuffer])
def test_the_host_polls_a_running_kernel(it, kind):
    data, flag = kind.zeros(32, np.int32), kind.zeros(1, np.int32)
    launch("produce_volatile", data, flag, stream=it.s)
    with only_warned("as a flag for the host"):
        flag.array[0]
    with only_warned("the host has polled"):
        data.array.sum()


def test_the_host_polls_a_flag_of_each_thread(it):
    flags = sc.HostBuffer.zeros(32, np.int32)
    launch("fill_volatile", flags, stream=it.s)
    with only_warned("as a flag for the host"):
        flags.array.all()


def test_a_poll_that_is_not_seen(it):
    data, flag = sc.HostBuffer.zeros(32, np.int32), sc.HostBuffer.zeros(1, np.int32)
    launch("fill", data, stream=it.s)
    launch("set", flag, stream=it.s)
    with only_warned("`set` sets a flag that the host can poll"):
        data.array.sum()


def test_a_poll_by_download_vouches_only_for_earlier_work(it):
    launch("produce_add", it.data, it.flag, stream=it.s)
    launch("fill", it.out, stream=it.s)
    with refused(sc.ReadAfterWriteError):
        it.data.to_array(it.t)
    with only_warned("as a flag for the host"):
        it.flag.to_array(it.t)
    with only_warned("the host has polled"):
        it.data.to_array(it.t)
    with refused(sc.ReadAfterWriteError):
        it.out.to_array(it.t)


@pytest.mark.parametrize("kind", [sc.DeviceBuffer, sc.ManagedBuffer])
def test_a_shared_counter_orders_nothing(it, kind):
    total = kind.zeros(1, np.int32)
    launch("count", it.data, total, stream=it.s)
    launch("count", it.out, total, stream=it.t)
    with refused(sc.WriteAfterWriteError):
        launch("count", it.data, total, stream=it.t)


def test_a_result_that_was_not_waited_for(it):
    shared = sc.ManagedBuffer.zeros(32, np.int32)
    launch("count", it.data, it.flag, stream=it.s)
    launch("set", it.other_flag, stream=it.s)
    launch("fill_volatile", it.out, stream=it.s)
    launch("histogram", shared, stream=it.s)
    for result in (it.flag, it.other_flag, it.out):
        with refused(sc.ReadAfterWriteError):
            result.to_array(it.t)
    with refused(sc.ReadAfterWriteError):
        shared.array.sum()
    with refused(sc.WriteAfterWriteError):
        it.flag.fill_async(0, it.t)


def test_volatile_data_is_not_a_flag(it):
    launch("copy_volatile", it.data, it.out, stream=it.s)
    with refused(sc.WriteAfterReadError):
        launch("fill", it.data, stream=it.t)
    with only_warned("volatile or atomic accesses"):
        launch("fill_volatile", it.data, stream=it.t)


def test_a_read_before_the_spin_or_with_none(it):
    launch("produce_volatile", it.data, it.flag, stream=it.s)
    with refused(sc.ReadAfterWriteError):
        launch("copy", it.data, it.out, stream=it.t)
    with refused(sc.ReadAfterWriteError):
        launch("read_early", it.data, it.flag, it.out, stream=it.t)


def test_a_wait_ahead_of_both_or_of_neither(it):
    launch("wait", it.flag, stream=it.u)
    launch("wait", it.other_flag, stream=it.s)
    it.t.wait_for(it.s)
    launch("fill", it.data, stream=it.s)
    with refused(sc.ReadAfterWriteError):
        launch("copy", it.data, it.out, stream=it.t)


def test_a_flag_excuses_no_free(it):
    launch("consume_volatile", it.data, it.flag, it.out, stream=it.s)
    for buffer in (it.data, it.flag):
        with refused(sc.FreeInFlightError):
            buffer.free()


def test_a_report_analyses_only_the_bystanders_that_can_signal(it):
    bystander, waiter = (
        sc.Kernel(SOURCE, name, stand_in=lambda *_: None) for name in ("fill", "wait_in_a_call")
    )
    launch("fill", it.data, stream=it.s)
    bystander(it.other_flag, grid=1, block=1, stream=it.t)
    waiter(it.flag, grid=1, block=1, stream=it.t)
    with only_warned("`wait_in_a_call` waits for a flag"):
        launch("copy", it.data, it.out, stream=it.t)
    assert bystander._launcher._profile.analysed is None
