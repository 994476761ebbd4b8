"""What a kernel may do through each pointer, in an optimized build and in a debug build."""

import pytest

from safecopy._ptx.analysis import ModuleAnalysis
from safecopy._tracking import Mode
from tests.ptx.samples import BUILDS, module_of, ptx_of

pytestmark = pytest.mark.nvcc

PRELUDE = """
struct Pair { int scale; int *in, *out; };
__device__ int counter;
__constant__ int taps[4];
__device__ int *saved;
__device__ __noinline__ void put(int *to, int value) { *to = value; }
__device__ __noinline__ void put_more(int *to, int value) { to[1] = value; }
__device__ __noinline__ void move(Pair pair) { *pair.out = *pair.in; }
__device__ __noinline__ void advance(int *&at) { at += 4; }
__device__ __noinline__ int sum(int *x, int n) { return n ? *x + sum(x + 1, n - 1) : 0; }
__device__ void (*chosen[])(int *, int) = {put, put_more};
"""
PARAMETERS = "int *a, int *b, long long n, Pair p"
NAMES = {0: "a", 8: "b", 16: "n", 32: "p.in", 40: "p.out"}
LETTERS = {Mode.READ: "r", Mode.WRITE: "w", Mode.ATOMIC: "a"}

KNOWN = {
    "": "",
    "a[n] = b[threadIdx.x];": "a:w b:r",
    "a[n] += 1;": "a:rw",
    "a[b[0]] = a == b;": "a:w b:r",
    "atomicAdd(a, __ldg(b));": "a:a b:r",
    "int old = *a; while (atomicCAS(a, old, old * *b) != old) ++old;": "a:a b:r",
    "*b = *a; atomicCAS(a, 0, 1);": "a:ra b:w",
    "*(n ? a : b) = 1;": "a:w b:w",
    "for (int i = 0; i < n; ++i) { *a = i; int *c = a; a = b; b = c; }": "a:w b:w",
    "put(a, *b);": "a:w b:r",
    "advance(a); *a = 1;": "a:w",
    "*a = sum(b, n);": "a:w b:r",
    "*p.out = p.scale * *p.in;": "p.in:r p.out:w",
    "move(p);": "p.in:r p.out:w",
    "*(int *)n = 1;": "n:w",
    "counter = taps[n];": "counter:w taps:r",
    "__shared__ int s[32]; s[n] = *b; __syncthreads(); *a = s[threadIdx.x];": "a:w b:r",
    "*a = __shfl_down_sync(~0u, *b, 1);": "a:w b:r",
    'printf("%d", *b);': "b:r",
    "assert(*b); *a = 1;": "a:w b:r",
    "saved = a;": "saved:w",
}
UNKNOWN = {
    "*saved = 1;": ("w", "loads a pointer"),
    "*a = **(int **)b;": ("r", "loads a pointer"),
    "chosen[n](a, 1);": ("rwa", "calls through a pointer"),
    "*(int *)(n * 3) = 1;": ("w", "from an integer"),
    "*a = tex1Dfetch<int>(n, 0);": ("r", "texture"),
    'asm volatile("discard.global.L2 [%0], 128;" :: "l"(a));': ("rwa", "instruction `discard`"),
}
TABLE = "int *both[] = {a, b}; *both[n] = 1;"
BODIES = [*KNOWN, *UNKNOWN, TABLE]
SOURCE = f"#include <cassert>\n#include <cstdio>\n{PRELUDE}" + "".join(
    f'extern "C" __global__ void k{index}({PARAMETERS}) {{ {body} }}\n'
    for index, body in enumerate(BODIES)
)


def kernel_with(body, build):
    return module_of(SOURCE, build).kernel(f"k{BODIES.index(body)}")


def letters(modes):
    return "".join(letter for mode, letter in LETTERS.items() if mode in modes)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("body", KNOWN)
def test_pointers_are_followed(body, build):
    kernel = kernel_with(body, build)
    roles = (f"{NAMES.get(root, root)}:{letters(modes)}" for root, modes in kernel.roles.items())
    assert (" ".join(sorted(roles)), kernel.doubt) == (KNOWN[body], None)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("body", UNKNOWN)
def test_what_cannot_be_followed_is_unknown_and_never_untouched(body, build):
    kernel, (modes, reason) = kernel_with(body, build), UNKNOWN[body]
    assert letters(kernel.wild) == modes and reason in kernel.doubt


@pytest.mark.parametrize("build", BUILDS)
def test_a_local_table_of_pointers_leads_to_each(build):
    roles = kernel_with(TABLE, build).roles
    assert roles[0] == roles[8] == {Mode.WRITE}


def test_a_call_to_a_function_that_is_missing_is_unknown():
    ptx = ptx_of(SOURCE).replace(".func _Z3putPii(", ".func elsewhere(")
    kernel = ModuleAnalysis(ptx).kernel(f"k{BODIES.index('put(a, *b);')}")
    assert letters(kernel.wild) == "rwa" and "_Z3putPii" in kernel.doubt


def test_a_missing_kernel_has_no_analysis():
    assert module_of(SOURCE).kernel("absent") is None
