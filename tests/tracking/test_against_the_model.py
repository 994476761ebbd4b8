"""Random programs, on which the tracker has to agree with `model.py` at every step.

A program repeats a few calls, so that its logs are pruned. It goes ahead with most actions that
have hazards, as a program does under `on_hazard="warn"`. `PROGRAMS=5000` plays more programs.
"""

import os
from dataclasses import dataclass
from functools import reduce
from itertools import count
from operator import or_
from random import Random

import pytest

from safecopy._tracking import (
    Access,
    Action,
    Allocation,
    Certainty,
    Completion,
    ContextState,
    EventState,
    FreeCheck,
    GraphAccesses,
    History,
    MemorySpace,
    Mode,
    Region,
    StreamState,
    Tracker,
    history,
    index,
    pruning,
)
from tests.tracking.model import Model, Use, bytes_of
from tests.tracking.worlds import site

PROGRAMS = int(os.environ.get("PROGRAMS", 200))
STEPS, SIZE = 80, 24
MODES = [Mode.READ, Mode.READ, Mode.WRITE, Mode.WRITE, Mode.UPDATE, Mode.ATOMIC]
# Each program sets some of these, so that even short logs are pruned and indexed.
LIMITS = [
    (history, "MIN_PRUNED", -1000),
    (history, "MAX_UNINDEXED", 1),
    (pruning, "MAX_DISTINCT", 1),
    (index, "SAMPLE", 1),
]


@dataclass
class Call:
    stream: StreamState
    free_check: FreeCheck
    uses: list[Use]


def accesses_of(action, uses):
    return [
        Access(action, use.allocation, use.region, use.mode, footprint=use.footprint)
        for use in uses
    ]


def use_of(access):
    return Use(access.allocation, access.region, access.mode, access.footprint)


def number_of(access):
    return int(access.action.noun)


def touched(access):
    is_known = access.footprint not in (None, pruning.MERGED_FOOTPRINT)
    return access.footprint if is_known else bytes_of(access.region)


def assert_same_bytes(accesses, expected, within):
    """Compare the tracker's accesses with the model's uses, on the bytes in `within`.

    Pruning may have merged accesses. So each byte of an access must come from a use that is no
    later, and each byte of a use must be in an access that is no earlier.
    """
    for access in accesses:
        alike = [each for each in expected if each.use.mode is access.mode]
        earlier = (bytes_of(each.use.region) for each in alike if each.number <= number_of(access))
        assert not bytes_of(access.region) & within & ~reduce(or_, earlier, 0), "invented"
    for queued in expected:
        later_bytes = (
            touched(each)
            for each in accesses
            if each.mode is queued.use.mode and number_of(each) >= queued.number
            if (each.action.free_check, each.action.is_unchecked)
            == (queued.free_check, queued.is_unchecked)
        )
        assert not queued.use.touched & within & ~reduce(or_, later_bytes, 0), f"lost: {queued}"


