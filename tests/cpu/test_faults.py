"""A faulty kernel is a precise error. It never damages the process, and it can be stopped."""

import gc
import re
import signal

import numpy as np
import pytest

from safecopy._ptx.cpu import kernels
from tests.support import run

pytestmark = pytest.mark.nvcc

ONE = {"block": (1, 1, 1)}
FAULTY = """
#include <assert.h>
__device__ __noinline__ int deep(int *x, int n) { return n ? deep(x, n + 1) * x[n & 1] + 1 : 0; }
__global__ void k(int *x, int how, long long at) {
    __shared__ int tile[8];
    int own[4] = {1, 2, 3, 4};
    if (how == 0) x[at + threadIdx.x] = 7;
    if (how == 1) x[0] = x[at];
    if (how == 2) atomicAdd(x + at, 1);
    if (how == 3) *(int *)((char *)x + at) = 1;
    if (how == 4) ((volatile int *)tile)[at] = 1;
    if (how == 5) own[at] = 0, x[0] = own[x[1] & 3];
    if (how == 6) assert(at < 5);
    if (how == 7) __trap();
    if (how == 8) x[0] = deep(x, 1);
    if (how == 9) ((void (*)())at)();
    if (how == 10) free(x);
    if (how == 11) printf("%s", (char *)at);
    if (how == 12) asm volatile("bar.sync 1, 64;");
    if (how == 13) { if (threadIdx.x) __syncthreads(); else __syncwarp(); }
}"""


@pytest.fixture(scope="module")
def faulty(kernel):
    return kernel(FAULTY)


def message_of(cpu, launch):
    launch()
    with pytest.raises(cpu.driver.LaunchError) as caught:
        cpu.driver.Context.synchronize()
    return str(caught.value)


@pytest.mark.parametrize(
    ("how", "at", "expected"),
    [
        (0, 10, r"writes 4 bytes at 0x\w+, outside every allocation.* 40 bytes.* offset 40\."),
        (1, -1, r"reads 4 bytes .* offset -4\."),
        (1, 1 << 50, "reads 4 bytes .* outside every allocation"),
        (2, 10, "updates 4 bytes .* outside every allocation"),
        (3, 2, "not aligned"),
        (4, 8, "writes 4 bytes at offset 32, outside the block's 32 bytes of shared memory"),
        (4, -1, "at offset -4, outside the block's"),
        (5, 1 << 20, "writes 4 bytes .* outside every allocation"),
        (6, 5, "fails the assertion `at < 5`"),
        (7, 0, "reaches a `trap`"),
        (8, 0, "overflows its stack"),
        (9, 12345, "calls or jumps to 0x3039"),
        (10, 0, "not a live result of `malloc`"),
        (11, 8, "gives `printf` .* the bad address 0x8"),
        (12, 0, "waits at a barrier"),
        (13, 0, "waits at a barrier or a warp-wide instruction"),
    ],
)
def test_a_fault_names_the_kernel_the_thread_and_the_cause(cpu, faulty, how, at, expected):
    x = cpu.driver.to_device(np.zeros(10, np.int32))
    message = message_of(cpu, lambda: faulty(x, np.int32(how), np.int64(at), block=(2, 1, 1)))
    assert message.startswith("the kernel `k` failed: thread (0, 0, 0) of block (0, 0, 0) ")
    assert re.search(expected, message), message
    faulty(x, np.int32(0), np.int64(8), block=(2, 1, 1))  # the context is still usable
    assert cpu.driver.from_device(x, 10, np.int32).tolist() == [0] * 8 + [7, 7]


def test_a_fault_names_its_line_and_leaves_the_next_allocation_alone(cpu, faulty):
    x, after = (cpu.driver.to_device(np.zeros(100, np.int32)) for _ in range(2))
    message = message_of(cpu, lambda: faulty(x, np.int32(0), np.int64(0), block=(256, 1, 1)))
    assert "thread (100, 0, 0)" in message and f"400 bytes at {int(x):#x}" in message
    assert "at line 7 of its source: `if (how == 0) x[at + threadIdx.x] = 7;`" in message
    assert not cpu.driver.from_device(after, 100, np.int32).any()


def test_null_freed_and_pageable_pointers_are_faults(cpu, faulty):
    freed, pageable = cpu.driver.mem_alloc(1 << 24), np.zeros(4, np.int32)
    addresses = {0: "seems to be null", int(freed): "outside", pageable.ctypes.data: "outside"}
    freed.free()
    for address, expected in addresses.items():
        arguments = np.uintp(address), np.int32(0), np.int64(0)
        assert expected in message_of(cpu, lambda x=arguments: faulty(*x, **ONE))
    assert not pageable.any()


