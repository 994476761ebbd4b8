// Kernels for both nvcc and g++. Each may write `a` and `b`, and reads data only from `in`.
// The pointers are to the middle of their buffers. `n` is 0 to 20000, `p` 1 to 40, and `q` any.
// A kernel whose name starts with `vague` is not expected to have an exact footprint.

#define KERNEL(name, type) \
  extern "C" __global__ void name(type *a, type *b, const int *in, int n, int p, unsigned q)
#define X (blockIdx.x * blockDim.x + threadIdx.x)
#define Y (blockIdx.y * blockDim.y + threadIdx.y)
#define Z (blockIdx.z * blockDim.z + threadIdx.z)
#define ALL (blockDim.x * gridDim.x)

struct Triple { int first, second, third; };
struct View { short step; int *data; long long length; unsigned char shift; };
struct Cursor {
  int *at;
  __device__ void put(int value) { *at = value; at += 3; }
};

__device__ unsigned lane() {
#ifdef __CUDA_ARCH__
  unsigned id;
  asm("mov.u32 %0, %%laneid;" : "=r"(id));
  return id;
#else
  return ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) % 32;
#endif
}
__device__ __noinline__ void put(int *to, int at) { to[at] = 7; }
__device__ __noinline__ int *pick(int *one, int *other, bool first) { return first ? one : other; }
__device__ __noinline__ void put_in(View view, int at) {
  if (at < view.length) view.data[at * view.step + view.shift] = 7;
}
__device__ __noinline__ void descend(int *to, int depth) {
  if (depth > 0) descend(to + 2, depth - 1);
  *to = 7;
}

