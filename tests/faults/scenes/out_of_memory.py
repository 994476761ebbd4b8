"""Runs out of device memory, with work in flight and after it, and goes on."""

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


def is_refused(front, size):
    with pytest.raises(front.error) as caught:
        front.allocate(size)
    return "out of memory" in str(caught.value.__cause__ or caught.value)


def finish(front, value):
    with pytest.raises(sc.ReadAfterWriteError):
        front.host[0]
    front.stream.synchronize()
    assert front.host[0] == front.host[-1] == value


def take_it_all(front):
    hoard, size = [], 1 << 36
    while size >= 16 * MIB:
        try:
            hoard.append(front.allocate(size))
        except front.error:
            size //= 2
    return hoard


def main(front):
    for value in range(4):  # which loads all the code that is needed
        front.queue(front.device, value)
    finish(front, 3)
    at_first = front.free_bytes()

    front.queue(front.device, 4)
    assert is_refused(front, 2 * at_first)
    finish(front, 4)
    assert is_refused(front, 2 * at_first)

    large = front.allocate(at_first * 3 // 5)
    front.queue(large, 5)
    assert is_refused(front, at_first * 3 // 5)
    if isinstance(front, Typed):  # which keeps a dropped buffer until its work is waited for
        large = None
        assert is_refused(front, at_first * 3 // 5)
    finish(front, 5)
    del large
    front.allocate(at_first * 3 // 5).free()

    block = front.allocate(128 * MIB)
    front.queue(front.device, 6)
    hoard = take_it_all(front)
    assert is_refused(front, 128 * MIB)
    finish(front, 6)
    for value in (7, 8, 9):  # the only room is the grave, which debug mode must give up
        block.free()
        block = front.allocate(128 * MIB)
        front.queue(block, value)
        assert is_refused(front, 128 * MIB)
        finish(front, value)
    del hoard, block
    assert front.free_bytes() > at_first - 512 * MIB
    print("went on")


if __name__ == "__main__":
    gc.freeze()  # PyCUDA collects at each allocation that fails
    main({"typed": Typed, "hooked": Hooked}[sys.argv[1]]())
