"""Upload, compute and download at once: three streams, and two sets of buffers that take turns."""

import numpy as np

import safecopy as sc

BATCHES, SIZE = 8, 1 << 16

SOURCE = """
__global__ void scale(float *y, const float *x, float factor) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = factor * x[i];
}
"""


def scale_on_the_simulator(y, x, factor):
    y[:] = factor * x


class Slot:
    def __init__(self):
        self.staging = sc.HostBuffer.empty(SIZE, np.float32)
        self.x = sc.DeviceBuffer.empty(SIZE, np.float32)
        self.y = sc.DeviceBuffer.empty(SIZE, np.float32)
        self.uploaded, self.computed, self.downloaded = sc.Event(), sc.Event(), sc.Event()


scale = sc.Kernel(SOURCE, "scale", reads=["x"], writes=["y"], stand_in=scale_on_the_simulator)
upload, compute, download = sc.Stream(), sc.Stream(), sc.Stream()
slots = [Slot(), Slot()]
data = np.random.default_rng(0).random((BATCHES, SIZE), np.float32)
results = sc.HostBuffer.empty(BATCHES * SIZE, np.float32)

for i, batch in enumerate(data):
    slot = slots[i % 2]

    slot.uploaded.synchronize()  # the slot's last upload has read `staging`
    slot.staging[:] = batch

    upload.wait_for(slot.computed)  # the slot's last launch has read `x`
    slot.x.copy_from_async(slot.staging, upload)
    slot.uploaded.record(upload)

    compute.wait_for(slot.uploaded)  # this upload has written `x`
    compute.wait_for(slot.downloaded)  # the slot's last download has read `y`
    scale(slot.y, slot.x, 3.0, grid=SIZE // 256, block=256, stream=compute)
    slot.computed.record(compute)

    download.wait_for(slot.computed)  # this launch has written `y`
    slot.y.copy_to_async(results[i * SIZE : (i + 1) * SIZE], download)
    slot.downloaded.record(download)

download.synchronize()  # every download has written `results`
assert np.array_equal(results, 3 * data.ravel())
print("The results match NumPy's.")
