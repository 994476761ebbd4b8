"""The same pieces of work, written for plain PyCUDA, for the typed API and for PyTorch."""

import numpy as np

import safecopy as sc

SMALL = 1024  # elements of float32: 4 KiB
PIPELINE = 48 << 20  # elements
ADD = """
__global__ void add(float *sum, float *a, float *b, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x)
        sum[i] = a[i] + b[i];
}
"""


def host_arrays():
    """All contenders share them, since the link's speed depends on where the pages lie."""
    import pycuda.driver as cuda

    sizes = PIPELINE, PIPELINE, SMALL, SMALL, 1 << 18
    return [cuda.pagelocked_zeros(size, np.float32) for size in sizes]


class Raw:
    """PyCUDA's own calls: under the hooks, the drop-in."""

    shifted = 0

    def __init__(self, arrays):
        import pycuda.driver as cuda
        from pycuda.compiler import SourceModule

        self.cuda, self.add = cuda, SourceModule(ADD).get_function("add")
        self.streams = [cuda.Stream() for _ in range(3)]
        self.source, self.result, self.small, self.small_result, self.idle = arrays
        self.devices = [[cuda.mem_alloc(16 << 20) for _ in range(3)] for _ in self.streams]
        self.synchronize = cuda.Context.synchronize

    def uploads(self, count):
        cuda, stream, host, device = self.cuda, self.streams[0], self.small, self.devices[0][0]
        for _ in range(count):
            cuda.memcpy_htod_async(device, host, stream)

    def new_uploads(self, count):
        cuda, stream, host = self.cuda, self.streams[0], self.small
        for address in range(int(self.devices[0][0]) + self.shift(), 1 << 62, 4 * SMALL)[:count]:
            cuda.memcpy_htod_async(address, host, stream)

    def shift(self):
        """Bytes by which to move a batch, so that none of its copies has been made before."""
        self.shifted += 4
        return self.shifted

    def launches(self, count):
        add, stream, (a, b, c), n = self.add, self.streams[0], self.devices[0], np.int32(SMALL)
        for _ in range(count):
            add(c, a, b, n, grid=(4, 1), block=(256, 1, 1), stream=stream)

    def round_trips(self, count):
        cuda, add, stream, (a, b, c) = self.cuda, self.add, self.streams[0], self.devices[0]
        source, result, n = self.small, self.small_result, np.int32(SMALL)
        for _ in range(count):
            cuda.memcpy_htod_async(a, source, stream)
            add(c, a, b, n, grid=(4, 1), block=(256, 1, 1), stream=stream)
            cuda.memcpy_dtoh_async(result, c, stream)
            stream.synchronize()

    def pipeline(self, size):
        cuda, add, n = self.cuda, self.add, np.int32(size)
        chunks = [
            (self.source[at : at + size], self.result[at : at + size])
            for at in range(0, PIPELINE, size)
        ]

        def run():
            for index, (source, result) in enumerate(chunks):
                stream, (a, b, c) = self.streams[index % 3], self.devices[index % 3]
                cuda.memcpy_htod_async(a, source, stream)
                add(c, a, b, n, grid=(512, 1), block=(256, 1, 1), stream=stream)
                cuda.memcpy_dtoh_async(result, c, stream)
            self.synchronize()

        return run


class Plain(Raw):
    def __init__(self, arrays):
        super().__init__([np.asarray(each) for each in arrays])


class Typed(Raw):
    def __init__(self, arrays):
        self.add = sc.Kernel(ADD, "add")
        self.streams = [sc.Stream() for _ in range(3)]
        self.source, self.result, self.small, self.small_result = map(
            sc.HostBuffer.adopt, arrays[:4]
        )
        self.idle = sc.HostBuffer.adopt(arrays[4]).array
        self.devices = [
            [sc.DeviceBuffer.empty(4 << 20, np.float32) for _ in range(3)] for _ in self.streams
        ]
        self.small_devices = [each[:SMALL] for each in self.devices[0]]
        self.synchronize = sc.synchronize

    def uploads(self, count):
        stream, host, device = self.streams[0], self.small, self.small_devices[0]
        for _ in range(count):
            device.copy_from_async(host, stream)

    def new_uploads(self, count):
        stream, host, device = self.streams[0], self.small, self.devices[0][0]
        for at in range(self.shift() // 4, 1 << 62, SMALL)[:count]:
            device[at : at + SMALL].copy_from_async(host, stream)

    def launches(self, count):
        add, stream, (a, b, c), n = self.add, self.streams[0], self.small_devices, np.int32(SMALL)
        for _ in range(count):
            add(c, a, b, n, grid=4, block=256, stream=stream)

    def round_trips(self, count):
        add, stream, (a, b, c) = self.add, self.streams[0], self.small_devices
        source, result, n = self.small, self.small_result, np.int32(SMALL)
        for _ in range(count):
            a.copy_from_async(source, stream)
            add(c, a, b, n, grid=4, block=256, stream=stream)
            c.copy_to_async(result, stream)
            stream.synchronize()

    def pipeline(self, size):
        add, n = self.add, np.int32(size)
        devices = [[each[:size] for each in three] for three in self.devices]
        chunks = [
            (self.source[at : at + size], self.result[at : at + size])
            for at in range(0, PIPELINE, size)
        ]

        def run():
            for index, (source, result) in enumerate(chunks):
                stream, (a, b, c) = self.streams[index % 3], devices[index % 3]
                a.copy_from_async(source, stream)
                add(c, a, b, n, grid=512, block=256, stream=stream)
                c.copy_to_async(result, stream)
            self.synchronize()

        return run


class Torch:
    def __init__(self, _):
        import torch

        self.small, self.device = torch.zeros(SMALL).pin_memory(), torch.zeros(SMALL, device="cuda")
        self.synchronize = torch.cuda.synchronize

    def uploads(self, count):
        host, device = self.small, self.device
        for _ in range(count):
            device.copy_(host, non_blocking=True)
