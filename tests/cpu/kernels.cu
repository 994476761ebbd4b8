// Whole kernels whose results are fully determined, to compare a GPU with the CPU.
//
// Each is launched with 4 blocks of 128 threads and 1,024 bytes of dynamic shared memory. `in` has
// 4,096 random words, and `out` 16,384 words of zeros.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

namespace cg = cooperative_groups;
typedef unsigned u32;
typedef unsigned long long u64;

#define KERNEL(name) extern "C" __global__ void name(const u32 *in, u32 *out)
#define T threadIdx.x
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define ALL 0xFFFFFFFF

// Appends values to a thread's 32 words of output.
struct Output {
    u32 *next;
    __device__ Output(u32 *out) : next(out + 32 * I) {}
    template <typename Value> __device__ Output &operator<<(Value value) {
        u32 words[(sizeof value + 3) / 4] = {};
        memcpy(words, &value, sizeof value);
        for (u32 word : words) *next++ = word;
        return *this;
    }
};
__device__ float real(u32 word) { return (int)word / 268435456.0f; }  // between -8 and 8

KERNEL(tree_reduction) {
    __shared__ float sums[128];
    sums[T] = real(in[I]);
    __syncthreads();
    for (int step = blockDim.x / 2; step; step /= 2) {
        if (T < step) sums[T] += sums[T + step];
        __syncthreads();
    }
    Output(out) << sums[0];
}

KERNEL(warp_synchronous_reduction) {
    extern __shared__ u32 dynamic[];
    volatile u32 *sums = dynamic;
    sums[T] = in[I];
    __syncthreads();
    if (T >= 32) return;
    sums[T] += sums[T + 64];
    sums[T + 32] += sums[T + 96];
    for (int step = 32; step; step /= 2) sums[T] += sums[T + step];
    if (!T) out[blockIdx.x] = sums[0];
}

KERNEL(tiled_product) {
    __shared__ double a[8][17], b[16][16];
    int row = T / 16, column = T % 16;
    double sum = 0;
    for (int tile = 0; tile < 5; tile++) {
        a[row][column] = real(in[I + 512 * tile]);
        b[row][column] = real(in[T + 128 * tile]);
        b[row + 8][column] = real(in[T + 999 + 128 * tile]);
        __syncthreads();
        for (int k = 0; k < 16; k++) sum = fma(a[row][k], b[k][column], sum);
        __syncthreads();
    }
    Output(out) << sum;
}

KERNEL(bitonic_sort) {
    __shared__ u32 keys[128];
    keys[T] = in[I];
    for (int size = 2; size <= 128; size *= 2)
        for (int step = size / 2; step; step /= 2) {
            __syncthreads();
            u32 own = keys[T], other = keys[T ^ step];
            __syncthreads();
            keys[T] = !(T & size) == !(T & step) ? min(own, other) : max(own, other);
        }
    out[I] = keys[T];
}

KERNEL(shuffles) {
    u32 x = in[I], n = in[I + 512] % 40;
    Output output(out);
    for (int width = 2; width <= 32; width *= 4)
        output << __shfl_sync(ALL, x, n, width) << __shfl_up_sync(ALL, x, n % 9, width)
               << __shfl_down_sync(ALL, x, n % 9, width) << __shfl_xor_sync(ALL, x, n % 32, width);
    output << __shfl_xor_sync(ALL, (double)x, 5);
    if (T % 2) output << __shfl_down_sync(0xAAAAAAAA, x, 2);
    else output << __shfl_up_sync(0x55555555, x, 4);
}

