"""What it costs the simulator to record a launch, compared with running it unrecorded.

Each figure is the process's CPU time for a launch and its wait, with all of safecopy's checks, as
the median of several launches with new indexes. This needs nvcc, and no GPU.
"""

import statistics
import time
from unittest.mock import patch

import numpy as np

import safecopy as sc
from safecopy._kernels import recorded

ROUNDS = 9
SOURCE = """
#define I (blockIdx.x * blockDim.x + threadIdx.x)
__global__ void gather(float *table, float *rows, int *at) { rows[I] = table[at[I]]; }
__global__ void scatter(float *table, float *rows, int *at) { table[at[I]] = rows[I]; }
"""
# The number of threads, and of elements in the table.
SHAPES = [(1 << 10, 1 << 10), (1 << 16, 1 << 16), (1 << 20, 1 << 20), (1 << 22, 1 << 22)]
SHAPES += [(1 << 20, 1 << 26), (1 << 10, 1 << 26)]


def milliseconds(kernel, threads, elements):
    """Return the times of a plain launch and of a recorded one, which take turns."""
    rng, stream = np.random.default_rng(0), sc.Stream()
    table, rows = (sc.DeviceBuffer.zeros(size, np.float32) for size in (elements, threads))
    times = {False: [], True: []}
    for is_recorded in [False, True] * (ROUNDS + 1):
        at = sc.DeviceBuffer.from_array(rng.integers(elements, size=threads), np.int32)
        with patch.object(recorded, "is_needed", lambda _, answer=is_recorded: answer):
            start = time.process_time()
            kernel(table, rows, at, grid=threads // 256, block=256, stream=stream)
            stream.synchronize()
            times[is_recorded].append(1000 * (time.process_time() - start))
    return [statistics.median(each[1:]) for each in times.values()]


def main():
    sc.configure(backend="sim")
    print("| Kernel | Threads | Table | Plain, ms | Recorded, ms | Ratio |\n" + "|---" * 6 + "|")
    for name in "gather", "scatter":
        kernel = sc.Kernel(SOURCE, name)
        for threads, elements in SHAPES:
            plain, with_recording = milliseconds(kernel, threads, elements)
            print(
                f"| {name} | {threads:,} | {4 * elements >> 10:,} KiB | {plain:.2f} "
                f"| {with_recording:.2f} | {with_recording / plain:.1f} |"
            )


if __name__ == "__main__":
    main()
