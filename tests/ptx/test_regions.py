"""A kernel's formulas against the exact footprints of the same launches."""

import os
import random
import struct

import numpy as np
import pytest

from safecopy.ptx import lattices
from safecopy.ptx.analysis import ByteSet, Launch
from safecopy.tracking import Region
from tests.ptx.samples import BUILDS, NAMES, SOURCE, launches, module_of

pytestmark = pytest.mark.nvcc

LAUNCHES = int(os.environ.get("LAUNCHES", 3))  # of each kernel, and of each kind
POINTERS = 1 << 40, 2 << 40, 3 << 40
EXTREMES = [0, 1, -1, -7, 1 << 16, 1 << 30, (1 << 31) - 1, (1 << 31) - 40, -(1 << 31)]


def launch_of(grid, block, scalars):
    packed = struct.pack(f"3Q{len(scalars)}I", *POINTERS, *(each % (1 << 32) for each in scalars))
    return Launch(grid, block, packed, frozenset([0, 8, 16]))


def odd_launches(name, count):
    chance = random.Random(name)
    for _ in range(count):
        grid = chance.choice([1, 2, 3, 3, 1 << 23, (1 << 31) - 1]), chance.choice([1, 1, 3]), 1
        block = chance.choice([(1, 1, 1), (5, 2, 1), (32, 1, 1), (512, 1, 1)])
        near = [chance.choice([0, 0, chance.choice(EXTREMES)]) for _ in range(3)]
        yield grid, block, [each + chance.choice([0, chance.randint(-9, 70)]) for each in near]


def regions_of(entries, use):
    return [
        Region(*each[2:])
        for each in entries
        if each[:2] == (use.root, use.mode) and each[2] < each[3]
    ]


def is_inside(certain, regions):
    """Checked at both ends, and in the middle, if there are too many bytes to list."""
    if any(region.covers(certain.span) for region in regions):
        return True
    start, end = certain.span.start, certain.span.end
    held = ByteSet.of_parts([], [lattices.lattice(r.start, r.width, r.steps) for r in regions])
    for at in {start, max(start, (start + end) // 2 - 50_000), max(start, end - 100_000)}:
        window = Region(at, at + 100_000)
        ours = held.runs(window)
        both = lattices.tidy([ours, certain.runs(window)])
        if not all(map(np.array_equal, ours, both)):
            return False
    return True


@pytest.mark.parametrize("build", BUILDS)
def test_every_byte_that_is_touched_is_in_a_region(build):
    missed, answered = [], 0
    for name in NAMES:
        kernel = module_of(SOURCE, build).kernel(name)
        for each in (*launches(name, LAUNCHES), *odd_launches(name, LAUNCHES)):
            launch = launch_of(*each)
            if (entries := kernel.regions(launch.grid, launch.block, launch.arguments)) is None:
                continue
            answered += 1
            for use in kernel.bounds(launch):
                if use.must and not is_inside(use.must, regions_of(entries, use)):
                    missed.append((name, each, use.root, use.mode))
    assert not missed and answered > LAUNCHES * len(NAMES)
