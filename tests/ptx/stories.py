"""A PyCUDA program to run under `safecopy run`. It prints the verdict on each of its scenarios.

A scenario's name starts with the expected verdict: clean, possible or definite. `settled` means
possible on a GPU, and clean on the simulator, which sees the data.
"""

import warnings

import numpy as np
import pycuda.autoinit  # noqa: F401
import pycuda.driver as cuda
from pycuda import cumath, gpuarray, scan
from pycuda.compiler import SourceModule
from pycuda.elementwise import ElementwiseKernel
from pycuda.reduction import ReductionKernel

import safecopy as sc

N, SIDE = 1 << 22, 1000
SOURCE = """
#define X (blockIdx.x * blockDim.x + threadIdx.x)
#define Y (blockIdx.y * blockDim.y + threadIdx.y)
__constant__ float taps[3];
__global__ void smooth(float *to, float *from, int first, int count, int n) {
    int i = first + X;
    if (X < count && i > 0 && i < n - 1)
        to[i] = taps[0] * from[i - 1] + taps[1] * from[i] + taps[2] * from[i + 1];
}
__global__ void product(float *c, float *a, float *b, int side, int left, int right) {
    int column = left + X;
    if (Y >= side || column >= right) return;
    float sum = 0;
    for (int k = 0; k < side; ++k) sum += a[Y * side + k] * b[k * side + column];
    c[Y * side + column] = sum;
}
__global__ void histogram(unsigned *bins, unsigned char *bytes, int n) {
    for (int i = X; i < n; i += blockDim.x * gridDim.x) atomicAdd(bins + bytes[i], 1);
}
__global__ void largest(float *best, float *x) {
    int *address = (int *)best, old = *address, assumed;
    do {
        assumed = old;
        old = atomicCAS(address, assumed, __float_as_int(fmaxf(x[X], __int_as_float(assumed))));
    } while (old != assumed);
}
__global__ void red_black(float *grid, int side, int colour) {
    int at = Y * side + X;
    if (X > 0 && Y > 0 && X < side - 1 && Y < side - 1 && (X + Y) % 2 == colour)
        grid[at] = grid[at - 1] + grid[at + 1] + grid[at - side] + grid[at + side];
}
__global__ void axpby(float *y, float *x, float a, float b) { y[X] = b == 0 ? a : a + b * x[X]; }
__global__ void spmv(float *y, int *starts, int *columns, float *x) {
    float sum = 0;
    for (int k = starts[X]; k < starts[X + 1]; ++k) sum += x[columns[k]];
    y[X] = sum;
}
"""
module = SourceModule(SOURCE)
scale = ElementwiseKernel("float *y, float *x, float k", "y[i] = k * x[i]", "scale")
total = ReductionKernel(np.float32, "0", "a + b", "x[i] * x[i]", "float *x")
running = scan.InclusiveScanKernel(np.float32, "a + b")
s, t = cuda.Stream(1), cuda.Stream(1)
x, y, z = (gpuarray.zeros(N, np.float32) for _ in range(3))
host = cuda.pagelocked_zeros(N, np.float32)


def launch(name, grid, block, stream, *arguments):
    kinds = {int: np.int32, float: np.float32}
    arguments = [kinds.get(type(each), lambda same: same)(each) for each in arguments]
    module.get_function(name)(*arguments, grid=grid, block=block, stream=stream)


def smooth(first, stream, to=y, source=x):
    function = module.get_function("smooth").prepare("PPiii")
    sizes = (N // 512 + 1, 1), (256, 1, 1)
    function.prepared_async_call(*sizes, stream, to.gpudata, source.gpudata, first, N // 2, N)


def product(left, right, stream):
    launch("product", (33, 63), (16, 16, 1), stream, z, x, y, SIDE, left, right)


def clean_halves_of_a_stencil():
    smooth(0, s)
    smooth(N // 2, t)


def definite_halo_uploaded_in_the_other_stream():
    x[N // 2 :].set_async(host[N // 2 :], t)
    smooth(0, s)


def clean_upload_beyond_the_halo():
    x[N // 2 + 1 :].set_async(host[N // 2 + 1 :], t)
    smooth(0, s)


def definite_constant_changed_under_a_launch():
    smooth(0, s)
    cuda.memcpy_htod_async(module.get_global("taps")[0] + 8, host[:1], t)


def clean_column_tiles():
    product(0, 500, s)
    product(500, SIDE, t)


def definite_column_tiles_that_share_a_column():
    product(0, 501, s)
    product(500, SIDE, t)


def clean_histograms_into_one_table():
    for stream in (s, t):
        launch("histogram", (64, 1), (256, 1, 1), stream, z, x, N)
    z[256:].get_async(t, host[256:])


def definite_histogram_downloaded_early():
    launch("histogram", (64, 1), (256, 1, 1), s, z, x, N)
    z[:256].get_async(t, host[:256])


def settled_one_unused_bin_downloaded_early():
    launch("histogram", (64, 1), (256, 1, 1), s, z, x, N)
    z[7:8].get_async(t, host[:1])


def clean_atomic_made_from_compare_and_swap():
    for stream in (s, t):
        launch("largest", (4, 1), (64, 1, 1), stream, z, x)


def definite_red_and_black_together():
    for colour, stream in enumerate((s, t)):
        launch("red_black", (19, 19), (16, 16, 1), stream, z, 300, colour)


def clean_operand_that_a_zero_factor_leaves_unread():
    x.set_async(host, t)
    launch("axpby", (64, 1), (256, 1, 1), s, y, x, 1.0, 0.0)


def definite_result_of_a_sparse_product():
    launch("spmv", (4, 1), (64, 1, 1), s, y, z, z, x)
    y[256:].get_async(t, host[256:])
    y[255:256].get_async(t, host[:1])


def clean_elementwise_on_chunks():
    for index in range(100):
        part = slice(index * 40_000, (index + 1) * 40_000)
        scale(y[part], x[part], 2, stream=(s, t)[index % 2])


def definite_elementwise_against_one_element():
    scale(y, x, 2, stream=s)
    y[N // 3 : N // 3 + 1].get_async(t, host[:1])


def clean_elementwise_on_even_and_odd():
    scale(y, x, 2, range=slice(0, N, 2), stream=s)
    scale(y, x, 3, range=slice(1, N, 2), stream=t)


def definite_reduction_of_an_unfinished_array():
    cumath.sin(x, out=y, stream=s)
    total(y, stream=t)


def clean_reductions_of_one_array():
    return total(x, stream=s), total(x, stream=t)


def definite_result_of_a_reduction():
    total(x, stream=s).get()


def definite_scan_of_an_unfinished_upload():
    x.set_async(host, t)
    running(x, y, stream=s)


def clean_scan_beside_a_download_of_its_input():
    x.get_async(t, host)
    running(x, y, stream=s)


def definite_typed_buffer_under_an_operator():
    sc.DeviceBuffer.adopt(x[-1:]).fill_async(1, sc.Stream.adopt(s))
    x + 1


def verdict(scenario):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            scenario()
        except sc.HazardError:
            return "definite"
        finally:
            cuda.Context.synchronize()
    return "possible" if any("(possible)" in str(each.message) for each in caught) else "clean"


cuda.Context.synchronize()
for name, scenario in list(globals().items()):
    if name.startswith(("clean_", "possible_", "definite_", "settled_")):
        print(verdict(scenario), name)
