"""Which loops wait for a flag, and which accesses can come after them."""

import struct

import pytest

from safecopy._ptx.analysis import Launch, Sync
from safecopy._ptx.flow import spins
from tests.ptx.samples import ARCHITECTURES, BUILDS, module_of

pytestmark = [pytest.mark.nvcc, pytest.mark.parametrize("build", BUILDS)]

PRELUDE = """
#include <cuda/atomic>
#define X threadIdx.x
#define V ((volatile int *)flag)
#define REF cuda::atomic_ref<int, cuda::thread_scope_device>(*flag)
__device__ int ready;
__device__ int acquire(int *at) {
    int value;
    asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(value) : "l"(at) : "memory");
    return value;
}
__device__ __noinline__ bool is_set(volatile int *at) { if (*at) return true; return false; }
"""
SPINS = [
    "while (!*V);",
    "while (V[blockIdx.x] < n) __nanosleep(100);",
    "while (!is_set(flag));",
    "while (!__ldcv(flag));",
    "while (!acquire(flag));",
    "while (!*(volatile int *)&ready);",
    "while (!REF.load(cuda::memory_order_acquire));",
    "for (int old = 0; !REF.compare_exchange_weak(old, 1);) old = 0;",
    "while (!atomicAdd(flag, 0));",
    "while (!atomicOr(flag, 0));",
    "while (atomicExch(flag, 1));",
    "while (atomicCAS(flag, 0, 1));",
    "for (int k = 0; k < n; ++k) while (atomicCAS(flag + k, 0, 1));",
    "while (atomicSub(flag, 1) <= 0) atomicAdd(flag, 1);",
    "int ticket = atomicAdd(flag, 1); while (V[1] != ticket);",
    "for (long long start = clock64(); !*V && clock64() - start < n;);",
    "if (X == 0) while (!*V); __syncthreads();",
    "while (!__shfl_sync(~0u, X ? 0 : *V, 0));",
    "while (!__syncthreads_and(V[X]));",
    "__shared__ int go; do { if (!X) go = *V; __syncthreads(); } while (!go);",
    "int all; do { all = 1; for (int k = 0; k < n; ++k) all &= V[k]; } while (!all);",
    'if (X < 32) { while (!*V); asm volatile("bar.arrive 1, 64;"); return; }'
    'asm volatile("bar.sync 1, 64;");',
]
NO_SPINS = [
    "*V = 1;",
    "*V = *V + 1;",
    "atomicAdd(flag, 1);",
    "for (int k = X; k < n; k += 32) atomicAdd(flag + in[k], 1);",
    "for (int k = X; k < n; k += 32) if (V[k] > 0) in[k] = 0;",
    "for (int k; (k = atomicAdd(flag, 1)) < n;) in[k] = 0;",
    "__shared__ int k; do { if (!X) k = atomicAdd(flag, 1); __syncthreads(); } while (k < n);",
    "int old = *flag, was; do old = atomicCAS(flag, was = old, max(old, n)); while (old != was);",
    "for (int k = X; atomicCAS(flag + k, 0, n); k = (k + 1) & 1023);",
    "for (int k = 0; k < n; ++k) if (!atomicExch(flag + in[k], 1)) atomicAdd(&ready, 1);",
    "__shared__ volatile int s[2]; s[X] = 1; while (!s[1 - X]);",
]
ADDRESS_FROM_FLAG = "after += *V;"
FENCES = {
    "__threadfence(); *V = 1;": True,
    "__threadfence_system(); __syncthreads(); if (!X) atomicAdd(flag, 1);": True,
    "REF.store(1, cuda::memory_order_release);": True,
    "*V = 1; __threadfence();": False,
    "__threadfence_block(); *V = 1;": False,
}
BODIES = [*SPINS, *NO_SPINS, ADDRESS_FROM_FLAG, *FENCES]
SOURCE = PRELUDE + "".join(
    f'extern "C" __global__ void k{index}(int *before, int *after, int *flag, int *in, int n) '
    f"{{ before[X] = 1; {body} after[X] = 1; }}\n"
    for index, body in enumerate(BODIES)
)
BEFORE, AFTER, FLAG = 0, 8, 16


def is_marked(body, build, root, sync, arch=()):
    kernel = module_of(SOURCE, build, *arch).kernel(f"k{BODIES.index(body)}")
    packed = struct.pack("4Qi", 1 << 40, 1 << 41, 1 << 42, 1 << 43, 3)
    uses = kernel.bounds(Launch((1, 1, 1), (64, 1, 1), packed, frozenset([0, 8, 16, 24])), [root])
    (answer,) = {sync in use.sync for use in uses}
    return answer


@pytest.mark.parametrize("body", SPINS + NO_SPINS)
def test_only_an_access_after_a_spin_is_marked(body, build):
    assert is_marked(body, build, AFTER, Sync.AFTER_SPIN) == (body in SPINS)
    assert not is_marked(body, build, BEFORE, Sync.AFTER_SPIN)


def test_spins_are_found_on_the_last_architecture_that_nvcc_lists(build):
    found = [b for b in BODIES if is_marked(b, build, AFTER, Sync.AFTER_SPIN, ARCHITECTURES[-1:])]
    assert found == [*SPINS, ADDRESS_FROM_FLAG]


def test_an_access_whose_address_comes_from_a_flag_is_marked(build):
    assert is_marked(ADDRESS_FROM_FLAG, build, AFTER, Sync.AFTER_SPIN)


@pytest.mark.parametrize("body", FENCES)
def test_a_write_after_a_fence_may_publish(body, build):
    assert is_marked(body, build, FLAG, Sync.AFTER_FENCE) == FENCES[body]


def test_code_that_is_too_complex_is_assumed_to_spin(build, monkeypatch):
    monkeypatch.setattr(spins, "MAX_WORK", 0)
    assert is_marked("*V = *V + 1;", build, AFTER, Sync.AFTER_SPIN)
