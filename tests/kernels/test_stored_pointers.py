"""Memory that a kernel reaches through a pointer in other memory, when no launch is recorded.

That is so on a GPU, and on the simulator for a kernel that has a stand-in.
"""

import struct
from contextlib import contextmanager
from importlib import import_module

import numpy as np
import pytest

import safecopy as sc
from safecopy import sim
from safecopy._session.state import session
from safecopy._submit import stored_pointers

pytestmark = pytest.mark.nvcc

SOURCE = """
struct Row { int length; int *data; };
__device__ unsigned long long chosen;
__global__ void bump_rows(int **rows) { rows[blockIdx.x][threadIdx.x] += 1; }
__global__ void copy_rows(int **to, int **from) { to[0][threadIdx.x] = from[0][threadIdx.x]; }
__global__ void fill_struct(Row *row) { if (threadIdx.x < row->length) row->data[threadIdx.x] = 1; }
__global__ void fill_nested(int ***tables) { tables[0][0][threadIdx.x] = 1; }
__global__ void fill_chosen() { ((int *)chosen)[threadIdx.x] = 1; }
__global__ void fill_by_shared(int **rows) {
    __shared__ int *row[32];
    row[threadIdx.x] = rows[0];
    __syncthreads();
    row[31 - threadIdx.x][threadIdx.x] = 1;
}
__global__ void sum_words(long long *out, long long *words) { *out = words[0] + words[1]; }
"""


@pytest.fixture
def module(cuda):
    return import_module("pycuda.compiler").SourceModule(SOURCE)


@pytest.fixture
def launch(cuda, module):
    stream = cuda.Stream(1)

    def launch(name, *arguments):
        sim.stand_in(name)(lambda *_: None)
        cuda.Context.synchronize()
        module.get_function(name)(*arguments, block=(32, 1, 1), stream=stream)

    return launch


@pytest.fixture
def rows(cuda):
    return [cuda.to_device(np.zeros(32, np.int32)) for _ in range(3)]


def addresses(*things):
    return np.array([int(each) for each in things], np.uintp)


@contextmanager
def warned(kind):
    with pytest.warns(sc.HazardWarning, match="holds this buffer's address"):
        yield
    assert [(each, sure.value) for each, sure, *_ in session.findings] == [(kind, "possible")]
    session.findings.clear()


def assert_only_reaches(cuda, reached, others):
    for each in others:
        cuda.from_device(each, 32, np.int32)
    assert not session.findings
    with warned("read-after-write"):
        cuda.from_device(reached, 32, np.int32)


def test_a_table_that_is_uploaded_in_any_way(cuda, launch, rows):
    pinned = cuda.pagelocked_empty(1, np.uintp)
    pinned[:] = addresses(rows[0])
    source = cuda.to_device(addresses(rows[1], rows[0]))
    for upload in [
        lambda table: cuda.memcpy_htod(table, addresses(rows[0])),
        lambda table: cuda.memcpy_htod(table, struct.pack("P", int(rows[0]))),
        lambda table: cuda.memcpy_htod_async(table, pinned, cuda.Stream()),
        lambda table: cuda.memcpy_dtod(table, int(source) + 8, 8),
    ]:
        table = cuda.mem_alloc(8)
        upload(table)
        launch("bump_rows", table)
        assert_only_reaches(cuda, rows[0], rows[1:])


def test_a_struct_that_is_filled_field_by_field(cuda, launch, rows):
    row = cuda.mem_alloc(16)
    cuda.memcpy_htod(row, np.int32([32]))
    cuda.memcpy_htod(int(row) + 4, struct.pack("<iQ", 0, int(rows[0])))
    launch("fill_struct", row)
    assert_only_reaches(cuda, rows[0], rows[1:])


def test_nested_tables_variables_and_shared_memory(cuda, module, launch, rows):
    inner = cuda.to_device(addresses(rows[0]))
    outer = cuda.to_device(addresses(inner))
    launch("fill_nested", outer)
    cuda.from_device(inner, 1, np.uintp)  # the kernel only reads it
    assert_only_reaches(cuda, rows[0], rows[1:])
    launch("fill_by_shared", inner)
    assert_only_reaches(cuda, rows[0], rows[1:])
    cuda.Context.synchronize()
    cuda.memcpy_htod(module.get_global("chosen")[0], addresses(rows[1]))
    launch("fill_chosen")
    assert_only_reaches(cuda, rows[1], rows[::2])


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("kind", ["mapped", "managed"])
def test_a_table_that_the_host_writes_in_place(cuda, launch, rows, kind, debug):
    sc.configure(debug=debug)
    table = (
        cuda.pagelocked_zeros(1024, np.uintp, mem_flags=cuda.host_alloc_flags.DEVICEMAP)
        if kind == "mapped"
        else cuda.managed_zeros(1024, np.uintp, mem_flags=cuda.mem_attach_flags.GLOBAL)
    )
    for index in range(2):
        cuda.Context.synchronize()
        table[0] = int(rows[index])
        launch("bump_rows", np.uintp(table.base.get_device_pointer()))
        assert_only_reaches(cuda, rows[index], [rows[1 - index]])


