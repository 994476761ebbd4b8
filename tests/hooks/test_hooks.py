"""Plain PyCUDA calls under the hooks."""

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
def r(cuda):
    yield SimpleNamespace(
        s=cuda.Stream(1),
        h=cuda.pagelocked_zeros(64, np.uint8),
        a=cuda.mem_alloc(64),
        b=cuda.mem_alloc(64),
    )
    session.tracker.forget()


def kernel(source):
    from pycuda.compiler import SourceModule

    return SourceModule(source).get_function("k")


def busy_bytes(cuda, memory, mode):
    """Which bytes of `memory` a non-blocking stream may not read, or write."""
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
def test_every_memset_writes_its_own_bytes(cuda, r, name, by_keyword):
    unit = int(name.removesuffix("_async").rpartition("d")[2]) // 8
    given = {
        "dest": int(r.a) + 4,
        "data": 1,
        "size": 2,
        "pitch": 16,
        "width": 2,
        "height": 3,
        "stream": r.s,
    }
    given = {key: given[key] for key in EFFECTS[name].parameters}
    getattr(cuda, name)(**given) if by_keyword else getattr(cuda, name)(*given.values())
    rows = 3 if "d2d" in name else 1
    wanted = [4 + 16 * row + byte for row in range(rows) for byte in range(2 * unit)]
    assert busy_bytes(cuda, r.a, "reads") == wanted


@pytest.mark.parametrize(
    "name", [n for n, e in EFFECTS.items() if isinstance(e, Transfer) and e.source and e.is_async]
)
def test_every_async_copy_by_keyword(cuda, r, name):
    to, source = (r.h if "dtoh" in name else r.a), (r.h if "htod" in name else r.b)
    ends = {key: x[8:12] if x is r.h else int(x) + 8 for key, x in (("dest", to), ("src", source))}
    context = cuda.Context.get_current()
    given = {**ends, "size": 4, "stream": r.s, "dest_context": context, "src_context": context}
    getattr(cuda, name)(**{key: given[key] for key in EFFECTS[name].parameters})
    assert busy_bytes(cuda, to, "reads") == busy_bytes(cuda, source, "writes") == [8, 9, 10, 11]
    assert busy_bytes(cuda, source, "reads") == []


@pytest.mark.parametrize("kind", ["Memcpy3D", "Memcpy3DPeer"])
def test_a_3d_copy_touches_its_box(cuda, r, kind):
    copy = getattr(cuda, kind)()
    copy.set_src_device(r.a)
    copy.set_dst_host(r.h)
    if kind == "Memcpy3DPeer":
        copy.set_src_context(cuda.Context.get_current())
        copy.set_dst_context(cuda.Context.get_current())
    copy.width_in_bytes = copy.height = copy.depth = 2
    copy.dst_x_in_bytes = copy.dst_y = copy.dst_z = 1
    copy.dst_pitch = copy.dst_height = 4
    copy(r.s)
    assert (
        busy_bytes(cuda, r.h, "reads")
        == np.arange(64).reshape(4, 4, 4)[1:3, 1:3, 1:3].ravel().tolist()
    )
    assert busy_bytes(cuda, r.a, "writes") == list(range(8))
    copy.dst_z = 3
    with refused(sc.OutOfBoundsError, "11 bytes past the end of `r.h`"):
        copy(r.s)


def test_objects_keep_their_types_and_bases(cuda, r):
    assert type(r.s) is cuda.Stream and type(r.a) is cuda.DeviceAllocation and r.s.handle > 0
    assert type(r.h.base) is cuda.PagelockedHostAllocation
    assert r.h.base.get_device_pointer() == r.h.ctypes.data
    assert r.h[2:][1:].base is r.h.reshape(8, 8).base is r.h.T.base is r.h
    data = pickle.dumps(r.h)
    assert (
        data == pickle.dumps(np.zeros(64, np.uint8)) and repr(r.h[:1]) == "array([0], dtype=uint8)"
    )

    class Mine(cuda.Stream):
        pass

    cuda.memset_d8_async(r.a, 0, 1, Mine(flags=1))
    with refused(sc.ReadAfterWriteError):
        cuda.from_device(r.a, 1, np.uint8)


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
        ("cuda.memcpy_htod_async(r.a, r.h, r.s.handle)", TypeError),
        ("cuda.memcpy_htod(r.a, r.h[::2])", ValueError),
        ("cuda.memcpy_htod(r.a, [1])", TypeError),
        ("cuda.memcpy_htod(r.a)", TypeError),
        ("cuda.memset_d8(r.a, 0, -1)", OverflowError),
        ("cuda.memset_d8(r.a, 300, 1)", OverflowError),
        ("cuda.memset_d8(8, 0, 1)", "LogicError"),
        ("r.b.free(); r.b.free()", "LogicError"),
        ("cuda.Event().record(7)", TypeError),
    ],
)
def test_a_bad_call_gets_pycudas_own_error_and_records_nothing(cuda, r, call, error):
    with refused(getattr(cuda, error) if isinstance(error, str) else error) as caught:
        exec(call)
    assert not isinstance(caught.value, sc.SafecopyError) and caught.value.__context__ is None
    assert busy_bytes(cuda, r.a, "writes") == []


