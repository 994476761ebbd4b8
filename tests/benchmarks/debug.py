"""What debug mode costs a three-stream pipeline of 1 MiB chunks, in microseconds for each chunk.

Each chunk is uploaded, passed through a kernel and downloaded, in plain PyCUDA. On the simulator,
which would take most of the time, no work is run.
"""

import time
from contextlib import nullcontext
from importlib import import_module
from statistics import median
from unittest import mock

import numpy as np

import safecopy as sc
from safecopy import sim
from safecopy.runtime import backend, policy
from safecopy.sim import queues

SIZE, CHUNKS, STREAMS, ROUNDS = 1 << 18, 96, 3, 9
SOURCE = """
__global__ void twice(float *out, const float *in) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = 2 * in[i];
}
"""


class Pipeline:
    def __init__(self, cuda):
        self.cuda = cuda
        self.kernel = import_module("pycuda.compiler").SourceModule(SOURCE).get_function("twice")
        self.lanes = [
            (cuda.Stream(), cuda.mem_alloc(4 * SIZE), cuda.mem_alloc(4 * SIZE))
            for _ in range(STREAMS)
        ]
        self.sources, self.results = (
            list(cuda.pagelocked_zeros((CHUNKS, SIZE), np.float32)) for _ in range(2)
        )
        self.data = np.ones(SIZE, np.float32)

    def queue(self, chunk, slot):
        stream, source, result = self.lanes[chunk % STREAMS]
        self.cuda.memcpy_htod_async(source, self.sources[slot], stream)
        self.kernel(result, source, grid=(SIZE // 256, 1), block=(256, 1, 1), stream=stream)
        self.cuda.memcpy_dtoh_async(self.results[slot], result, stream)

    def one_wait(self):
        """Each chunk has its own slice of two large arrays."""
        for chunk in range(CHUNKS):
            self.queue(chunk, chunk)
        self.cuda.Context.synchronize()

    def one_wait_same_buffers(self):
        for chunk in range(CHUNKS):
            self.queue(chunk, chunk % STREAMS)
        self.cuda.Context.synchronize()

    def a_wait_for_each(self):
        for chunk in range(CHUNKS):
            self.lanes[chunk % STREAMS][0].synchronize()
            self.queue(chunk, chunk % STREAMS)
        self.cuda.Context.synchronize()

    def filled_and_read(self):
        for chunk in range(CHUNKS):
            slot = chunk % STREAMS
            self.lanes[slot][0].synchronize()
            self.data[:] = self.results[slot]
            self.sources[slot][:] = self.data
            self.queue(chunk, slot)
        self.cuda.Context.synchronize()


SHAPES = "one_wait one_wait_same_buffers a_wait_for_each filled_and_read".split()


def measure(cuda):
    pipeline = Pipeline(cuda)

    def once(shape):
        start = time.perf_counter()
        getattr(pipeline, shape)()
        return (time.perf_counter() - start) / CHUNKS * 1e6

    return [median(once(shape) for _ in range(ROUNDS)) for shape in SHAPES]


def main():
    sc.Device.current()
    cuda, is_simulated = backend.get().driver, backend.get().simulated
    sim.stand_in("twice")(lambda *_: None)
    sc.install(), sc.uninstall()  # on the simulator, this is what makes `pycuda` importable
    with mock.patch.object(queues, "submit", lambda *_: None) if is_simulated else nullcontext():
        rows = {"unchecked": measure(cuda)}
        sc.install()
        rows["checked"] = measure(cuda)
        sc.configure(debug=True)
        rows["debug mode"] = measure(cuda)
    assert not policy.findings
    print(f"{'':12}", *(f"{shape:>22}" for shape in SHAPES))
    for name, times in rows.items():
        cells = (f"{a:.0f} ({a / b:.1f} x)" for a, b in zip(times, rows["unchecked"], strict=True))
        print(f"{name:12}", *(f"{cell:>22}" for cell in cells))


if __name__ == "__main__":
    main()
