"""A reused index array is safe to refill while it is pageable. Registering it in place makes that a race."""
# kind: write-after-read

import os

os.environ["CUDA_MODULE_LOADING"] = (
    "LAZY"  # the libraries are large; each call is warmed up before the stall
)

import numpy as np
import pycuda.autoprimaryctx
import pycuda.driver as cuda
from cuda.bindings import driver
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


def register(array):
    (status,) = driver.cuMemHostRegister(array.ctypes.data, array.nbytes, 0)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(status)


class Planner:
    def __init__(self, stream):
        self.stream = stream
        self.indexes = cuda.aligned_zeros(N, np.int32, alignment=4096)
        register(self.indexes)  # racy only

    def plan(self, step, destination):
        self.indexes[:] = step  # second
        cuda.memcpy_htod_async(destination, self.indexes, self.stream)  # first


planner = Planner(cuda.Stream())
plans = [cuda.mem_alloc(4 * N) for _ in range(2)]
stall(planner.stream)
for step, plan in enumerate(plans, 1):
    planner.plan(step, plan)
planner.stream.synchronize()
result(
    all((cuda.from_device(plan, N, np.int32) == step).all() for step, plan in enumerate(plans, 1))
)
