"""Random programs with kernels get the same reports whether or not launches are narrowed."""

import random
import warnings
from contextlib import nullcontext, suppress
from functools import cache
from os import environ

import numpy as np
import pytest

import safecopy as sc
from safecopy._kernels import footprints
from safecopy._observers import guard_control
from safecopy._session.state import session
from safecopy._tracking import Access, Mode, history
from safecopy._verdicts import variable_names
from tests.tracking.worlds import needs_frames

SOURCES = {
    "move": "__global__ void move(int *y, int *x, int at) { y[at + threadIdx.x] = x[at]; }",
    "stride": "__global__ void stride(int *y, int *x, int at) { y[at + 2 * threadIdx.x] = 0; }",
    "total": "__global__ void total(int *y, int *x, int at) { atomicAdd(y + at, x[at]); }",
    "scatter": "__global__ void scatter(int *y, int *x, int at) { y[x[at] & 3] = 0; }",
}


@cache
def kernel(name):
    return sc.Kernel(SOURCES[name], name, stand_in=lambda *_: None)


def random_line(rng):
    def part(kind):
        return f"{kind}[{rng.randrange(2)}][{rng.choice(['0:4', '2:6', '4:8'])}]"

    s, t, at = f"s[{rng.randrange(4)}]", f"s[{rng.randrange(4)}]", rng.choice([0, 1, 4])
    y, x, event = f"d[{rng.randrange(2)}]", f"d[{rng.randrange(2)}]", f"e[{rng.randrange(2)}]"
    lines = {
        f"{part('d')}.copy_from_async({part('h')}, {s})": 3,
        f"p = {part('d')}.copy_to_async({part('h')}, {s})": 3,
        f"{part('d')}.fill_async(0, {s})": 1,
        f"kernel({rng.choice(list(SOURCES))!r})({y}, {x}, {at}, grid=1, block=2, stream={s})": 6,
        f"{part('h')}.fill(0)": 1,
        f"{part('h')}.array.sum()": 1,
        f"{s}.wait_for({t})": 2,
        f"{event}.record({s})": 1,
        f"{s}.wait_for({event})": 1,
        f"{s}.synchronize()": 2,
        "p and p.wait()": 1,
        "sc.synchronize()": 1,
        f"{y}.free(); {y} = new()": 0.3,
        f"{y} = new()": 0.2,
    }
    return rng.choices(list(lines), list(lines.values()))[0]


def new():
    return sc.DeviceBuffer.zeros(8, np.int32)


def reports(seed):
    """Run a random program. Return each step's line number, source and findings."""
    rng, results = random.Random(seed), []
    lines = [random_line(rng) for _ in range(rng.randint(4, 14))]
    streams = [sc.Stream.default(), sc.Stream(), *(sc.Stream(blocking=False) for _ in "xy")]
    names = dict(globals(), s=streams, e=[sc.Event(), sc.Event()], d=[new(), new()], p=None)
    names["h"] = [sc.HostBuffer.zeros(8, np.int32) for _ in range(2)]
    for index in range(80):
        line = random_line(rng) if rng.random() < 0.1 else lines[index % len(lines)]
        sc.configure(on_hazard="warn" if rng.random() < 0.2 else "raise")
        session.findings.clear()
        with sc.unchecked() if rng.random() < 0.03 else nullcontext(), warnings.catch_warnings():
            warnings.simplefilter("ignore", sc.HazardWarning)
            # Search no variables for names, since that is slow.
            with suppress(sc.HazardError), variable_names.searching([{}]):
                exec(compile("\n" * index + line, "<program>", "exec"), names)
        found = [(kind, how, first.line) for kind, how, first, _ in session.findings]
        results.append((index + 1, line, found))
    sc.synchronize()
    session.findings.clear()
    return results


def whole_allocations(footprint, action, find=footprints.Footprint.accesses):
    find(footprint, action)
    allocations = dict.fromkeys(each.allocation for each in footprint.pointers)
    return [Access(action, each, each.region, Mode.UPDATE, footprint) for each in allocations]


@pytest.mark.slow
@needs_frames
@pytest.mark.nvcc
@pytest.mark.parametrize("debug", [False, True], ids=["normal", "debug"])
def test_formulas_bounds_and_pruning_change_no_report(monkeypatch, debug):
    sc.configure(debug=debug)
    found = 0
    for seed in range(max(20, int(environ.get("EXAMPLES", 0)) // 10)):
        with monkeypatch.context() as patch:
            patch.setattr(history, "MIN_PRUNED", -1000)
            narrowed = reports(seed)
        with monkeypatch.context() as patch:
            patch.setattr(footprints.Footprint, "accesses", whole_allocations)
            assert reports(seed) == narrowed, seed
        found += sum(len(findings) for _, _, findings in narrowed)
    guard_control.stop()
    assert found > 100
