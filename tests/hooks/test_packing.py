"""A launch's pointers are found wherever PyCUDA has packed them."""

import struct
from importlib import import_module

import numpy as np
import pytest

import safecopy as sc
from safecopy import sim
from safecopy._kernels import modules
from tests.support import refused

pytestmark = pytest.mark.nvcc

SOURCE = "__global__ void product(char a, double *out, short b, double c) { *out = (a * b) * c; }"
ONE_THREAD = dict(block=(1, 1, 1))


@pytest.fixture
def product(cuda):
    @sim.stand_in("product")
    def _(a, out, b, c):
        out[0] = int(a) * int(b) * c

    return import_module("pycuda.compiler").SourceModule(SOURCE).get_function("product")


def test_a_repeated_launch_is_still_checked_and_so_are_its_options(cuda, product):
    out, stream = cuda.mem_alloc(8), cuda.Stream()
    arguments = np.int8(2), out, np.int16(3), np.float64(1)
    for _ in range(4):
        product(*arguments, stream=stream, **ONE_THREAD)
    with refused(sc.WriteAfterWriteError):
        product(*arguments, stream=cuda.Stream(), **ONE_THREAD)
    with pytest.raises((TypeError, ValueError), match="straem"):
        product(*arguments, straem=stream, **ONE_THREAD)
    stream.synchronize()
    out.free()
    with refused(sc.UseAfterFreeError):
        product(*arguments, stream=stream, **ONE_THREAD)


def test_a_prepared_call_may_take_a_size_t(cuda):
    sim.stand_in("sized")(lambda *_: None)
    source = "__global__ void sized(char a, size_t n, int *out) {}"
    sized = import_module("pycuda.compiler").SourceModule(source).get_function("sized")
    sc.declare_kernel("sized", writes=["out"])
    out = cuda.mem_alloc(4)
    sized.prepare("bNP").prepared_async_call((1, 1), (1, 1, 1), cuda.Stream(), 1, 2, out)
    with refused(sc.WriteAfterWriteError):
        cuda.memset_d8_async(out, 0, 4, cuda.Stream())


@pytest.mark.parametrize("is_prepared", [False, True])
@pytest.mark.parametrize("is_declared", [False, True])
def test_a_pointer_is_found_behind_a_complex_number(cuda, is_prepared, is_declared):
    sim.stand_in("real")(lambda *_: None)
    source = """
        struct pair { double re, im; };
        __global__ void real(double *in, pair z, double *out) { *out = *in * z.re; }
    """
    real = import_module("pycuda.compiler").SourceModule(source).get_function("real")
    if is_declared:
        sc.declare_kernel("real", writes=["out"])
    given, z, out = cuda.mem_alloc(8), np.complex128(1), cuda.mem_alloc(8)
    if is_prepared:
        real.prepare("PDP").prepared_async_call((1, 1), (1, 1, 1), cuda.Stream(), given, z, out)
    else:
        real(given, z, out, stream=cuda.Stream(), **ONE_THREAD)
    with refused(sc.WriteAfterWriteError):
        cuda.memset_d8_async(out, 0, 8, cuda.Stream())


def test_a_direct_call_is_packed_as_pycuda_packs_it(cuda, product):
    """PyCUDA's packer is a copy of `struct`. It aligns a complex number as one of its parts."""
    memory, pair, packed = cuda.mem_alloc(8), np.array((1, 2), "i4,f8")[()], []
    for arguments, code, values in [
        ((np.int8(-1), memory, np.uint16(2), np.float64(3)), "bPHd", (-1, int(memory), 2, 3)),
        ((np.uint8(1), np.int64(-2), np.float32(3), np.int32(0)), "Bqfi", (1, -2, 3, 0)),
        ((np.float32(1), np.complex64(2j), np.complex128(3)), "fffdd", (1, 0, 2, 3, 0)),
        ((np.int8(1), pair, memory), "b12sP", (1, pair.tobytes(), int(memory))),
        ((np.int8(1), np.ones(1), np.int8(2)), "b8sb", (1, np.ones(1).tobytes(), 2)),
    ]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cuda.Function, "_launch_kernel", lambda *call: packed.append(call[3]))
            for _ in range(4):
                product(*arguments, **ONE_THREAD)
        assert packed[-4:] == [struct.pack(code, *values)] * 4


def test_a_declared_pointer_is_found_behind_a_struct_that_pycuda_does_not_align(cuda):
    sim.stand_in("tagged")(lambda *_: None)
    source = """
        struct __attribute__((packed)) Tag { int a; short b; };
        __global__ void tagged(short n, Tag tag, int *out) {}
    """
    tagged = import_module("pycuda.compiler").SourceModule(source).get_function("tagged")
    sc.declare_kernel("tagged", writes=["out"])
    out = cuda.mem_alloc(4)
    tagged(np.int16(1), np.zeros((), "i4,i2")[()], out, stream=cuda.Stream(), **ONE_THREAD)
    assert modules.kernel_info_of(tagged).offsets == (0, 2, 8)
    with refused(sc.WriteAfterWriteError):
        cuda.memset_d8_async(out, 0, 4, cuda.Stream())


@pytest.mark.parametrize("code", ["@f 4x 2f P", "f0qffP"])
def test_a_prepared_call_may_have_padding_and_counts(cuda, code):
    sim.stand_in("padded")(lambda *_: None)
    source = "__global__ void padded(float a, float2 v, float *out) { *out = v.y; }"
    padded = import_module("pycuda.compiler").SourceModule(source).get_function("padded")
    out = cuda.mem_alloc(4)
    padded.prepare(code).prepared_async_call((1, 1), (1, 1, 1), cuda.Stream(), 1, 2, 3, out)
    assert modules.kernel_info_of(padded).offsets == (0, 8, 12, 16)
    with refused(sc.WriteAfterWriteError):
        cuda.memset_d8_async(out, 0, 4, cuda.Stream())
