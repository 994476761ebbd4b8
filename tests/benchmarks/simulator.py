"""How fast the simulator computes kernels, beside NumPy and Numba's CUDA simulator.

Run it as `safecopy run --backend sim tests/benchmarks/simulator.py`, on Linux. It needs PyCUDA's
Python modules.
"""

import os
import statistics
import tempfile
import time
from importlib.util import find_spec

import numpy as np
import pycuda.autoinit  # noqa: F401
import pycuda.driver as cuda
from pycuda import gpuarray
from pycuda.compiler import SourceModule

COUNT = 1 << 24
NUMBA_COUNT = 1 << 11  # it starts a Python thread for each CUDA thread
SOURCE = """
__global__ void add(float *c, const float *a, const float *b, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}
__global__ void reduce(float *sums, const float *a) {
    __shared__ float tile[256];
    int t = threadIdx.x;
    tile[t] = a[blockIdx.x * 256 + t];
    __syncthreads();
    for (int step = blockDim.x / 2; step; step /= 2) {
        if (t < step) tile[t] += tile[t + step];
        __syncthreads();
    }
    if (!t) sums[blockIdx.x] = tile[0];
}
__global__ void wave(float *c, const float *a, const float *b, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = expf(-a[i]) * sinf(b[i]) + powf(a[i], b[i]);
}
"""


def seconds(call, rounds=7):
    """Return the median time of a call and of the wait for its work."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        cuda.Context.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def first_use(pointer):
    """Print how long a module takes to compile and its kernels to translate, with no cache."""
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        modules = []
        print(f"nvcc: {seconds(lambda: modules.append(SourceModule(SOURCE)), 1):.2f} s")
        three = pointer, pointer, pointer, np.int32(1)
        for name, arguments in {"add": three, "reduce": three[:2], "wave": three}.items():
            kernel = modules[0].get_function(name)
            took = seconds(lambda k=kernel, x=arguments: k(*x, block=(256, 1, 1)), 1)
            print(f"First launch of `{name}`: {took:.2f} s")
    del os.environ["XDG_CACHE_HOME"]
    return modules[0]


def numba_rates():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    global numba_cuda  # its simulator looks for the module among a kernel's globals
    from numba import cuda as numba_cuda

    x = np.ones(NUMBA_COUNT, np.float32)
    for function, arguments in ((numba_add, (x, x, x)), (numba_reduce, (x.copy(), x))):
        launch = numba_cuda.jit(function)[NUMBA_COUNT // 256, 256]
        rate = NUMBA_COUNT / seconds(lambda f=launch, a=arguments: f(*a), 3)
        print(f"{function.__name__}: {rate:,.0f} threads a second")


numba_cuda = None


def numba_add(c, a, b):
    i = numba_cuda.grid(1)
    c[i] = a[i] + b[i]


def numba_reduce(sums, a):
    tile, t = numba_cuda.shared.array(256, np.float32), numba_cuda.threadIdx.x
    tile[t] = a[numba_cuda.grid(1)]
    numba_cuda.syncthreads()
    for step in (128, 64, 32, 16, 8, 4, 2, 1):
        if t < step:
            tile[t] += tile[t + step]
        numba_cuda.syncthreads()
    if not t:
        sums[numba_cuda.blockIdx.x] = tile[0]


def main():
    a, b, c = np.random.default_rng(0).random((3, COUNT), np.float32)
    d_a, d_b, d_c = map(gpuarray.to_gpu, (a, b, c))
    module, shape = first_use(d_c), {"block": (256, 1, 1), "grid": (COUNT // 256, 1)}
    add, reduce = module.get_function("add"), module.get_function("reduce")
    numpy = seconds(lambda: np.add(a, b, out=c))
    print(f"np.add(a, b, out=c): {1000 * numpy:.1f} ms")
    calls = {
        "add": lambda: add(d_c, d_a, d_b, np.int32(COUNT), **shape),
        "GPUArray's +=": lambda: d_c.__iadd__(d_a),
        "reduce": lambda: reduce(d_c, d_a, **shape),
    }
    everywhere = os.sched_getaffinity(0)
    for cores in (everywhere, {min(everywhere)}):
        os.sched_setaffinity(0, cores)
        for name, call in calls.items():
            took = seconds(call)
            print(
                f"{name}, on {len(cores)} core(s): {1000 * took:.1f} ms, {took / numpy:.1f} times "
                f"NumPy's, {COUNT / took / 1e6:,.0f} million elements a second"
            )
    os.sched_setaffinity(0, everywhere)
    if find_spec("numba"):
        numba_rates()


if __name__ == "__main__":
    main()
