"""An inference loop in plain PyCUDA, with a race."""

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda


def execute(bindings, stream_handle):
    """Replaces the TensorRT call that would queue the network. The input serves as the scores."""


stream, done = cuda.Stream(), cuda.Event()
image = cuda.pagelocked_empty(1000, np.float32)
scores = cuda.pagelocked_zeros(1000, np.float32)
d_image = d_scores = cuda.mem_alloc(image.nbytes)

for label in (7, 42, 500):
    image[:] = np.arange(1000) == label
    cuda.memcpy_htod_async(d_image, image, stream)
    execute([int(d_image), int(d_scores)], stream.handle)
    done.record(stream)
    cuda.memcpy_dtoh_async(scores, d_scores, stream)
    done.synchronize()
    print("label", scores.argmax())
