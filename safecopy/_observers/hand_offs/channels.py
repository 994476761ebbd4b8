"""Keeps a thread's clock from when it is sent through a queue or a lock until it is received.

These classes take no lock, because they are called while the program holds its own. They rely on
single operations on a dictionary being atomic. Where two threads collide, the receiver gets more
order than it should, and never less, so the result is a missed hazard and not a false one.
"""

from __future__ import annotations

from functools import partial, reduce
from itertools import count, islice
from typing import Any, Generic, TypeVar
from weakref import ref

from ..._tracking.clocks import EMPTY_CLOCK, Clock, join

State = TypeVar("State")

MAX_KEPT = 4096  # clocks for one queue's items, or for one semaphore's permits

_serials = count()


class Channel:
    """Gives each receiver all the clocks that have been sent, as a lock or an event does."""

    def __init__(self) -> None:
        self._clocks: dict[int, Clock] = {}  # has several only after concurrent sends

    def send(self, clock: Clock) -> None:
        if not clock.is_settled():
            earlier = self._clocks.copy()
            self._clocks[next(_serials)] = reduce(join, earlier.values(), clock)
            for serial in earlier:
                self._clocks.pop(serial, None)

    def receive(self) -> Clock:
        return reduce(join, self._clocks.copy().values(), EMPTY_CLOCK)


class Permits:
    """The permits of a semaphore, or the free places in a queue, which are used oldest first.

    Whoever takes a permit is ordered after the releases that there had to be for it to be there.
    """

    def __init__(self) -> None:
        self._unused: dict[int, Clock] = {}  # the permits that it began with have no entry
        self._used = Channel()

    def release(self, clock: Clock, permits: int = 1) -> None:
        """Call this before the permits are really released."""
        for _ in range(min(permits, MAX_KEPT + 1)):
            self._unused[next(_serials)] = clock
        if len(self._unused) > MAX_KEPT:
            self.acquire(MAX_KEPT // 2)

    def acquire(self, remaining: int) -> Clock:
        """Call this after a permit has been taken, with the number that are left."""
        if len(self._unused) > remaining:
            unused = self._unused.copy()
            for serial, clock in islice(unused.items(), max(len(unused) - remaining, 0)):
                self._used.send(clock)
                self._unused.pop(serial, None)
        return self._used.receive()


class QueueChannels:
    """A queue's clocks. Whoever gets an item is ordered after only the `put` of that item."""

    def __init__(self) -> None:
        self.blocked_puts = 0  # the calls of `put` that have not returned
        self.places = Permits()  # if the queue has a maximum size
        # By the id of each item, a clock for each time that it is in the queue, oldest first.
        self._items: dict[int, list[Clock]] = {}
        self._count = 0

    def put(self, item: object, clock: Clock) -> None:
        """Call this before the item is really put."""
        if self._count >= MAX_KEPT:
            self._forget_items()
        self._count += 1
        self._items.setdefault(id(item), []).append(clock)

    def get(self, item: object, remaining: int) -> Clock | None:
        """Return the clock of an item that has been taken, or None if it is not known.

        `remaining` is the number of items that are left in the queue.
        """
        clocks = self._items.get(id(item), [])
        try:
            clock = clocks.pop(0)
        except IndexError:  # its `put` was not seen, or its clock was forgotten
            return None
        self._count -= 1
        if not clocks:
            self._items.pop(id(item), None)
        if self._count > remaining + self.blocked_puts:
            # Items may have left unseen, as by `queue.clear()`, and `clock` may be one of theirs.
            self._forget_items()
            return None
        return clock

    def _forget_items(self) -> None:
        self._items, self._count = {}, 0


class StateTable(Generic[State]):
    """The state of each of the program's objects, for as long as that object lives.

    Unlike a `WeakKeyDictionary`, this never calls the object's `__hash__` or `__eq__`.
    """

    def __init__(self, kind: type[State]) -> None:
        self._kind = kind
        self._states: dict[int, tuple[State, ref[Any]]] = {}

    def find(self, owner: object) -> State | None:
        entry = self._states.get(id(owner))
        return None if entry is None else entry[0]

    def of(self, owner: object) -> State:
        """Return the object's state, which the first call creates."""
        key = id(owner)
        if (entry := self._states.get(key)) is None:
            on_drop = partial(self._states.pop, key)
            entry = self._states.setdefault(key, (self._kind(), ref(owner, on_drop)))
        return entry[0]


# A queue also has a channel, to which all its calls send. It is for a thread that looks at the
# queue as a whole, or gets an item whose clock is not known.
channels = StateTable(Channel)
permits = StateTable(Permits)
queues = StateTable(QueueChannels)
