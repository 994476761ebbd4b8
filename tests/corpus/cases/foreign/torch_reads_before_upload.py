"""PyCUDA uploads into a tensor in a non-blocking stream; PyTorch sums it in its own. The only waits are PyTorch's."""
# kind: read-after-write
# tags: suspected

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


class Feeder:
    def __init__(self):
        self.stream = cuda.Stream(1)
        self.seen_by_torch = torch.cuda.ExternalStream(self.stream.handle)
        self.staging = cuda.pagelocked_zeros(N, np.float32)
        self.batch = torch.zeros(N, dtype=torch.float32, device="cuda")

    def feed(self, value):
        self.staging[:] = value
        cuda.memcpy_htod_async(self.batch.data_ptr(), self.staging, self.stream)  # first
        torch.cuda.current_stream().wait_stream(self.seen_by_torch)  # clean only
        return self.batch


def model(batch):
    return batch.sum().item()  # second


feeder = Feeder()
model(feeder.batch)
torch.cuda.synchronize()
stall(feeder.stream)
totals = [model(feeder.feed(value)) for value in (1, 2, 3)]
result(totals == [N, 2 * N, 3 * N])