class Program:
    """Plays each step on both the tracker and the model. An action's noun holds its number."""

    def __init__(self, random):
        self.random, self.numbers = random, count(1)
        self.tracker, self.model = Tracker(pytest.fail), Model()
        self.contexts = [ContextState() for _ in range(random.choice([1, 1, 2]))]
        self.streams = [each.default for each in self.contexts]
        self.streams += [self.new_stream() for _ in range(random.randint(1, 3))]
        self.blocks = [self.allocate(SIZE * (2 * i + 1)) for i in range(random.randint(1, 3))]
        self.shapes = [self.new_shape() for _ in range(random.randint(1, 5))]
        self.chance_of_footprint = random.choice([0, 0.3, 1])
        self.chance_of_ordering = random.choice([0, 0.7, 0.95])
        self.calls = [self.new_call() for _ in range(random.randint(2, 8))]
        self.lines = random.choice([1, 1, 3])
        self.graphs, self.sync_points = [], []
        self.waiting = {}  # the allocation of each idle callback that has not been called
        self.due, self.called = set(), []

    def play(self):
        choice = self.random.choice
        weights = {
            self.repeat: 20,
            self.act_with_variations: choice([0, 2, 8]),
            self.access_from_host: 2,
            self.replay: choice([0, 0, 4]),
            self.record: 4,
            self.withdraw: 2,
            self.wait: choice([1, 5]),
            self.synchronize: choice([0, 1, 5]),
            self.recycle: choice([0, 1]),
            self.free: choice([0, 0.5]),
            self.add_idle_callback: choice([0, 1]),
            self.change_a_call: choice([0, 2]),
            self.end_a_context: 0.1,
            self.forget: 0.1,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=STEPS):
            step()
            self.compare()

    # Parts of programs

    def new_stream(self):
        return StreamState(self.random.choice(self.contexts), self.random.random() < 0.6)

    def allocate(self, start, history=None):
        context = self.random.choice(self.contexts)
        block = Allocation(Region(start, start + SIZE), history or History(), MemorySpace.MANAGED)
        block.context = context
        self.tracker.allocate(block)
        return block

    def new_shape(self):
        choice, randint = self.random.choice, self.random.randint
        rows = randint(0, 5), randint(1, 3), [(choice([4, 6, 8]), randint(2, 3))]
        start = randint(0, SIZE - 1)
        return choice([(0, SIZE, []), (start, randint(1, SIZE - start), []), rows])

    def new_use(self, may_overrun=True):
        random = self.random
        block, (offset, width, axes) = random.choice(self.blocks), random.choice(self.shapes)
        offset += random.choice([-1, 1]) if may_overrun and random.random() < 0.03 else 0
        region = Region.strided(block.region.start + offset, width, axes)
        footprint = None
        if random.random() < self.chance_of_footprint:
            footprint = bytes_of(region) & 1 << region.start + random.randrange(4) or None
        return Use(block, region, random.choice(MODES), footprint)

    def new_call(self):
        uses = [self.new_use() for _ in range(self.random.choice([1, 1, 2, 3]))]
        free_check = self.random.choice([*FreeCheck, FreeCheck.COPY, FreeCheck.COPY])
        return Call(self.random.choice(self.streams), free_check, uses)

    def new_graph(self):
        uses, accesses = [], []
        for serial in range(self.random.randint(1, 3)):
            use = self.new_use(may_overrun=False)
            if not use.invalid_memory_kind(()):
                uses.append(use)
                action = Action("", None, self.streams[0])
                action.serial = serial
                accesses += accesses_of(action, [use])
        return GraphAccesses(accesses), uses

    def new_action(self, stream, free_check=FreeCheck.NONE, **fields):
        line = site(self.random.randrange(self.lines))
        action = Action(str(next(self.numbers)), line, stream, free_check)
        for name, value in fields.items():
            setattr(action, name, value)
        return action

    # Steps

    def repeat(self):
        call = self.random.choice(self.calls)
        action = self.new_action(call.stream, call.free_check)
        is_racy = any(self.model.races(action, use) for use in call.uses)
        if is_racy and self.random.random() < self.chance_of_ordering:
            for stream in self.streams:
                self.order(stream, call.stream)
        self.perform(action, call.uses)

    def act_with_variations(self):
        random = self.random
        call = random.choice([random.choice(self.calls), self.new_call()])
        action = self.new_action(call.stream, call.free_check, is_unchecked=random.random() < 0.1)
        if call.stream.is_default and random.random() < 0.3:
            action.other_contexts = tuple(set(self.contexts) - {call.stream.context})
        action.completion = random.choices(list(Completion), [8, 1, 1])[0]
        self.perform(action, call.uses)

    def replay(self):
        random = self.random
        if len(self.graphs) < 2 or random.random() < 0.1:
            self.graphs = [*self.graphs[-1:], self.new_graph()]
        graph, uses = random.choice(self.graphs)
        free_check, is_unchecked = (
            random.choice([FreeCheck.NONE, *[FreeCheck.STREAM] * 4]),
            random.random() < 0.1,
        )
        action = self.new_action(
            random.choice(self.streams), free_check, graph=graph, is_unchecked=is_unchecked
        )
        self.perform(action, uses)

    def perform(self, action, uses):
        """Check, begin and commit the action, as `operations.submit` does."""
        accesses = [] if action.graph else accesses_of(action, uses)
        hazards = self.tracker.check(action, accesses)
        self.compare_hazards(action, uses, hazards)
        sample = self.tracker.begin(action, accesses)
        assert set(map(verdict_of, sample)) == set(map(verdict_of, hazards))
        assert self.tracker.is_submitting(action) == (not hazards)
        if hazards and self.random.random() < 0.3:
            return
        if hazards:
            self.tracker.begin(action, accesses, despite_hazards=True)
        self.tracker.commit(action, accesses)
        if action.completion is not Completion.QUEUED:
            self.model.finish(self.model.before(action))
            self.note_due_callbacks()
        if action.completion is not Completion.FINISHED:
            self.model.queue(action, uses)

    def access_from_host(self, use=None):
        action, uses = self.new_action(None), [use or self.new_use()]
        self.compare_hazards(action, uses, self.tracker.check(action, accesses_of(action, uses)))

    def record(self, stream=None):
        stream = stream or self.random.choice(self.streams)
        event = EventState(timed=self.random.random() < 0.5)
        self.tracker.record(event, stream, None)
        self.sync_points = [
            *self.sync_points[-3:],
            (event.latest, self.model.record(stream, event.timed)),
        ]

    def withdraw(self):
        if self.sync_points:
            self.sync_points.pop(self.random.randrange(len(self.sync_points)))[0].withdraw()

    def wait(self):
        if self.sync_points:
            self.wait_for(*self.random.choice(self.sync_points), self.random.choice(self.streams))

    def order(self, first, second):
        self.record(first)
        self.wait_for(*self.sync_points[-1], second)

    def wait_for(self, sync_point, past, stream):
        self.tracker.wait(stream, sync_point, None)
        self.model.wait(stream, past)

    def synchronize(self):
        stream = self.random.choice(self.streams)
        of_stream = self.tracker.snapshot(stream), self.model.past[stream]
        of_context = (
            self.tracker.snapshot_context(stream.context),
            self.model.all_of(stream.context),
        )
        sync_point, past = self.random.choice([of_stream, of_stream, of_context, *self.sync_points])
        self.tracker.wait(None, sync_point, None)
        self.model.finish(past)

    def recycle(self):
        """Return a block to its pool, and allocate it again."""
        block = self.random.choice(self.blocks)
        self.tracker.mark_freed(block, self.new_action(None))
        self.model.freed.add(block)
        assert not self.tracker.is_allocation_safe(block)
        self.replace_block(block, history=block.history)

    def free(self):
        block = self.random.choice(self.blocks)
        self.access_from_host(Use(block, block.region, Mode.FREE))
        advisories = self.tracker.release(block, self.new_action(None))
        copies = [
            queued for queued in self.model.release(block) if queued.free_check is FreeCheck.COPY
        ]
        assert bool(advisories) == bool(copies)
        assert not copies or number_of(advisories[0].first) == max(each.number for each in copies)
        self.replace_block(block)

    def end_a_context(self):
        context = self.random.choice(self.contexts)
        self.tracker.destroy(context, self.new_action(None))
        self.model.finish(self.model.all_of(context))
        for block in [each for each in self.blocks if each.context is context]:
            assert block.released
            self.model.release(block)
            self.replace_block(block)
        assert not any(block.freed for block in self.blocks)

    def replace_block(self, block, **fields):
        """Allocate a new block at the same address. Some calls go on using the old block."""
        self.blocks[self.blocks.index(block)] = self.allocate(block.region.start, **fields)
        for i, call in enumerate(self.calls):
            if any(use.allocation is block for use in call.uses) and self.random.random() < 0.8:
                self.calls[i] = self.new_call()

    def add_idle_callback(self):
        key, block = next(self.numbers), self.random.choice(self.blocks)
        self.waiting[key] = block
        self.tracker.when_idle(block, lambda: self.called.append(key))

    def change_a_call(self):
        self.calls[self.random.randrange(len(self.calls))] = self.new_call()

    def forget(self):
        self.tracker.forget_work_in_flight()
        self.model.forget()

    # Comparisons

    def compare_hazards(self, action, uses, hazards):
        invalid, latest = [], 0
        for use in set(uses):
            found = [each for each in hazards if use_of(each.second) == use]
            if kind := use.invalid_memory_kind(self.model.freed):
                assert {each.kind for each in found} == {kind}
                invalid += found
                continue
            races = self.model.races(action, use)
            assert_same_bytes([each.first for each in found], races, bytes_of(use.region))
            assert {each.kind for each in found} == {queued.race_with(use) for queued in races}
            latest = max([latest, *(queued.number for queued in races)])
        assert all(each.certainty is Certainty.DEFINITE for each in hazards)
        if hazards:
            assert hazards[0] in invalid if invalid else number_of(hazards[0].first) >= latest
            assert invalid or pruning.MAX_DISTINCT == 1 or number_of(hazards[0].first) == latest

    def compare(self):
        self.compare_callbacks()
        block = self.random.choice(self.blocks)
        expected = self.model.in_flight(block)
        assert self.tracker.is_allocation_safe(block) == (not expected)
        if self.random.random() < 0.3:
            self.compare_in_flight(self.new_use())

    def compare_in_flight(self, use):
        block, region = use.allocation, use.region
        accesses = self.tracker.in_flight(block, region)
        unwaited = self.tracker.unwaited_actions()
        assert_same_bytes(accesses, self.model.in_flight(block, region), bytes_of(region))
        if not region.steps and not use.invalid_memory_kind(self.model.freed):
            is_safe = self.tracker.is_range_safe(block, region.start, region.end, use.mode)
            assert is_safe == (not self.model.races(Action("", None), use))
        free_checks = [queued.free_check for queued in self.model.in_flight(block, block.region)]
        assert self.tracker.is_in_use(block) == (
            any(free_checks) or bool(self.model.forgotten_uses(block))
        )
        assert {each.action for each in accesses} <= set(unwaited)
        assert not any(self.model.waited >> int(each.noun) & 1 for each in unwaited)

    def note_due_callbacks(self):
        for key, block in self.waiting.items():
            if not (self.model.in_flight(block) or self.model.forgotten_uses(block)):
                self.due.add(key)

    def compare_callbacks(self):
        self.note_due_callbacks()
        assert sorted(self.called) == sorted(self.due)
        for key in self.due:
            del self.waiting[key]
        self.called, self.due = [], set()


def verdict_of(hazard):
    return hazard.kind, hazard.first.action.site, hazard.first.action.is_unchecked


@pytest.mark.parametrize("part", range(10))
def test_the_tracker_agrees_with_the_model(part, monkeypatch):
    for seed in range(part, PROGRAMS, 10):
        random = Random(seed)
        with monkeypatch.context() as patch:
            for limit in LIMITS:
                if random.random() < 0.3:
                    patch.setattr(*limit)
            print("seed", seed)
            Program(random).play()
