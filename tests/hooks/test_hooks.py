"""Ordinary PyCUDA calls are checked while the hooks are installed."""

import ctypes
import gc
import pickle
import sys
import weakref
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import safecopy as sc
from safecopy._effects import EFFECTS, Transfer
from safecopy._session.state import get_backend, session
from tests.support import in_threads, is_allocated, refused


@pytest.fixture
def env(cuda):
    """A non-blocking stream, and 64 bytes each of page-locked memory and two device allocations."""
    yield SimpleNamespace(
        stream=cuda.Stream(1),
        host=cuda.pagelocked_zeros(64, np.uint8),
        device=cuda.mem_alloc(64),
        other_device=cuda.mem_alloc(64),
    )
    session.tracker.forget_work_in_flight()


def kernel(source):
    from pycuda.compiler import SourceModule

    return SourceModule(source).get_function("k")


def busy_bytes(cuda, memory, mode):
    """Return the offsets in `memory` where another stream's "reads" or "writes" are hazards."""
    busy, other = [], cuda.Stream(1)
    address = memory.ctypes.data if isinstance(memory, np.ndarray) else int(memory)
    for offset in range(64):
        try:
            sc.declare_access(other, **{mode: [(address + offset, 1)]})
        except sc.HazardError:
            busy.append(offset)
    other.synchronize()
    return busy


@pytest.mark.parametrize("by_keyword", [False, True])
@pytest.mark.parametrize("name", [name for name in EFFECTS if name.startswith("memset")])
def test_every_memset_writes_its_own_bytes(cuda, env, name, by_keyword):
    unit = int(name.removesuffix("_async").rpartition("d")[2]) // 8
    given = {
        "dest": int(env.device) + 4,
        "data": 1,
        "size": 2,
        "pitch": 16,
        "width": 2,
        "height": 3,
        "stream": env.stream,
    }
    given = {key: given[key] for key in EFFECTS[name].parameters}
    getattr(cuda, name)(**given) if by_keyword else getattr(cuda, name)(*given.values())
    rows = 3 if "d2d" in name else 1
    wanted = [4 + 16 * row + byte for row in range(rows) for byte in range(2 * unit)]
    assert busy_bytes(cuda, env.device, "reads") == wanted


@pytest.mark.parametrize(
    "name", [n for n, e in EFFECTS.items() if isinstance(e, Transfer) and e.source and e.is_async]
)
def test_every_async_copy_by_keyword(cuda, env, name):
    to, source = (
        (env.host if "dtoh" in name else env.device),
        (env.host if "htod" in name else env.other_device),
    )
    ends = {
        key: x[8:12] if x is env.host else int(x) + 8 for key, x in (("dest", to), ("src", source))
    }
    context = cuda.Context.get_current()
    given = {
        **ends,
        "size": 4,
        "stream": env.stream,
        "dest_context": context,
        "src_context": context,
    }
    getattr(cuda, name)(**{key: given[key] for key in EFFECTS[name].parameters})
    assert busy_bytes(cuda, to, "reads") == busy_bytes(cuda, source, "writes") == [8, 9, 10, 11]
    assert busy_bytes(cuda, source, "reads") == []


@pytest.mark.parametrize("kind", ["Memcpy3D", "Memcpy3DPeer"])
def test_a_3d_copy_touches_its_box(cuda, env, kind):
    copy = getattr(cuda, kind)()
    copy.set_src_device(env.device)
    copy.set_dst_host(env.host)
    if kind == "Memcpy3DPeer":
        copy.set_src_context(cuda.Context.get_current())
        copy.set_dst_context(cuda.Context.get_current())
    copy.width_in_bytes = copy.height = copy.depth = 2
    copy.dst_x_in_bytes = copy.dst_y = copy.dst_z = 1
    copy.dst_pitch = copy.dst_height = 4
    copy(env.stream)
    assert (
        busy_bytes(cuda, env.host, "reads")
        == np.arange(64).reshape(4, 4, 4)[1:3, 1:3, 1:3].ravel().tolist()
    )
    assert busy_bytes(cuda, env.device, "writes") == list(range(8))
    copy.dst_z = 3
    with refused(sc.OutOfBoundsError, "11 bytes past the end of `env.host`"):
        copy(env.stream)


def test_objects_keep_their_types_and_bases(cuda, env):
    assert (
        type(env.stream) is cuda.Stream
        and type(env.device) is cuda.DeviceAllocation
        and env.stream.handle > 0
    )
    assert type(env.host.base) is cuda.PagelockedHostAllocation
    assert env.host.base.get_device_pointer() == env.host.ctypes.data
    assert env.host[2:][1:].base is env.host.reshape(8, 8).base is env.host.T.base is env.host
    data = pickle.dumps(env.host)
    assert (
        data == pickle.dumps(np.zeros(64, np.uint8))
        and repr(env.host[:1]) == "array([0], dtype=uint8)"
    )

    class Mine(cuda.Stream):
        pass

    cuda.memset_d8_async(env.device, 0, 1, Mine(flags=1))
    with refused(sc.ReadAfterWriteError):
        cuda.from_device(env.device, 1, np.uint8)


