"""A search that runs kernels until one sets a flag in managed memory, and then sorts the hits."""

from pathlib import Path

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from pycuda.compiler import SourceModule

module = SourceModule(Path(__file__).with_name("search.cu").read_text())
search, score = module.get_function("search"), module.get_function("score")


def find(limit):
    found = cuda.managed_zeros(1, np.uint32, mem_flags=cuda.mem_attach_flags.GLOBAL)
    for start in range(0, limit, 64):
        search(found, np.uint32(start), block=(64, 1, 1))
        pycuda.autoinit.context.synchronize()
        if found[0]:
            return int(found[0])
    return None


def best(count):
    upload, compute = cuda.Stream(), cuda.Stream()
    keys = cuda.pagelocked_empty(count, np.uint32)
    scores = cuda.pagelocked_empty(count, np.uint32)
    d_keys, d_scores = cuda.mem_alloc(keys.nbytes), cuda.mem_alloc(scores.nbytes)
    keys[:] = np.arange(count)
    cuda.memcpy_htod_async(d_keys, keys, upload)
    uploaded, start, end = cuda.Event(), cuda.Event(), cuda.Event()
    uploaded.record(upload)
    compute.wait_for_event(uploaded)
    start.record(compute)
    score(d_scores, d_keys, block=(count, 1, 1), stream=compute)
    cuda.memcpy_dtoh_async(scores, d_scores, compute)
    end.record(compute)
    end.synchronize()
    return sorted(scores)[-3:]


print(find(1024), best(64))
