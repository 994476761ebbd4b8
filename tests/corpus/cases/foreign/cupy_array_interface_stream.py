"""A CuPy array names the stream that is still filling it. A PyCUDA launch takes its pointer and ignores that."""
# kind: read-after-write
# tags: suspected

import os

os.environ["CUDA_MODULE_LOADING"] = (
    "LAZY"  # the libraries are large; each call is warmed up before the stall
)

import numpy as np
import pycuda.autoprimaryctx
import pycuda.driver as cuda
import cupy
from pycuda.compiler import SourceModule

N = 1 << 16
spin = SourceModule(
    "__global__ void k(long long n) { long long t = clock64(); while (clock64() - t < n); }"
).get_function("k")


def stall(stream):
    if os.environ.get("CORPUS_STALL"):
        spin(np.int64(600_000_000), block=(1, 1, 1), stream=stream)


def result(right):
    cuda.Context.synchronize()
    print("result: right" if right else "result: wrong", flush=True)


double = SourceModule(
    "__global__ void k(int *y, const int *x) { int i = blockIdx.x * blockDim.x + threadIdx.x; y[i] = 2 * x[i]; }"
).get_function("k")
hold = cupy.RawKernel(
    'extern "C" __global__ void hold(long long n) { long long t = clock64(); while (clock64() - t < n); }',
    "hold",
)


def produce(x, value, cycles):
    hold((1,), (1,), (np.int64(cycles),))
    x.fill(value)  # first


def consume(x, y, stream):
    cupy.cuda.runtime.streamSynchronize(x.__cuda_array_interface__["stream"])  # clean only
    double(y, x, block=(256, 1, 1), grid=(N // 256, 1), stream=stream)  # second


ours, y = cuda.Stream(), cuda.mem_alloc(4 * N)
with cupy.cuda.Stream(non_blocking=True) as theirs:
    x = cupy.empty(N, np.int32)
    produce(x, 1, 0)
    theirs.synchronize()
    produce(x, 4, 600_000_000 if os.environ.get("CORPUS_STALL") else 0)
    consume(x, y, ours)
    cuda.Context.synchronize()
result((cuda.from_device(y, N, np.int32) == 8).all())
