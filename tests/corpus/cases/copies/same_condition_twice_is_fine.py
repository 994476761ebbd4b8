"""The copy and its wait hang on the same condition."""
# kind: none

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from rig import N, device, result, stall


def download(h, d, s, overlap):
    if overlap:
        cuda.memcpy_dtoh_async(h, d, s)
    else:
        cuda.memcpy_dtoh(h, d)
    if overlap:
        s.synchronize()
    return int(h[0])


s = cuda.Stream()
d = device(7)
stall(s)
result(
    all(
        download(cuda.pagelocked_zeros(N, np.int32), d, s, overlap) == 7
        for overlap in (True, False)
    )
)
