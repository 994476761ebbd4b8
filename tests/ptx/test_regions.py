"""Compares the regions from a kernel's formulas with the exact footprints of the same launches."""

import os
import random
import re
import struct
from pathlib import Path

import numpy as np
import pytest

from safecopy._bytesets import byte_runs
from safecopy._ptx.analysis import ByteSet, Launch, ModuleAnalysis
from safecopy._ptx.footprints.formulas import codegen
from safecopy._tracking import Mode, Region
from tests.ptx.samples import BUILDS, NAMES, SOURCE, launches, module_of

# For each kernel, this many ordinary and this many extreme.
LAUNCHES = int(os.environ.get("LAUNCHES", 2))
POINTERS = 1 << 40, 2 << 40, 3 << 40
EXTREMES = [-1, -7, 1 << 16, 1 << 30, (1 << 31) - 1, (1 << 31) - 40, -(1 << 31)]
ANYWHERE = -codegen.UNBOUNDED, codegen.UNBOUNDED, ()
USUAL = (Path(__file__).parent / "usual.cu").read_text()
USUAL_NAMES = re.findall(r"^KERNEL\((\w+)", USUAL, re.MULTILINE)


@pytest.fixture(params=[pytest.param(build, marks=pytest.mark.nvcc) for build in BUILDS])
def build(request):
    return request.param


def launch_of(grid, block, scalars, pointers=POINTERS):
    packed = struct.pack("3Q3I", *pointers, *(each % (1 << 32) for each in scalars))
    return Launch(grid, block, packed, frozenset([0, 8, 16]))


def extreme_launches(name, count):
    rng = random.Random(name)
    for _ in range(count):
        grid = rng.choice([1, 2, 3, 3, 5, 1 << 23, (1 << 31) - 1]), rng.choice([1, 1, 3]), 1
        block = rng.choice([(1, 1, 1), (3, 1, 1), (5, 2, 1), (32, 1, 1), (512, 1, 1)])
        near = [rng.choice([0, 0, 0, rng.choice(EXTREMES)]) for _ in range(3)]
        offsets = (0, rng.randint(-9, 9), rng.randint(0, 70), rng.randint(0, 300))
        yield grid, block, [each + rng.choice(offsets) for each in near]


def entries_of(kernel, launch):
    return kernel.regions(launch.grid, launch.block, launch.arguments)


def regions_of(entries, use):
    found = (each[2:] for each in entries if each[:2] == (use.root, use.mode))
    return [Region(start, end, steps) for start, end, steps in found if start < end]


def runs_of(found, window):
    assert all(r.width > 0 and all(min(step) > 0 for step in r.steps) for r in found)
    byte_set = ByteSet.of_parts(
        [], [byte_runs.strided_region(r.start, r.width, r.steps) for r in found]
    )
    return byte_set.runs(window)