KERNEL(votes) {
    u32 x = in[I], rarely = x % 37 == 0, odd = __ballot_sync(ALL, x & 1);
    int is_same;
    Output output(out);
    output << odd << __any_sync(ALL, rarely) << __all_sync(ALL, !rarely) << __uni_sync(ALL, rarely)
           << __match_any_sync(ALL, x % 5) << __match_any_sync(ALL, (u64)(x % 3) << 40)
           << __match_all_sync(ALL, rarely, &is_same);
    output << is_same << __reduce_add_sync(ALL, x) << __reduce_min_sync(ALL, (int)x)
           << __reduce_max_sync(ALL, x) << __reduce_and_sync(ALL, ~(1u << x % 32))
           << __reduce_or_sync(ALL, 1u << x % 32) << __syncthreads_count(x & 1)
           << __syncthreads_or(x % 200 == 0) << __syncthreads_and(x % 200);
    if (x & 1) output << __reduce_xor_sync(odd, x) << __ballot_sync(odd, x & 2);
}

KERNEL(groups) {
    auto block = cg::this_thread_block();
    auto tile = cg::tiled_partition<8>(block);
    u32 x = in[I];
    Output(out) << cg::reduce(tile, x, cg::plus<u32>()) << tile.shfl(x, 3) << tile.ballot(x & 4)
                << cg::reduce(tile, real(x), cg::greater<float>()) << tile.meta_group_rank();
    block.sync();
    auto active = cg::coalesced_threads();  // its members vary, but the total does not
    if (!active.thread_rank()) atomicAdd(&out[31], active.size());
}

KERNEL(named_barriers) {
    __shared__ u32 mailbox[64];
    if (T < 64) {
        mailbox[T] = in[I];
        asm volatile("bar.sync 2, 64;" ::: "memory");
        out[I] = mailbox[63 - T];
        asm volatile("bar.arrive 1, 128;" ::: "memory");
    } else {
        asm volatile("bar.sync 1, 128;" ::: "memory");
        out[I] = ~mailbox[T - 64];
    }
}

KERNEL(barrier_after_exits) {
    __shared__ u32 values[50];
    if (T >= 50) return;
    values[T] = in[I];
    __syncthreads();
    out[I] = values[49 - T];
}

KERNEL(atomics) {
    __shared__ u32 histogram[16];
    if (T < 16) histogram[T] = 0;
    __syncthreads();
    u32 x = in[I], slot = x % 16;
    for (int i = I; i < 4096; i += 512) atomicAdd(&histogram[in[i] % 16], 1);
    __syncthreads();
    if (T < 16) atomicAdd(&out[T], histogram[T]);
    atomicMin((int *)out + 16 + slot, (int)x), atomicMax(out + 32 + slot, x);
    atomicOr(out + 48 + slot, 1 << x % 31), atomicXor(out + 64 + slot, x);
    atomicInc(out + 80 + slot, 6), atomicDec(out + 96 + slot, 6), atomicSub(out + 112 + slot, x);
    atomicAdd((u64 *)out + 64 + slot, (u64)x << 20), atomicMax((long long *)out + 80 + slot, (long long)x << 32);
    atomicAdd((float *)out + 192 + slot, x % 64 / 4.0f), atomicAdd((double *)out + 104 + slot, x / 8.0);
    atomicAdd((half *)out + 480 + slot, __float2half(x % 8)), atomicAdd((half2 *)out + 256 + slot, half2(1, 2));
    atomicAdd((nv_bfloat16 *)out + 544 + slot, nv_bfloat16(1));
    atomicAdd((float2 *)out + 144 + slot, make_float2(1, x % 4));
    for (u32 old = 0, seen; (seen = atomicCAS(out + 320 + slot, old, old + x)) != old;) old = seen;
    out[1024 + I] = atomicExch(out + 2048 + I, x) + atomicCAS((unsigned short *)(out + 3072) + I, 0, x);
    atomicAdd((float *)out + 4096 + I, __uint_as_float(x >> 9));  // a subnormal number
}

KERNEL(spin_lock) {
    while (atomicCAS(out, 0, 1)) {}
    __threadfence();
    *(volatile u32 *)(out + 1) += in[I];
    __threadfence();
    atomicExch(out, 0);
}

