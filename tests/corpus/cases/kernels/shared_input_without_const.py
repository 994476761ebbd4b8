"""Two streams may read one input that lacks const; a third launch may not write it."""
# kind: write-after-read

import pycuda.autoinit
import pycuda.driver as cuda
from rig import N, device, holds, kernel, result, stall

add = kernel(
    "__global__ void k(int *out, int *in) { int i = blockIdx.x * blockDim.x + threadIdx.x; out[i] = in[i] + 1; }"
)
s1, s2 = cuda.Stream(), cuda.Stream()
weights, a, b = device(1), device(0), device(7)
shape = {"block": (256, 1, 1), "grid": (N // 256, 1)}
stall(s1)
add(a, weights, stream=s1, **shape)  # first
add(weights, b, stream=s2, **shape)  # second  # racy only
add(b, weights, stream=s2, **shape)  # clean only
result(holds(a, 2))
