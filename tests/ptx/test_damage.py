"""Malformed PTX never crashes the analysis, and gives "unknown" if the damage is detectable."""

import os
import random
import re
import struct

import pytest

from safecopy._ptx import analysis
from safecopy._ptx.analysis import Launch, ModuleAnalysis
from safecopy._ptx.syntax.parser import PtxModule
from safecopy._tracking import Mode
from tests.ptx import samples, test_roles

TRIALS = int(os.environ.get("DAMAGE_TRIALS", 300))
PACKED = struct.pack("3Q3I", 1 << 40, 1 << 41, 1 << 42, 5000, 3, 7)
LAUNCH = Launch((40, 2, 1), (64, 2, 1), PACKED, frozenset([0, 8, 16]))
ODD_TOKENS = (
    "{ } ; , [ ] ( ) @ ! | + - _ . : 0 -1 64 255 4294967296 99999999999999999999 0f7FC00000 "
    "0dFFEFFFFFFFFFFFFF %tid.x %r1 %rd1 %p1 pred b8 s16 b64 b128 f64 v4 v8 wide hi cas local "
    "param call bra brx ret exit div shl selp setp mov cvta bfi shf brev ld st atom é \0"
).split(" ")
HEAD = ".entry k(.param .u64 a) { .reg .b64 %r<9>; .reg .pred %p<9>; ld.param.u64 %r1, [a];"
STORE = "st.global.u8 [%r1], 1;"


@pytest.fixture(autouse=True)
def small_budgets(monkeypatch):
    monkeypatch.setattr(analysis, "BOUNDS_BUDGET", 0)
    monkeypatch.setattr(analysis, "FOR_A_FOOTPRINT", 10_000_000)


@pytest.fixture(params=[pytest.param(build, marks=pytest.mark.nvcc) for build in samples.BUILDS])
def kernels(request):
    """The name of each sample kernel, and its text with that of the functions that it calls."""
    found = []
    for code in (samples.SOURCE, test_roles.SOURCE):
        functions = PtxModule(samples.ptx_of(code, request.param)).functions
        texts = {
            name: (".entry" if each.is_kernel else f".func ({each.results})")
            + f" {name}({each.parameters}) {{{each.text}}}\n"
            for name, each in functions.items()
        }
        for name in (name for name, each in functions.items() if each.is_kernel):
            words = set(re.findall(r"\w+", texts[name])) - {name}
            called = [text for other, text in texts.items() if other in words]
            found.append((name, "".join([*called, texts[name]])))
    return found


def checked_footprint(text, name="k", launch=LAUNCH):
    """Return the kernel's footprint after checking its consistency, or None if it is unknown."""
    if (kernel := ModuleAnalysis(text).kernel(name)) is None:
        return None
    for use in (*kernel.bounds(launch), *(uses := kernel.footprint(launch))):
        assert use.mode in kernel.roles[use.root] and (use.doubt or use.may is use.must)
        assert not use.must or use.may is None or use.may.span.covers(use.must.span)
    for root, mode, *_ in kernel.regions(launch.grid, launch.block, launch.arguments) or ():
        assert mode in kernel.roles[root]
    return None if kernel.wild else uses


def damaged(text, rng):
    pattern = rng.choice([r"(\W)", r"([\s,;\[\]])", r"(?<=;)", r"(%\w+|\$\w+|\b\d+\b)"])
    pieces = re.split(pattern, text)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = rng.randrange(len(pieces)), rng.randrange(len(pieces))
        other -= (other - at) % 2  # so that a register tends to replace a register
        pieces[at] = rng.choice(["", pieces[other], pieces[other], rng.choice(ODD_TOKENS)])
    return "".join(pieces)


@pytest.mark.slow
def test_random_damage(kernels):
    outcomes = set()
    for seed in range(TRIALS):
        rng = random.Random(seed)
        name, text = rng.choice(kernels)
        outcomes.add(checked_footprint(damaged(text, rng), name) is None)
    assert outcomes == {True, False}


def test_a_kernel_that_is_cut_short_is_unknown(kernels):
    rng = random.Random(0)
    for name, text in kernels:
        for _ in range(3):
            assert checked_footprint(text[: rng.randrange(len(text) - 1)], name) is None


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("", id="nothing"),
        pytest.param(random.Random(0).randbytes(100_000).decode("latin-1"), id="noise"),
        pytest.param(HEAD + "{" * 50_000 + "}" * 50_001, id="braces"),
        pytest.param(".entry k(" * 50_000, id="headers"),
        pytest.param(".entry " + " " * 200_000 + ";", id="spaces"),
        pytest.param(HEAD + "mov.b64 " + "[" * 100_000 + ";}", id="brackets"),
        pytest.param(HEAD + "/*" * 100_000 + "}", id="comments"),
        pytest.param(HEAD + "frobnicate.u64 %r1;}", id="a new instruction"),
        pytest.param(HEAD + "st.global.u8 [%r2], 1;}", id="an address that was never set"),
        pytest.param(
            "".join(f".func f{n}() {{ call f{n + 1}; call f{n + 1}; }}" for n in range(40))
            + HEAD
            + "call f0;}",
            id="a tree of calls",
        ),
    ],
)
def test_nonsense_is_unknown(text):
    assert checked_footprint(text) is None


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(
            f"L: {STORE} mul.lo.u64 %r2, %r2, 3; add.u64 %r1, %r1, %r2; bra L;", id="loop"
        ),
        pytest.param(f"L: {STORE} add.u64 %r1, %r1, 1; bra L;", id="steady loop"),
        pytest.param("".join(f"@%p1 ret; {STORE}" for _ in range(500)), id="guards"),
        pytest.param(
            "".join(f"L{n}: {STORE} @%p1 bra L{n * 7 % 300};" for n in range(300)), id="tangle"
        ),
    ],
)
def test_a_write_in_endless_or_complex_code_is_still_found(body):
    (use,) = checked_footprint(HEAD + body + "}")
    assert use.mode is Mode.WRITE and (
        use.may is None or use.may.span.start <= 0 < use.may.span.end
    )


@pytest.mark.parametrize(
    ("grid", "block", "packed"),
    [
        (((1 << 32) - 1,) * 3, (1, 1, 1), PACKED),
        ((1, 1, 1), ((1 << 32) - 1,) * 3, PACKED),
        (((1 << 31) - 1, 65535, 65535), (1024, 1, 1), PACKED),
        ((1, 1, 1), (1, 1, 1), PACKED[:10]),
    ],
    ids=["too many blocks", "too many threads", "the most of both", "too few arguments"],
)
def test_absurd_launches(kernels, grid, block, packed):
    launch = Launch(grid, block, packed, frozenset([0]))
    for name, text in kernels[1:30:3]:
        assert checked_footprint(text, name, launch) is not None
