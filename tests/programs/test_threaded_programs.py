"""Random programs on real threads, judged by the tracker and by an independent oracle."""

import io
import logging
import os
import queue
import random
import threading
from collections import Counter
from concurrent.futures import Future
from functools import partial

import pytest
from hypothesis import given

import safecopy as sc
from safecopy._session.state import get_backend, session
from tests.programs.players import PyCudaPlayer, TypedPlayer
from tests.programs.test_random_programs import (  # noqa: F401
    assert_same_result,
    play,
    programs,
    random_step,
    treat_players_as_a_library,
)
from tests.programs.threaded_oracle import BOUND, KINDS, THREADS, ThreadedOracle

pytestmark = pytest.mark.filterwarnings("ignore::safecopy.HazardWarning")


def random_program(rng, typed, length=90):
    """Return a list of (thread, step, error, warning), and the oracle after the last step."""
    oracle, program = ThreadedOracle(typed), []
    kinds = rng.choices(KINDS, k=rng.choice([1, 1, 2, 4]))
    while len(program) < length:
        oracle.thread, oracle.step, oracle.warning = rng.choice(THREADS), len(program), None
        draw = rng.random()
        hand_off = rng.choice(oracle.possible_hand_offs(rng.choice(kinds)))
        step = (
            hand_off if draw < 0.4 else random_step(rng, typed) if draw < 0.94 else ("synchronize",)
        )
        method, *arguments = step
        names = {getattr(each, "buffer", each) for each in arguments}.intersection(oracle.freed)
        if not names:
            error = getattr(oracle, method)(*arguments)
            program.append((oracle.thread, step, error, oracle.warning))
    return program, oracle


class Threads:
    """Runs one call at a time in a chosen thread. Pipes wake them, which is no visible hand-off."""

    def __init__(self):
        self.context = get_backend().driver.Context.get_current()
        self.lock, self.rlock = threading.Lock(), threading.RLock()
        self.condition, self.event = threading.Condition(), threading.Event()
        self.queue, self.simple_queue = queue.Queue(), queue.SimpleQueue()
        self.lifo_queue, self.bounded_queue = queue.LifoQueue(), queue.Queue(BOUND)
        self.semaphore, self.futures = threading.Semaphore(0), []
        self.logger = logging.Logger("threads")
        self.logger.addHandler(logging.StreamHandler(io.StringIO()))
        self._pipes = {name: os.pipe() for name in (*THREADS, "done")}
        self._threads = {}
        for name in THREADS:
            self._start(name)

    def _start(self, name):
        self._threads[name] = threading.Thread(target=self._serve, args=[name], daemon=True)
        self._threads[name].start()

    def _serve(self, name):
        while os.read(self._pipes[name][0], 1) == b"c":
            self.context.push()
            try:
                self._outcome = self._call()
            except BaseException as error:
                self._outcome = error
            self.context.pop()
            os.write(self._pipes["done"][1], b".")

    def _stop(self, name):
        os.write(self._pipes[name][1], b"q")
        self._threads[name].join()

    def call(self, name, function):
        self._call = function
        os.write(self._pipes[name][1], b"c")
        os.read(self._pipes["done"][0], 1)
        self._call = None
        return self._outcome

    def close(self):
        for name in THREADS:
            self._stop(name)
        for pipe in self._pipes.values():
            for descriptor in pipe:
                os.close(descriptor)

    def hold(self, lock):
        with getattr(self, lock):
            pass

    def set(self):
        self.event.set()

    def is_set(self):
        self.event.is_set()

    def put(self, name):
        getattr(self, name).put(object())

    def get(self, name):
        getattr(self, name).get()

    def release(self):
        self.semaphore.release()

    def acquire(self):
        self.semaphore.acquire()

    def set_result(self):
        self.futures.append(Future())
        self.futures[-1].set_result(None)

    def result(self):
        self.futures.pop(0).result()

    def replace(self, name):
        self._stop(name)
        self._start(name)

    def log(self):
        self.logger.error("a message")


def describe(program, last):
    return "\n".join(f"{index} {step}" for index, step in enumerate(program[: last + 1]))


def take_warning():
    reports = [each.report for each in session.findings.values()]
    session.findings.clear()
    found = [each for each in reports if "only another thread" in each.message]
    assert all(each.certainty == "possible" for each in found)
    return next(((each.kind, each.first.line - 1) for each in found), None)


@pytest.mark.slow
@pytest.mark.parametrize("typed", [False, True], ids=["hooked", "typed"])
@given(rng=programs)
def test_the_tracker_agrees_with_the_oracle_in_every_thread(cuda, typed, rng):
    sc.configure(debug=True)
    program, oracle = random_program(rng, typed)
    player = TypedPlayer() if typed else PyCudaPlayer(cuda)
    threads = Threads()
    try:
        for index, (thread, step, error, warning) in enumerate(program):
            actor = threads if hasattr(threads, step[0]) else player
            outcome = threads.call(thread, partial(play, actor, index, step))
            assert (outcome, take_warning()) == (error, warning), describe(program, index)
    finally:
        threads.close()
    assert_same_result(player, oracle)
    assert take_warning() is None  # the main thread has joined them all


@pytest.mark.slow
@pytest.mark.parametrize("method", ["hold", "is_set", "get", "acquire", "replace"])
def test_the_programs_have_every_kind_of_warning_and_each_hand_off_prevents_some(
    monkeypatch, method
):
    def warnings():
        programs = (random_program(random.Random(seed), False)[0] for seed in range(100))
        return Counter(step[-1][0] for program in programs for step in program if step[-1])

    def without_order(oracle, *arguments):
        known = oracle.waited
        original(oracle, *arguments)
        oracle.waited = known

    kinds, original = warnings(), getattr(ThreadedOracle, method)
    assert len(kinds) == 4 and kinds.total() > 100
    monkeypatch.setattr(ThreadedOracle, method, without_order)
    assert warnings().total() > kinds.total()