def test_an_entry_that_is_overwritten_is_forgotten(cuda, launch, rows):
    table = cuda.to_device(addresses(*rows))
    for _ in range(2 * stored_pointers.FIRST_UPLOADS):
        cuda.memcpy_htod(table, addresses(rows[0]))
    cuda.memcpy_htod(table, addresses(rows[1]))
    cuda.memset_d8(int(table) + 16, 0, 8)
    launch("bump_rows", table)
    assert_only_reaches(cuda, rows[1], rows[::2])


def test_each_table_has_its_own_modes(cuda, launch, rows):
    tables = [cuda.to_device(addresses(each)) for each in rows]
    launch("copy_rows", tables[0], tables[2])
    assert_only_reaches(cuda, rows[0], rows[1:])
    with warned("write-after-read"):
        cuda.memset_d32(rows[2], 0, 32)


def test_a_kernel_that_loads_no_pointer_reaches_nothing(cuda, launch, rows):
    launch("sum_words", rows[2], cuda.to_device(addresses(*rows[:2])))
    rows[0].free()
    assert not session.findings


def test_freeing_memory_that_a_table_points_to(cuda, launch, rows):
    table = cuda.to_device(addresses(*rows))  # one block is launched, so only the first is used
    launch("bump_rows", table)
    with warned("free-in-flight"):
        rows[2].free()
    with warned("use-after-free"):
        launch("bump_rows", table)


def test_a_table_late_in_a_large_allocation_is_found(cuda, launch, rows):
    arena = cuda.mem_alloc(1 << 16)
    for offset in range(0, 1 << 15, 1 << 10):
        cuda.memcpy_htod(int(arena) + offset, np.ones(256, np.float32))
    cuda.memcpy_htod(int(arena) + (1 << 15), addresses(rows[0]))
    launch("bump_rows", np.uintp(int(arena) + (1 << 15)))
    assert_only_reaches(cuda, rows[0], rows[1:])


def test_after_plain_data_uploads_are_scanned_again_once_it_is_a_table(cuda, launch, rows):
    table = cuda.mem_alloc(8)
    for count in range(stored_pointers.FIRST_UPLOADS):
        cuda.memcpy_htod(table, addresses(count))
    cuda.memcpy_htod(table, addresses(rows[0]))  # not scanned, which keeps repeated uploads cheap
    launch("bump_rows", table)
    cuda.from_device(rows[0], 32, np.int32)
    assert not session.findings and "at most warnings: `bump_rows`" in sc.summary()
    cuda.Context.synchronize()
    cuda.memcpy_htod(table, addresses(rows[1]))
    launch("bump_rows", table)
    assert_only_reaches(cuda, rows[1], rows[::2])


def test_a_graph_follows_what_its_table_holds_at_each_replay():
    bump = sc.Kernel(SOURCE, "bump_rows", stand_in=lambda *_: None)
    rows = [sc.DeviceBuffer.zeros(32, np.int32) for _ in range(3)]
    host, table = sc.HostBuffer.zeros(1, np.uint64), sc.DeviceBuffer.zeros(1, np.uint64)
    side, other = sc.Stream(blocking=False), sc.Stream(blocking=False)
    with sc.Graph.capture() as graph:
        table.copy_from_async(host, graph.stream)
        side.wait_for(graph.stream)
        bump(table, grid=1, block=32, stream=graph.stream)
        rows[2].fill_async(0, side)
        graph.stream.wait_for(side)
    for index in range(2):
        host[0] = rows[index].address
        pending = graph.replay(side)
        rows[1 - index].to_array(other)
        with warned("read-after-write"):
            rows[index].to_array(other)
        pending.wait()
    host[0] = rows[2].address
    with warned("write-after-write"):
        graph.replay().wait()


def test_on_a_gpu_the_report_says_that_the_simulator_can_settle_it(cuda, launch, rows, monkeypatch):
    table = cuda.to_device(addresses(rows[0]))
    launch("bump_rows", table)
    monkeypatch.setattr(session.loaded_backend, "simulated", False)
    with pytest.warns(sc.HazardWarning, match="The simulator can settle this"):
        cuda.from_device(rows[0], 32, np.int32)
