"""All work is in the default stream, which PyTorch shares, so its item() waits for PyCUDA's copies and kernel too."""
# kind: none

import os

os.environ["CUDA_MODULE_LOADING"] = (
    "LAZY"  # the libraries are large; each call is warmed up before the stall
)

import numpy as np
import pycuda.autoprimaryctx
import pycuda.driver as cuda
import torch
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
    "__global__ void k(float *y, const float *x) { int i = blockIdx.x * blockDim.x + threadIdx.x; y[i] = 2 * x[i]; }"
).get_function("k")


class Layer:
    def __init__(self):
        self.staging, self.preview = (cuda.pagelocked_zeros(N, np.float32) for _ in range(2))
        self.x = cuda.mem_alloc(4 * N)
        self.y = torch.zeros(N, dtype=torch.float32, device="cuda")

    def __call__(self, value):
        self.staging[:] = value
        cuda.memcpy_htod_async(self.x, self.staging)
        double(np.uintp(self.y.data_ptr()), self.x, block=(256, 1, 1), grid=(N // 256, 1))
        cuda.memcpy_dtoh_async(self.preview, self.y.data_ptr())
        return self.y


layer = Layer()
layer.y.sum().item()
seen = []
for value in (1, 2):
    stall(None)
    loss = layer(value).sum().item()
    seen.append((loss, float(layer.preview[-1])))
result(seen == [(2 * N, 2), (4 * N, 4)])
