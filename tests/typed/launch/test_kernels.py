import numpy as np
import pytest

import safecopy as sc
from tests.support import refused

SOURCE = """
__global__ void scale(float *y, const float *x, float k) { y[threadIdx.x] = k * x[threadIdx.x]; }
__global__ void count(int *total) { atomicAdd(total, 1); }
struct Pair { short a; double b; };
__global__ void mixed(char c, double d, Pair p, bool on, double *out) {
    *out = c + d + p.a + p.b + on;
}
"""


def scale_in_python(y, x, k):
    y[:] = k * x


@pytest.fixture(scope="module")
def scale():
    return sc.Kernel(SOURCE, "scale", reads=["x"], writes=["y"], stand_in=scale_in_python)


@pytest.fixture
def x():
    return sc.DeviceBuffer.from_array(np.arange(8, dtype=np.float32))


@pytest.fixture
def y():
    return sc.DeviceBuffer.zeros(8, np.float32)


def test_launches_on_slices_may_overlap_in_time_but_not_in_bytes(scale, x, y):
    a, b = sc.Stream(), sc.Stream()
    scale(y[:4], x[:4], np.float32(2), grid=1, block=4, stream=a)
    scale(y[4:], x[:4], 3, grid=(1, 1), block=(4, 1, 1), stream=b)
    with refused(sc.WriteAfterWriteError, "the kernel `scale` wrote `y`"):
        scale(y[3:7], x[:4], 0, grid=1, block=4, stream=b)
    with refused(sc.WriteAfterReadError):
        x.fill_async(0, a)
    assert y.to_array().tolist() == [0, 2, 4, 6, 0, 3, 6, 9]


def test_sizes_and_bounds_may_be_numpy_integers(scale, x, y):
    one, four = np.int64(1), np.uint8(4)
    scale(y[four:], x[one : one + four], 2, grid=[one, one], block=four, shared=four)
    assert y.to_array().tolist() == [0, 0, 0, 0, 2, 4, 6, 8]


def test_a_tracked_array_is_refused_as_any_array_is(scale, x):
    with refused(sc.ArgumentError, "takes a safecopy buffer, not ndarray"):
        scale(sc.HostBuffer.zeros(8, np.float32).array, x, 2, grid=1, block=8)


def test_atomics_commute_with_each_other_only():
    count = sc.Kernel(SOURCE, "count", atomics=[0], stand_in=lambda n: np.add(n, 32, out=n))
    total, a, b = sc.DeviceBox.from_value(np.int32(0)), sc.Stream(), sc.Stream()
    for stream in (a, b):
        count(total, grid=1, block=32, stream=stream)
    with refused(sc.ReadAfterWriteError):
        total.get(b)
    assert total.get() == 64


def test_a_parameter_declared_twice_is_read_and_written(x, y, stream):
    scale = sc.Kernel(SOURCE, "scale", reads=["x", "y"], writes="y", stand_in=scale_in_python)
    y.fill_async(1, stream)
    with refused(sc.ReadAfterWriteError):
        scale(y, x, 1, grid=1, block=8, stream=sc.Stream())


def test_a_kernel_may_write_page_locked_memory(scale, x, stream):
    host = sc.HostBuffer.zeros(8, np.float32)
    scale(host, x, 2, grid=1, block=8, stream=stream)
    with refused(sc.ReadAfterWriteError):
        host[1]
    stream.synchronize()
    assert host[1] == 2


def test_a_free_is_silent_only_under_a_default_stream_launch(scale, x, y, stream):
    scale(y, x, 1, grid=1, block=8)
    x.free()
    scale(y, y, 2, grid=1, block=8, stream=stream)
    with refused(sc.FreeInFlightError):
        y.free()
    assert y.to_array()[3] == 6


def test_arguments_are_laid_out_as_c_wants_them():
    def stand_in(c, d, p, on, out):
        out[...] = c + d + p["a"] + p["b"] + on

    mixed = sc.Kernel(SOURCE, "mixed", writes=["out"], stand_in=stand_in)
    pair = np.array((4, 8), np.dtype([("a", "i2"), ("b", "f8")], align=True))[()]
    out = sc.DeviceBox.from_value(0.0)
    mixed(1, 2.0, pair, True, out, grid=1, block=1)
    assert out.get() == 16


