"""A race between two streams: the event is recorded one line too early."""

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda


def main():
    work, readback = cuda.Stream(), cuda.Stream()
    ready = cuda.Event()
    frame = cuda.pagelocked_zeros(1000, np.float32)
    result = cuda.pagelocked_zeros(1000, np.float32)
    d_frame = cuda.mem_alloc(frame.nbytes)
    d_result = cuda.mem_alloc(frame.nbytes)

    cuda.memcpy_htod_async(d_frame, frame, work)
    ready.record(work)
    cuda.memcpy_dtod_async(d_result, d_frame, frame.nbytes, work)
    readback.wait_for_event(ready)
    cuda.memcpy_dtoh_async(result, d_result, readback)
    readback.synchronize()
    print(result.sum())


main()
