"""On straight-line programs over whole buffers, the analysis and the tracker find the same."""

import random

import pytest

import safecopy as sc
from safecopy._session.state import session
from safecopy._static.checker import Checker

pytestmark = pytest.mark.filterwarnings("ignore::safecopy.HazardWarning")  # the advisories

PROGRAMS, STEPS = 60, 25

PLAIN = """\
import numpy as np; from safecopy import driver as cuda
d0, d1 = cuda.mem_alloc(16), cuda.mem_alloc(16)
h0, h1, p0 = cuda.pagelocked_zeros(16, "u1"), cuda.pagelocked_zeros(16, "u1"), np.zeros(16, "u1")
a, b, x, y = cuda.Stream(), cuda.Stream(0), cuda.Stream(1), cuda.Stream(1)
e0, e1, e2 = cuda.Event(), cuda.Event(), cuda.Event(cuda.event_flags.DISABLE_TIMING)
"""
PLAIN_STEPS = """\
cuda.memcpy_htod_async({d}, {any}, {stream})
cuda.memcpy_dtoh_async({any}, {d}, {stream})
cuda.memcpy_dtod_async({d}, {other}, 16, {stream})
cuda.memset_d8_async({d}, 1, 16, {stream})
cuda.memcpy_htod({d}, {any})
cuda.memcpy_dtoh({any}, {d})
cuda.memcpy_dtod({d}, {other}, 16)
cuda.memset_d32({d}, 1, 4)
{e}.record({stream})
{s}.wait_for_event({e})
{s}.synchronize()
{e}.synchronize()
while not {s}.is_done(): pass
while not {e}.query(): pass
{any}.sum()
{any}[:] = 1
"""
TYPED = """\
import safecopy as sc
d0, d1 = sc.DeviceBuffer.zeros(16, "u1"), sc.DeviceBuffer.zeros(16, "u1")
h0, h1 = sc.HostBuffer.zeros(16, "u1"), sc.HostBuffer.zeros(16, "u1")
a, b, x, y = sc.Stream(), sc.Stream(), sc.Stream(blocking=False), sc.Stream.default()
e0, e1, e2 = sc.Event(), sc.Event(), sc.Event(); p = d0.fill_async(0, a); p.wait()
source = "__global__ void k(unsigned char *y, const unsigned char *x) {}"
k = sc.Kernel(source, "k", writes=["y"], reads=[1], stand_in=lambda *_: None)
"""
TYPED_STEPS = """\
p = {d}.copy_from_async({h}, {stream})
p = {d}.copy_to_async({h}, {stream})
{d}.copy_to_async({other}, {stream})
p = {d}.fill_async(1, {stream})
k({d}, {other}, grid=1, block=1, stream={stream})
{d}.copy_from({h}, {stream})
{d}.to_array({stream})
{e}.record({stream})
{s}.wait_for({e})
{s}.wait_for(p)
{s}.wait_for({t})
{s}.synchronize()
{e}.synchronize()
p.wait()
{h}[0]
{h}.fill(1)
"""


def random_lines(rng, steps):
    for _ in range(STEPS):
        d, other = rng.sample(["d0", "d1"], 2)
        s, t = rng.sample("abxy", 2)
        h, e = rng.choice(["h0", "h1"]), rng.choice(["e0", "e1", "e2"])
        names = dict(any=rng.choice([h, h, "p0"]), stream=rng.choice([s, s, s, None]))
        step = "{d}.free()" if rng.random() < 0.03 else rng.choice(steps.splitlines())
        yield step.format(d=d, other=other, s=s, t=t, h=h, e=e, **names)


def run(prelude, lines):
    """Yield, for each step that the tracker refuses, the program up to it and the verdict.

    The last program is that of all the steps that it accepted.
    """
    accepted, names = prelude.splitlines(), {}
    exec(prelude, names)
    for line in lines:
        if line.endswith(".free()") and line in accepted:
            continue
        try:
            exec(compile("\n" * len(accepted) + line, "<program>", "exec"), names)
            accepted.append(line)
        except sc.HazardError as error:
            yield [*accepted, line], [(len(accepted) + 1, error.report.kind)]
    sc.synchronize()
    session.findings.clear()
    yield accepted, []


@pytest.mark.slow
@pytest.mark.parametrize(
    "texts", [(PLAIN, PLAIN_STEPS), (TYPED, TYPED_STEPS)], ids=["plain", "typed"]
)
def test_the_analysis_agrees_with_the_tracker(cuda, texts, tmp_path):
    (prelude, steps), file, kinds = texts, tmp_path / "program.py", set()
    for seed in range(PROGRAMS):
        for lines, expected in run(prelude, random_lines(random.Random(seed), steps)):
            file.write_text("\n".join(lines))
            found = Checker().check(str(file)).findings
            assert [(f.line, f.message.partition(":")[0]) for f in found] == expected, "\n".join(
                lines
            )
            kinds.update(kind for _, kind in expected)
    assert len(kinds) == 5
