"""A batched kernel's table of pointers is in place, but a vector that it points to is still being uploaded."""
# kind: read-after-write

# fmt: off
import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from rig import N, device, holds, kernel, result, stall

add_all = kernel("""
__global__ void k(int *total, const int *const *vectors, int count, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int sum = 0;
    for (int v = 0; v < count; v++) sum += vectors[v][i];
    total[i] = sum;
}""")


class Batch:
    def __init__(self, count):
        self.vectors = [device(0) for _ in range(count)]
        self.table = cuda.to_device(np.array([int(x) for x in self.vectors], np.uintp))
        self.transfers, self.compute = cuda.Stream(), cuda.Stream()

    def load(self, rows):
        for vector, row in zip(self.vectors, rows):
            cuda.memcpy_htod_async(vector, row, self.transfers)  # first

    def add_into(self, total):
        self.compute.wait_for_event(cuda.Event().record(self.transfers))  # clean only
        add_all(total, self.table, np.int32(len(self.vectors)), np.int32(N), block=(256, 1, 1), grid=(N // 256, 1), stream=self.compute)  # second


batch, total = Batch(3), device(0)
rows = cuda.pagelocked_empty((3, N), np.int32)
rows[:] = 2
stall(batch.transfers)
batch.load(rows)
batch.add_into(total)
result(holds(total, 6))
