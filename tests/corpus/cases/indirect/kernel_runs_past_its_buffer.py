"""The grid is rounded up and the kernel has no bounds check, so its last block writes past the end."""
# kind: out-of-bounds
# tags: contract

# fmt: off
import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from rig import kernel, result

fill = kernel("__global__ void k(int *x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 2; }")
count = 1000  # racy only
count = 1024  # clean only
d = cuda.mem_alloc(4 * count)  # first
fill(d, block=(256, 1, 1), grid=((count + 255) // 256, 1))  # second
result((cuda.from_device(d, count, np.int32) == 2).all())