def test_nothing_is_kept_alive(cuda):
    context = cuda.Device(0).make_context()
    things = [cuda.Stream(), cuda.Event(), cuda.mem_alloc(8), cuda.pagelocked_zeros(8, np.uint8)]
    cuda.memcpy_dtoh_async(things[3], things[2], things[0])
    things[1].record(things[0])
    handle, references = context.handle, [weakref.ref(each) for each in (*things, things[3].base)]
    with pytest.warns(sc.HazardWarning, match="advisory.*garbage collection freed"):
        things.clear()
    assert not any(each() is not None for each in references)
    context.pop()
    del context
    assert get_backend().queries.context_id(handle) is None


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("cuda.memcpy_htod_async(env.device, env.host, env.stream.handle)", TypeError),
        ("cuda.memcpy_htod(env.device, env.host[::2])", ValueError),
        ("cuda.memcpy_htod(env.device, [1])", TypeError),
        ("cuda.memcpy_htod(env.device)", TypeError),
        ("cuda.memset_d8(env.device, 0, -1)", OverflowError),
        ("cuda.memset_d8(env.device, 300, 1)", OverflowError),
        ("cuda.memset_d8(8, 0, 1)", "LogicError"),
        ("env.other_device.free(); env.other_device.free()", "LogicError"),
        ("cuda.Event().record(7)", TypeError),
    ],
)
def test_a_bad_call_gets_pycudas_own_error_and_records_nothing(cuda, env, call, error):
    with refused(getattr(cuda, error) if isinstance(error, str) else error) as caught:
        exec(call)
    assert not isinstance(caught.value, sc.SafecopyError) and caught.value.__context__ is None
    assert busy_bytes(cuda, env.device, "writes") == []


def test_stale_pointers_are_refused_until_their_address_is_reused(cuda, env):
    address = int(env.device)
    env.device.free()
    with refused(sc.UseAfterFreeError, "after it was freed"):
        cuda.memset_d8(address + 8, 0, 1)
    # Allocate without the hooks, as another library would.
    foreign_memory = [get_backend().unhooked["mem_alloc"](64) for _ in range(500)]
    assert address in map(int, foreign_memory)
    cuda.memset_d8(address, 0, 64)
    with refused(sc.UseAfterFreeError):
        cuda.memset_d8(env.device, 0, 1)
    with refused(sc.UseAfterFreeError, "collected"):
        cuda.memset_d8(int(cuda.mem_alloc(64)), 0, 1)
    with refused(sc.OutOfBoundsError):
        cuda.memset_d8(int(env.other_device) + 64, 0, 1)


def test_a_freed_host_array_is_refused_and_not_touched(cuda, env):
    plain = np.asarray(env.host)
    env.host.base.free()
    for use in (
        lambda: env.host[0],
        env.host[1:].sum,
        env.host[::2].ravel,
        lambda: cuda.memcpy_htod(env.device, plain),
    ):
        with refused(sc.UseAfterFreeError):
            use()


def test_pitched_memory_and_globals_are_known(cuda, env):
    from pycuda.compiler import SourceModule

    memory, pitch = cuda.mem_alloc_pitch(100, 3, 4)
    module = SourceModule("__device__ int table[4]; __global__ void k() { table[0] = 1; }")
    for pointer, size in ((memory, 3 * pitch), module.get_global("table")):
        cuda.memset_d8_async(pointer, 0, size, env.stream)
        with refused(sc.WriteAfterWriteError):
            cuda.memset_d8(int(pointer) + size - 1, 0, 1)


def test_managed_memory_follows_the_ordinary_rules(cuda, env):
    sc.sim.stand_in("k")(lambda out: out.fill(5))
    managed = cuda.managed_zeros(64, np.uint8, mem_flags=cuda.mem_attach_flags.GLOBAL)
    cuda.memset_d8_async(managed.base, 1, 64, env.stream)
    with refused(sc.ReadAfterWriteError, "managed memory"):
        managed[0]
    env.stream.synchronize()
    cuda.memset_d8(managed.base, 2, 64)
    assert managed[0] == 2
    for argument in (managed, np.asarray(managed)):
        managed[0] = 0
        kernel("__global__ void k(char *out) { *out = 5; }")(argument, block=(1, 1, 1))
        cuda.Context.synchronize()
        assert managed[0] == 5


