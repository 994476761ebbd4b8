"""The grid is larger than the data, and only the length argument keeps two launches apart."""
# kind: write-after-write

import pycuda.autoinit
import pycuda.driver as cuda
from rig import device, fetch, kernel, result, stall

fill = kernel(
    "__global__ void k(int *a, int n, int v) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) a[i] = v; }"
)
fill.prepare("Pii")
s1, s2 = cuda.Stream(), cuda.Stream()
d = device(0)
count = 1001  # racy only
count = 1000  # clean only
stall(s1)
fill.prepared_async_call((4, 1), (256, 1, 1), s1, int(d), count, 1)  # first
fill.prepared_async_call((4, 1), (256, 1, 1), s2, int(d) + 4000, 1000, 2)  # second
result(fetch(d)[1000] == 2)
