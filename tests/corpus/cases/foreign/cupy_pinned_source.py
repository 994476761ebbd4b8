"""An array that CuPy has page-locked is refilled while PyCUDA uploads it."""
# kind: write-after-read

import os

os.environ["CUDA_MODULE_LOADING"] = (
    "LAZY"  # the libraries are large; each call is warmed up before the stall
)

import numpy as np
import pycuda.autoprimaryctx
import pycuda.driver as cuda
import cupyx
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


def send(frames, slots, stream):
    for frame, slot in zip(frames, slots):
        staging[:] = frame  # second
        cuda.memcpy_htod_async(slot, staging, stream)  # first
        stream.synchronize()  # clean only


stream = cuda.Stream()
staging = cupyx.empty_pinned(N, np.int32)
frames = [np.full(N, value, np.int32) for value in (1, 2, 3)]
slots = [cuda.mem_alloc(4 * N) for _ in frames]
stall(stream)
send(frames, slots, stream)
stream.synchronize()
result(
    all((cuda.from_device_like(slot, frame) == frame).all() for frame, slot in zip(frames, slots))
)
