"""A million mixed operations, typed and drop-in. Exits with 1 unless memory stays steady.

python tests/benchmarks/soak.py [OPERATIONS]
"""

import gc
import mmap
import sys
import time
from pathlib import Path

import numpy as np

import safecopy as sc
from safecopy import sim
from safecopy.runtime import backend

SIZE, WIDE = 256, 1 << 20  # elements
SAMPLES, WARM_UP = 20, 8  # the samples in which the bounded caches may still be filling
MOST_HOST_GROWTH, MOST_DEVICE_GROWTH = 8 << 20, 8 << 20
SOURCE = """
__global__ void add(int *y, const int *x, int n) { y[threadIdx.x] = x[threadIdx.x] + n; }
"""


def add(y, x, n):
    y[:SIZE] = x[:SIZE] + n


class Typed:
    def __init__(self):
        self.kernel, self.stream = sc.Kernel(SOURCE, "add", stand_in=add), sc.Stream()
        self.source, self.result = (sc.HostBuffer.zeros(SIZE, np.int32) for _ in range(2))
        self.x, self.y, self.wide = self.allocate(SIZE), self.allocate(SIZE), self.allocate(WIDE)
        self.pool = sc.HostPool()

    def allocate(self, size):
        return sc.DeviceBuffer.empty(size, np.int32)

    def part(self, start):
        return self.wide[start : start + SIZE]

    def trip(self, x, n, result, stream):
        x.copy_from_async(self.source, stream)
        self.kernel(self.y, x, n, grid=1, block=SIZE, stream=stream)
        self.y.copy_to_async(result, stream)

    def trip_with_new_objects(self, n):
        stream, result = sc.Stream(blocking=False), self.pool.take(SIZE, np.int32)
        stream.wait_for(self.stream.record())
        self.trip(self.allocate(SIZE), n, result, stream)  # which is dropped in flight
        result[...] = self.y.submit_download(stream).result()
        return result


class Hooked:
    def __init__(self):
        import pycuda.driver as cuda
        from pycuda.compiler import SourceModule
        from pycuda.tools import PageLockedMemoryPool

        self.cuda, self.pool = cuda, PageLockedMemoryPool()
        self.kernel, self.stream = SourceModule(SOURCE).get_function("add"), cuda.Stream()
        self.source, self.result = (cuda.pagelocked_zeros(SIZE, np.int32) for _ in range(2))
        self.x, self.y, self.wide = (cuda.mem_alloc(4 * size) for size in (SIZE, SIZE, WIDE))

    def part(self, start):
        return int(self.wide) + 4 * start

    def trip(self, x, n, result, stream):
        self.cuda.memcpy_htod_async(x, self.source, stream)
        self.kernel(self.y, np.uintp(int(x)), n, grid=(1, 1), block=(SIZE, 1, 1), stream=stream)
        self.cuda.memcpy_dtoh_async(result, self.y, stream)

    def trip_with_new_objects(self, n):
        cuda = self.cuda
        stream, x = cuda.Stream(1), cuda.mem_alloc(4 * SIZE)
        result = self.pool.allocate((SIZE,), np.int32)
        stream.wait_for_event(cuda.Event().record(self.stream))
        cuda.memset_d32_async(x, 0, SIZE, stream)
        self.trip(x, n, result, stream)
        cuda.Event().record(stream).synchronize()
        return result


def play_round(front, number):
    """Returns how many copies, memsets and launches it made."""
    front.source[:] = number
    one, n = np.int32(1), np.int32(number)
    for _ in range(28):
        front.trip(front.x, one, front.result, front.stream)
    for index in range(4):  # never the same again
        front.trip(front.part((4 * number + index) % (WIDE - SIZE)), n, front.result, front.stream)
    result = front.trip_with_new_objects(one)
    if (front.result[-1], result[-1]) != (2 * number, number + 1):
        sys.exit(f"round {number} of {type(front).__name__} gave a wrong result")
    return 3 * (28 + 4) + 4


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def main(operations):
    device = sc.Device.current()
    sc.install()
    if backend.get().simulated:
        sim.stand_in("add")(add)
    fronts, host, free = (Typed(), Hooked()), [], []
    start, done, number = time.perf_counter(), 0, 0
    print("operations  seconds  host MiB  free device MiB")
    for sample in range(1, SAMPLES + 1):
        while done < operations * sample // SAMPLES:
            number += 1
            done += sum(play_round(front, number) for front in fronts)
        gc.collect()
        host.append(resident_bytes())
        free.append(device.memory_info().free)
        seconds = time.perf_counter() - start
        print(f"{done:10,} {seconds:8.1f} {host[-1] / 2**20:9.1f} {free[-1] / 2**20:16.1f}")
    host_growth = max(host[WARM_UP:]) - max(host[:WARM_UP])
    device_growth = min(free[:WARM_UP]) - min(free[WARM_UP:])
    print(f"growth after warm-up: host {host_growth:,} bytes, device {device_growth:,} bytes")
    return int(host_growth > MOST_HOST_GROWTH or device_growth > MOST_DEVICE_GROWTH)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000))
