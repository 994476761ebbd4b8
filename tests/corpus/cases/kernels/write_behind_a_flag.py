"""A scalar argument decides whether the kernel writes at all."""
# kind: read-after-write

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from rig import N, device, holds, kernel, result, stall

maybe = kernel(
    "__global__ void k(int *out, int on) { if (on) out[blockIdx.x * blockDim.x + threadIdx.x] = 5; }"
)
s1, s2 = cuda.Stream(), cuda.Stream()
a, b = device(0), device(9)
on = 1  # racy only
on = 0  # clean only
stall(s1)
maybe(a, np.int32(on), block=(256, 1, 1), grid=(N // 256, 1), stream=s1)  # first
cuda.memcpy_dtod_async(b, a, 4 * N, s2)  # second
result(holds(b, 5 * on))
