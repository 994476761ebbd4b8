"""A kernel reads the fields that it uses, however wide the compiler's loads are."""

import os
import random
import re
import struct
from functools import cache

import pytest

from safecopy._ptx.analysis import Launch, ModuleAnalysis
from safecopy._tracking import Mode
from tests.ptx.samples import ARCHITECTURES, ptx_of

pytestmark = pytest.mark.nvcc

SIZES = {"char": 1, "unsigned char": 1, "short": 2, "unsigned short": 2, "int": 4, "float": 4}
STRUCTS = int(os.environ.get("STRUCTS", 60))


def generate_case(seed):
    """Return a kernel that uses some fields of a struct, the root it reads, and the bytes used."""
    rng = random.Random(seed)
    size, kinds = rng.choice([4, 8, 16]), rng.sample(list(SIZES), rng.choice([1, 2, 6]))
    fields, at = {}, 0
    while at < size:
        kind = rng.choice([each for each in kinds if at % SIZES[each] == 0] or ["char"])
        fields[at], at = kind, at + SIZES[kind]
    used = [at for at in fields if rng.random() < 0.75] or [0]
    root, cell = rng.choice([(0, "x[threadIdx.x]"), (0, "(*x)"), (f"c{seed}", f"c{seed}")])
    body = rng.choice(
        [
            "*y = " + " + ".join(f"{cell}.f{at}" for at in used) + ";",
            "".join(f"y[{at}] = {cell}.f{at} * 0.5f;" for at in used),
            "".join(f"z->f{at} = {cell}.f{at} * 3 + 1;" for at in used),
            f"S{seed} v = {{}};" + "".join(f"v.f{at} = {cell}.f{at};" for at in used) + "*z = v;",
            f"S{seed} v = {cell};"
            + "".join(f"v.f{at} = 1;" for at in fields if at not in used)
            + "*z = v;",
        ]
    )
    members = "".join(f"{kind} f{at};" for at, kind in fields.items())
    source = f"""
        struct __align__({size}) S{seed} {{ {members} }};
        __constant__ S{seed} c{seed};
        extern "C" __global__ void k{seed}(S{seed} *x, float *__restrict__ y, S{seed} *z)
        {{ {body} }}
    """
    return source, root, [byte for at in used for byte in range(at, at + SIZES[fields[at]])]


@cache
def cases():
    return [generate_case(seed) for seed in range(STRUCTS)]


def wrong_reads(ptx):
    module, wrong = ModuleAnalysis(ptx), {}
    packed = struct.pack("3Q", 1 << 40, 1 << 41, 1 << 42)
    launch = Launch((1, 1, 1), (1, 1, 1), packed, frozenset([0, 8, 16]))
    for seed, (source, root, expected) in enumerate(cases()):
        (use,) = module.kernel(f"k{seed}").footprint(launch, [root])
        assert use.mode is Mode.READ and not use.doubt
        runs = zip(*use.must.runs(use.must.span), strict=True)
        if (read := [byte for run in runs for byte in range(*run)]) != expected:
            wrong[source] = read
    return wrong


def all_kernels(arch):
    return ptx_of("".join(source for source, _, _ in cases()), arch=arch)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_only_the_fields_that_are_used_are_read(arch):
    assert wrong_reads(all_kernels(arch)) == {}


def test_the_used_fields_are_found_without_the_pragma():
    assert wrong_reads(re.sub(r'\.pragma "used_bytes_mask \w+";', "", all_kernels("sm_90"))) == {}
