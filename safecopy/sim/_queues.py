"""The streams' queues of work, and the scheduler that decides when the work runs.

By default, an operation runs only when the host waits for it. Of two operations that are ready to
run, the one that was queued later runs first, since that order is the most likely to expose a race.
With a seed, operations run at random times, in a random order that CUDA allows.
"""

from __future__ import annotations

import gc
import os
import random
import threading
from abc import ABC, abstractmethod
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

# The most operations in a queue. As on a GPU, queuing more blocks the host until one is done.
MAX_DEPTH = 10_000
PAUSE = 0.0005  # seconds for which a kernel that waits lets other threads use the simulator

# An ordered set of queues that have unfinished work. A plain dict would be slow to iterate over
# after many removals.
BusyQueues = OrderedDict["Queue", None]


@dataclass(eq=False)
class Queue:
    """The operations of one stream, which run in order."""

    operations: deque[Operation] = field(default_factory=deque)  # unfinished, oldest first
    finished: int = 0  # how many operations have finished
    blocking: bool = False  # whether the stream is ordered with its context's default stream
    # The queue is added to these sets with each new operation, and removed when it becomes idle.
    busy_sets: tuple[BusyQueues, ...] = ()

    def end(self) -> QueuePoint:
        """Return the point at which all the operations queued so far have finished."""
        return QueuePoint(self, self.finished + len(self.operations))


@dataclass(frozen=True)
class QueuePoint:
    """A position in a queue, which is reached when `count` of its operations have finished."""

    queue: Queue
    count: int

    @property
    def reached(self) -> bool:
        return self.queue.finished >= self.count


class LongWork(ABC):
    """What an operation's function returns if it has only begun the work, as for a kernel."""

    @abstractmethod
    def resume(self) -> bool:
        """Go on. Return True once the work has ended, or False if it waits for something else."""

    @abstractmethod
    def cancel(self) -> None:
        """End the work, because the wait for it was interrupted."""


@dataclass(frozen=True)
class Operation:
    serial: int  # increases in the order of submission, across all queues
    after: list[QueuePoint]  # dependencies, besides the previous operation in the queue
    # A one-item iterator. The first `next` does the work, so a nested call cannot repeat the work.
    work: Iterator[object] | None
    result: list[object] = field(default_factory=list)  # the item, once the work has been called

    @property
    def long_work(self) -> LongWork | None:
        return next((each for each in self.result if isinstance(each, LongWork)), None)


# By process id. A forked child needs a new lock, since the thread that held the old one is gone.
_locks: dict[int, threading.RLock] = {}
_serials = count()
_busy = BusyQueues()
# Only with a seed: the point after each operation that may not have run yet.
_candidates: list[QueuePoint] = []
_random: random.Random | None = None

_Wrapper = Callable[[Callable[[], object]], object]
_run_work: _Wrapper = methodcaller("__call__")


def run_work_through(wrapper: _Wrapper) -> None:
    """Run all simulated device work as `wrapper(work)`, to tell its accesses from the host's."""
    global _run_work
    _run_work = wrapper


def run_as_device(work: Callable[[], object]) -> object:
    return _run_work(work)


def set_schedule(seed: int | None) -> None:
    """Choose when, and in what order, the simulator runs queued work.

    Every schedule obeys CUDA's ordering rules, so a program with no race gives the same results
    under all of them. The schedule applies to the whole process, and has no effect on a GPU. The
    environment variable `SAFECOPY_SIM_SEED` sets the seed when the simulator is loaded.

    Args:
        seed: An integer makes work run at random times and in a random order. The same seed and the
            same calls give the same schedule. None restores the default: work runs as late as CUDA
            allows, and of two operations that are ready, the one that was queued later runs first.

    Example:
        >>> from safecopy.sim import set_schedule
        >>> stream, device = sc.Stream(), sc.DeviceBuffer.empty(2, np.int32)
        >>> for seed in range(3):
        ...     set_schedule(seed)
        ...     _ = device.fill_async(seed, stream)
        ...     stream.synchronize()
        ...     print(device.to_array())
        [0 0]
        [1 1]
        [2 2]
        >>> set_schedule(None)
    """
    global _random
    _random = None if seed is None else random.Random(seed)
    _candidates.clear()


