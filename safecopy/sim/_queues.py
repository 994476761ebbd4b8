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
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from heapq import heappop, heappush
from itertools import count, islice, starmap
from operator import methodcaller
from typing import TypeVar

from .._system import finalizers

T = TypeVar("T")

MAX_DEPTH = 10_000  # a real queue fills up too, and then the host is held until there is room

# Queues that have work. Unlike a dict, it is as quick to list after many removals as before.
BusyQueues = OrderedDict["Queue", None]


@dataclass(eq=False)
class Queue:
    operations: deque[Operation] = field(default_factory=deque)
    finished: int = 0
    blocking: bool = False  # it is ordered with its context's default stream
    busy_sets: tuple[BusyQueues, ...] = ()  # it joins these with each operation, until it is idle

    def end(self) -> QueuePoint:
        return QueuePoint(self, self.finished + len(self.operations))


@dataclass(frozen=True)
class QueuePoint:
    """The moment at which a queue has finished `count` operations."""

    queue: Queue
    count: int

    @property
    def reached(self) -> bool:
        return self.queue.finished >= self.count


@dataclass(frozen=True)
class Operation:
    serial: int
    after: list[QueuePoint]
    work: Iterator[object] | None  # `next` does the work, if that has not been started


_locks: dict[int, threading.RLock] = {}  # by process, since a child lacks its parent's threads
_serials = count()
_busy = BusyQueues()
_candidates: list[QueuePoint] = []  # with a seed, the end of each operation that may not have run
_random: random.Random | None = None

_Wrapper = Callable[[Callable[[], object]], object]
_run_work: _Wrapper = methodcaller("__call__")


def run_work_through(wrapper: _Wrapper) -> None:
    """Have `wrapper` call each piece of work, and so surround all the device's memory accesses."""
    global _run_work
    _run_work = wrapper


def set_schedule(seed: int | None) -> None:
    """Run queued work in a random order drawn from `seed`; or with None, as late as possible."""
    global _random
    _random = None if seed is None else random.Random(seed)
    _candidates.clear()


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


def submit(
    queue: Queue, run: Callable[[], object] | None, after: Iterable[QueuePoint] = ()
) -> None:
    with atomically():
        unreached = [point for point in after if not point.reached]
        operation = Operation(next(_serials), unreached, starmap(run, [()]) if run else None)
        try:
            queue.operations.append(operation)
        finally:
            _update_busy_sets(queue)
        if len(queue.operations) > MAX_DEPTH:
            finish([QueuePoint(queue, queue.finished + 1)])
        if _random:
            _candidates.append(queue.end())
            _run_some(_random)


def finish(points: Iterable[QueuePoint], fraction: float = 1.0) -> bool:
    """Run what it takes to reach the points, or a share of it. True if there was nothing to run."""
    with atomically():
        needed = {
            (queue, position + 1): queue.operations[position - queue.finished]
            for queue, required in _required_counts(points).items()
            for position in range(queue.finished, required)
            if position >= queue.finished  # unless a signal handler has just waited for it
        }
        for queue, operation in islice(
            _execution_order(needed), max(1, int(len(needed) * fraction))
        ):
            _run(queue, operation)
        return not needed


def poll(points: Iterable[QueuePoint]) -> bool:
    """Are the points reached? Asking moves the work along, so a polling loop ends."""
    return finish(points, fraction=0.5)


def finish_everything() -> None:
    with atomically():
        finish([queue.end() for queue in list(_busy)])


def _required_counts(points: Iterable[QueuePoint]) -> dict[Queue, int]:
    """How far each queue has to get."""
    counts: dict[Queue, int] = {}
    unvisited = list(points)
    while unvisited:
        point = unvisited.pop()
        queue = point.queue
        known = counts.get(queue, queue.finished)
        if point.count > known:
            counts[queue] = point.count
            for position in range(known, point.count):
                if position >= queue.finished:
                    unvisited += queue.operations[position - queue.finished].after
    return counts


def _execution_order(
    needed: dict[tuple[Queue, int], Operation],
) -> Iterator[tuple[Queue, Operation]]:
    """A topological sort. Each operation is keyed by the point that its end reaches."""
    successors, in_degree = defaultdict(list), {}
    for (queue, end), operation in needed.items():
        earlier = {(queue, end - 1), *((point.queue, point.count) for point in operation.after)}
        in_degree[queue, end] = 0
        for each in filter(needed.__contains__, earlier):
            in_degree[queue, end] += 1
            successors[each].append((queue, end))
    ready = sorted((-needed[key].serial, key) for key, left in in_degree.items() if not left)
    while ready:
        _, key = _pop_random(ready, _random) if _random else heappop(ready)
        yield key[0], needed[key]
        for successor in successors[key]:
            in_degree[successor] -= 1
            if not in_degree[successor]:
                heappush(ready, (-needed[successor].serial, successor))


def _run_some(rng: random.Random) -> None:
    """Move some queues on by one operation each, with whatever that has to follow."""
    while rng.random() < 0.3:
        while _candidates:
            if not (point := _pop_random(_candidates, rng)).reached:
                _candidates.append(point)
                finish([QueuePoint(point.queue, min(point.queue.finished + 1, point.count))])
                break


def _pop_random(items: list[T], rng: random.Random) -> T:
    index = rng.randrange(len(items))
    items[index], items[-1] = items[-1], items[index]
    return items.pop()


def _run(queue: Queue, operation: Operation) -> None:
    """A signal handler may wait in the middle of this. So work is done before it counts as done."""
    if operation.work:
        _run_work(partial(next, operation.work, None))
    if queue.operations and queue.operations[0] is operation:
        queue.finished += 1
        del queue.operations[0]
    if not queue.operations:
        _update_busy_sets(queue)


def _update_busy_sets(queue: Queue) -> None:
    for busy_set in _busy, *queue.busy_sets:
        if queue.operations:
            busy_set[queue] = None
        else:
            busy_set.pop(queue, None)
