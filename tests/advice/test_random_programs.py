"""Following all the advice leaves a random program free of races, with the same results.

The programs have loops, so one line waits in many situations. PROGRAMS sets how many there are.
"""

import os
import random
import re
import warnings
from collections import Counter

import pytest

import safecopy as sc
from safecopy import sim
from safecopy._session.state import session

PROGRAMS = int(os.environ.get("PROGRAMS", 12))
PYCUDA = """\
import numpy as np, pycuda.driver as cuda
s0, s1, s2 = cuda.Stream(), cuda.Stream(), cuda.Stream(1)
e0, e1 = cuda.Event(), cuda.Event(2)
h0, h1, h2 = (cuda.pagelocked_zeros(8, np.uint8) for _ in range(3))
d0, d1, d2 = (cuda.to_device(np.full(8, n, np.uint8)) for n in range(3))
cuda.from_device(d0, 8, np.uint8)
"""
TYPED = """\
import numpy as np, safecopy as sc
s0, s1, s2 = sc.Stream(), sc.Stream(), sc.Stream(blocking=False)
e0, e1 = sc.Event(), sc.Event()
h0, h1, h2 = (sc.HostBuffer.zeros(8, np.uint8) for _ in range(3))
d0, d1, d2 = (sc.DeviceBuffer.from_array([n] * 8, np.uint8) for n in range(3))
p = d0.fill_async(0, s0); p.wait()
"""


def context_wait(typed):
    return "sc.synchronize()" if typed else "cuda.Context.synchronize()"


def random_wait(rng, typed):
    others = [f"{each}.synchronize()" for each in ("s0", "s1", "s2", "s0", "s1", "e0", "e1")]
    return rng.choice([context_wait(typed), *others, *["p.wait()"] * typed])


def random_statements(rng, typed):
    stream, event = rng.choice(["s0", "s0", "s1", "s1", "s2", "None"]), rng.choice(["e0", "e1"])
    start, size = rng.choice([("0", 8), ("0", 4), ("4", 4), ("i", 2)])
    part, value = f"[{start}:{start} + {size}]", f"{rng.randrange(200)} + i"
    host, waiter = f"h{rng.randrange(3)}{part}", f"s{rng.randrange(3)}"
    one, other = (
        f"d{n}{part}" if typed else f"int(d{n}) + {start}" for n in rng.sample(range(3), 2)
    )
    pycuda_and_typed = [
        (
            f"cuda.memcpy_htod_async({one}, {host}, {stream})",
            f"{host}.copy_to_async({one}, {stream})",
        ),
        (
            f"cuda.memcpy_dtoh_async({host}, {one}, {stream})",
            f"{one}.copy_to_async({host}, {stream})",
        ),
        (
            f"cuda.memcpy_dtod_async({one}, {other}, {size}, {stream})",
            f"p = {one}.copy_to_async({other}, {stream})",
        ),
        (
            f"cuda.memset_d8_async({one}, {value}, {size}, {stream})",
            f"p = {one}.fill_async({value}, {stream})",
        ),
    ]
    work = rng.choice(pycuda_and_typed)[typed]
    blocking = f"{one}.to_array()" if typed else f"cuda.from_device({one}, {size}, np.uint8)"
    choices = {
        (work,): 8,
        (work, random_wait(rng, typed)): 4,
        (work, f"{stream}.synchronize()".replace("None", "s0")): 4,
        (f"seen.append(np.array({host}).tolist())",): 2,
        (f"{host} = {value}",): 2,
        (f"seen.append({blocking}.tolist())",): 0.7,
        (f"{event}.record({stream})",): 2,
        (f"{waiter}.{'wait_for' if typed else 'wait_for_event'}({event})",): 2,
        (f"{waiter}.synchronize()", f"assert {waiter}.{'done' if typed else 'is_done'}()"): 0.3,
    }
    return rng.choices(list(choices), list(choices.values()))[0]


def random_program(rng, typed, run):
    """Return the outcome of a random program, to which waits were added until it had no race."""
    lines = (TYPED if typed else PYCUDA).splitlines()
    for repeats in rng.choices([1, 3], k=2):
        lines.append(f"for i in range({repeats}):")
        for _ in range(rng.randint(2, 7)):
            lines += (f"    {each}" for each in random_statements(rng, typed))
    lines += ["for i in range(1):", "    seen.append([np.array(x).tolist() for x in (h0, h1, h2)])"]
    lines.append(f"    {context_wait(typed)}")
    while True:
        try:
            return run("\n".join(lines) + "\n")
        except (sc.HazardError, sc.HazardWarning) as error:
            before = error.report.second.line - 1
            named = re.search(r"s\d", error.report.first.source)
            is_narrow = named and rng.random() < 0.6
            wait = f"{named[0]}.synchronize()" if is_narrow else context_wait(typed)
            lines.insert(before, f"    {wait}")


@pytest.mark.slow
@pytest.mark.parametrize("typed", [False, True], ids=["pycuda", "typed"])
def test_following_all_the_advice_changes_no_result(advised, typed):
    warnings.simplefilter("error", sc.HazardWarning)
    kinds = Counter()
    for seed in range(PROGRAMS):
        before = random_program(random.Random(seed), typed, advised)
        kinds.update(
            "stream waits" if "wait_for" in fix else fix.split()[0]
            for fix in before.advice.values()
        )
        for schedule in (None, 1, 2) if session.backend_in_use == "sim" else (None,):
            sim.set_schedule(schedule)
            try:
                assert advised(before.followed()).seen == before.seen
            except Exception as error:
                pytest.fail(f"seed {seed}: {error}\n{before.source}\n{before.advice}")
        sim.set_schedule(None)
    assert kinds["remove"] and kinds["stream waits"] and kinds["replace"] + kinds["record"], kinds
