"""The textbook overlap pipeline: each stream gets the same base pointer and an integer offset."""
# kind: read-after-write

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from rig import N, device, kernel, result, stall

bump = kernel(
    "__global__ void k(int *a, int offset) { a[offset + blockIdx.x * blockDim.x + threadIdx.x] += 1; }"
)
streams = [cuda.Stream() for _ in range(4)]
d = device(0)
h = cuda.pagelocked_zeros(N, np.int32)
chunk = N // 4
for s in streams:
    stall(s)
for i, s in enumerate(streams):
    cuda.memcpy_htod_async(int(d) + 4 * i * chunk, h[i * chunk : (i + 1) * chunk], s)
    bump(d, np.int32(i * chunk), block=(256, 1, 1), grid=(chunk // 256, 1), stream=s)  # first
down = [cuda.Stream() for _ in streams]  # racy only
down = streams  # clean only
for i, s in enumerate(down):
    cuda.memcpy_dtoh_async(h[i * chunk : (i + 1) * chunk], int(d) + 4 * i * chunk, s)  # second
cuda.Context.synchronize()
result((h == 1).all())
