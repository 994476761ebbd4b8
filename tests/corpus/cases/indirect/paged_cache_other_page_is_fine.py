"""Finished pages of a cache go to the host while a scatter fills another page. Only the indexes say so."""
# kind: none

# fmt: off
import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from rig import N, kernel, result, stall

append_rows = kernel("""
__global__ void k(int *cache, const long long *slots, const int *rows, int count) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    if (t < count) cache[slots[t]] = rows[t];
}""")

PAGES = 4
memory = cuda.to_device(np.zeros(PAGES * N, np.int32))
spilled = cuda.pagelocked_zeros((PAGES, N), np.int32)
slots = [cuda.to_device(page * N + np.arange(N, dtype=np.int64)) for page in range(PAGES)]
rows = [cuda.to_device(np.full(N, page + 1, np.int32)) for page in range(PAGES)]
compute, store, computed = cuda.Stream(), cuda.Stream(), cuda.Event()
cuda.Context.synchronize()
stall(store)
for page in range(PAGES):
    append_rows(memory, slots[page], rows[page], np.int32(N), block=(256, 1, 1), grid=(N // 256, 1), stream=compute)
    store.wait_for_event(computed.record(compute))
    cuda.memcpy_dtoh_async(spilled[page], int(memory) + 4 * N * page, store)
store.synchronize()
result(all((spilled[page] == page + 1).all() for page in range(PAGES)))