@pytest.mark.nvcc
def test_a_launch_is_an_action_and_its_handlers_are_copies(cuda, env):
    sc.sim.stand_in("k")(lambda out: out.fill(5))
    fill, a, b = kernel("__global__ void k(char *out) { *out = 5; }"), cuda.Stream(), cuda.Stream()
    cuda.memset_d8_async(env.device, 0, 1, a)
    fill(env.other_device, block=(1, 1, 1))
    cuda.memset_d8_async(env.device, 0, 1, b)

    with refused(sc.ReadAfterWriteError, "the kernel `k`"):
        cuda.memcpy_dtoh_async(env.host, env.other_device, env.stream)
    env.stream.wait_for_event(cuda.Event().record())
    cuda.memcpy_dtoh_async(env.host, env.other_device, env.stream)
    for handler, error in ((cuda.In, sc.ReadAfterWriteError), (cuda.Out, sc.WriteAfterWriteError)):
        with refused(error):
            fill(handler(env.host[:1]), block=(1, 1, 1), stream=a)
    fill(cuda.InOut(np.zeros(1, np.int8)), block=(1, 1, 1))  # `InOut` synchronizes the context
    env.host[0]


def test_measuring_elapsed_time_counts_as_a_wait_for_both_events(cuda, env):
    start = cuda.Event().record(env.stream)
    cuda.memcpy_dtoh_async(env.host, env.device, env.stream)
    end = cuda.Event().record(env.stream)
    get_backend().unhooked["Stream.synchronize"](env.stream)
    with refused(sc.ReadAfterWriteError):
        env.host[0]
    assert start.time_till(end) >= 0
    env.host[0]


def test_contexts_pushed_in_threads_have_their_own_default_streams(cuda, env):
    other = cuda.Device(0).make_context()
    in_other = cuda.mem_alloc(64)
    other.pop()

    def within(function):
        def work():
            other.push()
            try:
                function()
            finally:
                other.pop()

        in_threads(work)

    within(lambda: cuda.memcpy_dtoh_async(env.host, in_other))
    cuda.Context.synchronize()
    with refused(sc.ReadAfterWriteError):
        env.host[0]
    cuda.from_device(in_other, 1, np.uint8)  # this acts in the other context's default stream too
    env.host[0]
    within(lambda: cuda.memcpy_dtoh_async(env.host, in_other))
    other.detach()
    env.host[0]
    with refused(sc.UseAfterFreeError):
        cuda.memset_d8(in_other, 0, 1)


@pytest.mark.parametrize("how", ["free_held", "stop_holding", "drop"])
def test_a_pool_that_really_frees_ends_the_history(cuda, env, how):
    gc.collect()  # so that no other address is freed during the test
    pool = cuda.DeviceMemoryPool()
    block = pool.allocate(64)
    address = int(block)
    cuda.memset_d8_async(block, 0, 64, env.stream)
    block.free()
    with refused(sc.UseAfterFreeError):
        cuda.memset_d8(address, 0, 1)
    if how == "drop":
        del block, pool
        pool = cuda.DeviceMemoryPool()
    else:
        getattr(pool, how)()
    assert not is_allocated(address)
    fresh = pool.allocate(64)
    assert int(fresh) == address
    cuda.memset_d8(fresh, 0, 64)


def test_a_pooled_block_keeps_its_history_through_idle_owners(cuda, env):
    pool = cuda.DeviceMemoryPool()
    cuda.memset_d8_async(pool.allocate(1000), 0, 1000, env.stream)
    pool.allocate(993)
    with refused(sc.WriteAfterWriteError, "A pool handed this block out again"):
        cuda.memset_d8(pool.allocate(1020), 0, 1020)


def test_typed_and_hooked_objects_share_the_tracker_and_count_once(cuda, env):
    device, stream = sc.DeviceBuffer.zeros(64, np.uint8), sc.Stream.adopt(env.stream)
    before = session.coverage.operations
    device.copy_to_async(sc.HostBuffer.adopt(env.host), stream)
    assert session.coverage.operations == before + 1
    with refused(sc.ReadAfterWriteError):
        env.host[0]
    with refused(sc.WriteAfterReadError):
        cuda.memset_d8(device.inner, 0, 1)
    env.stream.synchronize()
    device.free()


def test_uninstall_puts_everything_back(driver):
    def state():
        owners = [driver, *(each for each in vars(driver).values() if isinstance(each, type))]
        return [dict(vars(owner)) for owner in owners]

    sc.install()
    sc.uninstall()
    before = state()
    sc.install()
    sc.install()
    host, device, copy = (
        driver.pagelocked_zeros(8, np.uint8),
        driver.mem_alloc(8),
        driver.memcpy_dtoh_async,
    )
    copy(host, device)
    sc.uninstall()
    assert state() == before
    host[0]
    copy(host, device)
    host[0]


