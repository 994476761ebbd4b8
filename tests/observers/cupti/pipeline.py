"""A training pipeline in PyCUDA, PyTorch and CuPy. An argument names a wait to leave out.

PyCUDA uploads raw frames and normalizes them in a stream of its own, into two tensors in turn.
PyTorch trains on them, CuPy makes a histogram of the outputs, and PyCUDA downloads that.
"""

import sys

import cupy
import numpy as np
import pycuda.autoprimaryctx  # noqa: F401
import pycuda.driver as cuda
import torch
from pycuda.compiler import SourceModule
from torch import nn

BATCH, SIDE, BINS = 16, 32, 16
PIXELS = BATCH * SIDE * SIDE
omitted = sys.argv[1:]

normalize = SourceModule("""
__global__ void normalize(float *out, const unsigned char *raw, const float *table, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = table[raw[i]];
}""").get_function("normalize")

loading, saving = cuda.Stream(1), cuda.Stream(1)
loading_in_torch = torch.cuda.ExternalStream(loading.handle)
in_cupy = cupy.cuda.Stream(non_blocking=True)
table = torch.linspace(-1, 1, 256, device="cuda")
staging = [torch.empty(PIXELS, dtype=torch.uint8).pin_memory().numpy() for _ in range(2)]
raw = [cuda.mem_alloc(PIXELS) for _ in range(2)]
inputs = [torch.empty(BATCH, 1, SIDE, SIDE, device="cuda") for _ in range(2)]
loaded, consumed = ([torch.cuda.Event() for _ in range(2)] for _ in range(2))
counts = cuda.pagelocked_zeros(BINS, np.int64)
layers = nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()
model = nn.Sequential(*layers, nn.Linear(8 * SIDE * SIDE, 10)).cuda()
optimizer = torch.optim.Adam(model.parameters())
random = np.random.default_rng(0)
torch.cuda.synchronize()


def load(slot):
    if "refill" not in omitted:
        loaded[slot].synchronize()
    staging[slot][:] = random.integers(0, 256, PIXELS)  # refill
    cuda.memcpy_htod_async(raw[slot], staging[slot], loading)
    if "overwrite" not in omitted:
        loading_in_torch.wait_event(consumed[slot])
    arguments = np.uintp(inputs[slot].data_ptr()), raw[slot], np.uintp(table.data_ptr())
    shape = dict(block=(256, 1, 1), grid=(PIXELS // 256, 1), stream=loading)
    normalize(*arguments, np.int32(PIXELS), **shape)  # overwrite
    loaded[slot].record(loading_in_torch)


def train(slot):
    if "train" not in omitted:
        torch.cuda.current_stream().wait_event(loaded[slot])
    batch = torch.cat([inputs[slot], inputs[slot].flip(3)])  # train
    consumed[slot].record()
    outputs = model(batch)
    optimizer.zero_grad()
    outputs.square().mean().backward()
    optimizer.step()
    return outputs.detach()


def save(outputs):
    torch.cuda.ExternalStream(in_cupy.ptr).wait_stream(torch.cuda.current_stream())
    with in_cupy:
        bins = (cupy.abs(cupy.from_dlpack(outputs)) * 4).astype("i4").ravel() % BINS
        histogram = (bins[:, None] == cupy.arange(BINS)).sum(0)
    if "download" not in omitted:
        cupy.cuda.ExternalStream(saving.handle).wait_event(in_cupy.record())
    cuda.memcpy_dtoh_async(counts, histogram.data.ptr, saving)  # download
    if "read" not in omitted:
        cupy.cuda.runtime.streamSynchronize(saving.handle)
    return int(counts.sum())  # read


total, recent = 0, []
load(0)
for step in range(40):
    load((step + 1) % 2)
    recent.append(train(step % 2))
    if len(recent) == 8:
        total += save(torch.cat(recent))
        recent.clear()
        torch.cuda.empty_cache()
torch.cuda.synchronize()
print("counted", total)
