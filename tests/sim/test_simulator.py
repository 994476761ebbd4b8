"""Behaviour that is specific to the simulator: its scheduler, its allocator and its stand-ins."""

import sys
import weakref

import numpy as np
import pytest

from safecopy import sim
from safecopy.sim import _arenas, _extras, _queues
from safecopy.sim._pycuda import driver as cuda
from safecopy.sim._pycuda.compiler import SourceModule
from tests.support import python


@pytest.fixture(autouse=True)
def context():
    context = cuda.Device(1).make_context()
    yield context
    context.detach()


def last_value_written():
    """Race two memsets of one byte, first 1 and then 2, and return the value that remains."""
    a, b, memory = cuda.Stream(), cuda.Stream(), cuda.mem_alloc(1)
    cuda.memset_d8_async(memory, 1, 1, a)
    cuda.memset_d8_async(memory, 2, 1, b)
    return cuda.from_device(memory, 1, np.uint8)[0]


def test_by_default_racing_work_runs_in_reverse():
    assert last_value_written() == 1


def test_a_seed_picks_one_order_and_seeds_differ():
    def results():
        return [sim.set_schedule(seed) or last_value_written() for seed in range(20)]

    assert results() == results()
    assert set(results()) == {1, 2}


def test_a_queue_that_is_never_waited_for_stays_bounded(monkeypatch):
    monkeypatch.setattr(_queues, "MAX_DEPTH", 5)
    memory = cuda.managed_zeros(1, np.uint8, mem_flags=1)
    for value in range(1, 9):
        cuda.memset_d8_async(memory.base, value, 1)
    assert memory[0] == 3


def test_adjacent_freed_blocks_are_merged():
    arena = _arenas.Arena()
    starts = [arena.allocate(1000) for _ in range(4)]
    assert [each - starts[0] for each in starts] == [0, 1024, 2048, 3072]
    for index in (0, 2, 1):
        arena.free(starts[index], 1000)
    assert arena.allocate(3000) == starts[0]


def test_a_freed_large_block_stays_mapped_and_is_kept_for_the_next_large_one():
    arena, large = _arenas.Arena(), 3 * _arenas.SHARED_MAPPING_SIZE
    start = arena.allocate(large)
    _arenas.bytes_at(start, 1)[0] = 7
    arena.free(start, large)
    assert arena.allocate(1) not in range(start, start + large)
    assert arena.allocate(2 * large) and _arenas.bytes_at(start, 1)[0] == 7
    assert arena.allocate(large) == start


def test_the_whole_capacity_can_be_allocated_repeatedly_but_not_exceeded():
    for count in (4, 1):
        size = cuda.mem_get_info()[0] // count // _arenas.ALIGNMENT * _arenas.ALIGNMENT
        blocks = [cuda.mem_alloc(size) for _ in range(count)]
        with pytest.raises(cuda.MemoryError, match="cuMemAlloc failed: out of memory"):
            cuda.mem_alloc(4096)
        for block in blocks:
            block.free()


MEASURE_ADDRESS_SPACE = """\
import resource
from safecopy.sim._pycuda import driver as cuda
from safecopy.sim._pycuda import autoinit

def mapped():
    return int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()

before, MIB = mapped(), 1 << 20
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_under_a_cap_on_address_space_only_a_real_shortage_fails():
    source = """
resource.setrlimit(resource.RLIMIT_AS, (before + 512 * MIB,) * 2)
small = cuda.mem_alloc(4), cuda.pagelocked_zeros(4, "u1")
cuda.mem_alloc(300 * MIB).free()
cuda.mem_alloc(350 * MIB).free()
host, free = cuda.pagelocked_empty(400 * MIB, "u1"), cuda.mem_get_info()
for allocate in (cuda.mem_alloc, lambda size: cuda.pagelocked_empty(size, "u1")):
    try:
        allocate(200 * MIB)
    except cuda.MemoryError as error:
        print(error, cuda.mem_get_info() == free)
