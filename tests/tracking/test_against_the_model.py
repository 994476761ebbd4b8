"""Random programs, on which the tracker has to agree with `model.py` at every step.

A program repeats a few calls, so that they become routines, and goes ahead with most of its
hazards, as one that is only warned does. `PROGRAMS=5000` plays more.
"""

import os
from dataclasses import dataclass
from itertools import count
from random import Random

import pytest

from safecopy.tracking import (
    Access,
    Action,
    Allocation,
    Batch,
    Certainty,
    Completion,
    Context,
    Event,
    Hold,
    Kind,
    Mode,
    Region,
    Routine,
    Timeline,
    Tracker,
    history,
    routines,
)
from tests.tracking.model import Model, Use, bytes_of

PROGRAMS = int(os.environ.get("PROGRAMS", 200))
STEPS, SIZE = 80, 24
MODES = [Mode.READ, Mode.READ, Mode.WRITE, Mode.WRITE, Mode.UPDATE, Mode.ATOMIC]
LIMITS = [
    (routines, "MAX_ROUTINES", 3),
    (routines, "MAX_NEIGHBOURS", 2),
    (routines, "MAX_GLANCED_AT", 1),
    (history, "MAX_TRAIL", 1),
]


@dataclass
class Call:
    stream: Timeline
    hold: Hold
    uses: list[Use]
    routine: Routine | None = None


def accesses_of(action, uses):
    return [
        Access(action, use.allocation, use.region, use.mode, footprint=use.footprint)
        for use in uses
    ]


def use_of(access):
    return Use(access.allocation, access.region, access.mode, access.footprint)


def stands(hazard):
    """The verdict of one who knows the footprints."""
    first, second = use_of(hazard.first), use_of(hazard.second)
    is_invalid = hazard.kind in (Kind.USE_AFTER_FREE, Kind.OUT_OF_BOUNDS)
    return is_invalid or first.footprint == history.FORGOTTEN or first.touched & second.touched


def assert_stand_for(accesses, facts, footprints=True):
    """None is invented, and each fact is there or has been replaced. Returns their own facts."""
    own = []
    for access in accesses:
        key = access.action.site, access.region, access.mode
        same = [each for each in facts if (each.number, each.use.region, each.use.mode) == key]
        assert same, f"invented: {access}"
        own.append(same[0])
    for fact in facts:
        wide_enough = None, history.FORGOTTEN, fact.use.footprint
        assert any(
            each.stands_for(fact) and (access.footprint in wide_enough or not footprints)
            for access, each in zip(accesses, own, strict=True)
        ), f"lost: {fact}"
    return own


