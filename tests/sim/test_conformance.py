"""One suite for the simulator and for real PyCUDA, with no tracker. It pins docs/rules.md."""

import gc
import warnings
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import in_threads

N = 1 << 18
SPIN = "__global__ void spin(long long n) { long long t = clock64(); while (clock64() - t < n); }"
ADD = "__global__ void add(int *y, const int *x, int k) { y[threadIdx.x] = x[threadIdx.x] + k; }"


@pytest.fixture(scope="module", params=["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def rig(request):
    from safecopy.sim import stand_in

    stand_in("spin")(lambda n: None)
    stand_in("add")(lambda y, x, k: np.add(x[:8], k, out=y[:8]))
    simulated = request.param == "sim"
    cuda = import_module("safecopy.sim._pycuda.driver" if simulated else "pycuda.driver")
    compiler = import_module("safecopy.sim._pycuda.compiler" if simulated else "pycuda.compiler")
    cuda.init()

    def kernel(source, name):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyCUDA warns of each miss in its compiler cache
            return compiler.SourceModule(source).get_function(name)

    def new_context():
        context = cuda.Device(0).make_context()
        spin = kernel(SPIN, "spin")
        spin(np.int64(1), block=(1, 1, 1))
        cuda.memset_d8(cuda.mem_alloc(8), 0, 8)  # a first use may load code, and so wait
        context.pop()

        def stall(stream):
            """Hold the stream up, and return an event that is done when the hold-up is."""
            spin(np.int64(400_000_000), block=(1, 1, 1), stream=stream)
            return cuda.Event(cuda.event_flags.DISABLE_TIMING).record(stream)

        return context, stall

    (context, stall), (other, stall_other) = new_context(), new_context()
    return SimpleNamespace(**locals())


@pytest.fixture
def r(rig):
    """The rig, with its context current and a few streams and buffers."""
    cuda = rig.cuda
    rig.context.push()
    gc.collect()  # a free waits, so let none come in the middle of a test
    yield SimpleNamespace(
        **vars(rig),
        s=cuda.Stream(),
        t=cuda.Stream(),
        loose=cuda.Stream(1),
        a=cuda.mem_alloc(N),
        b=cuda.mem_alloc(N),
        pinned=cuda.pagelocked_zeros(N, np.uint8),
        pageable=np.zeros(N, np.uint8),
        managed=cuda.managed_zeros(N, np.uint8, mem_flags=cuda.mem_attach_flags.GLOBAL),
    )
    cuda.Context.synchronize()
    cuda.Context.pop()


def rows(r, to, source, kind="Memcpy2D", **fields):
    copy = getattr(r.cuda, kind)()
    for end, memory in (("dst", to), ("src", source)):
        getattr(copy, f"set_{end}_{'host' if isinstance(memory, np.ndarray) else 'device'}")(memory)
    for name, value in (
        dict(src_pitch=512, dst_pitch=512, width_in_bytes=64, height=256) | fields
    ).items():
        setattr(copy, name, value)
    return copy


# Which stream is held up, what the program does next, and whether the host has then waited.
WAITS = [
    ("s", "s.synchronize()", True),
    ("s", "t.synchronize()", False),
    ("loose", "cuda.Context.synchronize()", True),
    ("s", "cuda.Event().record().synchronize()", True),
    ("loose", "cuda.Event().record().synchronize()", False),
    ("s", "cuda.Event().synchronize()", False),
    ("s", "t.wait_for_event(held)", False),
    ("s", "loose.wait_for_event(held); loose.synchronize()", True),
    ("s", "cuda.Event().record(); cuda.memset_d8_async(a, 0, N, t); t.synchronize()", True),
    ("s", "cuda.memset_d8(a, 0, 0); cuda.memset_d8_async(a, 0, N, t); t.synchronize()", False),
    ("loose", "s.wait_for_event(held); cuda.memcpy_dtoh(pinned, a)", True),
    ("None", "s.synchronize()", False),
    ("None", "cuda.Event().record(s); s.synchronize()", True),
    ("None", "cuda.Event(2).record(s); s.synchronize()", False),
    ("None", "cuda.Event(2).record(s).synchronize()", True),
    ("None", "s.wait_for_event(cuda.Event().record(loose)); s.synchronize()", False),
    ("None", "cuda.memset_d8_async(a, 0, N, loose); loose.synchronize()", False),
    ("s", "cuda.memcpy_dtoh(pinned, a)", True),
    ("s", "cuda.memcpy_dtoh(pinned[:0], a)", False),
    ("loose", "cuda.memcpy_dtoh(pageable, a)", False),
    ("s", "cuda.memcpy_htod(a, pinned)", True),
    ("s", "cuda.memcpy_htod(a, pageable[:4])", True),
    ("s", "cuda.memcpy_dtod(a, b, N)", False),
    ("s", "cuda.memcpy_dtod(managed.base, b, N)", True),
    ("s", "cuda.memset_d32(a, 0, 4)", False),
    ("s", "cuda.memset_d8(managed.base, 0, N)", True),
    ("s", "cuda.memcpy_htod_async(a, pinned[:4], s)", False),
    ("s", "cuda.memcpy_dtoh_async(pinned[:4], a, s)", False),
    ("s", "cuda.memcpy_htod_async(a, pageable, s)", False),
    ("s", "cuda.memcpy_dtoh_async(pageable, a, s)", True),
    ("s", "rows(r, a, pinned)(True)", True),
    ("s", "rows(r, a, b)(None)", False),
    ("s", "rows(r, pinned, a)(s)", False),
    ("s", "rows(r, pageable, pinned)(s)", True),
    ("loose", "a.free()", True),
    ("loose", "pinned.base.free()", True),
]


@pytest.mark.parametrize(("held_up", "then", "waits"), WAITS)
def test_what_holds_the_host(r, held_up, then, waits):
    names = {**globals(), **vars(r), "r": r}
    if "free" not in then:
        exec(then, {**names, "held": r.cuda.Event()})  # a first use may load code, and so wait
    r.cuda.Context.synchronize()
    held = r.stall(eval(held_up, names))
    exec(then, {**names, "held": held})
    assert held.query() == waits


@pytest.mark.parametrize("in_default_stream", [True, False])
def test_a_default_stream_copy_follows_the_context_that_owns_its_memory(r, in_default_stream):
    stream = None if in_default_stream else r.s
    r.other.push()
    theirs, their_stream = r.cuda.mem_alloc(N), r.cuda.Stream()
    r.cuda.Context.pop()
    r.cuda.memcpy_dtoh_async(r.pinned, theirs, stream)
    r.cuda.Context.synchronize()
    r.other.push()
    held = r.stall_other(their_stream)
    r.cuda.Context.pop()
    r.cuda.memcpy_dtoh_async(r.pinned, theirs, stream)
    r.cuda.Context.synchronize()
    assert held.query() == in_default_stream


def test_an_unwaited_download_gives_stale_data(r):
    r.cuda.memset_d8(r.a, 7, N)
    r.stall(r.s)
    r.cuda.memcpy_dtoh_async(r.pinned, r.a, r.s)
    assert r.pinned[0] == 0
    while not r.s.is_done():
        pass
    assert (r.pinned == 7).all()


@pytest.mark.parametrize(("source", "arrives"), [("pinned", 2), ("pageable", 1)])
def test_only_a_pageable_source_is_consumed_at_once(r, source, arrives):
    source = getattr(r, source)
    source[:] = 1
    r.stall(r.s)
    r.cuda.memcpy_htod_async(r.a, source, r.s)
    source[:] = 2
    assert r.cuda.from_device(r.a, 1, np.uint8) == arrives


def test_memsets_and_strided_copies_move_the_right_bytes(r):
    cuda = r.cuda
    cuda.memset_d32(r.a, 0x01010101, N // 4)
    cuda.memset_d2d16_async(int(r.a) + 2, 8, 0x0302, 1, 2, stream=r.s)
    assert cuda.from_device(r.a, 12, np.uint8).tolist() == [1, 1, 2, 3, 1, 1, 1, 1, 1, 1, 2, 3]

    volume, out = np.arange(64, dtype=np.uint8).reshape(4, 4, 4), np.zeros((2, 2, 2), np.uint8)
    cuda.memcpy_htod(r.a, volume)
    corner = dict(src_x_in_bytes=1, src_y=2, src_z=1, src_pitch=4, src_height=4, dst_pitch=0)
    rows(r, out, r.a, "Memcpy3D", width_in_bytes=2, height=2, depth=2, **corner)()
    assert np.array_equal(out, volume[1:3, 2:4, 1:3])


def test_launches_and_their_argument_handlers(r):
    add, x, y = r.kernel(ADD, "add"), np.arange(8, dtype=np.int32), np.zeros(8, np.int32)
    add(r.cuda.Out(y), r.cuda.In(x), np.int32(1), block=(8, 1, 1))
    assert np.array_equal(y, x + 1)
    r.cuda.memcpy_htod(r.a, x)
    add.prepare("PPi").prepared_async_call((1, 1), (8, 1, 1), r.s, r.b, int(r.a), 5)
    assert np.array_equal(r.cuda.from_device_like(r.b, x), x + 5)


def test_arrays_have_their_allocation_as_base(r):
    dtype = np.dtype([("a", "u1"), ("b", "f8")], align=True)
    array = r.cuda.pagelocked_empty((2, 3), dtype, order="F")
    assert (type(array), array.dtype, array.strides) == (np.ndarray, dtype, (16, 32))
    assert type(array.base) is r.cuda.PagelockedHostAllocation
    assert array.base.get_device_pointer() == array.ctypes.data == array[:].ctypes.data
    assert array[1:].base is array
    assert int(r.managed.base) == r.managed.ctypes.data
    assert r.cuda.mem_get_address_range(int(r.a) + 5) == (int(r.a), N)


def test_a_pool_hands_out_the_last_block_returned(r):
    pool = r.cuda.DeviceMemoryPool()
    first, second = pool.allocate(1000), pool.allocate(1000)
    address = int(second)
    first.free()
    del second
    assert (pool.held_blocks, pool.active_blocks, pool.managed_bytes) == (2, 0, 2 * 1023)
    again = pool.allocate(1001)
    assert (int(again), len(again)) == (address, 1001)
    pool.free_held()
    assert (pool.held_blocks, pool.managed_bytes) == (0, 1023)
    sizes = [pool.alloc_size(pool.bin_number(size)) for size in (1, 17, 33, 4096, 100_000)]
    assert sizes == [1, 17, 33, 4351, 102_399]


def test_elapsed_time_needs_two_finished_records(r):
    start = r.cuda.Event().record(r.s)
    r.stall(r.s)
    end = r.cuda.Event().record(r.s)
    with pytest.raises(r.cuda.RuntimeError, match="not ready"):
        end.time_since(start)
    assert end.synchronize().time_since(start) == start.time_till(end) > 0


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("cuda.mem_alloc(0)", "cuda.LogicError"),
        ("cuda.mem_alloc(-1)", "OverflowError"),
        ("cuda.mem_alloc(np.int64(8))", "TypeError"),
        ("cuda.mem_alloc(1 << 50)", "cuda.MemoryError"),
        ("cuda.managed_empty(4, np.uint8)", "cuda.LogicError"),
        ("cuda.memset_d8(a, 0, N + 1)", "cuda.LogicError"),
        ("cuda.memset_d32(int(a) + 1, 0, 1)", "cuda.LogicError"),
        ("cuda.memset_d32(a, -1, 1)", "OverflowError"),
        ("cuda.memset_d2d8(a, 0, 1, 4, 2)", "cuda.LogicError"),
        ("cuda.memcpy_htod(a, pinned[::2])", "ValueError"),
        ("cuda.memcpy_dtoh(b'text', a)", "BufferError"),
        ("cuda.memcpy_htod_async(a, pinned, s.handle)", "TypeError"),
        ("rows(r, a, b, width_in_bytes=600)(True)", "cuda.LogicError"),
        ("rows(r, a, b, 'Memcpy3D', depth=1)(None)", "TypeError"),
        ("a.free(); a.free()", "cuda.LogicError"),
        ("a.free(); cuda.memset_d8(a, 0, 1)", "cuda.LogicError"),
        ("cuda.Stream(2)", "cuda.LogicError"),
        ("cuda.Event().time_since(cuda.Event())", "cuda.LogicError"),
        ("kernel(SPIN, 'spin')(np.int64(1), block=(2048, 1, 1))", "cuda.LogicError"),
        ("kernel(SPIN, 'absent')", "cuda.LogicError"),
    ],
)
def test_bad_calls_fail_alike(r, call, error):
    names = {**globals(), **vars(r), "r": r}
    with pytest.raises(eval(error, names)):
        exec(call, names)


def test_a_thread_starts_with_no_context(r):
    doomed = [r.cuda.mem_alloc(8)]

    def work():
        assert r.cuda.Context.get_current() is None
        r.cuda.Event.synchronize(event)
        with pytest.raises(r.cuda.LogicError):
            r.cuda.mem_alloc(8)
        with pytest.warns(UserWarning, match="out-of-thread context"):
            doomed.clear()

    event = r.stall(r.s)
    in_threads(work)
    assert event.query()
