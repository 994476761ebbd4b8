"""When and how the simulator runs a kernel, and what it records."""

import os
import threading

import numpy as np
import pytest

from safecopy import sim
from safecopy._ptx.cpu import launches
from safecopy._system import c_libraries
from safecopy.sim import _kernels, _stand_ins

pytestmark = pytest.mark.nvcc

ONE = {"block": (1, 1, 1)}
WAIT = "__global__ void k(volatile int *flag, int *x) { while (!*flag) {} *x = 1; }"
SET = "__global__ void k(int *x) { *x = 1; }"


def test_a_kernel_runs_only_when_it_is_waited_for(cpu, kernel):
    x, stream = cpu.driver.pagelocked_zeros(1, np.int32), cpu.driver.Stream()
    kernel(SET)(np.uintp(x.ctypes.data), stream=stream, **ONE)
    assert x[0] == 0
    stream.synchronize()
    assert x[0] == 1


def test_a_stand_in_wins(cpu, kernel, monkeypatch):
    monkeypatch.setitem(_stand_ins._by_name, "k", lambda x: x.fill(2))
    kernel(SET)(cpu.driver.Out(x := np.zeros(1, np.int32)), **ONE)
    assert x[0] == 2


def test_a_translation_is_compiled_once_for_all_processes(cpu, kernel, monkeypatch):
    kernel(SET)(cpu.driver.Out(x := np.zeros(1, np.int32)), **ONE)
    again = kernel(SET)
    monkeypatch.setattr(c_libraries, "subprocess", None)
    again(cpu.driver.Out(x := np.zeros(1, np.int32)), **ONE)
    assert x[0] == 1


@pytest.mark.parametrize("body", ["", "__syncthreads();"])
def test_every_thread_of_a_three_dimensional_launch_runs_once(cpu, kernel, body):
    function = kernel(f"""__global__ void k(int (*x)[3][2][2][7][5]) {{
        {body} x[blockIdx.z][blockIdx.y][blockIdx.x][threadIdx.z][threadIdx.y][threadIdx.x]++;
    }}""")
    function(cpu.driver.InOut(x := np.zeros(4 * 420, np.int32)), block=(5, 7, 2), grid=(2, 3, 4))
    assert (x == 1).all()


@pytest.mark.parametrize(
    ("statement", "is_spread"), [("x[i] += i", True), ("x[i] = atomicAdd(x + n, 1)", False)]
)
def test_blocks_share_the_cores_unless_their_order_matters(
    cpu, kernel, monkeypatch, statement, is_spread
):
    threads, run_slice = set(), launches.CpuLaunch._run_slice
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(3), raising=False)
    monkeypatch.setattr(launches, "FIRST_SLICE", 0)
    monkeypatch.setattr(
        launches.CpuLaunch,
        "_run_slice",
        lambda self, worker, duration: threads.add(worker) or run_slice(self, worker, duration),
    )
    function = kernel(
        f"""__global__ void k(int *x, int n) {{
            int i = blockIdx.x * 64 + threadIdx.x;
            {statement};
        }}"""
    )
    x = np.zeros(64_001, np.int32)
    function(cpu.driver.InOut(x), np.int32(64_000), block=(64, 1, 1), grid=(1000, 1))
    assert np.array_equal(x[:-1], np.arange(64_000)) and len(threads) == (3 if is_spread else 1)


@pytest.mark.parametrize("seed", [None, 1, 2, 3])
def test_a_kernel_may_wait_for_a_kernel_in_another_stream(cpu, kernel, seed):
    flag, x = (cpu.driver.to_device(np.zeros(1, np.int32)) for _ in range(2))
    waiting, setting = cpu.driver.Stream(1), cpu.driver.Stream(1)
    cpu.driver.Context.synchronize()
    sim.set_schedule(seed)
    try:
        kernel(WAIT)(flag, x, stream=waiting, **ONE)
        assert not waiting.is_done() and not waiting.is_done()
        kernel(SET)(flag, stream=setting, **ONE)
        waiting.synchronize()
    finally:
        sim.set_schedule(None)
    assert cpu.driver.from_device(x, 1, np.int32) == 1