def test_installing_late_reaches_imported_names_and_older_objects(driver, monkeypatch):
    module = ModuleType("early")
    module.download = original = driver.memcpy_dtoh_async
    monkeypatch.setitem(sys.modules, "early", module)
    stream, device, host = (
        driver.Stream(1),
        driver.mem_alloc(8),
        driver.pagelocked_zeros(8, np.uint8),
    )
    sc.install()
    try:
        with pytest.warns(UserWarning, match="before safecopy was installed.*will be missed"):
            module.download(host, device, stream)
        with refused(sc.WriteAfterReadError):
            driver.memset_d8(device, 0, 8)
    finally:
        sc.uninstall()
    assert module.download is original


@pytest.mark.sim
def test_the_driver_is_asked_to_do_the_same_work(driver, monkeypatch):
    from safecopy.sim import _queues

    def trace():
        calls = []
        for name in ("submit", "finish"):
            real = getattr(_queues, name)
            monkeypatch.setattr(
                _queues, name, lambda *a, _f=real, **k: calls.append(_f.__name__) or _f(*a, **k)
            )
        stream, host, device = (
            driver.Stream(),
            driver.pagelocked_zeros(8, "u1"),
            driver.mem_alloc(8),
        )
        driver.memcpy_htod_async(device, host, stream)
        driver.Event().record(stream).synchronize()
        driver.memcpy_dtoh(host, device)
        del host, device
        monkeypatch.undo()
        return calls

    gc.collect()
    plain = trace()
    sc.install()
    try:
        assert trace() == plain and len(plain) >= 7
    finally:
        sc.uninstall()


def test_calls_that_read_an_array_on_the_host(cuda, env):
    by_value = kernel("struct Bytes { char b[64]; }; __global__ void k(Bytes bytes) {}")
    cuda.memcpy_dtoh_async(env.host, env.device, cuda.Stream())
    for read in (cuda.to_device, lambda array: by_value(array, block=(1, 1, 1))):
        with refused(sc.ReadAfterWriteError, "the host read"):
            read(env.host)


def test_a_copy_with_a_cuda_array_is_checked_at_its_other_end(cuda, env):
    array = cuda.matrix_to_array(np.zeros((1, 64), np.uint8), "C")
    cuda.memcpy_dtoh_async(env.host, env.device, env.stream)
    with refused(sc.WriteAfterReadError):
        cuda.memcpy_atod(env.device, array, 0, 64)
    with refused(sc.ReadAfterWriteError):
        cuda.py_memcpy_htoa(array, 0, env.host)
    cuda.memcpy_dtoa(array, 0, env.device, 64)


@pytest.mark.gpu
@pytest.mark.usefixtures("no_cupti")
def test_another_librarys_page_locked_memory_is_not_taken_for_pageable(cuda, env):
    library, memory = ctypes.CDLL("libcuda.so.1"), np.zeros(1 << 16, np.uint8)
    address = ctypes.c_void_p(memory.ctypes.data)
    assert library.cuMemHostRegister_v2(address, ctypes.c_size_t(memory.nbytes), 0) == 0
    try:
        cuda.memcpy_dtoh_async(memory[:64], env.device, env.stream)  # would block if pageable
        with refused(sc.WriteAfterReadError):
            cuda.memset_d8(env.device, 0, 1)
        assert session.coverage.unknown_addresses == 1
    finally:
        env.stream.synchronize()
        library.cuMemHostUnregister(address)


@pytest.mark.sim  # on a GPU, `register_host_memory` fails with current NumPy
def test_registered_memory_is_checked_through_both_of_its_arrays(cuda, env):
    given = np.zeros(64, np.uint8)
    result = cuda.register_host_memory(given)
    cuda.memcpy_dtoh_async(result, env.device, env.stream)
    for read in (lambda: given[0], lambda: result[0], lambda: result[1:].sum()):
        with refused(sc.ReadAfterWriteError):
            read()
    with refused(sc.FreeInFlightError):
        result.base.unregister()


@pytest.mark.sim
@pytest.mark.parametrize("is_dropped", [False, True])
def test_memory_that_is_no_longer_registered_can_still_be_used(cuda, env, is_dropped):
    arrays = [np.zeros(64, np.uint8)]
    arrays.append(cuda.register_host_memory(arrays[0]))
    if is_dropped:
        arrays.pop()
    else:
        arrays[1].base.unregister()
    for value, array in enumerate(arrays, 1):
        cuda.memset_d8(env.device, value, 64)
        cuda.memcpy_dtoh(array, env.device)
        assert array[0] == value
