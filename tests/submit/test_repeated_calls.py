"""A call that is repeated many times is checked just as it was the first time."""

import gc
import sys
import weakref
from importlib import import_module

import numpy as np
import pytest

import safecopy as sc
from safecopy import sim
from safecopy._observers import guard_control
from safecopy._session import registry
from safecopy._session.state import session
from tests.support import in_threads, is_allocated, refused

N = 64
REPEATS = range(4)
SOURCE = """
__global__ void put(float *y, float value) { y[threadIdx.x] = value; }
"""


@sim.stand_in("put")
def put(y, value):
    y[:N] = value


class Typed:
    def __init__(self, _):
        self.s, self.t = sc.Stream(blocking=False), sc.Stream(blocking=False)
        self.host, self.device = sc.HostBuffer.zeros(N, np.float32), self.allocate()
        self.kernel = sc.Kernel(SOURCE, "put", stand_in=put)

    def allocate(self):
        return sc.DeviceBuffer.empty(N, np.float32)

    def upload(self, stream):
        self.device.copy_from_async(self.host, stream)

    def download(self, stream):
        self.device.copy_to_async(self.host, stream)

    def launch(self, stream, value=1):
        self.kernel(self.device, np.float32(value), grid=1, block=N, stream=stream)

    def address(self):
        return self.device.address


class Hooked:
    def __init__(self, cuda):
        self.cuda, self.s, self.t = cuda, cuda.Stream(1), cuda.Stream(1)
        self.host, self.device = cuda.pagelocked_zeros(N, np.float32), self.allocate()
        self.kernel = import_module("pycuda.compiler").SourceModule(SOURCE).get_function("put")

    def allocate(self):
        return self.cuda.mem_alloc(4 * N)

    def upload(self, stream):
        self.cuda.memcpy_htod_async(self.device, self.host, stream)

    def download(self, stream):
        self.cuda.memcpy_dtoh_async(self.host, self.device, stream=stream)

    def launch(self, stream, value=1):
        self.kernel(self.device, np.float32(value), grid=(1, 1), block=(N, 1, 1), stream=stream)

    def address(self):
        return int(self.device)


@pytest.fixture(params=[False, True], ids=["normal", "debug"])
def mode(request):
    sc.configure(debug=request.param)
    yield
    sc.synchronize()
    guard_control.stop()


@pytest.fixture(params=[Typed, Hooked])
def api(request, mode, cuda):
    sc.declare_kernel("put", writes=["y"])
    yield request.param(cuda)
    sc.synchronize()


@pytest.fixture(params=["upload", "download", "launch"])
def call(request, api):
    """Return a method that has been called several times in the stream `s`, and is in flight."""
    method = getattr(api, request.param)
    for _ in REPEATS:
        method(api.s)
    return method


def line():
    return sys._getframe(1).f_lineno


def test_a_repeat_is_in_flight_until_a_wait_after_it(api, call):
    api.s.synchronize()
    call(api.s)
    with refused(sc.HazardError):
        api.upload(api.t)
    with refused(sc.FreeInFlightError):
        api.device.free()
    api.s.synchronize()
    api.device.free()


@pytest.mark.parametrize("times", [1, 4], ids=["a new call", "a repeated one"])
def test_a_repeated_call_conflicts_with_another_streams_work(api, call, times):
    for _ in range(times):
        api.s.synchronize()
        api.launch(api.t, 2)
        api.t.synchronize()
        call(api.s)
    api.s.synchronize()
    api.launch(api.t, 2)
    with refused(sc.HazardError):
        call(api.s)
    api.t.synchronize()
    call(api.s)


def test_an_idle_array_is_guarded_again_by_each_repeat(api):
    for _ in REPEATS:
        api.download(api.s)
        for use in (lambda h: h[0], lambda h: h + 1, np.sum, np.sqrt, lambda h: h.fill(0)):
            with refused(sc.HazardError):
                use(api.host)
        api.s.synchronize()
        api.host[:] = 4
        assert np.sqrt(api.host)[0] == 2


def test_a_freed_buffer_is_refused_even_if_its_address_is_reused(api, call):
    api.s.synchronize()
    api.device.free()
    successor = api.allocate()
    with refused(sc.UseAfterFreeError):
        api.upload(api.s)
    api.device = successor
    call(api.s)
    with refused(sc.FreeInFlightError):
        successor.free()