"""
    done = python("-c", MEASURE_ADDRESS_SPACE + source)
    assert done.stdout.splitlines() == [
        f"{call} failed: out of memory True" for call in ("cuMemAlloc", "cuMemHostAlloc")
    ], done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_growing_buffer_does_not_keep_its_earlier_sizes_mapped():
    source = "for size in range(10, 101): cuda.mem_alloc(size * MIB).free()\n"
    done = python("-c", MEASURE_ADDRESS_SPACE + source + "print(mapped() - before)")
    assert int(done.stdout) <= _arenas.MAX_UNUSED + (101 << 20)


def test_registered_memory_is_page_locked_until_it_is_unregistered():
    """On a GPU, PyCUDA's `register_host_memory` fails with current NumPy, so there is no twin."""
    memory, array = cuda.to_device(np.int32([1, 2])), np.zeros(2, np.int32)
    registered = cuda.register_host_memory(array)
    with pytest.raises(cuda.LogicError, match="already mapped"):
        cuda.register_host_memory(array[1:])
    cuda.memcpy_dtoh_async(array, memory)
    assert registered.tolist() == [0, 0]
    registered.base.unregister()
    assert registered.tolist() == [1, 2]
    array[:] = 0
    cuda.memcpy_dtoh_async(array, memory)  # to pageable memory, so this blocks
    assert registered.tolist() == [1, 2]


def test_a_registration_ends_with_its_array_and_keeps_the_memory_until_then():
    array = np.zeros(2, np.int32)
    address, original = array.ctypes.data, weakref.ref(array)
    registered = cuda.register_host_memory(array)
    del array
    assert original() is not None and _arenas.find(address)
    del registered
    assert original() is None and not _arenas.find(address)


def test_a_launch_with_no_stand_in_and_no_compiler_is_an_error(monkeypatch):
    monkeypatch.setenv("PATH", "")
    kernel = SourceModule("__global__ void lonely() {}").get_function("lonely")
    with pytest.raises(NotImplementedError, match="cannot compute the kernel `lonely`"):
        kernel(block=(1, 1, 1))


def test_a_stand_in_that_fails_is_reported_at_the_wait():
    sim.stand_in("broken")(lambda: 1 / 0)
    SourceModule("__global__ void broken() {}").get_function("broken")(block=(1, 1, 1))
    with pytest.raises(cuda.LaunchError, match="broken") as caught:
        cuda.Context.synchronize()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_with_no_compiler_only_globals_of_plain_c_types_are_simulated(monkeypatch):
    monkeypatch.setenv("PATH", "")
    module = SourceModule("__constant__ float taps[2][3]; __device__ Thing thing;")
    address, size = module.get_global("taps")
    assert size == 24 and not cuda.from_device(address, 6, np.float32).any()
    with pytest.raises(NotImplementedError, match=r"`thing`.* only with a compiler"):
        module.get_global("thing")


@pytest.mark.parametrize(
    "use",
    [
        "cuda.TextureReference()",
        "cuda.IPCMemoryHandle.close",
        "cuda.Memcpy2D().set_src_unified(b'')",
        "cuda.Event().ipc_handle()",
    ],
)
def test_what_is_not_simulated_says_so(use):
    with pytest.raises(NotImplementedError, match="is not simulated"):
        eval(use)


def test_the_simulator_does_not_import_the_tracker():
    done = python("-c", "import sys, safecopy.sim._pycuda.driver; print(*sys.modules)")
    assert "safecopy.sim._queues" in done.stdout and "safecopy._tracking" not in done.stdout


def test_the_default_stream_is_still_ordered_after_blocking_streams_after_an_event_wait():
    stream, memory = cuda.Stream(), cuda.to_device(np.uint8([0]))
    cuda.memset_d8_async(memory, 1, 1, stream)
    _extras.wait_in(0, event := _extras.new_event(interprocess=False))
    _extras.destroy_event(event)
    assert cuda.from_device(memory, 1, np.uint8)[0] == 1
