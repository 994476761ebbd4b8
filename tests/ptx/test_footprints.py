"""Footprints of launches too large to run here: their certainty, their cost and their cache."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safecopy._bytesets import byte_runs
from safecopy._ptx import analysis
from safecopy._ptx.analysis import ByteSet, Launch
from safecopy._ptx.footprints import cache
from safecopy._tracking import Mode, Region
from tests.ptx.samples import BUILDS, module_of

BODIES = {
    "guarded": "if (X < n) a[X] = b[X] * value;",
    "grid_stride": "for (size_t i = X; i < n; i += blockDim.x * gridDim.x) a[i] = b[i];",
    "one_thread": "if (X == 0) for (int i = 0; i < n; ++i) a[i] = 0;",
    "periodic": "if (X < n) a[(X + 1) % n] = 0;",
    "fours": "if (X < n) a[X] = 0; if (4 * X + 3 < n) ((float4 *)a)[X] = make_float4(0, 0, 0, 0);",
    "every_other": "if (X < n / 2) a[2 * X + value] = 0;",
    "transposed": "if (X < n) a[X % value * (n / value) + X / value] = 0;",
    "scatter": "a[value + (unsigned char)b[X]] = 0;",
    "filter": "if (X < n && b[X] > 0) a[X] = 0;",
    "either_way": "if (b[X] > 0) atomicAdd(a + X, 1); else atomicExch(a + X, b[X + 1]);",
    "forever": "for (unsigned i = X; value; i = i * 5 + 1) ((volatile float *)a)[i % 64 * 2] = 0;",
    "hard_reads": "float s = 0; for (int k = 0; k < n; ++k) s += b[k * k % value]; a[X] = s;",
    "chosen": "(b[0] > 0 ? a : b)[X] = 0;",
    "three_of_four": "float4 *v = (float4 *)b + X; a[X] = v->x + v->y + v->z;",
    "by_address": "if ((size_t)a % 16 == 0) a[X] = 0;",
}
SOURCE = "#define X (int)(blockIdx.x * blockDim.x + threadIdx.x)\n" + "".join(
    f'extern "C" __global__ void {name}(float *a, float *b, int n, int value) {{ {body} }}\n'
    for name, body in BODIES.items()
)
N = (1 << 26) - 77


def launch(n=N, value=1, blocks=1 << 18, a=1 << 40):
    packed = struct.pack("QQii", a, 1 << 41, n, value)
    return Launch((blocks, 1, 1), (256, 1, 1), packed, frozenset([0, 8]))


@pytest.fixture(params=[pytest.param(build, marks=pytest.mark.nvcc) for build in BUILDS])
def kernel(request):
    return module_of(SOURCE, request.param).kernel


def write_in(uses):
    (use,) = (use for use in uses if use.mode is not Mode.READ)
    return use


@pytest.mark.parametrize("name", ["guarded", "grid_stride", "one_thread", "periodic", "fours"])
def test_an_ordinary_launch_is_exact_at_any_size(kernel, name):
    use = write_in(
        kernel(name).footprint(launch(blocks=4224 if name == "grid_stride" else 1 << 18))
    )
    assert use.doubt is None and use.may.span == Region(0, 4 * N) and use.must.holds(use.may.span)


def test_even_and_odd_elements_stay_apart_at_any_size(kernel):
    even, odd, later = (write_in(kernel("every_other").bounds(launch(value=k))) for k in (0, 1, 2))
    assert not even.may.meeting(odd.may) and even.must.meeting(later.must)


@pytest.mark.parametrize(("name", "size"), [("transposed", N), ("forever", 128)])
def test_a_spent_budget_leaves_bounds_and_some_certain_bytes(kernel, name, size):
    before = analysis.answers.work
    use = write_in(kernel(name).footprint(launch(value=1000)))
    assert analysis.answers.work - before < 1.3 * analysis.FOR_A_FOOTPRINT
    assert "too large" in use.doubt and use.happens and use.must
    assert Region(0, 4 * (size + 1000)).covers(use.may.span)


def test_one_root_is_analysed_without_the_work_for_another(kernel):
    (use,) = kernel("hard_reads").bounds(launch(value=1000), [0])
    assert use.doubt is None and use.must.span == Region(0, 1 << 28)


def test_a_pointer_that_data_chooses_has_bounds_in_each_root(kernel):
    for root in (0, 8):
        use = write_in(kernel("chosen").footprint(launch(blocks=1), [root]))
        assert (use.root, use.happens, use.may.span) == (root, False, Region(0, 1024))


def test_a_field_that_only_the_compiler_loads_is_not_read(kernel):
    (use,) = kernel("three_of_four").footprint(launch(blocks=1), [8])
    assert use.must.holds(Region(16, 28)) and not use.may.meeting(ByteSet.of_region(Region(12, 16)))


def test_an_index_from_data_happens_somewhere_within_its_type(kernel):
    use = write_in(kernel("scatter").footprint(launch(value=10)))
    assert use.happens and not use.must and use.may.span == Region(40, 40 + 4 * 256)
    assert use.doubt == "where it reaches depends on data"


def test_an_access_guarded_by_data_has_known_addresses_but_may_not_happen(kernel):
    use = write_in(kernel("filter").footprint(launch()))
    assert not use.happens and not use.must and use.may.span == Region(0, 4 * N)
    assert use.doubt == "whether it happens depends on data"


def test_an_access_on_both_sides_of_a_guard_is_certain(kernel):
    assert write_in(kernel("either_way").footprint(launch())).doubt is None


def test_a_cached_footprint_is_reused_when_only_irrelevant_arguments_differ(kernel):
    guarded = kernel("guarded")
    first = guarded.footprint(launch())
    assert guarded.footprint(launch(value=2, a=1 << 42)) is guarded.bounds(launch()) is first
    assert guarded.footprint(launch(n=5)) is not first


def test_a_footprint_that_depends_on_an_address_is_not_reused_for_another(kernel):
    by_address = kernel("by_address")
    assert by_address.footprint(launch()) and not by_address.footprint(launch(a=(1 << 40) + 4))


def test_old_footprints_are_evicted(kernel, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 10_000)
    guarded = kernel("guarded")
    footprints = [guarded.footprint(launch(n)) for n in range(1, 20)]
    assert guarded.footprint(launch(19)) is footprints[-1]
    assert guarded.footprint(launch(1)) is not footprints[0]


axes = st.lists(st.tuples(st.integers(-40, 40), st.integers(1, 6)), max_size=3)
shapes = st.lists(st.tuples(st.integers(0, 200), st.integers(1, 9), axes), max_size=3)


@given(shapes, shapes, st.integers(-50, 50), st.sampled_from([1, 4, 1000]))
def test_byte_sets_agree_with_python_sets(first_parts, second_parts, shift, chunk):
    def as_byte_set_and_set(parts):
        listed = set()
        for start, width, steps in parts:
            row = set(range(start, start + width))
            for stride, count in steps:
                row = {byte + stride * index for byte in row for index in range(count)}
            listed |= row
        return ByteSet.of_parts([], [byte_runs.strided_region(*part) for part in parts]), listed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(byte_runs, "MAX_EXPANDED_ROWS", chunk)
        (one, first_bytes), (other, second_bytes) = (
            as_byte_set_and_set(first_parts),
            as_byte_set_and_set(second_parts),
        )
        one, first_bytes = one.shifted(shift), {byte + shift for byte in first_bytes}
        overlap = one.meeting(other)
        assert (
            set(range(overlap.start, overlap.end)) <= first_bytes & second_bytes
            if overlap
            else not first_bytes & second_bytes
        )
        assert not (other and one.holds(other.span)) or second_bytes <= first_bytes
        runs = map(np.arange, *one.runs(Region(-1000, 2000)))
        assert {int(byte) for run in runs for byte in run} == first_bytes
