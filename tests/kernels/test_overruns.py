"""Launches that leave an allocation: a write is refused, and a read gets a warning."""

from importlib import import_module
from itertools import pairwise

import numpy as np
import pytest

import safecopy as sc
from safecopy import sim
from safecopy._kernels import overruns
from safecopy._session.state import session
from tests.support import refused

pytestmark = pytest.mark.nvcc

SOURCE = """
#define I (int)(blockIdx.x * blockDim.x + threadIdx.x)
__device__ int slots[8];
__global__ void put_from(int *a, int first) { a[first + I] = 1; }
__global__ void put_below(int *a, int n) { if (I < n) a[I] = 1; }
__global__ void put_below_count(int *a, int *n) { if (I < *n) a[I] = 1; }
__global__ void put_striding(int *a, int n) {
    for (int i = I; i <= n; i += gridDim.x * blockDim.x) a[i] = 1;
}
__global__ void put_tile(int *a, int width) {
    a[(blockIdx.y * blockDim.y + threadIdx.y) * width + I] = 1;
}
__global__ void put_rows(int *a, int n, int width) {
    if (I < n) a[I / width * width + I % width] = 1;
}
__global__ void put_hashed(int *a, int n) { a[__brev(I * 40503u) % (I + n) * n / (I + n)] = 1; }
__global__ void put_between(int *begin, int *end) { if (begin + I < end) end[-1 - I] = 1; }
__global__ void put_slots(int n) { if (I < n) slots[I] = 1; }
__global__ void put_and_follow(int *a, int **rows) { a[I] = 1; if (*rows) **rows = 1; }
__global__ void count_each(int *a) { atomicAdd(a + I, 1); }
__global__ void get_next(int *out, int *in) { out[I] = in[I + 1]; }
__global__ void get_at(int *out, int *in, int *where, int n) { if (I < n) out[I] = in[where[I]]; }
"""


@pytest.fixture
def launch(cuda):
    module = import_module("pycuda.compiler").SourceModule(SOURCE)

    def launch(name, *arguments, grid=(1, 1), block=(32, 1, 1)):
        sim.stand_in(name)(lambda *_: None)
        values = [np.int32(each) if isinstance(each, int) else each for each in arguments]
        module.get_function(name)(*values, grid=grid, block=block)

    return launch


def zeros(cuda, count):
    return cuda.to_device(np.zeros(count, np.int32))


def test_a_missing_bounds_check_is_refused_at_the_first_launch(cuda, launch):
    data = zeros(cuda, 1000)
    with refused(sc.OutOfBoundsError, "wrote 96 bytes past the end") as caught:
        launch("put_from", data, 0, grid=(4, 1), block=(256, 1, 1))
    for text in "bytes 4092-4096", "Thread (255, 0, 0) of block (3, 0, 0)", "if (i < n)":
        assert text in " ".join(str(caught.value).split())
    assert not session.tracker.unwaited_actions()[1:]  # only the upload
    launch("put_below", data, 1000, grid=(4, 1), block=(256, 1, 1))


@pytest.mark.parametrize(
    ("name", "fits", "overruns", "shape", "thread"),
    [
        ("put_below", [64], [65], {"grid": (1 << 20, 1)}, "(0, 0, 0) of block (2, 0, 0)"),
        ("put_striding", [63], [64], {"block": (5, 1, 1)}, "(4, 0, 0) of block (0, 0, 0)"),
        ("put_tile", [8], [9], {"grid": (2, 4), "block": (4, 2, 1)}, "(3, 1, 0) of block (1, 3"),
        ("put_rows", [64, 10], [65, 10], {"grid": (3, 1)}, "(0, 0, 0) of block (2, 0, 0)"),
        ("put_hashed", [64], [127], {}, ""),
        ("put_from", [0], [-1], {}, "(0, 0, 0) of block (0, 0, 0)"),
    ],
)
def test_the_last_byte_may_be_written_and_no_more(
    cuda, launch, name, fits, overruns, shape, thread
):
    data = zeros(cuda, 64)
    for _ in range(2):
        launch(name, data, *fits, **shape)
        with refused(sc.OutOfBoundsError) as caught:
            launch(name, data, *overruns, **shape)
        assert f"Thread {thread}" in " ".join(str(caught.value).split())


def test_every_kind_of_memory_and_of_kernel_is_checked(cuda, launch):
    managed = cuda.managed_zeros(31, np.int32, mem_flags=cuda.mem_attach_flags.GLOBAL)
    pool = import_module("pycuda.tools").DeviceMemoryPool()
    short = zeros(cuda, 31)
    sc.declare_kernel("put_below", writes=["a"])
    for arguments in [
        ("put_from", managed, 0),
        ("put_from", pool.allocate(124), 0),
        ("put_from", np.uintp(int(short) + 64), 0),
        ("put_slots", 9),
        ("put_below", short, 32),
        ("count_each", short),
        ("put_and_follow", short, zeros(cuda, 2)),
    ]:
        with refused(sc.OutOfBoundsError):
            launch(*arguments)


def test_a_typed_launch_is_refused_even_in_a_capture():
    put = sc.Kernel(SOURCE, "put_from", stand_in=lambda *_: None)
    data = sc.DeviceBuffer.zeros(64, np.int32)
    with sc.Graph.capture() as graph, refused(sc.OutOfBoundsError, "4 bytes past the end"):
        put(data[33:], 0, grid=1, block=32, stream=graph.stream)


def test_a_read_is_only_possible(cuda, launch):
    with pytest.warns(sc.HazardWarning, match="may have read 4 bytes past the end"):
        launch("get_next", zeros(cuda, 32), zeros(cuda, 32))


def test_a_write_that_depends_on_data_is_not_reported(cuda, launch):
    launch("put_below_count", zeros(cuda, 8), zeros(cuda, 1))
    assert not session.findings


def test_a_pointer_that_lies_in_a_neighbour_of_its_array_is_not_refused(cuda, launch):
    blocks = sorted((cuda.mem_alloc(512) for _ in range(32)), key=int)
    low, high = next((a, b) for a, b in pairwise(blocks) if int(a) + 512 == int(b))
    launch("put_from", np.uintp(int(high) - 4), 1)
    launch("put_between", low, np.uintp(int(low) + 512))
    assert not session.findings
    with pytest.warns(sc.HazardWarning, match="one other allocation"):
        launch("put_from", np.uintp(int(high) - 512), 128)
    with refused(sc.OutOfBoundsError):
        launch("put_from", low, 100)


def test_launches_that_the_formulas_clear_are_not_interpreted(cuda, launch, monkeypatch):
    out, data, where = (zeros(cuda, 32) for _ in range(3))
    launch("get_at", out, data, where, 32)
    monkeypatch.setattr(overruns, "hazards", None)
    for count in range(32):
        launch("put_below", out, count)
        launch("get_at", out, data, where, count)


def test_the_work_on_suspect_launches_is_limited_and_the_summary_says_so(cuda, launch, monkeypatch):
    monkeypatch.setattr(overruns, "FIRST_ALLOWANCE", 1)
    data = zeros(cuda, 64)
    for count in 61, 62, 61, 63:  # the formulas cannot bound a hash
        launch("put_hashed", data, count)
    assert "Not checked: overruns in 2 launches" in sc.summary()
