"""Runs out of device memory, both with and without work in flight, and continues afterwards."""

import gc
import sys

import numpy as np
import pytest

import safecopy as sc

MIB = 1 << 20


class Typed:
    def __init__(self):
        self.error, self.stream = sc.OutOfMemoryError, sc.Stream()
        self.host, self.device = sc.HostBuffer.zeros(4096, np.uint8), self.allocate(4096)

    def free_bytes(self):
        return sc.Device.current().memory_info().free

    def allocate(self, size):
        return sc.DeviceBuffer.empty(size, np.uint8)

    def queue(self, device, value):
        device[:4096].fill_async(value, self.stream)
        device[:4096].copy_to_async(self.host, self.stream)


class Hooked:
    def __init__(self):
        sc.install()
        import pycuda.autoinit  # noqa: F401
        import pycuda.driver as cuda

        self.cuda, self.allocate = cuda, cuda.mem_alloc
        self.error, self.stream = cuda.MemoryError, cuda.Stream()
        self.host, self.device = cuda.pagelocked_zeros(4096, np.uint8), self.allocate(4096)

    def free_bytes(self):
        return self.cuda.mem_get_info()[0]

    def queue(self, device, value):
        self.cuda.memset_d8_async(device, value, 4096, self.stream)
        self.cuda.memcpy_dtoh_async(self.host, device, self.stream)


def is_refused(front_end, size):
    with pytest.raises(front_end.error) as caught:
        front_end.allocate(size)
    return "out of memory" in str(caught.value.__cause__ or caught.value)


def finish(front_end, value):
    with pytest.raises(sc.ReadAfterWriteError):
        front_end.host[0]
    front_end.stream.synchronize()
    assert front_end.host[0] == front_end.host[-1] == value


def allocate_all_memory(front_end):
    allocations, size = [], 1 << 36
    while size >= 16 * MIB:
        try:
            allocations.append(front_end.allocate(size))
        except front_end.error:
            size //= 2
    return allocations


def main(front_end):
    for value in range(4):  # load all the code that is needed
        front_end.queue(front_end.device, value)
    finish(front_end, 3)
    at_first = front_end.free_bytes()

    front_end.queue(front_end.device, 4)
    assert is_refused(front_end, 2 * at_first)
    finish(front_end, 4)
    assert is_refused(front_end, 2 * at_first)

    large = front_end.allocate(at_first * 3 // 5)
    front_end.queue(large, 5)
    assert is_refused(front_end, at_first * 3 // 5)
    if isinstance(front_end, Typed):  # the typed API keeps a dropped buffer until a wait
        large = None
        assert is_refused(front_end, at_first * 3 // 5)
    finish(front_end, 5)
    del large
    front_end.allocate(at_first * 3 // 5).free()

    block = front_end.allocate(128 * MIB)
    front_end.queue(front_end.device, 6)
    allocations = allocate_all_memory(front_end)
    assert is_refused(front_end, 128 * MIB)
    finish(front_end, 6)
    # The only room is the block just freed, so debug mode must release that from its quarantine.
    for value in (7, 8, 9):
        block.free()
        block = front_end.allocate(128 * MIB)
        front_end.queue(block, value)
        assert is_refused(front_end, 128 * MIB)
        finish(front_end, value)
    del allocations, block
    assert front_end.free_bytes() > at_first - 512 * MIB
    print("went on")


if __name__ == "__main__":
    gc.freeze()  # for speed: PyCUDA collects garbage at each allocation that fails
    main({"typed": Typed, "hooked": Hooked}[sys.argv[1]]())
