"""A stencil solver with prepared kernels, which saves snapshots through a second stream."""

import io

import kernels
import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda


class Solver:
    def __init__(self, n):
        self.n = n
        self.diffuse, self.add_heat = kernels.build(n)
        self.compute, self.transfer = cuda.Stream(), cuda.Stream()
        self.u, self.next = cuda.mem_alloc(4 * n * n), cuda.mem_alloc(4 * n * n)
        self.host = cuda.pagelocked_zeros((n, n), np.float32)

    def load(self, field):
        self.host[:] = field
        cuda.memcpy_htod_async(self.u, self.host, self.transfer)
        cuda.memcpy_htod_async(self.next, self.host, self.transfer)
        self.transfer.synchronize()

    def step(self):
        n = self.n
        self.add_heat.prepared_async_call((1, 1), (n, 1, 1), self.compute, self.u, 1.0)
        self.diffuse.prepared_async_call((n, 1), (n, 1, 1), self.compute, self.next, self.u)
        self.u, self.next = self.next, self.u

    def snapshot(self, file):
        stepped = cuda.Event().record(self.compute)
        self.transfer.wait_for_event(stepped)
        cuda.memcpy_dtoh_async(self.host, self.u, self.transfer)
        self.transfer.synchronize()
        np.save(file, self.host)

    def close(self):
        self.compute.synchronize()
        self.u.free()
        self.next.free()


def main():
    solver = Solver(16)
    solver.load(np.zeros((16, 16)))
    for step in range(6):
        solver.step()
        if step % 2 == 0:
            solver.snapshot(io.BytesIO())
    solver.close()


if __name__ == "__main__":
    main()