def test_stale_pointers(cuda, r):
    address = int(r.a)
    r.a.free()
    with refused(sc.UseAfterFreeError, "after it was freed"):
        cuda.memset_d8(address + 8, 0, 1)
    theirs = [
        get_backend().unhooked["mem_alloc"](64) for _ in range(500)
    ]  # as another library would
    assert address in map(int, theirs)
    cuda.memset_d8(address, 0, 64)
    with refused(sc.UseAfterFreeError):
        cuda.memset_d8(r.a, 0, 1)
    with refused(sc.UseAfterFreeError, "collected"):
        cuda.memset_d8(int(cuda.mem_alloc(64)), 0, 1)
    with refused(sc.OutOfBoundsError):
        cuda.memset_d8(int(r.b) + 64, 0, 1)


def test_a_freed_host_array_is_refused_and_not_touched(cuda, r):
    plain = np.asarray(r.h)
    r.h.base.free()
    for use in (lambda: r.h[0], r.h[1:].sum, r.h[::2].ravel, lambda: cuda.memcpy_htod(r.a, plain)):
        with refused(sc.UseAfterFreeError):
            use()


def test_pitched_memory_and_globals_are_known(cuda, r):
    from pycuda.compiler import SourceModule

    memory, pitch = cuda.mem_alloc_pitch(100, 3, 4)
    module = SourceModule("__device__ int table[4]; __global__ void k() { table[0] = 1; }")
    for pointer, size in ((memory, 3 * pitch), module.get_global("table")):
        cuda.memset_d8_async(pointer, 0, size, r.s)
        with refused(sc.WriteAfterWriteError):
            cuda.memset_d8(int(pointer) + size - 1, 0, 1)


def test_managed_memory_follows_the_ordinary_rules(cuda, r):
    sc.sim.stand_in("k")(lambda out: out.fill(5))
    managed = cuda.managed_zeros(64, np.uint8, mem_flags=cuda.mem_attach_flags.GLOBAL)
    cuda.memset_d8_async(managed.base, 1, 64, r.s)
    with refused(sc.ReadAfterWriteError, "managed memory"):
        managed[0]
    r.s.synchronize()
    cuda.memset_d8(managed.base, 2, 64)
    assert managed[0] == 2
    for argument in (managed, np.asarray(managed)):
        managed[0] = 0
        kernel("__global__ void k(char *out) { *out = 5; }")(argument, block=(1, 1, 1))
        cuda.Context.synchronize()
        assert managed[0] == 5


@pytest.mark.nvcc
def test_a_launch_is_an_action_and_its_handlers_are_copies(cuda, r):
    sc.sim.stand_in("k")(lambda out: out.fill(5))
    fill, a, b = kernel("__global__ void k(char *out) { *out = 5; }"), cuda.Stream(), cuda.Stream()
    cuda.memset_d8_async(r.a, 0, 1, a)
    fill(r.b, block=(1, 1, 1))
    cuda.memset_d8_async(r.a, 0, 1, b)

    with refused(sc.ReadAfterWriteError, "the kernel `k`"):
        cuda.memcpy_dtoh_async(r.h, r.b, r.s)
    r.s.wait_for_event(cuda.Event().record())
    cuda.memcpy_dtoh_async(r.h, r.b, r.s)
    for handler, error in ((cuda.In, sc.ReadAfterWriteError), (cuda.Out, sc.WriteAfterWriteError)):
        with refused(error):
            fill(handler(r.h[:1]), block=(1, 1, 1), stream=a)
    fill(cuda.InOut(np.zeros(1, np.int8)), block=(1, 1, 1))  # which synchronizes the context
    r.h[0]


