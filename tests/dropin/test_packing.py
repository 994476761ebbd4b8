"""A repeated launch reuses its packed arguments, and must get just what PyCUDA would pack."""

from importlib import import_module

import numpy as np
import pytest

import safecopy as sc
from safecopy import sim
from safecopy.dropin import packing
from tests.support import refused

pytestmark = pytest.mark.nvcc

SOURCE = "__global__ void product(char a, double *out, short b, double c) { *out = (a * b) * c; }"
ONE = dict(block=(1, 1, 1))


@pytest.fixture
def put(cuda):
    @sim.stand_in("product")
    def _(a, out, b, c):
        out[0] = int(a) * int(b) * c

    return import_module("pycuda.compiler").SourceModule(SOURCE).get_function("product")


def test_equal_arguments_with_other_bits_are_packed_afresh(cuda, put, monkeypatch):
    packed, pack = [], packing._packed
    monkeypatch.setattr(packing, "_packed", lambda args: packed.append(args[3]) or pack(args))
    for out in [cuda.mem_alloc(8), cuda.mem_alloc(8)]:
        for value in [1.5, 0.0, -0.0, 2.5]:
            for _ in range(4):
                cuda.memset_d8(out, 1, 8)
                put(np.int8(2), out, np.int16(3), np.float64(value), **ONE)
                assert (
                    cuda.from_device(out, 8, np.uint8).tobytes() == np.float64(6 * value).tobytes()
                )
    assert packed == [1.5, 2.5] * 2


def test_a_repeated_launch_is_still_checked_and_so_are_its_options(cuda, put):
    out, stream = cuda.mem_alloc(8), cuda.Stream()
    arguments = np.int8(2), out, np.int16(3), np.float64(1)
    for _ in range(4):
        put(*arguments, stream=stream, **ONE)
    with refused(sc.WriteAfterWriteError):
        put(*arguments, stream=cuda.Stream(), **ONE)
    with pytest.raises((TypeError, ValueError), match="straem"):
        put(*arguments, straem=stream, **ONE)
    stream.synchronize()
    out.free()
    with refused(sc.UseAfterFreeError):
        put(*arguments, stream=stream, **ONE)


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
        real(given, z, out, stream=cuda.Stream(), **ONE)
    with refused(sc.WriteAfterWriteError):
        cuda.memset_d8_async(out, 0, 8, cuda.Stream())