class Program:
    """Each step is played on both. An action's site is its number."""

    def __init__(self, random):
        self.random, self.numbers = random, count(1)
        self.tracker, self.model = Tracker(pytest.fail), Model()
        self.contexts = [Context() for _ in range(random.choice([1, 1, 2]))]
        self.streams = [each.default for each in self.contexts]
        self.streams += [self.new_stream() for _ in range(random.randint(1, 3))]
        self.blocks = [self.allocate(SIZE * (2 * i + 1)) for i in range(random.randint(1, 3))]
        self.shapes = [self.new_shape() for _ in range(random.randint(1, 5))]
        self.uncertainty = random.choice([0, 0.3, 1])
        self.care = random.choice([0, 0.7, 0.95])
        self.calls = [self.new_call() for _ in range(random.randint(2, 8))]
        self.graphs, self.markers = [], []
        self.waiting = {}  # each callback's allocation, until it is called
        self.due, self.called = set(), []
        self.reruns = 0
        self.watched = {} if random.random() < 0.4 else None
        if self.watched is not None:
            self.tracker.watch(self.follow)

    def play(self):
        choice = self.random.choice
        weights = {
            self.repeat: 20,
            self.act: choice([0, 2, 8]),
            self.touch: 2,
            self.replay: choice([0, 0, 4]),
            self.record: 4,
            self.wait: choice([1, 5]),
            self.synchronize: choice([0, 1, 5]),
            self.recycle: choice([0, 1]),
            self.free: choice([0, 0.5]),
            self.await_idleness: choice([0, 1]),
            self.change_a_call: choice([0, 2]),
            self.end_a_context: 0.1,
            self.forget: 0.1,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=STEPS):
            step()
            self.compare()

    # Parts of programs

    def new_stream(self):
        return Timeline(self.random.choice(self.contexts), self.random.random() < 0.6)

    def allocate(self, start, **fields):
        context = self.random.choice(self.contexts)
        block = Allocation(Region(start, start + SIZE), context=context, **fields)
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
        if random.random() < self.uncertainty:
            footprint = bytes_of(region) & 1 << region.start + random.randrange(4) or None
        return Use(block, region, random.choice(MODES), footprint)

    def new_call(self):
        uses = [self.new_use() for _ in range(self.random.choice([1, 1, 2, 3]))]
        hold = self.random.choice([*Hold, Hold.COPY, Hold.COPY])
        return Call(self.random.choice(self.streams), hold, uses)

    def new_graph(self):
        uses, accesses = [], []
        for serial in range(self.random.randint(1, 3)):
            use = self.new_use(may_overrun=False)
            if not use.invalidity(()):
                uses.append(use)
                accesses += accesses_of(Action("", None, self.streams[0], serial=serial), [use])
        return Batch(accesses), uses

    def new_action(self, stream, hold=Hold.NONE, **fields):
        return Action("work", next(self.numbers), stream, hold, **fields)

    # Steps

    def repeat(self):
        """As `runtime.shortcuts` does."""
        call = self.random.choice(self.calls)
        action, routine = self.new_action(call.stream, call.hold), call.routine
        is_racy = any(self.model.rivals(action, use) for use in call.uses)
        if is_racy and self.random.random() < self.care:
            for stream in self.streams:
                self.order(stream, call.stream)
        if routine and self.rerun(routine, action, call.uses):
            return
        if not (routine and (routine.is_admitted or self.random.random() < 0.2)):
            call.routine = Routine("work", None, hold=call.hold, timeline=call.stream)
        self.perform(action, call.uses, routine=call.routine)

    def rerun(self, routine, action, uses):
        rivals = [(fact, use) for use in uses for fact in self.model.rivals(action, use)]
        is_invalid = any(use.invalidity(self.model.freed) for use in uses)
        is_racy = any(fact.use.touched & use.touched for fact, use in rivals)
        is_easy = routine.is_ready and not (rivals or self.tracker._flights.replays)
        if not self.tracker.rerun(routine, self.meanwhile, (routine, action.site)):
            assert not is_easy
            return False
        assert not (is_invalid or is_racy)
        self.model.queue(action, uses)
        self.reruns += 1
        return True

    def meanwhile(self, routine, site):
        """What another thread may do during the driver's call."""
        if self.random.random() < 0.05:
            self.random.choice([self.recycle, self.synchronize, self.await_idleness])()
            self.compare_callbacks()
        routine.site = site

    def act(self):
        random = self.random
        call = random.choice([random.choice(self.calls), self.new_call()])
        action = self.new_action(call.stream, call.hold, exempt=random.random() < 0.1)
        if call.stream.is_default and random.random() < 0.3:
            action.joins = tuple(set(self.contexts) - {call.stream.context})
        self.perform(action, call.uses, random.choices(list(Completion), [8, 1, 1])[0])

    def replay(self):
        random = self.random
        if len(self.graphs) < 2 or random.random() < 0.1:
            self.graphs = [*self.graphs[-1:], self.new_graph()]
        batch, uses = random.choice(self.graphs)
        hold, exempt = random.choice([Hold.NONE, *[Hold.STREAM] * 4]), random.random() < 0.1
        action = self.new_action(random.choice(self.streams), hold, batch=batch, exempt=exempt)
        self.perform(action, uses)

    def perform(self, action, uses, completion=Completion.QUEUED, routine=None):
        """As `runtime.operations` does."""
        accesses = [] if action.batch else accesses_of(action, uses)
        hazards = self.tracker.begin(action, accesses)
        self.compare_hazards(action, uses, hazards)
        assert self.tracker.is_underway(action) == (not hazards)
        is_racy = any(map(stands, hazards))
        if is_racy and self.random.random() < 0.3:
            return
        if hazards:
            self.tracker.begin(action, accesses, regardless=True)
        acquitted = () if is_racy else {hazard.first.action for hazard in hazards}
        self.tracker.commit(action, accesses, completion, routine, acquitted)
        if completion is not Completion.QUEUED:
            self.model.finish(self.model.before(action))
            self.note_idleness()
        if completion is not Completion.FINISHED:
            self.model.queue(action, uses)
        if routine and routine.is_admitted and not is_racy:
            assert routine.is_ready

    def touch(self, use=None):
        action, uses = self.new_action(None), [use or self.new_use()]
        self.compare_hazards(action, uses, self.tracker.check(action, accesses_of(action, uses)))

    def record(self, stream=None):
        stream = stream or self.random.choice(self.streams)
        event = Event(timed=self.random.random() < 0.5)
        self.tracker.record(event, stream, None)
        self.markers = [*self.markers[-3:], (event.latest, self.model.record(stream, event.timed))]

    def wait(self):
        if self.markers:
            self.wait_for(*self.random.choice(self.markers), self.random.choice(self.streams))

    def order(self, first, second):
        self.record(first)
        self.wait_for(*self.markers[-1], second)

    def wait_for(self, marker, past, stream):
        self.tracker.wait(stream, marker, None)
        self.model.wait(stream, past)

    def synchronize(self):
        stream = self.random.choice(self.streams)
        of_stream = self.tracker.snapshot(stream), self.model.past[stream]
        of_context = (
            self.tracker.snapshot_context(stream.context),
            self.model.all_of(stream.context),
        )
        marker, past = self.random.choice([of_stream, of_stream, of_context, *self.markers])
        self.tracker.wait(None, marker, None)
        self.model.finish(past)

    def recycle(self):
        """A block goes back to its pool, and out again."""
        block = self.random.choice(self.blocks)
        self.tracker.retire(block, self.new_action(None))
        self.model.freed.add(block)
        assert not self.tracker.is_quiet(block)
        self.succeed(block, history=block.history)

    def free(self):
        block = self.random.choice(self.blocks)
        self.touch(Use(block, block.region, Mode.FREE))
        advisories = self.tracker.release(block, self.new_action(None))
        copies = [fact for fact in self.model.release(block) if fact.hold is Hold.COPY]
        assert_stand_for([each.first for each in advisories], copies, footprints=False)
        sites = [each.first.action.site for each in advisories]
        assert sites == sorted(sites, reverse=True)
        self.succeed(block)

    def end_a_context(self):
        context = self.random.choice(self.contexts)
        self.tracker.destroy(context, self.new_action(None))
        self.model.finish(self.model.all_of(context))
        for block in [each for each in self.blocks if each.context is context]:
            assert block.released
            self.model.release(block)
            self.succeed(block)
        assert not any(block.freed for block in self.blocks)

    def succeed(self, block, **fields):
        """Some calls go on using the old one."""
        self.blocks[self.blocks.index(block)] = self.allocate(block.region.start, **fields)
        for i, call in enumerate(self.calls):
            if any(use.allocation is block for use in call.uses) and self.random.random() < 0.8:
                self.calls[i] = self.new_call()

    def await_idleness(self):
        key, block = next(self.numbers), self.random.choice(self.blocks)
        self.waiting[key] = block
        self.tracker.when_idle(block, lambda: self.called.append(key))

    def change_a_call(self):
        self.calls[self.random.randrange(len(self.calls))] = self.new_call()

    def forget(self):
        self.tracker.forget()
        self.model.forget()

    # Comparisons

    def compare_hazards(self, action, uses, hazards):
        invalid, latest = [], 0
        for use in set(uses):
            found = [each for each in hazards if use_of(each.second) == use]
            if kind := use.invalidity(self.model.freed):
                assert {each.kind for each in found} == {kind}
                invalid += found
                continue
            rivals = self.model.rivals(action, use)
            facts = assert_stand_for([each.first for each in found], rivals)
            assert [each.kind for each in found] == [fact.race_with(use) for fact in facts]
            latest = max([latest, *(fact.number for fact in rivals)])
        assert all(each.certainty is Certainty.DEFINITE for each in hazards)
        if hazards:
            assert hazards[0] in invalid if invalid else hazards[0].first.action.site == latest

    def compare(self):
        self.compare_callbacks()
        block = self.random.choice(self.blocks)
        facts = self.model.in_flight(block)
        is_quiet = self.tracker.is_quiet(block)
        assert is_quiet == (not facts) or (not is_quiet and routines.MAX_GLANCED_AT == 1)
        if self.random.random() < 0.3:
            self.compare_in_flight(self.new_use())

    def compare_in_flight(self, use):
        block, region = use.allocation, use.region
        accesses = self.tracker.in_flight(block, region)
        assert_stand_for(accesses, self.model.in_flight(block, region), footprints=False)
        holds = [fact.hold for fact in self.model.in_flight(block, block.region)]
        assert self.tracker.holds(block) == (any(holds) or bool(self.model.unseen(block)))
        unwaited = self.tracker.unwaited_actions()
        assert {each.action for each in accesses} <= set(unwaited)
        assert not any(self.model.waited >> each.site & 1 for each in unwaited)
        if self.watched is not None:
            assert set(map(identity_of, accesses)) <= self.watched.keys()
            assert {each.action for each in self.watched.values()} <= set(unwaited)

    def note_idleness(self):
        for key, block in self.waiting.items():
            if not (self.model.in_flight(block) or self.model.unseen(block)):
                self.due.add(key)

    def compare_callbacks(self):
        self.note_idleness()
        assert sorted(self.called) == sorted(self.due)
        for key in self.due:
            del self.waiting[key]
        self.called, self.due = [], set()

    def follow(self, changes):
        assert changes.added or changes.dropped
        self.watched |= {identity_of(access): access for access in changes.added}
        for access in changes.dropped:
            self.watched.pop(identity_of(access), None)


def identity_of(access):
    """A replay's accesses are made afresh whenever they are listed."""
    return (access.action, access.captured) if access.captured else access


@pytest.mark.parametrize("part", range(10))
def test_the_tracker_agrees_with_the_model(part, monkeypatch):
    reruns = 0
    for seed in range(part, PROGRAMS, 10):
        random = Random(seed)
        with monkeypatch.context() as patch:
            for limit in LIMITS:
                if random.random() < 0.3:
                    patch.setattr(*limit)
            print("seed", seed)
            program = Program(random)
            program.play()
        reruns += program.reruns
    assert reruns > PROGRAMS / 10, "the quick way is hardly being tried"
