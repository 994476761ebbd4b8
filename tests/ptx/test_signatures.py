import pytest

from safecopy._ptx.syntax.signatures import parameters


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("__global__ void k(void) {}", []),
        (
            'extern "C" __global__ void __launch_bounds__(256, 2)\r\n'
            " k(const float* __restrict__ x,"
            " /* float *z, */ unsigned long long int n, double y[], int) {}",
            [
                ("x", True, "float32"),
                ("n", False, "uint64"),
                ("y", True, "float64"),
                (None, False, "int32"),
            ],
        ),
        (
            "__global__ void k(pycuda::complex<float> *z, Pair<int, int> p, float **rows) {}",
            [("z", True, None), ("p", None, None), ("rows", True, None)],
        ),
        ("#define float double\n__global__ void k(float *x) {}", [("x", True, None)]),
        ("// __global__ void k(int a) {}\n__global__ void kk(int b) {}", None),
        ("#define ARGS int a, int b\n__global__ void k(ARGS) {}", None),
        ("#if A\n__global__ void k(int a) {}\n#else\n__global__ void k(long a) {}\n#endif", None),
        ("__global__ void k(int a\n#if B\n, int b\n#endif\n) {}", None),
    ],
)
def test_parameters_are_read_or_left_unknown(source, wanted):
    found = parameters(source, "k")
    assert wanted == (found and [(p.name, p.is_pointer, p.dtype and p.dtype.name) for p in found])
