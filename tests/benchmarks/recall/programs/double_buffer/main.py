"""Filtering a signal in blocks, with two sets of buffers that take turns."""

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from pycuda.compiler import SourceModule

SOURCE = """
__global__ void smooth(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i > 0 && i < n) y[i] = 0.5f * (x[i] + x[i - 1]);
}
__global__ void accumulate(float *total, const float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) total[i] += x[i];
}
"""
N = 128


class Filter:
    def __init__(self):
        module = SourceModule(SOURCE)
        self.smooth = module.get_function("smooth")
        self.accumulate = module.get_function("accumulate")
        self.streams = [cuda.Stream(), cuda.Stream()]
        self.h_in = [cuda.pagelocked_empty(N, np.float32) for _ in range(2)]
        self.h_out = [cuda.pagelocked_empty(N, np.float32) for _ in range(2)]
        self.d_in = [cuda.mem_alloc(4 * N) for _ in range(2)]
        self.d_out = [cuda.mem_alloc(4 * N) for _ in range(2)]

    def apply(self, blocks):
        results = []
        for i, block in enumerate(blocks):
            b = i % 2
            if i >= 2:
                self.streams[b].synchronize()
                results.append(self.h_out[b].copy())
            self.h_in[b][:] = block
            cuda.memcpy_htod_async(self.d_in[b], self.h_in[b], self.streams[b])
            self.smooth(
                self.d_in[b], self.d_out[b], np.int32(N), block=(N, 1, 1), stream=self.streams[b]
            )
            cuda.memcpy_dtoh_async(self.h_out[b], self.d_out[b], self.streams[b])
        for i in range(max(len(blocks) - 2, 0), len(blocks)):
            self.streams[i % 2].synchronize()
            results.append(self.h_out[i % 2].copy())
        return np.concatenate(results)

    def total(self, blocks):
        copy, compute = cuda.Stream(), cuda.Stream()
        uploaded = [cuda.Event() for _ in range(2)]
        consumed = [cuda.Event() for _ in range(2)]
        d_total, total = cuda.mem_alloc(4 * N), cuda.pagelocked_empty(N, np.float32)
        cuda.memset_d32_async(d_total, 0, N, compute)
        now = 0
        for block in blocks:
            uploaded[now].synchronize()
            self.h_in[now][:] = block
            copy.wait_for_event(consumed[now])
            cuda.memcpy_htod_async(self.d_in[now], self.h_in[now], copy)
            uploaded[now].record(copy)
            compute.wait_for_event(uploaded[now])
            self.accumulate(d_total, self.d_in[now], np.int32(N), block=(N, 1, 1), stream=compute)
            consumed[now].record(compute)
            now = 1 - now
        cuda.memcpy_dtoh_async(total, d_total, compute)
        compute.synchronize()
        return total.tolist()


if __name__ == "__main__":
    signal = np.random.rand(5, N).astype(np.float32)
    stage = Filter()
    print(stage.apply(signal).shape, stage.total(signal)[0])