def test_a_pycuda_function_is_declared_by_position(scale, x, y):
    adopted = sc.Kernel(scale.inner, reads=[1], writes=[0], stand_in=scale_in_python)
    adopted(y, x, np.float32(2), grid=1, block=8)
    assert y.to_array()[7] == 14
    with refused(sc.ArgumentError, "NumPy scalar"):
        adopted(y, x, 2.0, grid=1, block=8)


def test_a_function_whose_source_was_seen_is_declared_by_name_too(scale, x, y, stream):
    adopted = sc.Kernel(scale.inner, writes=["x"], stand_in=scale_in_python)
    adopted(y, x, np.float32(2), grid=1, block=8, stream=stream)
    with refused(sc.ReadAfterWriteError, "the kernel `scale`"):
        x.to_array(sc.Stream())


@pytest.mark.nvcc
def test_a_parameter_that_is_not_declared_is_inferred(x, y, stream):
    scale = sc.Kernel(SOURCE, "scale", writes=["y"], stand_in=scale_in_python)
    scale(y, x, 2, grid=1, block=8, stream=stream)
    assert x.to_array(sc.Stream())[7] == 7
    with refused(sc.WriteAfterReadError):
        x.fill_async(0, sc.Stream())


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        ("scale(y, x, **one)", sc.ArgumentError, "takes 3 arguments, not 2"),
        ("scale(y, x, x, **one)", sc.ArgumentError, "`k`.* takes a value"),
        ("scale(y, np.zeros(8, 'f4'), 1, **one)", sc.ArgumentError, "`x`.* buffer, not ndarray"),
        (
            "scale(y, x, np.float64(1), **one)",
            sc.DtypeError,
            "`k`.* float32, but was given float64",
        ),
        ("scale(y, sc.DeviceBuffer.zeros(8, 'i4'), 1, **one)", sc.DtypeError, "`x`.* int32"),
        ("scale(y, sc.HostBuffer.zeros(16, 'f4')[::2], 1, **one)", sc.LayoutError, "stepped"),
        ("scale(y, sc.DeviceBuffer.zeros(8, '>f4'), 1, **one)", sc.DtypeError, ">f4"),
        ("scale(y, x, 1, grid=0, block=8)", sc.ShapeError, "grid"),
        ("scale(y, x, 1, grid=1.5, block=8)", sc.ArgumentError, "grid"),
        ("scale(y, x, 1, shared=1.5, **one)", sc.ArgumentError, "shared"),
        ("scale(y, x, 1, grid=1, block=4096)", sc.DriverError, "invalid argument"),
        ("sc.Kernel(SOURCE, 'scale', reads=['z'])", sc.ArgumentError, r"'z'; it takes \(y, x, k\)"),
        ("sc.Kernel(SOURCE, 'scale', reads=['k'])", sc.ArgumentError, "not a pointer"),
        ("sc.Kernel(SOURCE, 'absent', reads=['x'])", sc.ArgumentError, "called `absent`"),
    ],
)
def test_a_bad_launch_queues_nothing(call, error, match, scale, x, y):
    with refused(error, match):
        eval(call, globals(), {**locals(), "one": {"grid": 1, "block": 8}})
    assert not y.to_array(sc.Stream(blocking=False)).any()


@pytest.mark.sim
def test_with_no_compiler_a_stand_in_is_needed_and_keeps_to_the_declarations(x, y, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with refused(sc.BackendError, "stand_in="):
        sc.Kernel(SOURCE, "scale", reads=["x"], writes=["y"])(y, x, 1, grid=1, block=8)
    sc.Kernel(SOURCE, "scale", reads=["x", "y"], stand_in=scale_in_python)(y, x, 1, grid=1, block=8)
    with refused(sc.DriverError, "read-only"):
        sc.synchronize()


@pytest.mark.gpu
def test_a_compile_error_is_shown():
    with refused(sc.DriverError, "undefined"):
        sc.Kernel("__global__ void k() { nonsense(); }", "k")
