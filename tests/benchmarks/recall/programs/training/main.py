"""Training with a loader that stages the next batch in its own stream."""

from collections import namedtuple

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from pycuda import gpuarray
from pycuda.compiler import SourceModule

Batch = namedtuple("Batch", "data size ready")
update = SourceModule("""
__global__ void update(float *weights, float *loss, const float *batch, int n) {
    int i = threadIdx.x;
    if (i >= n) return;
    float error = batch[i] - weights[i];
    weights[i] += 0.1f * error;
    atomicAdd(loss, error * error);
}
""").get_function("update")


class Loader:
    def __init__(self, samples, size):
        self.samples, self.size = samples, size
        self.stream = cuda.Stream()
        self.pinned = cuda.pagelocked_empty(size, np.float32)

    def __iter__(self):
        for start in range(0, len(self.samples), self.size):
            chunk = self.samples[start : start + self.size]
            n = len(chunk)
            self.stream.synchronize()
            self.pinned[:n] = chunk
            data = gpuarray.empty(n, np.float32)
            data.set_async(self.pinned[:n], stream=self.stream)
            yield Batch(data, n, cuda.Event().record(self.stream))


def train(loader, epochs):
    stream = cuda.Stream()
    weights = gpuarray.to_gpu(np.zeros(loader.size, np.float32))
    d_loss, loss = cuda.mem_alloc(4), cuda.pagelocked_zeros(1, np.float32)
    for epoch in range(epochs):
        cuda.memset_d32_async(d_loss, 0, 1, stream)
        for batch in loader:
            stream.wait_for_event(batch.ready)
            n = np.int32(batch.size)
            update(weights, d_loss, batch.data, n, block=(loader.size, 1, 1), stream=stream)
        cuda.memcpy_dtoh_async(loss, d_loss, stream)
        stream.synchronize()
        print(f"epoch {epoch}: loss {loss[0]:.3f}")
    return weights.get()


if __name__ == "__main__":
    train(Loader(np.random.rand(80).astype(np.float32), 32), epochs=2)