def test_a_repeated_call_keeps_no_buffer_or_stream_alive(api, call):
    api.s.synchronize()
    address, others = api.address(), [weakref.ref(each) for each in (api.host, api.s, api.kernel)]
    del api.device, api.host, api.s, api.kernel
    gc.collect()
    assert not is_allocated(address) and [each() for each in others] == [None] * 3


def test_a_buffer_dropped_with_a_repeat_in_flight_lives_until_the_wait(stream):
    host, device = sc.HostBuffer.zeros(N, np.float32), sc.DeviceBuffer.empty(N, np.float32)
    address = device.address
    for _ in REPEATS:
        device.copy_from_async(host, stream)
    del device
    assert is_allocated(address)
    stream.synchronize()
    assert not is_allocated(address)


def test_a_repeat_after_an_unchecked_one_is_checked(api, call):
    api.s.synchronize()
    with sc.unchecked():
        call(api.s)
    api.launch(api.t)
    sc.synchronize()
    call(api.s)
    with refused(sc.HazardError):
        api.launch(api.t)


def test_switching_debug_mode_loses_no_hazard(api, call):
    for debug in (True, False, True, False):
        sc.configure(debug=debug)
        call(api.s)
        with refused(sc.HazardError):
            api.launch(api.t)
        api.s.synchronize()


def test_a_repeat_after_uninstalling_is_not_tracked(cuda):
    api, upload = Hooked(cuda), cuda.memcpy_htod_async
    for _ in REPEATS:
        upload(api.device, api.host, api.s)
    sc.uninstall()
    upload(api.device, api.host, api.s)
    api.s.synchronize()
    assert not session.tracker.unwaited_actions()


def test_a_call_can_be_repeated_from_another_thread_or_context(driver):
    api = Typed(None)
    for _ in REPEATS:
        api.launch(None, 3)
        api.download(None)
    in_threads(lambda: (api.launch(None, 3), api.download(None)))
    context = driver.Device(0).make_context()
    try:
        api.download(None)
        driver.Context.synchronize()
        sc.synchronize()
        with refused(sc.ReadAfterWriteError):
            api.host[0]
    finally:
        context.pop()
        context.detach()
    sc.synchronize()
    assert api.host[0] == 3


def test_a_report_gives_the_line_of_the_latest_repeat(ends, stream):
    device, host = ends

    def deeper():
        return device.copy_to_async(host, stream) and line()

    for _ in REPEATS:
        device.copy_to_async(host, stream)
    for copy in [deeper, deeper, lambda: device.copy_to_async(host, stream) and line(), deeper]:
        expected = copy()
        with refused(sc.ReadAfterWriteError) as caught:
            host[0]
        assert caught.value.report.first.line == expected


def test_a_report_gives_the_innermost_line_when_one_call_site_has_two_callees(stream):
    device, host = sc.DeviceBuffer.from_array([1, 2]), sc.HostBuffer.from_array([0, 0])

    def inner():
        return device.copy_to_async(host, stream)

    def middle():
        return inner()

    def outer(stream, into):
        return middle()

    for copy in [device.submit_download] * 4 + [outer]:
        copy(stream, into=host)
    with refused(sc.ReadAfterWriteError) as caught:
        host[0]
    assert caught.value.report.first.line == inner.__code__.co_firstlineno + 1


def test_each_pending_waits_for_its_own_run(ends, stream):
    device, host = ends
    *earlier, last = (device.copy_to_async(host, stream) for _ in range(6))
    for pending in earlier:
        pending.wait()
        with refused(sc.ReadAfterWriteError):
            host[0]
    assert last.wait()[1] == 2


def test_an_overrun_that_was_suppressed_is_found_on_another_line(cuda):
    s, host = cuda.Stream(), cuda.pagelocked_zeros(8, np.uint8)
    pool = import_module("pycuda.tools").DeviceMemoryPool()
    device = pool.allocate(1022)  # the real block is larger, so the driver accepts the overrun
    end = int(device) + 1015
    for _ in REPEATS:
        cuda.memcpy_htod_async(end, host, s)  # safecopy: ignore
    with refused(sc.OutOfBoundsError):
        cuda.memcpy_htod_async(end, host, s)
    s.synchronize()


