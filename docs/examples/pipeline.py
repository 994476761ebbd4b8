"""Upload, compute and download at once: three streams, and buffers that take turns."""

import numpy as np

import safecopy as sc

BATCHES, SIZE = 8, 1 << 16

SOURCE = """
__global__ void scale(float *y, const float *x, float factor) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = factor * x[i];
}
"""

scale = sc.Kernel[sc.Out[np.float32], sc.In[np.float32], float](SOURCE, "scale")
host, device = sc.HostPool(max_buffers=2), sc.DevicePool(max_buffers=4)
data = np.random.default_rng(0).random((BATCHES, SIZE), np.float32)
results = sc.HostBuffer.empty(data.shape, np.float32)

with sc.Stream() as upload, sc.Stream() as compute, sc.Stream() as download:
    for i, batch in enumerate(data):
        with (
            host.take(SIZE, np.float32) as staging,  # waits for the upload before last
            device.take(SIZE, np.float32, upload) as x,
            device.take(SIZE, np.float32, compute) as y,
        ):
            staging[:] = batch
            compute.wait_for(x.copy_from_async(staging, upload))
            download.wait_for(scale(y, x, 3.0, grid=SIZE // 256, block=256, stream=compute))
            y.copy_to_async(results[i], download)

assert np.array_equal(results, 3 * data)
print("The results match NumPy's.")
