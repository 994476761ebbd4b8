"""What checking costs the host: python tests/benchmarks/overhead.py, on a GPU."""

import statistics
import time

import numpy as np

import safecopy as sc
from safecopy.runtime import backend

ROUNDS, CALLS = 30, 200


def microseconds(call, wait):
    def one_round():
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        elapsed = time.perf_counter() - start
        wait()
        return elapsed / CALLS * 1e6

    return statistics.median(one_round() for _ in range(ROUNDS))


def raw(cuda, size):
    stream, host, device = cuda.Stream(), cuda.pagelocked_zeros(size, "u1"), cuda.mem_alloc(size)
    return host, lambda: cuda.memcpy_htod_async(device, host, stream), stream.synchronize


def typed(size):
    stream, host = sc.Stream(), sc.HostBuffer.zeros(size, "u1")
    device = sc.DeviceBuffer.empty(size, "u1")
    return host, lambda: device.copy_from_async(host, stream), stream.synchronize


def report(name, make):
    host, upload, wait = make(4096)
    large = make(1 << 20)[0]
    figures = [
        microseconds(call, wait) for call in (upload, lambda: host[5], lambda: np.sum(large))
    ]
    print(f"{name:<10}", *(f"{figure:14.2f}" for figure in figures))


print(f"{sc.Device.current().name}; medians in microseconds")
print(f"{'':<10}", *(f"{each:>14}" for each in ("4 KiB upload", "one element", "sum of 1 MiB")))
report("plain", lambda size: raw(backend.get().driver, size))
report("typed", typed)
sc.install()
report("drop-in", lambda size: raw(backend.get().driver, size))
sc.uninstall()