def test_a_repeat_is_still_in_flight_for_a_pool_blocks_next_owner(cuda):
    pool, s, t = import_module("pycuda.tools").DeviceMemoryPool(), cuda.Stream(), cuda.Stream()
    block = pool.allocate(16)
    address = int(block)
    for _ in REPEATS:
        cuda.memset_d8_async(address, 0, 16, s)
    block.free()
    with refused(sc.UseAfterFreeError):
        cuda.memset_d8_async(address, 0, 16, s)
    block = pool.allocate(16)
    with refused(sc.WriteAfterWriteError):
        cuda.memset_d8_async(block, 0, 16, t)
    s.synchronize()


def test_another_librarys_address_is_checked_once_a_tracked_allocation_reuses_it(cuda):
    source = "__global__ void both(float *y, float *z) { y[0] = z[0] = 1; }"
    sim.stand_in("both")(lambda *_: None)
    both = import_module("pycuda.compiler").SourceModule(source).get_function("both")
    s, tracked, first = cuda.Stream(), cuda.mem_alloc(4), cuda.mem_alloc(4)
    address = int(first)
    first.free()
    foreign = registry.get_backend().unhooked["mem_alloc"](4)
    assert int(foreign) == address
    for _ in REPEATS:
        both(tracked, np.uintp(address), block=(1, 1, 1), stream=s)
    s.synchronize()
    foreign.free()
    second = cuda.mem_alloc(4)
    assert int(second) == address
    both(tracked, np.uintp(address), block=(1, 1, 1), stream=s)
    with refused(sc.FreeInFlightError):
        second.free()
    s.synchronize()


def test_a_wrapper_that_forwards_attributes_is_not_mistaken_for_its_allocation(cuda):
    class Offset(cuda.PointerHolderBase):
        def get_pointer(self):
            return int(device) + 8

        def __getattr__(self, name):
            return getattr(device, name)

    device, s, t = cuda.mem_alloc(16), cuda.Stream(), cuda.Stream()
    for _ in REPEATS:
        cuda.memset_d8_async(device, 0, 8, s)
    cuda.memset_d8_async(int(device) + 8, 0, 8, t)
    with refused(sc.WriteAfterWriteError):
        cuda.memset_d8_async(Offset(), 0, 8, s)
    cuda.Context.synchronize()


def test_views_with_the_same_ends_are_not_confused(stream):
    host, device = sc.HostBuffer.from_array([1, 2, 3]), sc.DeviceBuffer.from_array([0, 0, 0])
    for _ in REPEATS:
        device.copy_from_async(host[:], stream)
    with refused(sc.LayoutError):
        device.copy_from_async(host[::-1], stream)
    with refused(sc.ShapeError):
        device.copy_from_async(host[::2], stream)
    with refused(sc.DtypeError):
        sc.DeviceBuffer.adopt(device.inner, 3, np.float64).copy_from_async(host, stream)


def test_scalars_that_compare_equal_are_not_confused(stream):
    api = Typed(None)
    for value in [0.0] * 4 + [-0.0]:
        api.kernel(api.device, value, grid=1, block=N, stream=stream)
    assert np.signbit(api.device.to_array(stream)).all()
    with refused(sc.DtypeError):
        api.kernel(api.device, np.int32(0), grid=1, block=N, stream=stream)


def test_a_struct_is_taken_by_value_and_its_array_is_not_kept_alive(stream):
    source = "struct P { float x; }; __global__ void k(float *y, P p) { y[0] = p.x; }"
    kernel = sc.Kernel(source, "k", stand_in=lambda y, p: y.fill(p["x"]))
    device, structs = sc.DeviceBuffer.empty(1, np.float32), np.ones(2, [("x", np.float32)])
    for _ in REPEATS:
        kernel(device, structs[0], grid=1, block=1, stream=stream)
    structs[0] = (2,)
    kernel(device, structs[1], grid=1, block=1, stream=stream)
    structs = weakref.ref(structs)
    assert device.to_array(stream)[0] == 1 and structs() is None


