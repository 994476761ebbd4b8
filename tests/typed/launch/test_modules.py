"""C++ names, and the variables that a module's kernels share."""

import gc

import numpy as np
import pytest

import safecopy as sc
from safecopy import In, InOut, Kernel, Out
from safecopy._ptx.syntax import signatures
from tests.support import refused

pytestmark = pytest.mark.nvcc

SOURCE = """
#define DECLARE(name) __device__ int name
__constant__ float weights[2][2];
__device__ int calls, seven = 7;
DECLARE(by_macro);
namespace filters {
__constant__ int gain;
__global__ void amplify(int *y) { *y = gain + by_macro; }
}
template <class T, int N = 1> __global__ void scale(T *y, const T *__restrict__ x, T k) {
    *y = *x * k * N;
}
__global__ void put(int *y) { *y = 1; }
__global__ void put(float *y) { *y = 2; }
__global__ void weigh(float *y) { *y = weights[0][1]; }
__global__ void tick() { calls += seven; }
__device__ void helper(int *y) {}
"""
NAMES = ["scale<float>", "scale<double, 3>", "put(float *)"]
ONE = {"grid": 1, "block": 1}


@pytest.fixture(scope="module")
def module():
    return sc.Module(SOURCE, names=NAMES)


def box(value, dtype):
    return sc.DeviceBox.from_value(dtype(value))


def test_each_instance_of_a_template_has_its_own_types(module):
    single, double = Kernel(module, "scale<float>"), Kernel(module, "scale<double,3>")
    x, y = box(2, np.float32), box(2, np.float64)
    single(x, x, 0.5, **ONE)
    double(y, y, 0.5, **ONE)
    assert (x.get(), y.get()) == (1, 3)
    with refused(sc.DtypeError, "`x` of the kernel `scale<float>` is float32, but was given"):
        single(x, y, 1, **ONE)
    with refused(sc.DtypeError, "pointer to float64"):
        Kernel[Out[np.float32], In[np.float32], float](module, "scale<double, 3>")
    with refused(sc.ArgumentError, "make it In"):
        Kernel[Out[np.float32], InOut[np.float32], float](module, "scale<float>")


def test_reports_and_declarations_use_the_cpp_name(module, stream):
    scale, x, y = Kernel(module, "scale<float>"), box(2, np.float32), box(0, np.float32)
    scale(y, x, 1, stream=stream, **ONE)
    x.get(sc.Stream())
    with refused(sc.ReadAfterWriteError, "the kernel `scale<float>`") as raised:
        y.get(sc.Stream())
    assert "_Z" not in str(raised.value)
    sc.synchronize()
    sc.declare_kernel("scale<float>", writes=["x"])
    scale(y, x, 1, stream=stream, **ONE)
    with refused(sc.ReadAfterWriteError):
        x.get(sc.Stream())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "name"),
    [
        (SOURCE, "put(int *)"),
        ("namespace a::b { __global__ void k(int *y) { *y = 1; } }", "a::b::k"),
        ("template <int N> __global__ void k(int *y) { *y = N; }", "k<(2 > 1)>"),
        (
            "template <class T> __device__ T one() { return 1; }\n"
            "__global__ void k(int *y) { *y = one<int>(); }",
            "k",
        ),
        ('extern "C" __global__ void c() {} __global__ void k(int *y) { *y = 1; }', "k"),
        ("#include <cuda_fp16.h>\n__global__ void k(int *y) { *y = __half(1); }", "k"),
    ],
    ids=range(6),
)
def test_a_kernel_from_cpp_source(source, name):
    y = box(0, np.int32)
    Kernel[Out[np.int32]](source, name)(y, **ONE)
    assert y.get() == 1