def test_a_kernel_may_wait_for_another_threads_copy(cpu, kernel):
    flag, x = (cpu.driver.to_device(np.zeros(1, np.int32)) for _ in range(2))
    waiting, setting = cpu.driver.Stream(1), cpu.driver.Stream(1)
    cpu.driver.Context.synchronize()
    kernel(WAIT)(flag, x, stream=waiting, **ONE)
    timer = threading.Timer(0.05, cpu.driver.memset_d32_async, [flag, 1, 1, setting])
    timer.start()
    waiting.synchronize()
    timer.join()
    assert cpu.driver.from_device(x, 1, np.int32) == 1


def test_printf(cpu, kernel, capsys):
    kernel(r"""__global__ void k(long long n) {
        char own[] = {'h', (char)('i' + threadIdx.x), 0};
        printf("%3d|%-4s|%c|%lld|%#x|%.2e|%hd|%%|%p|é\n",
               threadIdx.x, own, 65, n, 255, 1.5f, 70000, (void *)16);
    }""")(np.int64(-1 << 40), block=(2, 1, 1))
    assert capsys.readouterr().out == ""
    cpu.driver.Context.synchronize()
    rest = "|A|-1099511627776|0xff|1.50e+00|4464|%|0x10|é\n"
    assert capsys.readouterr().out == f"  0|hi  {rest}  1|hj  {rest}"


def test_the_heap_outlasts_a_launch_and_can_run_out(cpu, kernel):
    function = kernel("""__device__ int *kept;
    __global__ void k(int *x, int size) {
        if (kept) *x = *kept;
        else if (kept = (int *)malloc(size)) *kept = 5;
    }""")
    x = np.zeros(1, np.int32)
    for size, expected in ((1 << 30, 0), (4, 0), (0, 5)):
        function(cpu.driver.InOut(x), np.int32(size), **ONE)
        assert x[0] == expected


def record(cpu, function, pointers, **sizes):
    packed, recordings = (
        _kernels.Arguments.of(np.array(list(map(int, pointers)), np.uintp).tobytes(), []),
        [],
    )
    packed.on_recorded = recordings.append
    function._launch_kernel(sizes["grid"], sizes["block"], packed, 0, None)
    cpu.driver.Context.synchronize()
    return recordings[0]


SCATTER = """__global__ void k(int *out, const int *slots, const int4 *in) {
    int i = blockIdx.x * 64 + threadIdx.x;
    int4 value = in[i];
    out[slots[i]] = value.x + value.y + value.w;
}"""


def test_a_recording_is_exact_to_the_byte_on_any_number_of_cores(cpu, kernel, monkeypatch):
    monkeypatch.setattr(launches, "FIRST_SLICE", 0)
    count = 64 * 2000
    slots = np.random.RandomState(0).randint(0, 999_999, count).astype(np.int32)
    pointers = (
        cpu.driver.mem_alloc(4 * 999_999),
        cpu.driver.to_device(slots),
        cpu.driver.mem_alloc(16 * count),
    )
    recording = record(cpu, kernel(SCATTER), pointers, block=(64, 1, 1), grid=(2000, 1))
    touched = {
        (each.start, each.mode): np.unpackbits(each.bits, count=each.size, bitorder="little")
        for each in recording.touched
    }
    out, indexes, values = map(int, pointers)
    assert touched.keys() == {(out, "write"), (indexes, "read"), (values, "read")}
    assert np.array_equal(touched[out, "write"], np.isin(np.arange(999_999), slots).repeat(4))
    assert touched[indexes, "read"].all()
    assert np.array_equal(touched[values, "read"], np.tile(np.repeat([1, 1, 0, 1], 4), count))


def test_a_recording_past_its_bound_says_so(cpu, kernel, monkeypatch):
    monkeypatch.setattr(launches, "MAX_BITMAP_BYTES", 100)
    x = cpu.driver.to_device(np.zeros(1000, np.int32))
    assert record(cpu, kernel(SET), [x], block=(1, 1, 1), grid=(1, 1)).overflowed
    assert cpu.driver.from_device(x, 1, np.int32) == 1