def test_a_new_declaration_counts_at_once(api):
    sc.declare_kernel("put", reads=["y"])
    if isinstance(api, Typed):  # the stand-in `put` cannot write to an argument declared as read
        api.kernel = sc.Kernel(SOURCE, "put", stand_in=lambda *_: None)
    for _ in REPEATS:
        api.launch(api.s)
    api.download(api.t)
    sc.declare_kernel("put", writes=["y"])
    with refused(sc.WriteAfterReadError):
        api.launch(api.s)


@pytest.mark.nvcc
def test_a_global_that_is_found_later_counts_at_once(cuda):
    source = """
    #define GLOBAL(name) __device__ int name
    GLOBAL(total);
    __global__ void count(int *y) { y[0] = total; }
    """
    module = import_module("pycuda.compiler").SourceModule(source)
    kernel = sc.Kernel(module.get_function("count"), stand_in=lambda _: None)
    y, s = sc.DeviceBuffer.empty(1, np.int32), sc.Stream()
    for _ in REPEATS:
        kernel(y, grid=1, block=1, stream=s)
    # A substitute for the variable, because the simulator cannot find one that a macro declares.
    total = cuda.mem_alloc(4)
    kernel._launcher._kernel_info.module.track_global(module, "total", int(total), 4)
    kernel(y, grid=1, block=1, stream=s)
    with refused(sc.WriteAfterReadError):
        cuda.memset_d32_async(int(total), 0, 1, cuda.Stream(1))
    s.synchronize()


def test_a_captured_repeat_is_in_flight_only_once_it_is_replayed(ends):
    (device, host), stream = ends, sc.Stream(blocking=False)
    for _ in REPEATS:
        device.copy_to_async(host, stream).wait()
    with sc.Graph.capture(stream) as graph:
        device.copy_to_async(host, stream)
    host[0] = 0
    graph.replay(sc.Stream(blocking=False))
    with refused(sc.WriteAfterWriteError):
        device.copy_to_async(host, stream)


@pytest.mark.parametrize("times", [1, 4])
@pytest.mark.parametrize("path", [None, ""], ids=["with nvcc", "without"])
def test_freeing_memory_that_a_kernel_may_use_is_definite(stream, monkeypatch, times, path):
    source = "__global__ void k(int *y, int *x) { if (x[0]) y[x[1]] = 1; }"
    kernel = sc.Kernel(source + f"// {path!r}", "k", stand_in=lambda *_: None)
    if path is not None:
        monkeypatch.setenv("PATH", path)
    y, x = sc.DeviceBuffer.zeros(2, np.int32), sc.DeviceBuffer.zeros(2, np.int32)
    for _ in range(times):
        kernel(y, x, grid=1, block=1, stream=stream)
    with refused(sc.FreeInFlightError):
        y.free()


def test_a_hooked_launch_tells_the_two_zeros_apart(cuda):
    api = Hooked(cuda)
    for value in [0.0] * 4 + [-0.0]:
        api.launch(api.s, value)
    api.download(api.s)
    api.s.synchronize()
    assert np.signbit(api.host).all()


@pytest.mark.parametrize("grid", [1.0, (1.0, 1)])
def test_a_float_grid_is_refused_after_an_equal_integer_grid(stream, grid):
    api = Typed(None)
    for good in [1, (1, 1)] * 4:
        api.kernel(api.device, 0.0, grid=good, block=N, stream=stream)
    with refused(sc.ArgumentError):
        api.kernel(api.device, 0.0, grid=grid, block=N, stream=stream)


def test_typed_copies_whose_pendings_are_dropped_take_bounded_memory_with_no_wait(monkeypatch):
    monkeypatch.setattr("safecopy._tracking.pruning.MAX_DISTINCT", 16)
    count, stream = 3000, sc.Stream()
    host, device = sc.HostBuffer.zeros(count, np.uint8), sc.DeviceBuffer.empty(count, np.uint8)

    def download(i):
        return device[i : i + 1].copy_to_async(host[i : i + 1], stream)

    for i in range(count):
        if i == 1000:
            kept = download(i)
        else:
            download(i)
    assert len(host._safecopy.history.accesses()) < count / 5

    kept.wait()
    host[:1001].to_array()
    with refused(sc.ReadAfterWriteError):
        host[1001]
    stream.synchronize()
