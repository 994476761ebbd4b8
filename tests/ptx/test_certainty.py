"""Speculated loads, assertions, atomics and `wmma` tiles, whose PTX is easy to misread."""

import struct

import pytest

from safecopy._ptx.analysis import Launch, Sync
from safecopy._tracking import Mode, Region
from tests.ptx.samples import BUILDS, module_of

pytestmark = [pytest.mark.nvcc, pytest.mark.parametrize("build", BUILDS)]

# For each body, the elements of `table` that it reads with an `n` of 0, 1 and 2.
CHOICES = {
    "a[X] += n ? table[1] : 0;": [[], [1], [1]],
    "a[X] *= n ? table[1] : table[0];": [[0], [1], [1]],
    "a[X] = n == 0 ? table[0] : n == 1 ? table[1] * 3 : table[2];": [[0], [1], [2]],
    "if (n > 1 && table[3] > 0) a[X] = 0;": [[], [], [3]],
    "if (n > 1 || table[3] > 0) a[X] = 0;": [[3], [3], []],
    "for (int i = 0; i < 99; ++i) if (n & i & 2) a[i] += table[2];": [[], [], [2]],
    "float t = table[0]; a[X] = n ? t : 0; b[X] = t;": [[0], [0], [0]],
    "a[X] = table[0] * b[X] + table[1];": [[0, 1]] * 3,
}
ASSERTIONS = [
    "assert(b[X] >= 0); a[X] = 0;",
    "if (b[X] > 1) assert(b[X + 1] > 0); a[X] = 0;",
    "for (int k = 0; k < 9; ++k) assert(b[k] > 0 && b[k] < 2); a[X] = 0;",
    'if (b[X] < 0) { printf("%d", X); __trap(); } a[X] = 0;',
]
FAILING_ASSERTION = "assert(n > 0); a[X] = 0;"
BOUNDING_ASSERTION = "unsigned at = ((unsigned *)b)[X]; assert(at < 10); a[at] = 0;"
TILE = """using namespace nvcuda::wmma;
fragment<matrix_a, 32, 8, 16, half, row_major> left;
fragment<matrix_b, 32, 8, 16, half, row_major> right;
fragment<accumulator, 32, 8, 16, float> sum;
load_matrix_sync(left, (half *)b, 16);
load_matrix_sync(right, (half *)b + 512, 8);
fill_fragment(sum, 0);
mma_sync(sum, left, right, sum);
store_matrix_sync(a, sum, 64, n ? mem_col_major : mem_row_major);"""
ATOMIC = "cuda::atomic_ref<float, cuda::thread_scope_device>"
ATOMIC_FLAGS = f"{ATOMIC}(*a).store({ATOMIC}(*b).load(cuda::memory_order_acquire));"
GUARDED_STORES = " ".join(f"if (n > {k}) a[{k}] = t{k % 4};" for k in range(600))
MANY_USES = f"float t0 = table[0], t1 = table[1], t2 = table[2], t3 = table[3]; {GUARDED_STORES}"
BODIES = [
    MANY_USES,
    ATOMIC_FLAGS,
    *CHOICES,
    *ASSERTIONS,
    FAILING_ASSERTION,
    BOUNDING_ASSERTION,
    TILE,
]
PRELUDE = """
#include <cassert>
#include <cstdio>
#include <cuda/atomic>
#include <mma.h>
#define X threadIdx.x
"""
SOURCE = PRELUDE + "".join(
    f'extern "C" __global__ void k{index}(float *a, float *b, int n) {{ {body} }}\n'
    for index, body in enumerate(BODIES)
)


def uses(body, build, root, n=0, space="__constant__"):
    source = f"{space} __align__(16) float table[4];\n{SOURCE}"
    kernel = module_of(source, build).kernel(f"k{BODIES.index(body)}")
    packed = struct.pack("QQi", 1 << 40, 1 << 41, n)
    return kernel.footprint(Launch((1, 1, 1), (32, 1, 1), packed, frozenset([0, 8])), [root])


def elements(found):
    assert not any(use.doubt for use in found)
    runs = (run for use in found for run in zip(*use.must.runs(use.must.span), strict=True))
    return [at for start, end in runs for at in range(start // 4, end // 4)]


@pytest.mark.parametrize("space", ["__constant__", "__device__"])
@pytest.mark.parametrize("body", CHOICES)
def test_a_speculated_load_is_not_a_read(body, space, build):
    assert [elements(uses(body, build, "table", n, space)) for n in range(3)] == CHOICES[body]


def test_a_speculated_load_with_too_many_uses_is_still_a_read(build):
    assert elements(uses(MANY_USES, build, "table", n=4)) == [0, 1, 2, 3]


@pytest.mark.parametrize("body", ASSERTIONS)
def test_an_assertion_on_data_is_assumed_to_hold(body, build):
    assert elements(uses(body, build, 0)) == list(range(32))


def test_an_assertion_that_a_scalar_fails_stops_the_launch(build):
    assert uses(FAILING_ASSERTION, build, 0, n=1) and not uses(FAILING_ASSERTION, build, 0, n=0)


def test_an_assertion_bounds_an_index_from_data(build):
    (use,) = uses(BOUNDING_ASSERTION, build, 0)
    assert use.happens and use.may.span == Region(0, 40)


def test_an_atomic_store_is_an_atomic_and_an_atomic_load_is_a_read(build):
    (store,), (load,) = uses(ATOMIC_FLAGS, build, 0), uses(ATOMIC_FLAGS, build, 8)
    assert store.mode is Mode.ATOMIC and elements([store]) == [0]
    assert load.mode is Mode.READ and Sync.ATOMIC in load.sync and elements([load]) == [0]


@pytest.mark.parametrize(("n", "lines", "length"), [(0, 32, 8), (1, 8, 32)])
def test_a_wmma_tile_is_exact(build, n, lines, length):
    tile = [64 * line + at for line in range(lines) for at in range(length)]
    assert elements(uses(TILE, build, 0, n)) == tile
    assert elements(uses(TILE, build, 8, n)) == list(range((512 + 128) // 2))
