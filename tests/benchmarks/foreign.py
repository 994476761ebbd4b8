"""What listening through CUPTI costs PyTorch and CuPy: python tests/benchmarks/foreign.py

It needs a GPU. Each program runs in one process under the hooks, with CUPTI off and on in turns. A
batch of steps ends with a PyCUDA upload and a wait, so its time includes emptying the queue. A
figure is the median of the batches.
"""

import statistics
import time

import cupy
import numpy as np
import pycuda.autoprimaryctx  # noqa: F401
import pycuda.driver as cuda
import torch
from torch import nn

import safecopy

TURNS, BATCHES = 12, 4


def programs():
    """Yield each program's name, its step, and the steps in a batch."""
    a, b = (torch.ones(1024, device="cuda") for _ in range(2))
    square, array = torch.ones(64, 64, device="cuda"), cupy.ones(1024, "f4")
    pinned, event = torch.ones(1024).pin_memory(), torch.cuda.Event()
    yield "PyTorch: `a.add_(b)`", lambda: a.add_(b), 1000
    yield "PyTorch: a matrix product", lambda: square @ square, 1000
    yield "PyTorch: a 4 KiB upload", lambda: a.copy_(pinned, non_blocking=True), 1000
    yield "PyTorch: recording an event", event.record, 1000
    yield "PyTorch: a wait for the stream", torch.cuda.current_stream().synchronize, 1000
    yield "CuPy: a ufunc", lambda: cupy.add(array, array, out=array), 1000

    def training(model, *shape):
        optimizer = torch.optim.AdamW(model.cuda().parameters())
        batch = torch.randn(shape, device="cuda")

        def step():
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            loss.item()

        return step

    dense = [each for _ in range(4) for each in (nn.Linear(256, 256), nn.ReLU())]
    yield "Training: 4 small dense layers", training(nn.Sequential(*dense), 64, 256), 20
    layers = [(nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()) for _ in range(16)]
    convolutions = nn.Sequential(*(each for layer in layers for each in layer))
    yield "Training: 16 convolutions", training(convolutions, 32, 64, 56, 56), 3
    layer = nn.TransformerEncoderLayer(512, 8, batch_first=True)
    yield (
        "Training: a transformer of 6 layers",
        training(nn.TransformerEncoder(layer, 6), 16, 128, 512),
        3,
    )


def main():
    safecopy.install()
    host, device = cuda.pagelocked_zeros(16, np.float32), cuda.mem_alloc(64)

    def batch(step, count):
        start = time.perf_counter()
        for _ in range(count):
            step()
        cuda.memcpy_htod_async(device, host)
        cuda.Context.synchronize()
        return (time.perf_counter() - start) / count * 1e6

    print("| One step | CUPTI off, µs | On, µs | Added, µs | Ratio |\n|---|--:|--:|--:|--:|")
    for name, step, count in programs():
        times = {False: [], True: []}
        for is_on in [False, True] * TURNS:
            safecopy.configure(cupti=is_on)
            batch(step, count)
            times[is_on] += [batch(step, count) for _ in range(BATCHES)]
        off, on = map(statistics.median, times.values())
        print(f"| {name} | {off:,.1f} | {on:,.1f} | {on - off:,.1f} | {on / off:.2f} |")


if __name__ == "__main__":
    main()
