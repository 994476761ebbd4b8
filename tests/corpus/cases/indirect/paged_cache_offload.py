"""A page of a cache goes to the host once it is booked as full, though the scatter that fills it is still queued."""
# kind: read-after-write

# fmt: off
import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from rig import N, kernel, result, stall

append_rows = kernel("""
__global__ void k(int *cache, const long long *slots, const int *rows, int count) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    if (t >= count) return;
    long long slot = slots[t];
    if (slot < 0) return;  // padding
    cache[slot] = rows[t];
}""")


class PagedCache:
    def __init__(self, pages):
        self.memory = cuda.to_device(np.zeros(pages * N, np.int32))
        self.spilled = cuda.pagelocked_zeros((pages, N), np.int32)
        self.compute, self.store = cuda.Stream(), cuda.Stream()
        self.computed = cuda.Event()

    def append(self, slots, rows):
        append_rows(self.memory, slots, rows, np.int32(N), block=(256, 1, 1), grid=(N // 256, 1), stream=self.compute)  # first

    def spill(self, pages):
        self.store.wait_for_event(self.computed.record(self.compute))  # clean only
        for page in pages:
            cuda.memcpy_dtoh_async(self.spilled[page], int(self.memory) + 4 * N * page, self.store)  # second


cache = PagedCache(pages=8)
slots = cuda.to_device(3 * N + np.arange(N, dtype=np.int64))
rows = cuda.to_device(np.full(N, 7, np.int32))
cuda.Context.synchronize()
stall(cache.compute)
cache.append(slots, rows)
cache.spill([3])
cache.store.synchronize()
result((cache.spilled[3] == 7).all())