def test_elapsed_time_implies_both_events(cuda, r):
    start = cuda.Event().record(r.s)
    cuda.memcpy_dtoh_async(r.h, r.a, r.s)
    end = cuda.Event().record(r.s)
    get_backend().unhooked["Stream.synchronize"](r.s)
    with refused(sc.ReadAfterWriteError):
        r.h[0]
    assert start.time_till(end) >= 0
    r.h[0]


def test_contexts_pushed_in_threads_have_their_own_default_streams(cuda, r):
    other = cuda.Device(0).make_context()
    theirs = cuda.mem_alloc(64)
    other.pop()

    def within(function):
        def work():
            other.push()
            try:
                function()
            finally:
                other.pop()

        in_threads(work)

    within(lambda: cuda.memcpy_dtoh_async(r.h, theirs))
    cuda.Context.synchronize()
    with refused(sc.ReadAfterWriteError):
        r.h[0]
    cuda.from_device(theirs, 1, np.uint8)  # this acts in the other context's default stream too
    r.h[0]
    within(lambda: cuda.memcpy_dtoh_async(r.h, theirs))
    other.detach()
    r.h[0]
    with refused(sc.UseAfterFreeError):
        cuda.memset_d8(theirs, 0, 1)


@pytest.mark.parametrize("how", ["free_held", "stop_holding", "drop"])
def test_a_pool_that_really_frees_ends_the_history(cuda, r, how):
    gc.collect()  # so that no other address comes free in between
    pool = cuda.DeviceMemoryPool()
    block = pool.allocate(64)
    address = int(block)
    cuda.memset_d8_async(block, 0, 64, r.s)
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


def test_a_pooled_block_keeps_its_history_through_idle_owners(cuda, r):
    pool = cuda.DeviceMemoryPool()
    cuda.memset_d8_async(pool.allocate(1000), 0, 1000, r.s)
    pool.allocate(993)
    with refused(sc.WriteAfterWriteError, "A pool handed this block out again"):
        cuda.memset_d8(pool.allocate(1020), 0, 1020)


def test_typed_and_hooked_objects_share_the_tracker_and_count_once(cuda, r):
    device, stream = sc.DeviceBuffer.zeros(64, np.uint8), sc.Stream.adopt(r.s)
    before = session.coverage.operations
    device.copy_to_async(sc.HostBuffer.adopt(r.h), stream)
    assert session.coverage.operations == before + 1
    with refused(sc.ReadAfterWriteError):
        r.h[0]
    with refused(sc.WriteAfterReadError):
        cuda.memset_d8(device.inner, 0, 1)
    r.s.synchronize()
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


def test_calls_that_read_an_array_on_the_host(cuda, r):
    by_value = kernel("struct Bytes { char b[64]; }; __global__ void k(Bytes bytes) {}")
    cuda.memcpy_dtoh_async(r.h, r.a, cuda.Stream())
    for read in (cuda.to_device, lambda array: by_value(array, block=(1, 1, 1))):
        with refused(sc.ReadAfterWriteError, "the host read"):
            read(r.h)


@pytest.mark.gpu
def test_a_copy_with_a_cuda_array_is_checked_at_its_other_end(cuda, r):
    array = cuda.matrix_to_array(np.zeros((1, 64), np.uint8), "C")
    cuda.memcpy_dtoh_async(r.h, r.a, r.s)
    with refused(sc.WriteAfterReadError):
        cuda.memcpy_atod(r.a, array, 0, 64)
    with refused(sc.ReadAfterWriteError):
        cuda.py_memcpy_htoa(array, 0, r.h)
    cuda.memcpy_dtoa(array, 0, r.a, 64)


@pytest.mark.gpu
def test_another_librarys_page_locked_memory_is_not_taken_for_pageable(cuda, r):
    library, memory = ctypes.CDLL("libcuda.so.1"), np.zeros(1 << 16, np.uint8)
    address = ctypes.c_void_p(memory.ctypes.data)
    assert library.cuMemHostRegister_v2(address, ctypes.c_size_t(memory.nbytes), 0) == 0
    try:
        cuda.memcpy_dtoh_async(memory[:64], r.a, r.s)  # into pageable memory, this would wait
        with refused(sc.WriteAfterReadError):
            cuda.memset_d8(r.a, 0, 1)
        assert session.coverage.unknown_addresses == 1
    finally:
        r.s.synchronize()
        library.cuMemHostUnregister(address)
