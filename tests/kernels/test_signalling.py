"""A race that a flag in memory could order is only a warning. Any other race still raises.

Every flag is set before its kernel is launched, so no kernel here really spins on a GPU.
"""

import warnings
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

import safecopy as sc
from tests.support import refused, run_forked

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
def scene():
    return Scene()


@contextmanager
def only_warned(reason):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    (report,) = (each.message.report for each in caught)
    assert report.certainty == "possible" and reason in " ".join(report.notes)
    assert "deadlock" in report.fix and "call " not in report.fix


def test_a_flag_itself_is_no_race(scene):
    for _ in range(4):
        launch("wait", scene.flag, stream=scene.s)
        launch("set", scene.flag, stream=scene.t)
        launch("set", scene.flag, stream=scene.u)
        launch("cancellable", scene.flag, scene.out, stream=scene.s)


@pytest.mark.parametrize("options", [(), ("-G",)], ids=["optimized", "debug"])
@pytest.mark.parametrize("order", [1, -1], ids=["producer first", "consumer first"])
@pytest.mark.parametrize("way", WAYS)
def test_data_that_a_flag_protects(scene, way, order, options):
    first, second = [
        lambda: launch(f"produce_{way}", scene.data, scene.flag, stream=scene.s, options=options),
        lambda: launch(
            f"consume_{way}", scene.data, scene.flag, scene.out, stream=scene.t, options=options
        ),
    ][::order]
    first()
    with only_warned(f"`consume_{way}` waits for a flag"):
        second()


def test_data_under_a_lock(scene):
    launch("locked", scene.data, scene.flag, stream=scene.s)
    with only_warned("`locked` waits for a flag"):
        launch("locked", scene.data, scene.flag, stream=scene.t)


def test_a_chain_through_a_third_kernel(scene):
    launch("produce_volatile", scene.data, scene.flag, stream=scene.s)
    launch("relay", scene.flag, scene.other_flag, stream=scene.u)
    with only_warned("waits for a flag"):
        launch("consume_volatile", scene.data, scene.other_flag, scene.out, stream=scene.t)


def test_kernels_that_only_wait_and_only_signal(scene):
    launch("fill", scene.data, stream=scene.s)
    launch("set", scene.flag, stream=scene.s)
    launch("wait", scene.flag, stream=scene.t)
    with only_warned("`wait` waits for a flag"):
        launch("copy", scene.data, scene.out, stream=scene.t)
    with refused(sc.ReadAfterWriteError):
        scene.data.to_array(scene.u)


def test_copies_on_both_sides_of_a_flag(scene):
    host = sc.HostBuffer.zeros(32, np.int32)
    launch("wait", scene.flag, stream=scene.t)
    scene.data.copy_from_async(host, scene.t)
    with only_warned("`wait` waits for a flag"):
        host.array[:] = 7
    with only_warned("`wait` waits for a flag"):
        scene.data.fill_async(1, scene.s)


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
    done = run_forked(tmp_path, program, "--debug")
    assert (done.returncode, [each["certainty"] for each in done.hazards]) == (0, ["possible"])


def test_declared_kernels_may_signal_too(scene):
    sc.declare_kernel("produce_volatile", writes=[0, 1])
    sc.declare_kernel("consume_volatile", reads=[0, 1])
    launch("produce_volatile", scene.data, scene.flag, stream=scene.s)
    with only_warned("`consume_volatile` waits for a flag"):
        launch("consume_volatile", scene.data, scene.flag, scene.out, stream=scene.t)


def test_a_signal_that_is_not_queued_yet(scene):
    launch("wait", scene.flag, stream=scene.t)
    launch("copy", scene.data, scene.out, stream=scene.t)
    with only_warned("`wait` waits for a flag"):
        launch("fill", scene.data, stream=scene.s)


def test_a_flag_behind_a_stored_pointer(scene):
    table = sc.DeviceBuffer.from_array(np.uint64([scene.flag.address]))
    launch("fill", scene.data, stream=scene.s)
    launch("wait_behind", table, stream=scene.t)
    with only_warned("`wait_behind` waits for a flag"):
        launch("copy", scene.data, scene.out, stream=scene.t)


def test_a_wait_inside_a_graph(scene):
    with sc.Graph.capture(scene.t) as graph:
        launch("wait", scene.flag, stream=scene.t)
        launch("copy", scene.data, scene.out, stream=scene.t)
    launch("produce_volatile", scene.data, scene.flag, stream=scene.s)
    with only_warned("`wait` waits for a flag"):
        graph.replay(scene.t)


def test_the_host_waits_for_a_kernel_that_spins(scene):
    launch("wait", scene.flag, stream=scene.t)
    launch("produce_volatile", scene.data, scene.flag, stream=scene.s)
    scene.t.synchronize()
    with only_warned("`wait` has waited for a flag"):
        scene.data.to_array(scene.t)