KERNEL(barrier_across_blocks) {
    volatile u32 *memory = out;
    for (int round = 1; round <= 3; round++) {
        memory[512 * round + I] = in[I] + memory[512 * (round - 1) + 511 - I % 511];
        __threadfence();
        __syncthreads();
        if (!T) for (atomicAdd(out, 1); memory[0] < round * gridDim.x;) {}
        __syncthreads();
    }
}

struct Particle {
    char kind;
    double mass;
    short3 cell;
};
__device__ __noinline__ Particle heavier(Particle p, int by) {
    p.mass += by, p.kind ^= by, (&p.cell.x)[by & 1] -= by;
    return p;
}
__device__ __noinline__ u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ u32 from_neighbour(u32 *values, u32 x) {
    values[T] = x;
    __syncthreads();
    return __shfl_xor_sync(ALL, values[127 - T], 1);
}
__device__ u32 twice(u32 x) { return 2 * x; }
__device__ u32 (*functions[])(u32) = {twice, fibonacci};
struct Shape {
    __device__ virtual u32 area(u32 x) const { return x; }
};
struct Square : Shape {
    __device__ u32 area(u32 x) const override { return x * x; }
};

KERNEL(calls) {
    __shared__ u32 values[128];
    u32 x = in[I];
    Particle p = heavier({(char)x, real(x), {1, 2, 3}}, (int)x >> 20);
    Shape shape;
    Square square;
    Output(out) << (int)p.kind << p.mass << p.cell.x + 9 * p.cell.y << from_neighbour(values, x)
                << functions[x & 1](x % 11) << (x & 2 ? &shape : &square)->area(x);
}

__device__ int counts[5] = {3, -1, 4};
__device__ int *second = &counts[1];
__constant__ float taps[2][2] = {{0.5f, -1}, {2, 1e-40f}};
__device__ const char *words[] = {"zero", "one"};
__managed__ double scale = 2.5;
struct __attribute__((packed)) Packed {
    char tag;
    int *pointer;
};
__device__ Packed packed = {7, counts + 2};

KERNEL(variables) {
    u32 x = in[I];
    Output(out) << counts[x % 5] << *second << taps[x & 1][x >> 31] << (int)words[x & 1][x % 3]
                << scale << *packed.pointer + packed.tag;
}

KERNEL(every_state_space) {
    __shared__ u32 shared[128];
    extern __shared__ u32 dynamic[];
    u32 x = in[I], local[9];
    for (int i = 0; i < 9; i++) local[i] = x * i;
    shared[T] = 1, dynamic[T] = 2;
    u32 *places[] = {local + x % 9, shared + T, dynamic + T, out + 32 * I + 31}, *p = places[x >> 30];
    *p += x;
    Output(out) << *p << local[x % 7] << shared[T] << dynamic[T] << __isShared(p) << __isLocal(p)
                << __isGlobal(p);
}

KERNEL(vectors) {
    uint4 a = ((const uint4 *)in)[I];
    char4 b = __ldg((const char4 *)in + I);
    short2 c = __ldcs((const short2 *)in + I);
    ((uint4 *)out)[I] = make_uint4(a.w, a.x + b.y, a.y + c.y, a.z * b.w);
    ((double2 *)out)[512 + I] = make_double2(b.x, c.x);
    ((uchar2 *)out)[8192 + I] = make_uchar2(b.z, ((const signed char *)in)[I] >> 1);
}

KERNEL(asynchronous_copy) {
    __shared__ uint4 tile[128];
    __pipeline_memcpy_async(&tile[T], (const uint4 *)in + I, 16);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    Output(out) << tile[127 - T];
}

KERNEL(branches) {
    u32 x = in[I], steps = 0;
    for (u64 n = x % 10000 + 1; n != 1; steps++) n = n & 1 ? 3 * n + 1 : n / 2;
    switch (x % 9) {
        case 0: steps += in[1];
        case 1: steps *= in[2]; break;
        case 2: return;
        case 3: steps ^= in[3]; break;
        case 4: steps /= 1 + in[4] % 7; break;
        case 5: steps -= in[5]; break;
        case 6: steps = __brev(steps); break;
        case 7: steps <<= in[7] % 9; break;
    }
    out[I] = steps;
}