@pytest.mark.parametrize(
    ("call", "match"),
    [
        ("Kernel(module, 'put')", r"2 kernels called `put`.*scale\(float \*, int\)"),
        ("Kernel(module, 'scale')", "no kernel called `scale`. Give a template its arguments"),
        ("Kernel(module, 'scale<int>')", "list `scale<int>` in the Module's `names`"),
        ("Kernel(module, 'amplify')", "Did you mean `filters::amplify`"),
        ("Kernel(module, 'two words')", "not the name of a kernel"),
        ("Kernel(module, 'tick', options=['-G'])", "give the options to the Module"),
        ("Kernel(SOURCE, 'scal<int>')", 'called `scal<int>` .*"scal" is undefined'),
        ("sc.Module(SOURCE, names=['tick', 'put'])", "no single kernel called `put`"),
        ("sc.Module(SOURCE, names=['scale'])", "no single kernel called `scale`"),
        ("sc.Module(SOURCE, names=['helper'])", "`helper` is not a __global__ function"),
        ("sc.Module(SOURCE, names=[1])", "names is a list of strings"),
        ("sc.Module(1)", "CUDA C or a PyCUDA module, not int"),
        ("module.variable('absent', np.int32)", "no variable called `absent`"),
        ("module.variable('tick', np.int32)", "no variable called `tick`"),
    ],
)
@pytest.mark.slow
def test_a_wrong_name_is_refused(call, match, module):
    with refused(sc.ArgumentError, match):
        eval(call)


def test_an_error_in_the_source_is_not_blamed_on_the_name():
    with refused(sc.DriverError, r'\(1\): error: identifier "nonsense" is undefined'):
        Kernel("template <class T> __global__ void k() { T x = nonsense; }", "k<int>")


def test_kernels_share_a_variable(module):
    calls = module.variable("calls", np.int32)
    calls.fill(1)
    for _ in range(2):
        Kernel(module, "tick")(**ONE)
    assert calls.to_array().tolist() == [15]
    assert sc.Module(module.inner).variable("seven", np.int32).to_array() == [7]


def test_only_the_bytes_that_a_launch_uses_race_with_it(module, stream):
    weights, y = module.variable("weights", np.float32), box(0, np.float32)
    weights.copy_from(np.arange(1, 5, dtype=np.float32))
    Kernel(module, "weigh")(y, stream=stream, **ONE)
    weights[2:].fill(0, sc.Stream())
    with refused(sc.WriteAfterReadError, "the kernel `weigh`"):
        weights.fill_async(0, sc.Stream())
    assert y.get() == 2


@pytest.mark.parametrize("name", ["filters::gain", "by_macro"])
def test_a_launch_races_with_a_variable_that_is_looked_up_later(name, stream):
    module, y = sc.Module(SOURCE, names=NAMES), box(0, np.int32)
    Kernel(module, "filters::amplify")(y, stream=stream, **ONE)
    with refused(sc.WriteAfterReadError, f"wrote `{name}`"):
        module.variable(name, np.int32).fill_async(1, sc.Stream())


def test_a_variable_keeps_its_module_loaded():
    seven = sc.Module(SOURCE, names=NAMES).variable("seven", np.int32)
    gc.collect()
    assert seven.to_array() == [7] and not hasattr(seven, "free")


@pytest.mark.parametrize(
    ("name", "dtype", "match"),
    [
        ("weights", np.int32, "`weights` is float32, not int32"),
        ("filters::gain", np.float32, "is int32, not float32"),
        ("by_macro", np.float64, "has 4 bytes"),
    ],
)
def test_a_variable_s_dtype_is_checked(name, dtype, match, module):
    with refused(sc.DtypeError, match):
        module.variable(name, dtype)


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        ("static __device__ __constant__ const unsigned int v[N];", np.uintc),
        ("__device__ long long a[2], b, v = 1;", np.longlong),
        ("__device__ float *v;", None),
        ("__device__ float vv; __device__ Pair v;", None),
        ("__device__ void f(int a, int v, int b);", None),
        ("#define float double\n__device__ float v;", None),
        ("namespace a { __device__ int v; } __device__ float v;", None),
    ],
)
def test_a_variable_s_type_is_read_only_where_it_is_plain(source, dtype):
    found = signatures.variable_dtype(source, "v")
    assert (found and found.type) is dtype


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("table", "table"),
        ("_Z3put4Pair", "put"),
        ("_ZN1a2b25tableE", "a::b2::table"),
        ("_ZN34_GLOBAL__N__9fabde18_4_k_cu__Z1oPi4anonEPi", "anon"),
        ("_ZN2ns5scaleIfEEvPT_", "_ZN2ns5scaleIfEEvPT_"),
    ],
)
def test_a_symbol_is_demangled_unless_it_is_a_template(symbol, name):
    assert signatures.demangled(symbol) == name
