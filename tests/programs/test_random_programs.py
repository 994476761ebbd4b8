"""Random programs, judged by the tracker and by an independent oracle. EXAMPLES sets how many."""

import random
from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import safecopy as sc
from safecopy import sim
from safecopy._session.state import get_backend, session
from tests.programs.oracle import (
    BLOCKING,
    DEVICE,
    NON_BLOCKING,
    PAGEABLE,
    PINNED,
    SIZE,
    TIMED,
    UNTIMED,
    Oracle,
    Part,
)
from tests.programs.players import PyCudaPlayer, TypedPlayer

pytestmark = pytest.mark.filterwarnings("ignore::safecopy.HazardWarning")  # the advisories

SPIN = """
__global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;);
}
"""


def random_step(rng, typed):
    """Return a step as (method, *arguments). With `typed`, one that the typed API can express."""
    streams = (None, *BLOCKING, *NON_BLOCKING)
    stream, event = rng.choice(streams), rng.choice(TIMED if typed else TIMED + UNTIMED)
    rows = 1 if typed or rng.random() < 0.7 else rng.randint(2, 3)
    width = rng.randint(1, 2) if rows > 1 else rng.choice([1, 3, 8, SIZE])
    is_async = typed or stream is not None or (rows == 1 and rng.random() < 0.5)

    def part(buffers):
        buffer, pitch = rng.choice(buffers), rng.randint(width, 5) if rows > 1 else 0
        room = SIZE - width - pitch * (rows - 1)
        overrun = not typed and buffer in DEVICE and rng.random() < 0.02
        return Part(buffer, room + 1 if overrun else rng.randint(0, room), width, rows, pitch)

    host = PINNED if typed else PINNED * 2 + PAGEABLE
    steps = {
        ("copy", part(DEVICE), part(host), stream, is_async): 4,
        ("copy", part(host), part(DEVICE), stream, is_async): 4,
        ("copy", part(DEVICE[:1]), part(DEVICE[1:]), stream, is_async): 3,
        ("memset", part(DEVICE), rng.randrange(256), stream, is_async): 3,
        ("read", part(host)): 2,
        ("write", part(host), rng.randrange(256)): 2,
        ("record", event, stream): 5,
        ("wait_for_event", stream, event): 5 * (typed or stream is not None),
        ("synchronize_stream", stream, rng.random() < 0.3): 2 * (typed or stream is not None),
        ("synchronize_event", event, rng.random() < 0.3): 2,
        ("synchronize",): 0.2,
        ("free", rng.choice(DEVICE + PINNED)): 0.5,
    }
    return rng.choices(list(steps), list(steps.values()))[0]


def random_program(rng, typed, length=40, repeats=0):
    """Return a list of (step, the oracle's verdict), and the oracle after the last step."""
    oracle, program = Oracle(), []
    while len(program) < length:
        is_repeat = program and rng.random() < repeats
        step = rng.choice(program)[0] if is_repeat else random_step(rng, typed)
        method, *arguments = step
        names = {getattr(each, "buffer", each) for each in arguments}.intersection(oracle.freed)
        if names and (method == "free" or len(names) > 1):
            continue  # a second free is no hazard, and of two freed buffers either may be named
        oracle.step = len(program)
        program.append((step, getattr(oracle, method)(*arguments)))
    return program, oracle


def play(player, index, step):
    """Run a step so that a report gives its index as the line number, and return the verdict."""
    method, *arguments = step
    bound = getattr(player, method)
    try:
        exec(compile("\n" * index + "bound(*arguments)", "<program>", "exec"), locals())
    except sc.HazardError as error:
        report = error.report
        return report.kind, None if report.kind == "out-of-bounds" else report.first.line - 1
    return None


def assert_same_result(player, oracle):
    player.synchronize()
    live = [name for name in oracle.data if name not in oracle.freed]
    assert player.seen == oracle.seen
    assert {name: player.contents(name) for name in live} == {
        name: oracle.data[name] for name in live
    }


@pytest.fixture(autouse=True)
def treat_players_as_a_library(monkeypatch):
    """Make reports name the program's line, and not a line in players.py."""
    monkeypatch.setattr("tests.programs.players.__name__", "pycuda.players")


programs = st.randoms(use_true_random=True)  # seeded by Hypothesis


