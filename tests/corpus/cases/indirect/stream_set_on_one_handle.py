"""A solver passes the caller's stream to its dense half only, so the sparse half fills the matrix too late."""
# kind: read-after-write

# fmt: off
import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from pycuda.compiler import SourceModule
from rig import result, stall

SIZE = 256
module = SourceModule("""
__global__ void densify(float *dense, const int *starts, const int *columns, const float *values, int n) {
    int row = blockIdx.x;
    for (int j = starts[row] + threadIdx.x; j < starts[row + 1]; j += blockDim.x) dense[row * n + columns[j]] = values[j];
}

__global__ void jacobi(float *next, const float *a, const float *b, const float *x, int n) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= n) return;
    float rest = b[row];
    for (int c = 0; c < n; c++) if (c != row) rest -= a[row * n + c] * x[c];
    next[row] = rest / a[row * n + row];
}""")


class Stage:
    def __init__(self, name):
        self.function = module.get_function(name)
        self.stream = None


class Solver:
    def __init__(self):
        self.sparse, self.dense = Stage("densify"), Stage("jacobi")
        self.matrix = cuda.to_device(np.zeros((SIZE, SIZE), np.float32))
        self.guess = cuda.to_device(np.zeros(SIZE, np.float32))

    def set_stream(self, stream):
        self.dense.stream = stream
        self.sparse.stream = stream  # clean only

    def solve(self, csr, b, x):
        n = np.int32(SIZE)
        stall(self.sparse.stream)
        self.sparse.function(self.matrix, *csr, n, block=(32, 1, 1), grid=(SIZE, 1), stream=self.sparse.stream)  # first
        self.dense.function(x, self.matrix, b, self.guess, n, block=(SIZE, 1, 1), stream=self.dense.stream)  # second


diagonal = [np.arange(SIZE + 1, dtype=np.int32), np.arange(SIZE, dtype=np.int32), np.full(SIZE, 4, np.float32)]
csr = [cuda.to_device(part) for part in diagonal]
b, x = cuda.to_device(np.full(SIZE, 8, np.float32)), cuda.mem_alloc(4 * SIZE)
solver, stream = Solver(), cuda.Stream(1)
solver.set_stream(stream)
cuda.Context.synchronize()
solver.solve(csr, b, x)
cuda.Context.synchronize()
result((cuda.from_device(x, SIZE, np.float32) == 2).all())