def _lock() -> threading.RLock:
    return _locks.get(os.getpid()) or _locks.setdefault(os.getpid(), threading.RLock())


@contextmanager
def atomically() -> Iterator[None]:
    """Keep other threads out of the simulator, and postpone finalizers, until the block ends.

    A real driver call is made in C, so Python code never sees the driver's state half updated.
    """
    with finalizers.postponed(), _lock():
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
    """Queue an operation that calls `run` once the points in `after` have been reached."""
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


def finish(points: Iterable[QueuePoint], fraction: float = 1.0, may_block: bool = True) -> bool:
    """Run the operations that are needed to reach the points, or the first `fraction` of them.

    Returns True if the points had already been reached. Unless `may_block`, this gives up at a
    kernel that waits for a flag in memory.
    """
    with atomically():
        needed = {
            (queue, position + 1): queue.operations[position - queue.finished]
            for queue, required in _required_counts(points).items()
            for position in range(queue.finished, required)
            if position >= queue.finished  # a signal handler's wait may have run it meanwhile
        }
        for queue, operation in islice(
            _execution_order(needed), max(1, int(len(needed) * fraction))
        ):
            try:
                while not _run(queue, operation):
                    if not may_block:
                        return False
                    _let_others_run(queue)
            except BaseException:  # as from Ctrl-C. An endless kernel would block every later wait.
                if operation.long_work:
                    operation.long_work.cancel()
                raise
        return not needed


def _let_others_run(waiting: Queue) -> None:
    """Give a turn to all that a waiting kernel may depend on: other streams, and other threads."""
    for queue in list(_busy):
        operations = list(islice(queue.operations, queue is not waiting))
        if operations and all(point.reached for point in operations[0].after):
            _run(queue, operations[0])
    threading.Condition(_lock()).wait(PAUSE)  # this releases every level of the lock meanwhile


def poll(points: Iterable[QueuePoint]) -> bool:
    """Return whether the points have been reached.

    If not, this also runs half of the remaining work, so that a polling loop ends.
    """
    return finish(points, fraction=0.5, may_block=False)


def finish_everything() -> None:
    with atomically():
        finish([queue.end() for queue in list(_busy)])


def _required_counts(points: Iterable[QueuePoint]) -> dict[Queue, int]:
    """Return how many operations each queue must have finished for the points to be reached."""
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
    """Yield the operations in a topological order: the latest ready one first, or a random one.

    The key of each operation in `needed` is its queue and its position there, counted from 1.
    """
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
    """Run the next operation, with its dependencies, in a random number of random queues."""
    while rng.random() < 0.3:
        while _candidates:
            if not (point := _pop_random(_candidates, rng)).reached:
                _candidates.append(point)
                finish(
                    [QueuePoint(point.queue, min(point.queue.finished + 1, point.count))],
                    may_block=False,
                )
                break


def _pop_random(items: list[T], rng: random.Random) -> T:
    index = rng.randrange(len(items))
    items[index], items[-1] = items[-1], items[index]
    return items.pop()


def _run(queue: Queue, operation: Operation) -> bool:
    """Run an operation, and then remove it from its queue. Return False if it has to wait.

    A signal handler may interrupt this function and wait for the same operation. So the operation
    counts as finished only after its work has run, and the handler's wait may already have removed
    it.
    """
    if operation.work:
        _run_work(partial(operation.result.extend, operation.work))
        if (long_work := operation.long_work) and not _run_work(long_work.resume):
            return False
    if queue.operations and queue.operations[0] is operation:
        queue.finished += 1
        del queue.operations[0]
    if not queue.operations:
        _update_busy_sets(queue)
    return True


def _update_busy_sets(queue: Queue) -> None:
    for busy_set in _busy, *queue.busy_sets:
        if queue.operations:
            busy_set[queue] = None
        else:
            busy_set.pop(queue, None)
