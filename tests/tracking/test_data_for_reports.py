"""What the tracker keeps so that a report can be written."""

from collections import deque
from dataclasses import replace
from threading import current_thread, get_ident

from safecopy._tracking import (
    Access,
    Action,
    Allocation,
    Certainty,
    CommittedAction,
    ContextState,
    EventRecord,
    EventState,
    GraphAccesses,
    HazardKind,
    History,
    MemorySpace,
    Mode,
    Region,
    ThreadLabel,
    tracker,
)
from safecopy._tracking.hazards import precedence
from tests.tracking.worlds import site

READ, WRITE, UPDATE, ATOMIC, FREE = Mode


def test_the_journal_has_each_step_in_order(w):
    assert w.tracker.recent_steps() == []
    w.tracker.journal = deque()
    a, b, event = w.stream(), w.stream(), EventState()
    action, accesses = w.plan(a, WRITE)
    w.perform(action, accesses)
    w.tracker.record(event, a, site(1))
    w.tracker.wait(b, event.latest, site(2), event)
    done, recorded, wait = w.tracker.recent_steps()
    thread = ThreadLabel(get_ident(), current_thread().name)
    assert done == CommittedAction(action, accesses, thread)
    assert recorded == EventRecord(event, event.latest, thread)
    assert event.latest.site == site(1)
    assert (wait.site, wait.waiter, wait.sync_point, wait.event) == (
        site(2),
        b,
        event.latest,
        event,
    )
    assert wait.serial > action.serial


def test_only_the_latest_waits_are_kept(w):
    for number in range(100):
        w.tracker.wait(None, w.tracker.snapshot(w.default), site(number))
    assert [each.site.offset for each in w.tracker.recent_waits()] == [*range(100)][
        -tracker.RECENT_WAITS :
    ]
    w.tracker.forget_work_in_flight()
    assert w.tracker.recent_waits() == []


def test_an_overrun_names_the_allocation(w):
    memory = Allocation(Region(10, 20), History(), created=site(1))
    [hazard] = w.tracker.check(*w.plan(None, READ, 0, 11, memory=memory))
    first = hazard.first
    assert (first.action.noun, first.action.site) == ("the allocation", site(1))
    assert (first.allocation, first.region, first.mode) == (memory, memory.region, WRITE)


def test_a_use_after_free_names_the_first_free(w):
    free = Action("a free", None)
    w.tracker.mark_freed(w.memory, free)
    w.release(w.memory)
    [hazard] = w.tracker.check(*w.plan(None, READ))
    first = hazard.first
    assert (first.action, first.allocation, first.mode) == (free, w.memory, FREE)
    assert first.region == w.memory.region


def test_an_advisory_names_the_garbage_collection_and_is_given_once(w):
    w.do(w.stream(), READ)
    free = Action("the collector", None)
    [hazard] = w.tracker.release(w.memory, free)
    second = hazard.second
    assert hazard.kind is HazardKind.FREE_IN_FLIGHT
    assert (second.action, second.allocation, second.mode) == (free, w.memory, FREE)
    assert second.region == w.memory.region
    assert w.release(w.memory) == []


def test_read_after_write_is_named_first_among_the_hazards_with_one_action(w):
    action, accesses = w.plan(w.stream(), READ)
    w.perform(action, [*accesses, Access(action, w.memory, Region(100, 200), WRITE)])
    hazards = w.tracker.check(*w.plan(None, UPDATE, 0, 200))
    assert [each.kind for each in hazards] == [
        HazardKind.READ_AFTER_WRITE,
        HazardKind.WRITE_AFTER_READ,
    ]


def test_a_definite_hazard_is_named_before_a_later_possible_one(w):
    stream = w.stream()
    w.do(stream, WRITE, 0, 50)
    w.do(stream, WRITE, 50, 100)
    later, earlier = w.tracker.check(*w.plan(None, READ))
    assert min(replace(later, certainty=Certainty.POSSIBLE), earlier, key=precedence) is earlier


def test_a_replays_hazard_names_the_last_call_that_was_captured(w):
    stream = w.stream()
    plans = [w.plan(stream, READ, 0, end, serial=i) for i, end in enumerate([50, 100, 20])]
    graph = GraphAccesses(access for _, accesses in plans for access in accesses)
    assert w.replay(stream, graph) == []
    hazards = w.tracker.check(*w.plan(None, WRITE))
    assert [each.first.origin for each in hazards] == [action for action, _ in plans][::-1]
    assert {each.first.action.noun for each in hazards} == {"a graph"}


def test_a_context_keeps_its_identity():
    assert ContextState(7).identity == 7


def test_the_listener_gets_the_accesses_that_postponed_steps_add(w):
    starts, stream = [], w.stream()
    w.memory.space = MemorySpace.PAGE_LOCKED
    w.tracker.set_change_listener(
        lambda changes: starts.extend(each.region.start for each in changes.added)
    )

    def finalizer():
        w.do(stream, READ, 1, 2)
        w.do(stream, READ, 2, 3)
        w.replay(stream, w.graph(READ, 3, 4))

    w.tracker.with_lock(finalizer)
    w.synchronize(stream)
    assert starts == [1, 2, 3]
