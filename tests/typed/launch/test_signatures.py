"""A signature is checked against the compiled kernel, and a launch's arguments against both."""

from types import SimpleNamespace
from typing import Any, NewType, Optional, TypeVar  # noqa: F401

import numpy as np
import pytest

import safecopy as sc
from safecopy import In, InOut, Kernel, Out
from safecopy._ptx.compiler.recipes import Recipe, to_ptx
from tests.support import refused

pytestmark = pytest.mark.nvcc

SOURCE = """
typedef float real;
struct Pair { int a, b; };
__global__ void scale(float *y, const unsigned char *x, float k) {
    y[threadIdx.x] = k * x[threadIdx.x];
}
__global__ void hidden(real *y, real k, Pair p) { *y = k + p.b; }
__global__ void bias(float *y, float *b, int first) {
    y[first + threadIdx.x] += b ? b[threadIdx.x] : 1;
}
__global__ void count(int *n) { atomicAdd(n, 1); }
__global__ void either(int *a, int *b, bool which) { *(which ? a : b) = 1; }
__global__ void nothing() {}
"""
F, U, T = np.float32, np.uint8, TypeVar("T", bound=np.generic)
ONE, FOUR = {"grid": 1, "block": 1}, {"grid": 1, "block": 4}


@pytest.fixture(scope="module")
def module():
    return sc.Module(SOURCE, names=["hidden"])


@pytest.fixture(scope="module")
def scale(module):
    return Kernel[Out[F], In[U], float](module, "scale")


@pytest.fixture
def x():
    return sc.DeviceBuffer.from_array([1, 2, 3, 4], U)


@pytest.fixture
def y():
    return sc.DeviceBuffer.zeros(4, F)


@pytest.mark.parametrize("k", [2, 2.0, np.float32(2), np.float64(2)])
def test_a_float_is_converted_to_the_c_type(k, scale, x, y):
    scale(y, x, k, **FOUR)
    assert y.to_array().tolist() == [2, 4, 6, 8]


@pytest.mark.parametrize(
    "kind",
    [
        "Kernel[InOut[F], In[U], F]",
        "Kernel[Out[np.floating[Any]], In[Any], float | F]",
        "Kernel[Out[T], Optional[In[U]], NewType('Gain', float)]",
        "Kernel[Out[T], In[U], float][F]",
    ],
)
def test_other_ways_to_write_a_signature(kind, module, x, y):
    scale = eval(kind)(module, "scale")
    assert isinstance(scale, Kernel)
    scale(y, x, F(2), **FOUR)
    assert y.to_array()[3] == 8
    with refused(sc.DtypeError, "`y`.* was given uint8"):
        scale(x, x, F(2), **FOUR)


@pytest.mark.parametrize(
    ("name", "types", "error", "match"),
    [
        ("scale", "Out[F], In[U]", sc.ArgumentError, "3 parameters, but its signature has 2"),
        ("scale", "()", sc.ArgumentError, "its signature has 0"),
        ("nothing", "int", sc.ArgumentError, "0 parameters"),
        ("scale", "Out[U], In[F], float", sc.DtypeError, r"`y`.* Out\[np.uint8\].* to float32"),
        ("scale", "Out[F], In[F], float", sc.DtypeError, "`x`.* pointer to uint8"),
        ("scale", "Out[np.integer], In[U], float", sc.DtypeError, "pointer to float32"),
        ("scale", "Out[np.complex128], In[U], float", sc.DtypeError, "pointer to float32"),
        ("count", "InOut[np.uint32]", sc.DtypeError, "pointer to int32"),
        ("scale", "Out[F], In[U], int", sc.DtypeError, "`k`.* takes float32"),
        ("scale", "Out[F], In[U], np.float64", sc.DtypeError, "`k`.* takes float32"),
        ("scale", "Out[F], In[U], In[F]", sc.ArgumentError, "`k`.* not a pointer"),
        ("scale", "Out[F], np.uintp, float", sc.ArgumentError, "`x`.* use In, Out or InOut"),
        ("scale", "In[F], In[U], float", sc.ArgumentError, "`y`.* writes through it"),
        ("count", "In[np.int32]", sc.ArgumentError, "writes through it"),
        ("either", "In[np.int32], In[np.int32], bool", sc.ArgumentError, "writes through it"),
        ("scale", "Out[F], Out[U], float", sc.ArgumentError, "`x`.* const: make it In"),
        ("hidden", "Out[np.int32], float, np.void", sc.DtypeError, "pointer to float32"),
        ("hidden", "Out[F], int, np.void", sc.DtypeError, "`k`.* takes float32"),
        ("hidden", "Out[F], float, np.int32", sc.DtypeError, "`p`.* has size 8"),
        ("scale", "sc.DeviceBuffer[F], In[U], float", sc.ArgumentError, r"pointer as In\[T\]"),
        ("scale", "Out[float], In[U], float", sc.ArgumentError, "T is a NumPy type"),
        ("scale", "[Out[F], In[U], float]", sc.ArgumentError, "cannot be in"),
        ("scale", "Out[F], In[U], float | None", sc.ArgumentError, "can be None"),
    ],
)
def test_a_wrong_signature_is_refused(name, types, error, match, module):
    kind = eval(f"Kernel[{types}]")  # which is no error, since it may be only an annotation
    with refused(error, match):
        kind(module, name)


