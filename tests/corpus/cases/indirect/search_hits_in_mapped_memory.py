"""A search reports its rare hits straight into mapped host memory, which is read with no wait for the stream."""
# kind: read-after-write

# fmt: off
import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from rig import N, kernel, result, stall

search = kernel("""
__global__ void k(volatile unsigned *hit, const unsigned *header, unsigned first, unsigned target) {
    unsigned nonce = first + blockIdx.x * blockDim.x + threadIdx.x;
    unsigned digest = (nonce ^ header[0]) * 2654435761u;
    if (digest != target) return;
    hit[1] = nonce;
    hit[0] = 1;
}""")


class Lane:
    def __init__(self):
        self.stream = cuda.Stream()
        self.hit = cuda.pagelocked_zeros(2, np.uint32, mem_flags=cuda.host_alloc_flags.DEVICEMAP)
        self.pointer = np.uintp(self.hit.base.get_device_pointer())

    def start(self, header, first, target):
        search(self.pointer, header, np.uint32(first), np.uint32(target), block=(256, 1, 1), grid=(N // 256, 1), stream=self.stream)  # first

    def collect(self):
        self.stream.synchronize()  # clean only
        found, nonce = self.hit.tolist()  # second
        return [nonce] if found else []


KEY, ANSWER = 0x5A5A, N + 1234
header = cuda.to_device(np.array([KEY], np.uint32))
lanes = [Lane(), Lane()]
cuda.Context.synchronize()
for i, lane in enumerate(lanes):
    stall(lane.stream)
    lane.start(header, i * N, (ANSWER ^ KEY) * 2654435761 % 2**32)
hits = [nonce for lane in lanes for nonce in lane.collect()]
result(hits == [ANSWER])
