"""Two detectors have their own streams and buffers, but count their finds in one __device__ variable."""
# kind: write-after-read

# fmt: off
import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from pycuda.compiler import SourceModule
from rig import N, result, stall

SOURCE = """
__device__ unsigned int found = 0;

__global__ void bright_pixels(const int *image, int n, int threshold, int *where) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && image[i] > threshold) where[atomicAdd(&found, 1u)] = i;
}"""
shared = SourceModule(SOURCE)  # racy only


class Detector:
    def __init__(self):
        self.module = shared  # racy only
        self.module = SourceModule(SOURCE)  # clean only
        self.search = self.module.get_function("bright_pixels")
        self.counter = self.module.get_global("found")[0]
        self.where = cuda.mem_alloc(4 * N)
        self.count = cuda.pagelocked_zeros(1, np.uint32)
        self.stream = cuda.Stream()

    def start(self, image):
        cuda.memset_d32_async(self.counter, 0, 1, self.stream)  # second
        self.search(image, np.int32(N), np.int32(0), self.where, block=(256, 1, 1), grid=(N // 256, 1), stream=self.stream)
        stall(self.stream)
        cuda.memcpy_dtoh_async(self.count, self.counter, self.stream)  # first

    def finish(self):
        self.stream.synchronize()
        return int(self.count[0])


wanted = [100, 250]
images = [cuda.to_device((np.arange(N) < count).astype(np.int32)) for count in wanted]
detectors = [Detector() for _ in images]
cuda.Context.synchronize()
for detector, image in zip(detectors, images):
    detector.start(image)
result([detector.finish() for detector in detectors] == wanted)
