// Kernels of the kinds that programs launch. `n` and `m` are sizes, and `ld` is at least `n`.
// The formulas of one whose name starts with `loose` may hold bytes that it does not touch.

#define KERNEL(name) \
  extern "C" __global__ void name(float *a, float *b, const int *in, int n, int m, int ld)
#define X (int)(blockIdx.x * blockDim.x + threadIdx.x)
#define Y (int)(blockIdx.y * blockDim.y + threadIdx.y)
#define Z (int)(blockIdx.z * blockDim.z + threadIdx.z)

KERNEL(with_offset) { int i = X; if (i < n) a[m + i] *= 0.5f; }
KERNEL(negative_offset) { int i = X; if (i < n) a[i - m] = b[i]; }
KERNEL(from_to) { int i = m + X; if (i >= ld) return; a[i] = 0; }
KERNEL(unsigned_index) { unsigned i = X; if (i < (unsigned)n) a[(size_t)(unsigned)m + i] = 0; }
KERNEL(wide_index) { size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; if (i < n) a[i] = b[i]; }
KERNEL(vectors) { if (X < n / 4) ((float4 *)a)[X] = ((float4 *)b)[X]; }
KERNEL(optional_output) { if (X < n) { a[X] = 0; if (b) b[X] = 1; } }
KERNEL(stencil) { int i = X; if (i > 0 && i < n - 1) a[i] = b[i - 1] + b[i + 1]; }
KERNEL(stencil_by_equality) { int i = X; if (i >= n || i == 0 || i == n - 1) return; a[i] = b[i - 1] + b[i + 1]; }
KERNEL(stencil_unsigned) { unsigned i = X; if (i >= 1 && i < 20) a[i] = b[i - 1] + b[i + 1]; }
KERNEL(clamped_stencil) { int i = X; if (i < n) a[i] = b[max(i - 1, 0)] + b[min(i + 1, n - 1)]; }
KERNEL(loose_periodic_stencil) { int i = X; if (i < n) a[i] = b[i == 0 ? n - 1 : i - 1] + b[(i + 1) % n]; }
KERNEL(stencil_2d) {
  int x = X, y = Y, i = y * ld + x;
  if (x > 0 && y > 0 && x < n - 1 && y < m - 1) a[i] = b[i - 1] + b[i + 1] + b[i - ld] + b[i + ld];
}
KERNEL(grid_stride) { for (int i = X; i < n; i += blockDim.x * gridDim.x) a[m + i] = b[i]; }
KERNEL(grid_stride_signed) { int all = blockDim.x * gridDim.x; for (int i = X; i < n; i += all) a[m + i] = b[i]; }
KERNEL(block_stride) { for (int i = threadIdx.x; i < n; i += blockDim.x) a[blockIdx.x * ld + i] = 0; }
KERNEL(constant_stride) { for (int i = threadIdx.x; i < n; i += 16) a[blockIdx.x * ld + i] = 0; }
KERNEL(long_stride) { long all = blockDim.x * gridDim.x; for (long i = X; i < n; i += all) a[i] = 0; }
KERNEL(some_columns) { if (X < m) for (int k = m; k < n; ++k) a[X * ld + k] = 0; }
KERNEL(pycuda_elementwise) {
  size_t tid = threadIdx.x, all = gridDim.x * blockDim.x, first = blockDim.x * blockIdx.x;
  for (size_t i = first + tid; i < (size_t)n; i += all) a[i] = b[i];
}
KERNEL(pycuda_range) {
  size_t tid = threadIdx.x, all = gridDim.x * blockDim.x, first = blockDim.x * blockIdx.x;
  long step = m - 3, i;
  if (step < 0) for (i = n + (first + tid) * step; i > 0; i += all * step) a[i] = 0;
  else for (i = (first + tid) * (step + 1); i < n; i += all * (step + 1)) a[i] = 0;
}
KERNEL(pycuda_reduction) {
  size_t i = blockIdx.x * 16 * (unsigned)m + threadIdx.x;
  float sum = 0;
  for (unsigned s = 0; s < m; ++s, i += 16) { if (i >= (size_t)n) break; sum += b[i]; }
  if (threadIdx.x == 0) a[blockIdx.x] = sum;
}
KERNEL(columns) { if (X < n && Y < m) a[Y * ld + X] = b[X * ld + Y]; }
KERNEL(pitched) { if (X < n && Y < m) ((float *)((char *)a + Y * (size_t)ld * 4))[X] = 0; }
KERNEL(volume) { if (X < n && Y < m && Z < 3) a[(Z * (m + 2) + Y) * ld + X] = 0; }
KERNEL(batches) { if (threadIdx.x < n) a[(size_t)blockIdx.x * ld + threadIdx.x] = b[blockIdx.x]; }
KERNEL(row_sums) { if (X < m) { float s = 0; for (int k = 0; k < n; ++k) s += b[X * ld + k]; a[X] = s; } }
KERNEL(column_sums) { if (X < n) { float s = 0; for (int k = 0; k < m; ++k) s += b[k * ld + X]; a[X] = s; } }
KERNEL(four_each) { for (int k = 0; k < 4; ++k) if (4 * X + k < n) a[4 * X + k] = 0; }
KERNEL(loose_chunk_each) { for (int i = X * m; i < min(X * m + m, n); ++i) a[i] = 0; }
KERNEL(tiled_product) {
  __shared__ float tile[16][16];
  float sum = 0;
  for (int t = 0; t < (n + 15) / 16; ++t) {
    int k = t * 16 + threadIdx.x;
    tile[threadIdx.y][threadIdx.x] = Y < m && k < n ? b[Y * ld + k] : 0;
    __syncthreads();
    for (int j = 0; j < 16; ++j) sum += tile[threadIdx.y][j];
    __syncthreads();
  }
  if (X < n && Y < m) a[Y * ld + X] = sum;
}
KERNEL(loose_by_division) { int i = X, row = i / n, column = i % n; if (i < n * m) a[row * ld + column] = 0; }
KERNEL(loose_by_constants) { int i = X; if (i < n) { a[i / 7 * 100 + i % 7] = b[i / 3 * 100 + i % 3]; } }
KERNEL(loose_by_unsigned_constants) { unsigned i = X; if (i < n) a[i / 7 * 100 + i % 7] = b[i / 4 * 100 + i % 4]; }
KERNEL(loose_flat_volume) { int i = X; if (i < n * m * 2) a[(i / (n * m) * (m + 2) + i / n % m) * ld + i % n] = 0; }
KERNEL(gather) { if (X < n) a[X] = b[in[X]]; }
KERNEL(sparse_rows) { if (X < n) { float s = 0; for (int k = in[X]; k < in[X + 1]; ++k) s += b[k]; a[X] = s; } }