KERNEL(wide_integers) {
    u64 a = ((const u64 *)in)[I], b = ((const u64 *)in)[I + 512];
    unsigned __int128 wide = (unsigned __int128)a * b + a;
    u32 low, high, top;
    asm("mad.lo.cc.u32 %0, %3, %4, %3; madc.hi.cc.u32 %1, %3, %4, %4; addc.u32 %2, 0, 0;"
        : "=&r"(low), "=&r"(high), "=r"(top) : "r"((u32)a), "r"((u32)b));
    Output(out) << wide << wide - ((unsigned __int128)b << 64 | a) << wide / (b >> 9 | 1)
                << (long long)a / (int)(b | 1) << a % (b >> 30 | 1) << __mul64hi(a, b) << low << high << top;
}

KERNEL(integer_intrinsics) {
    u32 a = in[I], b = in[I + 512];
    Output(out) << __vadd4(a, b) << __vsubss2(a, b) << __vabsdiffu4(a, b) << __vsads4(a, b)
                << __vmaxs4(a, b) << __vcmpgtu2(a, b) << __vavgu4(a, b) << __vabsss4(a)
                << __vsadu2(a, b) << __vhaddu2(a, b) << __vnegss2(a) << __vsetles4(a, b)
                << __viaddmax_s16x2_relu(a, b, a) << __vimin3_u32(a, b, ~a) << __vaddus4(a, b)
                << __ffs(a << 9) << __byte_perm(a, b, b) << __funnelshift_l(a, b, b) << __hadd((int)a, (int)b)
                << __rhadd(a, b) << __usad(a, b, 1) << __mul24(a, b) << __dp4a(a, b, a) << __fns(a, 3, 4);
}

KERNEL(half_precision) {
    half2 a = __floats2half2_rn(real(in[I]), real(in[I + 1])), b = __float2half2_rn(real(in[I + 512]));
    nv_bfloat162 c = __floats2bfloat162_rn(real(in[I]), real(in[I + 1]));
    Output(out) << __hfma2(a, b, a) << __hmul2_rn(a, b) << __hgt2(a, b) << __hmax2(a, b) << h2floor(a)
                << __lowhigh2highlow(a) << __half22float2(-a) << __half2int_rn(a.x) << __hcmadd(a, b, a)
                << __hfma2(c, c, __habs2(c)) << __bfloat1622float2(__hsub2_rn(c, __hneg2(c)))
                << __double2half(real(in[I])) << (int)__hisnan(a.x) << __hlt2_mask(a, b) << h2rint(b);
}

KERNEL(exact_math) {
    float x = real(in[I]), y = real(in[I + 512]);
    double u = x * 1.1, v = y / 3.0;
    Output(out) << x / y << sqrtf(fabsf(x)) << fmodf(x, y) << roundf(x) << ldexpf(x, in[I] % 9) << u / v
                << sqrt(fabs(u)) << remainder(u, v) << llrint(u * 1e9) << __fmaf_rd(x, y, x)
                << __dadd_ru(u, v) << nextafterf(x, y) << __saturatef(x) << sin(u * 1e9) << exp(v);
}

KERNEL(heap) {
    u32 *own = (u32 *)malloc(4 * (T + 1));
    for (int i = 0; i <= T; i++) own[i] = in[i];
    out[I] = ((volatile u32 *)own)[in[I] % (T + 1)];
    free(own);
}

KERNEL(special_registers) {
    u32 lane, lower, higher, size;
    asm("mov.u32 %0, %%laneid; mov.u32 %1, %%lanemask_lt; mov.u32 %2, %%lanemask_ge;"
        "mov.u32 %3, %%dynamic_smem_size;" : "=r"(lane), "=r"(lower), "=r"(higher), "=r"(size));
    Output(out) << lane << lower << higher << size << warpSize << gridDim.x << blockDim.z;
}