def is_inside(certain, found):
    """Return whether the regions cover the set. A long set is sampled at its ends and middle."""
    if any(region.covers(certain.span) for region in found):
        return True
    start, end = certain.span.start, certain.span.end
    for at in {start, max(start, (start + end) // 2 - 50_000), max(start, end - 100_000)}:
        window = Region(at, at + 100_000)
        covered = runs_of(found, window)
        if not all(
            map(np.array_equal, covered, byte_runs.merge_runs([covered, certain.runs(window)]))
        ):
            return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize(("source", "names"), [(SOURCE, NAMES), (USUAL, USUAL_NAMES)], ids="su")
def test_every_byte_that_is_touched_is_in_a_region(build, source, names):
    missed, answered = [], 0
    for name in names:
        kernel = module_of(source, build).kernel(name)
        for each in (*launches(name, LAUNCHES), *extreme_launches(name, LAUNCHES)):
            if (entries := entries_of(kernel, launch := launch_of(*each))) is not None:
                answered += 1
                for use in kernel.bounds(launch):
                    known = use.may if use.is_placed else use.must
                    if known and not is_inside(known, regions_of(entries, use)):
                        missed.append((name, each, use.root, use.mode))
    assert not missed and answered > LAUNCHES * len(names)


def test_the_regions_of_typical_kernels_are_exact(build):
    window, loose = Region(-1 << 30, 1 << 30), []
    for name in (name for name in USUAL_NAMES if not name.startswith("loose")):
        kernel = module_of(USUAL, build).kernel(name)
        for each in (((6, 2, 2), (16, 8, 2), (37, 9, 50)), ((2, 3, 1), (16, 4, 1), (171, 2, 200))):
            entries = entries_of(kernel, launch := launch_of(*each))
            for use in (use for use in kernel.footprint(launch) if not use.doubt):
                covered = runs_of(regions_of(entries, use), window)
                if not all(map(np.array_equal, covered, use.may.runs(window))):
                    loose.append((name, each, use.root))
    assert not loose


def usual_entries(build, name, scalars, grid=(4, 4, 1), pointers=POINTERS):
    launch = launch_of(grid, (16, 16, 1), scalars, pointers)
    return entries_of(module_of(USUAL, build).kernel(name), launch)


def test_the_reads_of_a_stencil_are_one_region(build):
    assert set(usual_entries(build, "stencil", (50, 0, 0))) == {
        (0, Mode.WRITE, 4, 196, ()),
        (8, Mode.READ, 0, 200, ()),
    }


@pytest.mark.parametrize("name", ["columns", "loose_by_division"])
def test_a_block_of_columns_is_strided(build, name):
    assert (0, Mode.WRITE, 0, 4 * (2 * 100 + 10), ((400, 3),)) in usual_entries(
        build, name, (10, 3, 100)
    )


def test_an_index_from_data_leaves_the_other_roots_bounded(build):
    assert set(usual_entries(build, "gather", (50, 0, 0))) == {
        (0, Mode.WRITE, 0, 200, ()),
        (8, Mode.READ, *ANYWHERE),
        (16, Mode.READ, 0, 200, ()),
    }


def test_a_null_pointer_that_the_kernel_tests_has_no_region(build):
    found = usual_entries(build, "optional_output", (50, 0, 0), pointers=(1 << 40, 0, 0))
    assert found == [(0, Mode.WRITE, 0, 200, ())]


def test_an_index_that_wraps_around_has_no_formula(build):
    assert usual_entries(build, "with_offset", (50, (1 << 31) - 50, 0))
    assert usual_entries(build, "with_offset", (51, (1 << 31) - 50, 0)) is None
    assert usual_entries(build, "with_offset", (50, 0, 0), grid=(1 << 28, 1, 1)) is None


def test_a_spent_budget_leaves_no_formula(build, monkeypatch):
    monkeypatch.setattr(codegen, "MAX_WORK", 5)
    assert usual_entries(build, "with_offset", (50, 0, 0)) is None


def from_ptx(body, arguments=bytes(16)):
    head = """.global .b8 table$[64]; .entry k(.param .u64 a, .param .u32 n) {
        .reg .b64 %r<4>; ld.param.u64 %r1, [a];"""
    return ModuleAnalysis(f"{head} {body} }}").kernel("k").regions((1, 1, 1), (1, 1, 1), arguments)


def test_a_module_variable_is_a_root():
    assert from_ptx("st.global.u32 [table$+8], 1;") == [("table$", Mode.WRITE, 8, 12, ())]


def test_an_argument_is_extended_as_its_load_says():
    body = "ld.param.{}32 %r2, [n]; add.u64 %r1, %r1, %r2; st.global.u8 [%r1], 1;"
    assert from_ptx(body.format("s"), b"\xff" * 12)[0][2] == -1
    assert from_ptx(body.format("u"), b"\xff" * 12)[0][2] == (1 << 32) - 1
    assert from_ptx(body.format("u"), b"\xff" * 11) is None


def test_a_pointer_from_memory_has_no_formula():
    body = "ld.global.u64 %r2, [%r1]; st.global.u8 [%r2], 1;"
    assert from_ptx(body) == [(0, Mode.READ, 0, 8, ())]
