"""A __constant__ is updated while a kernel that reads it is queued on another stream."""
# kind: write-after-read

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from pycuda.compiler import SourceModule
from rig import N, device, holds, result, stall

module = SourceModule(
    "__constant__ int gain; __global__ void k(int *out) { out[blockIdx.x * blockDim.x + threadIdx.x] = gain; }"
)
apply_gain = module.get_function("k")
gain, _ = module.get_global("gain")
s1, s2 = cuda.Stream(), cuda.Stream()
d = device(0)
new_gain = cuda.pagelocked_zeros(1, np.int32)
cuda.memcpy_htod(gain, np.array([3], np.int32))
stall(s1)
apply_gain(d, block=(256, 1, 1), grid=(N // 256, 1), stream=s1)  # first
s1.synchronize()  # clean only
cuda.memcpy_htod_async(gain, new_gain, s2)  # second
result(holds(d, 3))
