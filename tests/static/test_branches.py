"""Random programs with branches, flags and exceptions, against a run of each of their paths."""

import contextlib
import random
import sys
from types import SimpleNamespace

import pytest

from safecopy._static.state import conditions, in_flight, jumps, machine, paths
from tests.static.support import flagged

INPUTS, FUNCTIONS, PROGRAMS = 6, 3, 40
SIZES = {
    conditions: "MAX_UNNAMED",
    in_flight: "MAX_TESTS",
    paths: "MAX_TESTS",
    jumps: "MAX_EXIT MAX_EXIT_IN_FLIGHT MAX_STEPS SMALL_PATH",
    machine: "LARGE_PATH",
}

START = """\
import pycuda.driver as cuda, elsewhere
h0, h1 = cuda.pagelocked_empty(8, "i4"), cuda.pagelocked_empty(8, "i4")
d, s0, s1, e = cuda.mem_alloc(32), cuda.Stream(), cuda.Stream(), cuda.Event()
class State:
    def __init__(self): self.x, self.y, self.h, self.s = 0, 0, h0, s0
v = State()
"""
STEPS = """\
cuda.memcpy_dtoh_async({h}, d, {s})
cuda.memcpy_dtoh_async({h}, d, {s})
{s}.synchronize()
{s}.synchronize()
e.record({s})
e.synchronize()
{h}.sum()
{h}.sum()
v.{flag} = {bit}
v.{flag} = {bit}
v.h = h{bit}
v.s = s{bit}
""".splitlines()


def expression(rng, depth=2):
    if depth and rng.random() < 0.6:
        operands = (expression(rng, depth - 1) for _ in "ab")
        return f"({rng.choice([' and ', ' or ']).join(operands)})"
    name = rng.choice(["v.x", "v.y", *(f"elsewhere.a{i}" for i in range(INPUTS))])
    return rng.choice(["", "not "]) + name


def block(rng, callees, catches, depth=2):
    def inner():
        return [f"    {line}" for line in block(rng, callees, catches, depth - 1)]

    for _ in range(rng.randint(1, 2 + depth)):
        kind = rng.random() if depth else 1
        if kind < 0.3:
            yield from (f"if {expression(rng)}:", *inner())
            yield from ("else:", *inner()) if rng.random() < 0.4 else ()
        elif kind < 0.45:
            yield f"if {expression(rng)}: {rng.choice(['return', 'raise ValueError'])}"
        elif kind < 0.55 and catches:
            end = rng.choice(["except ValueError:", "finally:"])
            yield from ("try:", f"    pass  # {end}", *inner(), end, *inner())
        elif kind < 0.7 and callees:
            yield f"f{rng.randrange(callees)}()"
        else:
            h, s = (rng.choice([f"{name}0", f"{name}1", f"v.{name}"]) for name in "hs")
            yield rng.choice(STEPS).format(h=h, s=s, flag=rng.choice("xy"), bit=rng.randrange(2))


def program(rng, catches):
    """Each function may call those before it. One path calls each, so none is checked alone."""
    lines = []
    for number in range(FUNCTIONS):
        lines += [f"def f{number}():", *(f"    {line}" for line in block(rng, number, catches))]
    for number in range(FUNCTIONS):
        lines.append(f"if elsewhere.calls{number}: f{number}()")
    return START + "\n".join(lines)


def racing_lines(source):
    """Run every path on a model of CUDA. Return the lines that race."""
    racing, flying, waiting = set(), [], [[]]

    def check(array, stream=None):
        if any(each.array is array and each.stream is not stream for each in flying):
            racing.add(sys._getframe(2).f_lineno)

    class Array:
        def sum(self):
            check(self)

    class Waitable:
        recorded = ()

        def record(self, stream):
            self.recorded = [each for each in flying if each.stream is stream]

        def synchronize(self):
            done = {id(each) for each in self.recorded}
            flying[:] = [e for e in flying if e.stream is not self and id(e) not in done]

    def download(array, _, stream):
        check(array, stream)
        flying.append(SimpleNamespace(array=array, stream=stream))

    cuda = SimpleNamespace(
        pagelocked_empty=lambda *_: Array(),
        mem_alloc=int,
        Stream=Waitable,
        Event=Waitable,
        memcpy_dtoh_async=download,
    )

    def decide():
        """The next outcome on this path. Past the given ones it is false, and true is queued."""
        if len(taken) == len(given):
            waiting.append([*given, True])
            given.append(False)
        taken.append(given[len(taken)])
        return taken[-1]

    class Inputs:
        def __getattr__(self, name):
            return vars(self).setdefault(name, decide())

    def may_fail():
        """The analysis takes every handler to be reachable, with nothing in flight."""
        if decide():
            flying.clear()
            raise ValueError

    text = "\n" + source.partition("\n")[2].replace("pass  # except ValueError:", "may_fail()")
    code = compile(text, "<program>", "exec")
    while waiting:
        given, taken = waiting.pop(), []
        flying.clear()
        with contextlib.suppress(ValueError):
            exec(code, {"cuda": cuda, "elsewhere": Inputs(), "may_fail": may_fail})
    return racing


@pytest.mark.parametrize("catches", [False, True], ids=["no try", "try"])
@pytest.mark.parametrize("names_early", [False, True], ids=["as it is", "naming at once"])
def test_the_analysis_agrees_with_a_run_of_every_path(tmp_path, monkeypatch, catches, names_early):
    """Large conditions are given names, which must not change the verdict."""
    for module, names in SIZES.items() if names_early else ():
        for name in names.split():
            monkeypatch.setattr(module, name, 1)
    racy = 0
    for seed in range(PROGRAMS):
        source = program(random.Random(seed), catches)
        found, expected = set(flagged(tmp_path, source)), racing_lines(source)
        # An exception with nothing in flight is not always followed from where it is raised.
        assert found <= expected if catches else found == expected, source
        racy += bool(found)
    assert 0 < racy < PROGRAMS