@pytest.mark.slow
@pytest.mark.parametrize("typed", [False, True], ids=["hooked", "typed"])
@pytest.mark.parametrize("style", [(40, 0), (80, 0.8)], ids=["varied", "repetitive"])
@given(rng=programs)
def test_the_tracker_agrees_with_the_oracle_at_every_step(cuda, typed, style, rng):
    program, oracle = random_program(rng, typed, *style)
    player = TypedPlayer() if typed else PyCudaPlayer(cuda)
    try:
        for index, (step, verdict) in enumerate(program):
            assert play(player, index, step) == verdict, program[: index + 1]
        assert_same_result(player, oracle)
    finally:
        player.synchronize()
        session.findings.clear()


@pytest.mark.slow
@pytest.mark.sim
@given(rng=programs)
def test_what_is_accepted_gives_the_same_bytes_under_every_schedule(driver, rng):
    program, oracle = random_program(rng, typed=False)
    for seed in (None, *range(8)):
        sim.set_schedule(seed)
        player = PyCudaPlayer(driver)
        for (method, *arguments), verdict in program:
            if verdict is None:
                getattr(player, method)(*arguments)
        assert_same_result(player, oracle)


def gives_wrong_bytes_unchecked(player, seed, before_each=lambda step: None):
    """Return whether a program gives wrong bytes when its racing steps are run too."""
    program, _ = random_program(random.Random(seed), typed=False)
    oracle = Oracle()
    oracle.hazard = lambda *_, **__: None
    for step, verdict in program:
        method, *arguments = step
        if method != "free" and (
            verdict is None or ("-after-" in verdict[0] and "free" not in verdict[0])
        ):
            before_each(step)
            getattr(oracle, method)(*arguments)
            getattr(player, method)(*arguments)
    try:
        assert_same_result(player, oracle)
    except AssertionError:
        return True
    return False


@pytest.mark.sim
def test_the_refused_steps_are_races_that_the_simulator_can_show(driver):
    assert sum(gives_wrong_bytes_unchecked(PyCudaPlayer(driver), seed) for seed in range(40)) >= 20


@pytest.fixture
def delay_stream():
    """At random, keep a step's stream busy for a millisecond or two, without the tracker seeing."""
    kernel, rng = sc.Kernel(SPIN, "spin"), random.Random(0)
    launch = get_backend().unhooked["Function._launch_kernel"]

    def delay_stream(player, step):
        if step[0] in ("copy", "memset") and rng.random() < 0.4:
            stream, cycles = player.streams.get(step[3]), np.int64(rng.randrange(4_000_000))
            raw = stream._raw if isinstance(stream, sc.Stream) else stream
            launch(kernel.inner, (1, 1, 1), (1, 1, 1), cycles.tobytes(), 0, raw)

    return delay_stream


@pytest.mark.gpu
@pytest.mark.parametrize("typed", [False, True], ids=["hooked", "typed"])
@pytest.mark.parametrize("style", [(40, 0), (80, 0.8)], ids=["varied", "repetitive"])
def test_what_is_accepted_gives_the_same_bytes_with_delayed_streams(
    cuda, delay_stream, typed, style
):
    warned_of = 0
    for seed in range(100):
        program, oracle = random_program(random.Random(seed), typed, *style)
        player = TypedPlayer() if typed else PyCudaPlayer(cuda)
        for index, (step, verdict) in enumerate(program):
            if verdict is None:
                delay_stream(player, step)
                assert play(player, index, step) is None, program[: index + 1]
        player.synchronize()
        if any(each.report.certainty == "possible" for each in session.findings.values()):
            warned_of += 1  # an early read, which the driver really gets wrong
        else:
            assert_same_result(player, oracle)
        session.findings.clear()
    assert warned_of <= (0 if typed else 10)


@pytest.mark.gpu
def test_the_refused_steps_are_races_that_delayed_streams_can_show(driver, delay_stream):
    players = (PyCudaPlayer(driver) for _ in range(60))
    wrong = [
        gives_wrong_bytes_unchecked(player, seed, partial(delay_stream, player))
        for seed, player in enumerate(players)
    ]
    assert sum(wrong) >= 6


def test_the_programs_produce_every_verdict():
    programs = (random_program(random.Random(seed), typed=False)[0] for seed in range(100))
    verdicts = Counter(verdict and verdict[0] for program in programs for _, verdict in program)
    assert len(verdicts) == 7 and min(verdicts.values()) >= 10
    assert verdicts[None] > verdicts.total() / 2
