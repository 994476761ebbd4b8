"""`safecopy demo`: runs a pipeline with one wait missing, and then with that wait added."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

import safecopy as sc

from .._ptx.compiler.recipes import find_nvcc
from .._session import library_code

library_code.count_as_program(__name__)

SOURCE = """
__global__ void square(float *y, const float *x) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = x[i] * x[i];
}
"""


def _stand_in() -> Callable[..., object] | None:
    """Return what the simulator is to call in place of the kernel, if it has no compiler."""
    return None if find_nvcc() else lambda y, x: np.square(x, out=y)


def pipeline(batches: NDArray[np.float32], fixed: bool) -> NDArray[np.float32]:
    """Upload, square and download each batch, with a stream for each of the three steps."""
    square = sc.Kernel(SOURCE, "square", reads=["x"], writes=["y"], stand_in=_stand_in())
    upload, compute, download = sc.Stream(), sc.Stream(), sc.Stream()
    inputs = sc.HostBuffer.from_array(batches)
    results = sc.HostBuffer.empty(batches.shape, np.float32)
    x = sc.DeviceBuffer.empty(batches.shape, np.float32)
    y = sc.DeviceBuffer.empty(batches.shape, np.float32)

    for batch in range(len(batches)):
        row = slice(batch, batch + 1)
        x[row].copy_from_async(inputs[row], upload)
        compute.wait_for(upload)
        square(y[row], x[row], grid=batches.shape[1] // 256, block=256, stream=compute)
        if fixed:
            download.wait_for(compute)
        y[row].copy_to_async(results[row], download)
    download.synchronize()
    return results.to_array()


def main() -> int:
    """Run both versions. Return 0 if the race is caught and the fixed results are right."""
    batches = np.random.default_rng(0).random((8, 1024), np.float32)
    print(f"A three-stream pipeline, on {sc.Device.current().name}.")
    if _stand_in():
        print("There is no nvcc, so NumPy stands in for the kernel.")
    print("\n1. With one wait missing:\n")
    try:
        pipeline(batches, fixed=False)
    except sc.HazardError as error:
        print(f"{type(error).__name__}: {error}\n")
    else:
        print("The race was not caught.")
        return 1
    is_correct = np.array_equal(pipeline(batches, fixed=True), batches**2)
    verdict = "match" if is_correct else "DO NOT match"
    print(f"2. With that fix: no hazard, and the {batches.size} results {verdict} NumPy's.")
    return 0 if is_correct else 1
