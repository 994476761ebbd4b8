"""Checks that the simulator and real PyCUDA both follow docs/rules.md. No tracker is involved."""

import gc
import re
import shutil
import warnings
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from safecopy.sim import _stand_ins
from tests.support import in_threads

N = 1 << 18
SPIN = "__global__ void spin(long long n) { long long t = clock64(); while (clock64() - t < n); }"
ADD = "__global__ void add(int *y, const int *x, int k) { y[threadIdx.x] = x[threadIdx.x] + k; }"


@pytest.fixture(scope="module", params=["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    stand_ins = {"spin": lambda n: None, "add": lambda y, x, k: np.add(x[:8], k, out=y[:8])}
    patch = mock.patch.dict(_stand_ins._by_name, stand_ins)
    patch.start()
    request.addfinalizer(patch.stop)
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
        cuda.memset_d8(cuda.mem_alloc(8), 0, 8)  # warm up: loading code blocks the host
        context.pop()

        def stall(stream):
            """Queue a slow kernel in the stream, and return an event recorded after it."""
            spin(np.int64(400_000_000), block=(1, 1, 1), stream=stream)
            return cuda.Event(cuda.event_flags.DISABLE_TIMING).record(stream)

        return context, stall

    (context, stall), (other, stall_other) = new_context(), new_context()
    return SimpleNamespace(**locals())


@pytest.fixture
def env(backend):
    """The back end with its context current, and a few streams and buffers."""
    cuda = backend.cuda
    backend.context.push()
    gc.collect()  # a free blocks the host, so none may happen in the middle of a test
    yield SimpleNamespace(
        **vars(backend),
        s=cuda.Stream(),
        t=cuda.Stream(),
        non_blocking=cuda.Stream(1),
        a=cuda.mem_alloc(N),
        b=cuda.mem_alloc(N),
        array=cuda.matrix_to_array(np.zeros((256, 64), np.uint8), "C"),
        pinned=cuda.pagelocked_zeros(N, np.uint8),
        pageable=np.zeros(N, np.uint8),
        managed=cuda.managed_zeros(N, np.uint8, mem_flags=cuda.mem_attach_flags.GLOBAL),
    )
    cuda.Context.synchronize()
    cuda.Context.pop()


def strided_copy(env, to, source, kind="Memcpy2D", **fields):
    copy = getattr(env.cuda, kind)()
    for end, memory in (("dst", to), ("src", source)):
        kinds = {np.ndarray: "host", env.cuda.Array: "array"}
        getattr(copy, f"set_{end}_{kinds.get(type(memory), 'device')}")(memory)
    for name, value in (
        dict(src_pitch=512, dst_pitch=512, width_in_bytes=64, height=256) | fields
    ).items():
        setattr(copy, name, value)
    return copy


# The stream that is stalled, the code that runs next, and whether that code waits for the stall.
WAITS = [
    ("s", "s.synchronize()", True),
    ("s", "t.synchronize()", False),
    ("non_blocking", "cuda.Context.synchronize()", True),
    ("s", "cuda.Event().record().synchronize()", True),
    ("non_blocking", "cuda.Event().record().synchronize()", False),
    ("s", "cuda.Event().synchronize()", False),
    ("s", "t.wait_for_event(stall_done)", False),
    ("s", "non_blocking.wait_for_event(stall_done); non_blocking.synchronize()", True),
    ("s", "cuda.Event().record(); cuda.memset_d8_async(a, 0, N, t); t.synchronize()", True),
    ("s", "cuda.memset_d8(a, 0, 0); cuda.memset_d8_async(a, 0, N, t); t.synchronize()", False),
    ("non_blocking", "s.wait_for_event(stall_done); cuda.memcpy_dtoh(pinned, a)", True),
    ("None", "s.synchronize()", False),
    ("None", "cuda.Event().record(s); s.synchronize()", True),
    ("None", "cuda.Event(2).record(s); s.synchronize()", False),
    ("None", "cuda.Event(2).record(s).synchronize()", True),
    ("None", "s.wait_for_event(cuda.Event().record(non_blocking)); s.synchronize()", False),
    ("None", "cuda.memset_d8_async(a, 0, N, non_blocking); non_blocking.synchronize()", False),
    ("s", "cuda.memcpy_dtoh(pinned, a)", True),
    ("s", "cuda.memcpy_dtoh(pinned[:0], a)", False),
    ("non_blocking", "cuda.memcpy_dtoh(pageable, a)", False),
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
    ("s", "strided_copy(env, a, pinned)(True)", True),
    ("s", "strided_copy(env, a, b)(None)", False),
    ("s", "strided_copy(env, pinned, a)(s)", False),
    ("s", "strided_copy(env, pageable, pinned)(s)", True),
    ("s", "cuda.py_memcpy_atoh(pinned[:64], array, 0)", True),
    ("non_blocking", "cuda.py_memcpy_atoh(pinned[:64], array, 0)", False),
    ("s", "cuda.memcpy_dtoa(array, 0, a, 64)", False),
    ("s", "strided_copy(env, array, pinned)(s)", False),
    ("s", "strided_copy(env, pinned, array)(True)", True),
    ("non_blocking", "a.free()", True),
    ("non_blocking", "pinned.base.free()", True),
]


@pytest.mark.parametrize(("stalled_stream", "code", "waits"), WAITS)
def test_which_calls_block_the_host(env, stalled_stream, code, waits):
    names = {**globals(), **vars(env), "env": env}
    if "free" not in code:
        # Run the code once beforehand, since the driver may block to load a kernel on first use.
        exec(code, {**names, "stall_done": env.cuda.Event()})
    env.cuda.Context.synchronize()
    stall_done = env.stall(eval(stalled_stream, names))
    exec(code, {**names, "stall_done": stall_done})
    assert stall_done.query() == waits


@pytest.mark.parametrize("in_default_stream", [True, False])
def test_a_default_stream_copy_waits_for_the_context_that_owns_its_memory(env, in_default_stream):
    stream = None if in_default_stream else env.s
    env.other.push()
    other_memory, other_stream = env.cuda.mem_alloc(N), env.cuda.Stream()
    env.cuda.Context.pop()
    env.cuda.memcpy_dtoh_async(env.pinned, other_memory, stream)
    env.cuda.Context.synchronize()
    env.other.push()
    stall_done = env.stall_other(other_stream)
    env.cuda.Context.pop()
    env.cuda.memcpy_dtoh_async(env.pinned, other_memory, stream)
    env.cuda.Context.synchronize()
    assert stall_done.query() == in_default_stream


def test_a_download_that_is_not_waited_for_gives_stale_data(env):
    env.cuda.memset_d8(env.a, 7, N)
    env.stall(env.s)
    env.cuda.memcpy_dtoh_async(env.pinned, env.a, env.s)
    assert env.pinned[0] == 0
    while not env.s.is_done():
        pass
    assert (env.pinned == 7).all()


@pytest.mark.parametrize(("source", "uploaded_value"), [("pinned", 2), ("pageable", 1)])
def test_only_a_pageable_source_is_read_during_the_call(env, source, uploaded_value):
    source = getattr(env, source)
    source[:] = 1
    env.stall(env.s)
    env.cuda.memcpy_htod_async(env.a, source, env.s)
    source[:] = 2
    assert env.cuda.from_device(env.a, 1, np.uint8) == uploaded_value


def test_memsets_and_strided_copies_move_the_right_bytes(env):
    cuda = env.cuda
    cuda.memset_d32(env.a, 0x01010101, N // 4)
    cuda.memset_d2d16_async(int(env.a) + 2, 8, 0x0302, 1, 2, stream=env.s)
    assert cuda.from_device(env.a, 12, np.uint8).tolist() == [1, 1, 2, 3, 1, 1, 1, 1, 1, 1, 2, 3]

    volume, out = np.arange(64, dtype=np.uint8).reshape(4, 4, 4), np.zeros((2, 2, 2), np.uint8)
    cuda.memcpy_htod(env.a, volume)
    corner = dict(src_x_in_bytes=1, src_y=2, src_z=1, src_pitch=4, src_height=4, dst_pitch=0)
    strided_copy(env, out, env.a, "Memcpy3D", width_in_bytes=2, height=2, depth=2, **corner)()
    assert np.array_equal(out, volume[1:3, 2:4, 1:3])


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "order", "described"),
    [
        ("matrix_to_array", (3, 4), "f4", "C", (4, 3, 0, "FLOAT", 1)),
        ("matrix_to_array", (3, 4), "i2", "F", (3, 4, 0, "SIGNED_INT16", 1)),
        ("np_to_array", (3, 4), "c16", "C", (4, 3, 0, "SIGNED_INT32", 4)),
        ("np_to_array", (2, 3, 4), "f8", "C", (4, 3, 2, "SIGNED_INT32", 2)),
        ("make_multichannel_2d_array", (3, 5, 2), "u1", "C", (5, 3, 0, "UNSIGNED_INT8", 2)),
        ("make_multichannel_2d_array", (4, 3, 5), "f4", "F", (3, 5, 0, "FLOAT", 4)),
    ],
)
def test_a_cuda_array_holds_what_it_was_made_from(env, function, shape, dtype, order, described):
    data = np.arange(np.prod(shape)).astype(dtype).reshape(shape, order=order)
    array = getattr(env.cuda, function)(data, order)
    got = array.get_descriptor_3d()
    assert (got.width, got.height, got.depth, str(got.format), got.num_channels) == described
    back = np.zeros(
        (got.depth or 1, got.height, data.nbytes // got.height // (got.depth or 1)), "u1"
    )
    box = dict(zip(("depth", "height", "width_in_bytes"), back.shape, strict=True))
    strided_copy(env, back, array, "Memcpy3D", dst_pitch=0, **box)()
    assert back.tobytes() == data.tobytes(order)
    array.free()
    array.free()


def test_copies_of_part_of_a_cuda_array_move_the_right_bytes(env):
    cuda, image, part = env.cuda, np.arange(32, dtype="u1").reshape(4, 8), np.zeros((2, 3), "u1")
    box = dict(src_x_in_bytes=4, src_y=1, width_in_bytes=3, height=2, dst_pitch=3)
    array = cuda.matrix_to_array(image, "C")
    strided_copy(env, part, array, **box)(False)
    assert np.array_equal(part, image[1:3, 4:7])

    first, second = (cuda.matrix_to_array(np.zeros((1, 16), "u1"), "C") for _ in range(2))
    cuda.py_memcpy_htoa(first, 4, image[1])
    cuda.memcpy_atoa(second, 0, first, 8, 4)
    cuda.memcpy_atod(env.a, second, 1, 2)
    cuda.memcpy_dtoa(second, 6, env.a, 2)
    cuda.py_memcpy_atoh(part, second, 2)
    assert part.ravel().tolist() == [14, 15, 0, 0, 13, 14]


def test_enumerations_have_pycudas_values_and_print_as_names(backend):
    def members(kind):
        names = getattr(kind, "__members__", None) or dir(kind)
        return {name: int(getattr(kind, name)) for name in names if name[0].isupper()}

    cache = backend.cuda.func_cache
    assert f"{cache.PREFER_L1}" == "PREFER_L1"
    assert cache.names["PREFER_L1"] is cache.values[2] is cache.PREFER_L1
    simulated = vars(import_module("safecopy.sim._pycuda.driver"))
    kinds = [name for name, each in simulated.items() if isinstance(each, type) and name.islower()]
    assert len(kinds) == 26
    for name in kinds:
        ours, theirs = members(simulated[name]), members(getattr(backend.cuda, name))
        # These depend on the version of the headers that PyCUDA was built with.
        for members_of in ours, theirs:
            members_of.pop("MAX", None)
        assert ours == theirs, name


def test_the_device_has_the_attributes_of_an_h100(backend):
    device = backend.cuda.Device(0)
    assert backend.cuda.Device(device.pci_bus_id()) == device
    if not (backend.simulated or "H100 80GB HBM3" in device.name()):
        pytest.skip("the GPU is not an H100 SXM")
    assert (device.multiprocessor_count, device.shared_memory_per_block) == (132, 48 << 10)
    assert device.compute_mode is backend.cuda.compute_mode.DEFAULT
    simulated = import_module("safecopy.sim._pycuda.driver").Device(0).get_attributes()
    differing = {
        str(name): (simulated[name], value)
        for name, value in device.get_attributes().items()
        if simulated[name] != value and not re.match("PCI_|PAGEABLE_|MULTI_GPU", str(name))
    }
    assert differing == {}


def test_each_context_keeps_its_own_settings(env):
    cuda, context = env.cuda, env.cuda.Device(0).make_context()
    try:
        context.set_limit(cuda.limit.MALLOC_HEAP_SIZE, 16 << 20)
        context.set_cache_config(cuda.func_cache.PREFER_L1)
        assert context.get_limit(cuda.limit.MALLOC_HEAP_SIZE) == 16 << 20
        assert context.get_cache_config() is cuda.func_cache.PREFER_L1
    finally:
        context.detach()
    assert cuda.Context.get_limit(cuda.limit.MALLOC_HEAP_SIZE) == 8 << 20
    assert cuda.Context.get_limit(cuda.limit.STACK_SIZE) == 1024
    assert cuda.Context.get_cache_config() is cuda.func_cache.PREFER_NONE
    assert cuda.Context.get_shared_config() is cuda.shared_config.FOUR_BYTE_BANK_SIZE
    assert env.context.get_api_version() == 3020


@pytest.mark.curand
def test_the_tables_of_the_sobol_generators(backend):
    driver = backend.cuda if backend.simulated else import_module("pycuda._driver")
    for bits in 32, 64:
        vectors = np.zeros((20_001, bits), f"uint{bits}")
        kind = getattr(driver.direction_vector_set, f"VECTOR_{bits}")
        driver._get_direction_vectors(kind, vectors, len(vectors))
        # Sobol's first dimension is van der Corput's sequence. PyCUDA repeats the table at its end.
        assert vectors[0].tolist() == [1 << bit for bit in reversed(range(bits))]
        assert (vectors[-1] == vectors[0]).all() and vectors[1, 1] == 3 << bits - 2
        constants = np.zeros(100, f"uint{bits}")
        getattr(driver, f"_get_scramble_constants{bits}")(constants, 99)
        assert len(set(constants[:99])) == 99 and constants[99] == 0


def test_launches_and_their_argument_handlers(env):
    add, x, y = env.kernel(ADD, "add"), np.arange(8, dtype=np.int32), np.zeros(8, np.int32)
    add(env.cuda.Out(y), env.cuda.In(x), np.int32(1), block=(8, 1, 1))
    assert np.array_equal(y, x + 1)
    env.cuda.memcpy_htod(env.a, x)
    add.prepare("PPi").prepared_async_call((1, 1), (8, 1, 1), env.s, env.b, int(env.a), 5)
    assert np.array_equal(env.cuda.from_device_like(env.b, x), x + 5)


@pytest.mark.nvcc
def test_keep_leaves_the_source_and_the_ptx_in_a_folder(env, capsys, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        env.compiler.SourceModule(ADD, keep=True, cache_dir=str(tmp_path))
    folder = Path(capsys.readouterr().out.removeprefix("*** compiler output in ").strip())
    assert ADD in (folder / "kernel.cu").read_text()
    assert ".entry add" in (folder / "kernel.ptx").read_text()
    shutil.rmtree(folder)


CALLER = """
extern __device__ int shared_by_both; extern __device__ int twice(int);
static __device__ int own = 1;
__global__ void run(int *out) { *out = twice(shared_by_both) + own++ + "abc"[*out]; }
"""
CALLEE = """
__device__ int shared_by_both = 1000;
static __device__ int own = 20;
__device__ int twice(int x) { return 2 * x + own++ + "xyz"[x & 1]; }
"""


def linked(env, *sources):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = env.compiler.DynamicModule()
        for source in sources:
            module.add_source(source, ["-rdc=true"])
        return module.link()


@pytest.mark.nvcc
@pytest.mark.slow
@pytest.mark.parametrize("sources", [(CALLER, CALLEE), (CALLEE, CALLER)], ids=["caller", "callee"])
def test_linked_sources_share_only_their_public_names(env, sources):
    module, out = linked(env, *sources), np.int32([1])
    module.get_function("run")(env.cuda.InOut(out), block=(1, 1, 1))
    assert out[0] == 2000 + 20 + ord("x") + 1 + ord("b")
    assert env.cuda.from_device(module.get_global("shared_by_both")[0], 1, np.int32) == 1000
    with pytest.raises(env.cuda.LogicError, match="not found"):
        module.get_texref("run")


@pytest.mark.nvcc
@pytest.mark.slow
def test_linking_refuses_a_missing_or_repeated_definition(env):
    with pytest.raises(env.cuda.Error, match="Undefined reference"):
        linked(env, CALLER)
    with pytest.raises(env.cuda.Error, match="Multiple definition"):
        linked(env, CALLEE, CALLER, CALLEE)


def test_arrays_have_their_allocation_as_base(env):
    dtype = np.dtype([("a", "u1"), ("b", "f8")], align=True)
    array = env.cuda.pagelocked_empty((2, 3), dtype, order="F")
    assert (type(array), array.dtype, array.strides) == (np.ndarray, dtype, (16, 32))
    assert type(array.base) is env.cuda.PagelockedHostAllocation
    assert array.base.get_device_pointer() == array.ctypes.data == array[:].ctypes.data
    assert array[1:].base is array
    aligned = env.cuda.aligned_zeros((2, 3), np.float32, alignment=1 << 14)
    assert type(aligned.base) is env.cuda.AlignedHostAllocation
    assert aligned.ctypes.data % (1 << 14) == 0
    assert int(env.managed.base) == env.managed.ctypes.data
    assert env.cuda.mem_get_address_range(int(env.a) + 5) == (int(env.a), N)


def test_a_pool_reuses_the_block_that_was_freed_last(env):
    pool = env.cuda.DeviceMemoryPool()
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


def test_elapsed_time_needs_two_finished_records(env):
    start = env.cuda.Event().record(env.s)
    env.stall(env.s)
    end = env.cuda.Event().record(env.s)
    with pytest.raises(env.cuda.RuntimeError, match="not ready"):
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
        ("strided_copy(env, a, b, width_in_bytes=600)(True)", "cuda.LogicError"),
        ("strided_copy(env, a, b, 'Memcpy3D', depth=1)(None)", "TypeError"),
        ("a.free(); a.free()", "cuda.LogicError"),
        ("a.free(); cuda.memset_d8(a, 0, 1)", "cuda.LogicError"),
        ("cuda.Array(None)", "TypeError"),
        ("cuda.Array(cuda.ArrayDescriptor())", "cuda.LogicError"),
        ("cuda.make_multichannel_2d_array(np.zeros((2, 2, 3), 'f4'), 'C')", "cuda.LogicError"),
        ("cuda.matrix_to_array(np.zeros((2, 2)), 'C')", "TypeError"),
        ("cuda.memcpy_dtoa(array, 0, a, N)", "cuda.LogicError"),
        ("strided_copy(env, array, a, dst_x_in_bytes=1)(True)", "cuda.LogicError"),
        ("strided_copy(env, a, array, src_y=1)(True)", "cuda.LogicError"),
        ("cuda.register_host_memory(pageable[::2])", "cuda.LogicError"),
        ("cuda.aligned_empty(4, np.uint8, alignment=3)", "cuda.LogicError"),
        ("cuda.Device(0).get_attribute(1)", "TypeError"),
        ("cuda.Device(0).no_such_attribute", "AttributeError"),
        ("cuda.Context.set_limit(0, 1024)", "TypeError"),
        ("cuda.Stream(2)", "cuda.LogicError"),
        ("cuda.Event().time_since(cuda.Event())", "cuda.LogicError"),
        ("kernel(SPIN, 'spin')(np.int64(1), block=(2048, 1, 1))", "cuda.LogicError"),
        ("kernel(SPIN, 'absent')", "cuda.LogicError"),
    ],
)
def test_bad_calls_raise_the_same_errors(env, call, error):
    names = {**globals(), **vars(env), "env": env}
    with pytest.raises(eval(error, names)):
        exec(call, names)


def test_a_thread_starts_with_no_context(env):
    allocations = [env.cuda.mem_alloc(8)]

    def work():
        assert env.cuda.Context.get_current() is None
        env.cuda.Event.synchronize(event)
        with pytest.raises(env.cuda.LogicError):
            env.cuda.mem_alloc(8)
        with pytest.warns(UserWarning, match="out-of-thread context"):
            allocations.clear()

    event = env.stall(env.s)
    in_threads(work)
    assert event.query()