@pytest.mark.parametrize("name", ["wait", "cancellable"])
def test_a_memset_or_a_copy_sets_the_flag(scene, name):
    one = sc.HostBuffer.from_array(np.int32([1]))
    launch(name, scene.flag, *[scene.out][: name != "wait"], stream=scene.s)
    with only_warned("as a flag"):
        scene.flag.fill_async(1, scene.t)
    with only_warned("as a flag"):
        scene.flag.copy_from_async(one, scene.t)


@pytest.mark.parametrize("kind", [sc.HostBuffer, sc.ManagedBuffer])
def test_the_host_writes_data_and_a_flag_for_a_running_kernel(scene, kind):
    data, flag = kind.zeros(32, np.int32), kind.from_array(np.int32([1]))
    launch("consume_volatile", data, flag, scene.out, stream=scene.s)
    with only_warned("waits for a flag"):
        data.array[:] = 7
    with only_warned("as a flag"):
        flag.array[0] = 1


@pytest.mark.parametrize("kind", [sc.HostBuffer, sc.ManagedBuffer])
def test_the_host_polls_a_running_kernel(scene, kind):
    data, flag = kind.zeros(32, np.int32), kind.zeros(1, np.int32)
    launch("produce_volatile", data, flag, stream=scene.s)
    with only_warned("as a flag for the host"):
        flag.array[0]
    with only_warned("the host has polled"):
        data.array.sum()


def test_the_host_polls_a_flag_of_each_thread(scene):
    flags = sc.HostBuffer.zeros(32, np.int32)
    launch("fill_volatile", flags, stream=scene.s)
    with only_warned("as a flag for the host"):
        flags.array.all()


def test_a_poll_that_is_not_seen(scene):
    data, flag = sc.HostBuffer.zeros(32, np.int32), sc.HostBuffer.zeros(1, np.int32)
    launch("fill", data, stream=scene.s)
    launch("set", flag, stream=scene.s)
    with only_warned("`set` sets a flag that the host can poll"):
        data.array.sum()


def test_a_poll_by_download_covers_only_earlier_work(scene):
    launch("produce_add", scene.data, scene.flag, stream=scene.s)
    launch("fill", scene.out, stream=scene.s)
    with refused(sc.ReadAfterWriteError):
        scene.data.to_array(scene.t)
    with only_warned("as a flag for the host"):
        scene.flag.to_array(scene.t)
    with only_warned("the host has polled"):
        scene.data.to_array(scene.t)
    with refused(sc.ReadAfterWriteError):
        scene.out.to_array(scene.t)


@pytest.mark.parametrize("kind", [sc.DeviceBuffer, sc.ManagedBuffer])
def test_a_shared_counter_orders_nothing(scene, kind):
    total = kind.zeros(1, np.int32)
    launch("count", scene.data, total, stream=scene.s)
    launch("count", scene.out, total, stream=scene.t)
    with refused(sc.WriteAfterWriteError):
        launch("count", scene.data, total, stream=scene.t)


def test_a_result_that_was_not_waited_for(scene):
    shared = sc.ManagedBuffer.zeros(32, np.int32)
    launch("count", scene.data, scene.flag, stream=scene.s)
    launch("set", scene.other_flag, stream=scene.s)
    launch("fill_volatile", scene.out, stream=scene.s)
    launch("histogram", shared, stream=scene.s)
    for result in (scene.flag, scene.other_flag, scene.out):
        with refused(sc.ReadAfterWriteError):
            result.to_array(scene.t)
    with refused(sc.ReadAfterWriteError):
        shared.array.sum()
    with refused(sc.WriteAfterWriteError):
        scene.flag.fill_async(0, scene.t)


def test_volatile_data_is_not_a_flag(scene):
    launch("copy_volatile", scene.data, scene.out, stream=scene.s)
    with refused(sc.WriteAfterReadError):
        launch("fill", scene.data, stream=scene.t)
    with only_warned("volatile or atomic accesses"):
        launch("fill_volatile", scene.data, stream=scene.t)


def test_a_read_before_the_spin_or_with_no_spin_is_definite(scene):
    launch("produce_volatile", scene.data, scene.flag, stream=scene.s)
    with refused(sc.ReadAfterWriteError):
        launch("copy", scene.data, scene.out, stream=scene.t)
    with refused(sc.ReadAfterWriteError):
        launch("read_early", scene.data, scene.flag, scene.out, stream=scene.t)


def test_a_spin_ahead_of_both_accesses_or_of_neither_orders_nothing(scene):
    launch("wait", scene.flag, stream=scene.u)
    launch("wait", scene.other_flag, stream=scene.s)
    scene.t.wait_for(scene.s)
    launch("fill", scene.data, stream=scene.s)
    with refused(sc.ReadAfterWriteError):
        launch("copy", scene.data, scene.out, stream=scene.t)


def test_a_free_in_flight_is_definite_despite_a_flag(scene):
    launch("consume_volatile", scene.data, scene.flag, scene.out, stream=scene.s)
    for buffer in (scene.data, scene.flag):
        with refused(sc.FreeInFlightError):
            buffer.free()