KERNEL(plain, int) { a[X] = 7; }
KERNEL(guarded, float) { int i = X; if (i < n) a[i] = in[i]; }
KERNEL(offset, double) { a[n + X] = 7; }
KERNEL(backwards, short) { int i = X; if (i <= n) a[-i * 2 - p] = 7; }
KERNEL(interleaved, int) { a[2 * X + (q & 1)] = 7; }
KERNEL(flagged, int) { if (q & 1) a[X] = 7; if (q & 2) b[X] = 7; }
KERNEL(float_flag, int) { if (__uint_as_float(q) > 1.0f) a[X] = 7; }
KERNEL(scaled, int) { a[(int)(X * (p / 17.0f))] = 7; b[(long long)-(X / (double)p)] = 7; }
KERNEL(rounded, int) { if (X < (int)sqrtf(n)) a[X * (int)ceilf(n / 1000.0f) + (int)floor(p * 0.3)] = 7; }
KERNEL(grid_stride, int) { for (int i = X; i < n; i += ALL) a[i] = in[i]; }
KERNEL(grid_stride_wide, char) { for (size_t i = X; i < (size_t)n * p / 4; i += ALL) a[i] = 7; }
KERNEL(pointer_loop, int) { for (int *at = a + X; at < a + n; at += ALL) *at = 7; }
KERNEL(row_each, char) { if (X < n / 4) for (int k = 0; k < p; ++k) a[X * 41 + k] = 7; }
KERNEL(countdown, int) { for (int i = n - X; i > 0; i -= p * 64) a[i] = 7; }
KERNEL(triangle, char) { if (X < 200) for (unsigned k = 0; k < X; ++k) a[X * 256 + k] = 7; }
KERNEL(doubling, int) { for (unsigned s = 1; s < n; s *= 2) if (X % (2 * s) == 0) a[X + s] = 7; }
KERNEL(nested, char) {
  for (int row = blockIdx.x; row < n / 64; row += gridDim.x)
    for (int column = threadIdx.x; column < p * 9; column += blockDim.x) a[row * 400 + column] = 7;
}
KERNEL(unrolled, int) {
#pragma unroll 8
  for (int k = 0; k < p; ++k) if (X < 100) a[k * 300 + X] = 7;
}
KERNEL(fully_unrolled, char) {
#pragma unroll
  for (int k = 0; k < 6; ++k) if (X * 7 + k < n) a[X * 7 + k] = 7;
}
KERNEL(early_exit, int) {
  for (int k = 0; k < 50; ++k) {
    if (k == p) continue;
    if (X + 1000 * k > n) return;
    a[X + 1000 * k] = 7;
  }
  b[X] = 7;
}
KERNEL(tile, short) { if (X < p * 5 && Y < n / 100) a[Y * 300 + X + p] = 7; }
KERNEL(transpose, char) { if (X < 300 && Y < p) a[X * 41 + Y] = in[Y * 300 + X]; }
KERNEL(volume, char) { if (X < 50 && Y < p && Z < 9) a[(Z * 50 + Y) * 64 + X] = 7; }
KERNEL(rows_by_division, char) { int i = X; if (i < n) a[i / p * (p + 3) + i % p] = 7; }
KERNEL(constant_division, char) { int i = X - n; a[i / 7 * 9 + i % 7] = 7; }
KERNEL(wide_division, char) { a[((unsigned long long)q * q + X) / 1000003 % 50021] = 7; }
KERNEL(lanes, int) { if ((X & 31) == 0) a[X >> 5] = 7; b[X ^ 5] = 7; }
KERNEL(ring, int) { a[(X + q) & 8191] = 7; }
KERNEL(wraps_at_32_bits, int) { unsigned i = 0u - n + X; if (i < 5000) a[i] = 7; }
KERNEL(wraps_in_a_product, char) { a[(X * 2654435761u + q) >> 16] = 7; }
KERNEL(wraps_at_16_bits, char) { a[(short)(X * p + q)] = 7; }
KERNEL(wraps_at_8_bits, int) { a[(unsigned char)(X + q)] = 7; b[(signed char)(X / 64 + q)] = 7; }
KERNEL(wraps_in_a_loop, char) { for (unsigned short i = 65000 + p; i != p; ++i) a[i] = 7; }
KERNEL(clamped, int) { a[min(max((int)X - p, 0), n)] = 7; b[abs((int)X - n)] = 7; }
KERNEL(bits, int) { a[__popc(X + q) * 40 + __clz(X)] = 7; }
KERNEL(reversed, char) { a[__brev(X) >> 17] = 7; b[((X + q) << 9 | (X + q) >> 23) & 0xffff] = 7; }
KERNEL(old_style, int) { a[__umul24(blockIdx.x + (q << 24), blockDim.x) + threadIdx.x] = 7; }
KERNEL(by_lane, int) { a[X / 32 * 40 + lane()] = 7; }
KERNEL(vector4, float4) { if (X < n / 2) a[X] = make_float4(1, 2, 3, 4); }
KERNEL(vector2, int2) { a[(int)X * 2 - n] = make_int2(1, 2); }
KERNEL(fields, Triple) { a[X].first = 7; if (X % 3) a[X].third = 7; }
KERNEL(either, int) { (q & 1 ? a : b)[X] = 7; }
KERNEL(either_by_thread, int) { (threadIdx.x < p ? a : b)[X] = 7; }
KERNEL(aligned, char) { *(int *)(((size_t)(a + p) + 15 & ~(size_t)15) + 16 * (size_t)X) = 7; }
KERNEL(called, int) { put(pick(a, b, q & 1), X + p); }
KERNEL(method, int) { Cursor cursor{a + X % 999 * 10}; cursor.put(1); cursor.put(2); }
KERNEL(struct_passed_on, int) { put_in(View{(short)(p % 3), a, n, (unsigned char)q}, X); }
KERNEL(cases, int) {
  switch ((X + q) % 7) {
    case 0: a[X] = 1; break;
    case 1: b[X] = 2;
    case 2: a[X + 9] = 3; break;
    case 4: b[-1] = 4; break;
    case 5: a[-p] = 5;
  }
}
KERNEL(atomic, int) { atomicExch(a + X % p * 2, 7); }
KERNEL(after_data, int) {
  int total = 0;
  for (int k = 0; k < in[X] % 5; ++k) total += in[k];
  a[X] = total;
}
KERNEL(on_both_sides, int) { if (in[X] & 1) a[X] = in[X + 1]; else atomicExch(b, 1), a[X] = 7; b[0] = 7; }
KERNEL(vague_index, int) { a[n + in[X] % 100] = 7; b[X] = 7; }
KERNEL(vague_guard, int) { if (X < n && in[X] & 1) a[2 * X] = 7; }
KERNEL(vague_break, int) { for (int i = X; i < n; i += ALL) { if (in[i] & 4) break; a[i] = 7; } }
KERNEL(vague_choice, int) { (in[X] & 1 ? a : b)[X] = 7; }
KERNEL(vague_return, int) { b[X] = 7; if (in[0] & q & 1) return; a[X] = 7; }
KERNEL(vague_recursion, int) { descend(a + X, p % 4); }
KERNEL(vague_local_array, int) {
  int at[8];
  for (int k = 0; k < 8; ++k) at[k] = k * p;
  at[q & 7] = -5;
  a[at[X & 7]] = 7;
}
