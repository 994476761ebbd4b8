"""Queued work, and the scheduler that decides when it runs.

By default an operation runs only once something waits for it, and of two that are free to run,
the one queued later goes first: the order most likely to show a race. With a seed, operations run
at random moments, in a random order that CUDA allows.
"""

from __future__ import annotations

import gc
import os
import random
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count, starmap

from .. import finalizers

MAX_DEPTH = 10_000  # a real queue fills up too, and then the host is held until there is room


@dataclass(eq=False)
class Queue:
    operations: deque[Operation] = field(default_factory=deque)
    finished: int = 0
    blocking: bool = False  # it is ordered with its context's default stream

    def end(self) -> Point:
        return Point(self, self.finished + len(self.operations))


@dataclass(frozen=True)
class Point:
    """The moment at which a queue has finished `count` operations."""

    queue: Queue
    count: int

    @property
    def reached(self) -> bool:
        return self.queue.finished >= self.count


@dataclass(frozen=True)
class Operation:
    serial: int
    after: list[Point]
    work: Iterator[object] | None  # `next` does the work, if that has not been started


_locks: dict[int, threading.RLock] = {}  # by process, since a child lacks its parent's threads
_serials = count()
_busy: dict[Queue, None] = {}
_random: random.Random | None = None


def run_work(work: Callable[[], object]) -> object:
    """The device's accesses to memory are all made in here, for the sake of whoever replaces it."""
    return work()


def set_schedule(seed: int | None) -> None:
    """Run queued work in a random order drawn from `seed`; or with None, as late as possible."""
    global _random
    _random = None if seed is None else random.Random(seed)


@contextmanager
def atomically() -> Iterator[None]:
    """A real driver call is one step to Python: no other thread or finalizer comes in between."""
    lock = _locks.get(os.getpid()) or _locks.setdefault(os.getpid(), threading.RLock())
    with finalizers.postponed(), lock:
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()


def submit(queue: Queue, run: Callable[[], object] | None, after: Iterable[Point] = ()) -> None:
    with atomically():
        unreached = [point for point in after if not point.reached]
        queue.operations.append(
            Operation(next(_serials), unreached, starmap(run, [()]) if run else None)
        )
        if queue.operations:  # unless a signal handler has waited for it already
            _busy[queue] = None
        if len(queue.operations) > MAX_DEPTH:
            finish([Point(queue, queue.finished + 1)])
        while _random and _busy and _random.random() < 0.3:
            _run_one(_busy)


def finish(points: Iterable[Point], share: float = 1.0) -> bool:
    """Run what it takes to reach the points, or a share of it. True if there was nothing to run."""
    with atomically():
        goals = _goals(points)
        work = sum(goal - queue.finished for queue, goal in goals.items())
        for _ in range(max(1, int(work * share))):
            if unmet := [queue for queue, goal in goals.items() if queue.finished < goal]:
                _run_one(unmet)
        return not work


def poll(points: Iterable[Point]) -> bool:
    """Are the points reached? Asking moves the work along, so a polling loop ends."""
    return finish(points, share=0.5)


def finish_everything() -> None:
    with atomically():
        finish([queue.end() for queue in list(_busy)])


def _goals(points: Iterable[Point]) -> dict[Queue, int]:
    """How far each queue has to get."""
    goals: dict[Queue, int] = {}
    wanted = list(points)
    while wanted:
        point = wanted.pop()
        queue = point.queue
        known = goals.get(queue, queue.finished)
        if point.count > known:
            goals[queue] = point.count
            for position in range(known, point.count):
                if position >= queue.finished:
                    wanted += queue.operations[position - queue.finished].after
    return goals


def _run_one(queues: Iterable[Queue]) -> None:
    """A signal handler may wait in the middle of this. So work is done before it counts as done."""
    heads = [(queue, queue.operations[0]) for queue in list(queues) if queue.operations]
    ready = [(queue, head) for queue, head in heads if all(point.reached for point in head.after)]
    if not ready:
        return
    latest = max(ready, key=lambda each: each[1].serial)
    queue, operation = _random.choice(ready) if _random else latest
    if operation.work:
        run_work(partial(next, operation.work, None))
    if queue.operations and queue.operations[0] is operation:
        queue.finished += 1
        del queue.operations[0]
        if not queue.operations:
            _busy.pop(queue, None)