def test_the_earliest_faulty_block_is_reported_however_many_cores_run(cpu, kernel):
    fill = kernel("__global__ void k(char *x) { x[blockIdx.x * 256 + threadIdx.x] = 1; }")
    x = cpu.driver.mem_alloc(256 * 20_000 + 3)
    message = message_of(cpu, lambda: fill(x, block=(256, 1, 1), grid=(20_010, 1)))
    assert "thread (3, 0, 0) of block (20000, 0, 0)" in message


@pytest.mark.parametrize("loop", ["*x = n", "if (*(volatile int *)x == 9) break"])
def test_ctrl_c_stops_an_endless_kernel_and_those_behind_it(cpu, kernel, loop):
    endless = kernel(f"__global__ void k(int *x, int n) {{ while (n + clock64()) {loop}; }}")
    x = cpu.driver.to_device(np.zeros(1, np.int32))
    gc.collect()  # freeing an earlier test's garbage would wait for the kernels
    for _ in range(2):
        endless(x, np.int32(1), block=(64, 1, 1), grid=(8, 1))
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
        cpu.driver.Context.synchronize()
    signal.signal(signal.SIGVTALRM, before)
    with pytest.raises(cpu.driver.LaunchError, match="`k` was interrupted"):
        cpu.driver.Context.synchronize()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            'asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(*x))',
            "the instruction `movmatrix.sync.aligned.m8n8.trans.b16`, .* line 1 of its source",
        ),
        ('asm volatile("min.xorsign.abs.f32 %0, %0, %0;" : "+r"(*x))', "`min.xorsign.abs.f32`"),
        ('asm volatile("mov.u32 %0, %%clusterid.x;" : "=r"(*x))', "the register `%clusterid.x`"),
        ("*x = tex1Dfetch<int>(*x, 0)", "the instruction `tex.1d"),
    ],
)
def test_what_is_not_covered_is_named_at_the_launch(cpu, kernel, code, expected):
    function = kernel(f"__global__ void k(int *x) {{ {code}; }}")
    with pytest.raises(
        NotImplementedError, match=f"cannot compute the kernel `k`: it uses .*{expected}"
    ):
        function(cpu.driver.mem_alloc(4), **ONE)


def test_a_kernel_past_the_limit_is_refused(cpu, kernel, monkeypatch):
    monkeypatch.setattr(kernels, "MAX_STATEMENTS", 3)
    with pytest.raises(NotImplementedError, match="over 3 instructions"):
        kernel(FAULTY)(cpu.driver.mem_alloc(4), np.int32(0), np.int64(0), **ONE)


def test_arguments_must_fill_the_parameters_that_are_read(cpu, kernel):
    function = kernel("__global__ void k(int *x, long long n, int unused) { *x = n >> 32; }")
    x = np.zeros(1, np.int32)
    function(cpu.driver.Out(x), np.int64(5 << 32), **ONE)
    assert x[0] == 5
    for wrong in ([np.int32(1)], [np.int64(1)] * 2):
        with pytest.raises(cpu.driver.LaunchError, match="take 20 bytes, and the arguments take"):
            function(cpu.driver.Out(x), *wrong, **ONE)


@pytest.mark.slow
def test_with_no_c_compiler_the_check_is_incomplete(tmp_path):
    source = """
        import pycuda.autoinit
        from pycuda.compiler import SourceModule
        SourceModule("__global__ void k() {}").get_function("k")(block=(1, 1, 1))
    """
    done = run(tmp_path, source, "--backend", "sim", CC="no-such-compiler")
    assert done.returncode == 67 and "install gcc or clang" in done.stderr
    assert done.coverage["uncomputed_kernels"] == ["k"]


@pytest.mark.slow
@pytest.mark.parametrize("is_waited_for", [False, True])
def test_a_fault_that_no_wait_raises_makes_the_check_incomplete(tmp_path, is_waited_for):
    source = f"""
        import contextlib, numpy as np, pycuda.autoinit, pycuda.driver as cuda
        from pycuda.compiler import SourceModule
        module = SourceModule('__global__ void k(int x) {{ printf("ran"); if (x) __trap(); }}')
        module.get_function("k")(np.int32(1), block=(1, 1, 1))
        if {is_waited_for}:
            with contextlib.suppress(cuda.LaunchError):
                cuda.Context.synchronize()
    """
    done = run(tmp_path, source, "--backend", "sim")
    assert (done.stdout, done.returncode) == ("ran", 0 if is_waited_for else 67)
    assert ("no wait reported that the kernel `k` failed" in done.stderr) != is_waited_for
