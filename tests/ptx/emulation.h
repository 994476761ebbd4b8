// Enough of CUDA for g++ to run a kernel, one thread after another.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#define __global__
#define __device__
#define __noinline__
using std::abs, std::max, std::min;

static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
struct float4 { float x, y, z, w; };
struct int2 { int x, y; };

static float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
static int2 make_int2(int x, int y) { return {x, y}; }
static void atomicExch(int *at, int value) { *at = value; }
static int __popc(unsigned x) { return __builtin_popcount(x); }
static int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
static unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
static unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}
static float __uint_as_float(unsigned x) { float f; std::memcpy(&f, &x, 4); return f; }

#define EACH(index, size)                        \
  for (index.z = 0; index.z < size.z; ++index.z) \
  for (index.y = 0; index.y < size.y; ++index.y) \
  for (index.x = 0; index.x < size.x; ++index.x)

using Kernel = void(void *, void *, void *, int, int, unsigned);

extern "C" void launch(Kernel *kernel, unsigned *sizes, void *a, void *b, void *in, int n, int p,
                       unsigned q) {
  gridDim = {sizes[0], sizes[1], sizes[2]};
  blockDim = {sizes[3], sizes[4], sizes[5]};
  EACH(blockIdx, gridDim) EACH(threadIdx, blockDim) kernel(a, b, in, n, p, q);
}