def test_a_declaration_cannot_contradict_the_signature(module):
    with refused(sc.ArgumentError, "`b`.* declared as written"):
        Kernel[InOut[F], In[F], int](module, "bias", writes=["b"])


@pytest.mark.parametrize(
    ("arguments", "error", "match"),
    [
        ("x, y, 1", sc.DtypeError, r"`y`.* is Out\[np.float32\], but was given uint8"),
        ("y, y, 1", sc.DtypeError, r"`x`.* is In\[np.uint8\], but was given float32"),
        ("sc.DeviceBuffer.zeros(4, '>f4'), x, 1", sc.DtypeError, "given >f4"),
        ("y, x", sc.ArgumentError, "takes 3 arguments, not 2"),
        ("y, None, 1", sc.ArgumentError, r"`x`.* unless the signature says In\[np.uint8\] \| None"),
        ("y, x, None", sc.ArgumentError, "`k`.* takes a value, not None"),
        ("y, x, np.int32(1)", sc.DtypeError, "`k`.* is float, but was given int32"),
        ("y, 1, x", sc.ArgumentError, "`x`.* takes a safecopy buffer, not int"),
    ],
)
def test_a_wrong_argument_queues_nothing(arguments, error, match, scale, x, y):
    with refused(error, match):
        scale(*eval(arguments), **FOUR)
    assert not y.to_array(sc.Stream(blocking=False)).any()


def test_a_read_only_buffer_is_no_output(scale, x, y):
    def read_only(buffer):
        interface = buffer.__cuda_array_interface__ | {"data": (buffer.address, True)}
        return sc.DeviceBuffer.wrap(SimpleNamespace(__cuda_array_interface__=interface))

    scale(y, read_only(x), 1, **FOUR).wait()
    with refused(sc.LayoutError, "read-only"):
        scale(read_only(y), x, 1, **FOUR)


def test_the_compiler_gives_the_types_that_a_typedef_hides(y):
    Kernel[Out[F], float, np.void](SOURCE, "hidden")(y, 2, np.array((1, 3), "i4,i4")[()], **ONE)
    assert y.to_array()[0] == 5
    with refused(sc.DtypeError, "pointer to float32"):
        Kernel[Out[np.int32], float, np.void](SOURCE, "hidden")


def test_a_function_with_no_source_is_checked_against_its_ptx(cuda, x, y):
    ptx = to_ptx(Recipe(f'extern "C" {{{SOURCE}}}', ("-arch", "sm_80")))
    function = cuda.module_from_buffer(ptx.encode()).get_function("scale")
    Kernel[Out[F], In[U], float](function)(y, x, 2, **FOUR)
    assert y.to_array()[3] == 8
    with refused(sc.DtypeError, "takes a floating-point number"):
        Kernel[Out[F], In[U], int](function)
    with refused(sc.ArgumentError, "writes through it"):
        Kernel[In[F], In[U], float](function)


def test_roles_leave_the_inferred_bytes_and_modes_alone(module, y):
    bias = Kernel[Out[F], In[F] | None, int](module, "bias")
    count = Kernel[InOut[np.int32]](module, "count")
    a, b, total = sc.Stream(), sc.Stream(), sc.DeviceBox.from_value(np.int32(0))
    for first, stream in (0, a), (1, b):
        bias(y, None, first, stream=stream, **ONE)
        count(total, stream=stream, **ONE)
    with refused(sc.ReadAfterWriteError):  # the kernel reads `y`, although that is `Out`
        bias(y, None, 0, stream=b, **ONE)
    assert y.to_array().tolist() == [1, 1, 0, 0] and total.get() == 2


def test_a_role_that_cannot_be_refuted_hides_no_race(module, stream):
    either = Kernel[In[np.int32], Out[np.int32], bool](module, "either")
    a, b = (sc.DeviceBuffer.zeros(1, np.int32) for _ in "ab")
    either(a, b, True, stream=stream, **ONE)
    with refused(sc.ReadAfterWriteError):
        a.to_array(sc.Stream())


@pytest.mark.parametrize("declared", [{}, {"reads": ["b"]}])
def test_none_is_a_null_pointer(declared, module, y, stream):
    bias, b = Kernel(module, "bias", **declared), sc.DeviceBuffer.from_array([5, 5, 5, 5], F)
    bias(y, None, 0, stream=stream, **FOUR)
    bias(y, b, 0, stream=stream, **FOUR)
    with refused(sc.WriteAfterReadError):
        b.fill_async(0, sc.Stream())
    assert y.to_array().tolist() == [6] * 4


@pytest.mark.sim
def test_with_no_compiler_the_source_text_is_the_kernel(monkeypatch, y):
    monkeypatch.setenv("PATH", "")
    seen = []
    kind = Kernel[InOut[F], In[F] | None, int]
    kind(SOURCE, "bias", stand_in=lambda *given: seen.extend(given[1:]))(y, None, 3, **ONE).wait()
    assert seen == [None, 3]
    with refused(sc.DtypeError, "pointer to uint8"):
        kind(SOURCE, "scale")
