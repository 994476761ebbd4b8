"""What `HostPool` and `DevicePool` share: blocks, limits, and waiting for a block.

A block is in one of three states. It is *held* while the program has its buffer. It is *given back*
once that buffer is freed or dropped, and *idle* once the host has also waited for its work.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from math import inf
from operator import attrgetter, index
from queue import Empty
from typing import Any, TypeVar

from ..._errors import (
    ArgumentError,
    OutOfMemoryError,
    PoolExhaustedError,
    SafecopyError,
    UsageError,
)
from ..._session import registry
from ..._session.state import session
from ..._submit import captures, ordering
from ..._system.locks import ForkSafeLock
from ..._tracking import Action, Allocation, Region, StreamState
from .. import contexts
from ..contexts import TypedContext
from ..resources import DriverResource
from ..streams import strategies
from ..streams.driver_events import DriverEvent
from ..streams.inboxes import Inbox
from ..streams.streams import Stream
from ..streams.tracked_streams import waitable_for
from .storage import AdoptedStorage, call_once

B = TypeVar("B")


@dataclass(frozen=True)
class PoolStatistics:
    """The state of a `HostPool` or a `DevicePool` at one moment, as returned by `statistics`.

    A block is in use until its buffer is freed or dropped, and a wait has covered its work.

    Attributes:
        in_use: The number of blocks in use.
        in_flight: How many of the blocks in use have work in flight.
        idle: The number of blocks that are ready for reuse.
        bytes_in_use: The total size of the blocks in use.
        bytes_idle: The total size of the idle blocks.
        peak_bytes: The most bytes that the pool has held, in use and idle together.
        allocations: How many times the pool has allocated a block from the driver.
        reuses: How many times the pool has reused a block.
    """

    in_use: int
    in_flight: int
    idle: int
    bytes_in_use: int
    bytes_idle: int
    peak_bytes: int
    allocations: int
    reuses: int


@dataclass(eq=False)
class PoolBlock:
    """One allocation that a pool has from the driver."""

    resource: DriverResource
    size: int
    allocation: Allocation | None = None  # that of its latest buffer
    # Events after its work, if they were recorded when it was given back. Later ones would also
    # wait for whatever has been queued since.
    events: list[DriverEvent] | None = None
    is_watched: bool = False  # the tracker will call back when its work has been waited for

    def ticks(self) -> dict[StreamState, int]:
        """Return, for each stream, the tick of the last work on the block that is in flight."""
        assert self.allocation is not None
        start = self.allocation.region.start
        return session.tracker.ticks_to_wait_for(self.allocation, Region(start, start + self.size))

    def record_events(self) -> list[DriverEvent] | None:
        """Return events after the block's work, or None if one of its streams cannot be reached."""
        sources = [waitable_for(stream, tick) for stream, tick in self.ticks().items()]
        if None in sources:
            return None
        return [
            x if isinstance(x, DriverEvent) else x._record_event() for x in filter(None, sources)
        ]


@dataclass
class _Returns:
    """How finalizers tell a pool of its blocks, with no lock and no reference to the pool."""

    is_bounded: bool  # only a pool with a limit has to wait for work, and so needs events
    # A block, and the allocation whose buffer has gone, or None if its work has been waited for.
    queue: deque[tuple[PoolBlock, Allocation | None]] = field(default_factory=deque)
    # For each size, the takers that are waiting, in order. Each is woken by calling it.
    takers: dict[int, deque[Callable[[], object]]] = field(default_factory=dict)

    def give_back(self, block: PoolBlock, allocation: Allocation) -> None:
        if block.allocation is not allocation:  # an interrupt has caused a second call
            return
        session.tracker.mark_freed(allocation, registry.garbage_collection())
        self.watch(block)
        can_record = not (captures.active or session.tracker.step_lock.is_inside_this_thread())
        if self.is_bounded and can_record:
            with suppress(SafecopyError):  # the taker then records them, and sees the error
                block.events = block.record_events()
        self.queue.append((block, allocation))
        # Only the first taker of each size is woken. When it stops waiting, it wakes the next.
        for takers in list(self.takers.values()):
            with suppress(IndexError):
                takers[0]()

    def watch(self, block: PoolBlock) -> None:
        """Queue the block once it is idle. Until then, the callback keeps its memory allocated."""
        if block.allocation and not block.is_watched:
            session.tracker.when_idle(block.allocation, partial(self._on_idle, block))
            block.is_watched = bool(block.ticks())

    def _on_idle(self, block: PoolBlock) -> None:
        block.is_watched = False
        self.queue.append((block, None))


class BlockPool:
    """The base of the pools. A subclass allocates blocks, and makes buffers in them."""

    def __init__(self, *, max_bytes: int | None = None, max_buffers: int | None = None) -> None:
        self._max_bytes = _limit("max_bytes", max_bytes)
        self._max_buffers = _limit("max_buffers", max_buffers)
        self._context = contexts.current()
        self._lock = ForkSafeLock()
        self._returns = _Returns(is_bounded=min(self._max_bytes, self._max_buffers) < inf)
        self._held: set[PoolBlock] = set()
        self._given_back: dict[PoolBlock, None] = {}  # oldest first
        self._idle: dict[int, list[PoolBlock]] = {}  # by size
        self._peak = self._allocations = self._reuses = 0

    def statistics(self) -> PoolStatistics:
        """Return the pool's current counts of blocks and bytes."""
        with self._lock.held():
            self._collect()
            used = [*self._held, *self._given_back]
            busy, idle = sum(bool(each.ticks()) for each in used), self._idle_blocks()
            now = len(used), busy, len(idle), _bytes_in(used), _bytes_in(idle)
            return PoolStatistics(*now, self._peak, self._allocations, self._reuses)

    def trim(self) -> None:
        """Free the idle blocks. The driver waits for the device when it frees them."""
        self._trim_to(0)

    def _allocate(self, size: int) -> Any:
        """Return new memory from the driver. The pool's context is current."""
        raise NotImplementedError

    def _take(
        self,
        size: int,
        make: Callable[[PoolBlock], B],
        stream: Stream | None,
        timeout: float | None,
    ) -> B:
        """Wait for a block, and return `make(block)`. `stream` is the first to use the block."""
        strategies.require_seconds("timeout", 0 if timeout is None else timeout, inf)
        deadline, inbox = time.monotonic() + (inf if timeout is None else timeout), Inbox[None]()
        with self._in_line(size, partial(inbox.put, None)):
            while (buffer := self._try_take(size, make, stream)) is None:
                if (events := self._work_to_wait_for(size)) is not None:
                    for event in events:
                        event.synchronize()
                elif (left := deadline - time.monotonic()) > 0:
                    with suppress(Empty):
                        inbox.get(min(left, 3600))
                elif not self._returns.queue:
                    raise self._exhausted(size)
        return buffer

    async def _take_async(
        self, size: int, make: Callable[[PoolBlock], B], stream: Stream | None
    ) -> B:
        wake, is_woken = strategies.wakeup_for_asyncio()
        with self._in_line(size, wake):
            while (buffer := self._try_take(size, make, stream)) is None:
                if (events := self._work_to_wait_for(size)) is None:
                    await is_woken.wait()
                    is_woken.clear()
                for event in events or ():
                    await strategies.wait_async(event)
        return buffer

    @contextmanager
    def _in_line(self, size: int, wake: Callable[[], object]) -> Iterator[None]:
        takers = self._returns.takers
        try:
            with self._lock.held():
                takers.setdefault(size, deque()).append(wake)
            yield
        finally:
            with self._lock.held(), suppress(LookupError, ValueError):
                was_first = takers[size][0] is wake
                takers[size].remove(wake)
                if not takers[size]:
                    del takers[size]
                elif was_first:
                    takers[size][0]()

    def _try_take(
        self, size: int, make: Callable[[PoolBlock], B], stream: Stream | None
    ) -> B | None:
        """Return a buffer, or None if that needs the host to wait."""
        self._context.require_alive()
        if size > self._max_bytes:
            raise PoolExhaustedError(f"{size:,} bytes can never fit in max_bytes={self._max_bytes}")
        with self._lock.held():
            self._collect()
            if (block := self._block_for(max(size, 1), stream)) is None:
                return None
            block.events = None
            buffer = make(block)
            self._held.add(block)
            return buffer

    def _storage(self, block: PoolBlock, inner: Any, allocation: Allocation) -> AdoptedStorage:
        """Return the storage for a block's new buffer, whose `inner` is given."""
        block.allocation = allocation
        give_back = partial(self._returns.give_back, block, allocation)
        return _PooledStorage(inner, self._context, allocation, give_back)

    def _collect(self) -> None:
        """Move the blocks that finalizers and the tracker have queued to their new states."""
        while self._returns.queue:
            block, allocation = self._returns.queue[0]  # removed last, in case of an interrupt
            if block in self._held and block.allocation is allocation:
                self._held.remove(block)
                self._given_back[block] = None
            if block in self._given_back and block.ticks():
                self._returns.watch(block)
            elif block in self._given_back:
                del self._given_back[block]
                block.events, block.is_watched = None, False
                self._idle[block.size] = [*self._idle.get(block.size, ()), block]
            self._returns.queue.popleft()

    def _block_for(self, size: int, stream: Stream | None) -> PoolBlock | None:
        """Return a block of at least `size` bytes, in the way that costs least."""
        has_room = self._has_room(size)
        # A block of over twice the size is saved for a larger buffer, unless the limits leave no
        # room for a new block.
        most = 2 * size if has_room else inf
        if fitting := min((each for each in self._idle if size <= each <= most), default=0):
            self._reuses += 1
            return self._pop(fitting)
        in_flight = (
            [each for each in self._given_back if size <= each.size <= most] if stream else []
        )
        if stream and (block := next((x for x in in_flight if _follows(stream, x)), None)):
            return self._reuse_in_flight(block)
        if has_room or self._make_room(size):
            try:
                return self._new_block(size)
            except OutOfMemoryError:
                if not in_flight:
                    raise
        for block in in_flight:
            if stream and (events := block.events or block.record_events()) is not None:
                for event in events:
                    stream._wait_for_event(event)
                return self._reuse_in_flight(block)
        return None

    def _reuse_in_flight(self, block: PoolBlock) -> PoolBlock:
        del self._given_back[block]
        self._reuses += 1
        return block

    def _new_block(self, size: int) -> PoolBlock:
        try:
            resource = DriverResource(self._context.call(self._allocate, size), self._context)
        except OutOfMemoryError:
            self.trim()
            resource = DriverResource(self._context.call(self._allocate, size), self._context)
        self._allocations += 1
        self._peak = max(self._peak, size + _bytes_in(self._all_blocks()))
        return PoolBlock(resource, size)

    # No totals are kept beside the blocks, since an interrupt could leave them wrong.

    def _idle_blocks(self) -> list[PoolBlock]:
        return list(chain.from_iterable(self._idle.values()))

    def _all_blocks(self) -> list[PoolBlock]:
        return [*self._held, *self._given_back, *self._idle_blocks()]

    def _has_room(self, size: int) -> bool:
        return not self._returns.is_bounded or self._fits_beside(self._all_blocks(), size)

    def _fits_beside(self, blocks: list[PoolBlock], size: int) -> bool:
        total = _bytes_in(blocks) + max(size, 1)
        return len(blocks) < self._max_buffers and total <= self._max_bytes

    def _make_room(self, size: int) -> bool:
        """Free idle blocks until a new block is within the limits, unless that cannot be enough."""
        if not self._fits_beside([*self._held, *self._given_back], size):
            return False
        while not self._has_room(size):
            self._evict()
        return True

    def _work_to_wait_for(self, size: int) -> list[DriverEvent] | None:
        """Return the events of the first block to be given back, or None if no wait can help."""
        with self._lock.held():
            if not self._fits_beside(list(self._held), size):
                return None
            if (block := next(iter(self._given_back), None)) is None:
                return []  # another thread has made a block idle meanwhile
            events, block.events = block.events or block.record_events(), None
            self._returns.queue.append((block, None))
        if events is None:  # only a wait for the whole context covers a stream that has gone
            call = self._context.backend.unhooked["Context.synchronize"]
            self._context.call(ordering.wait_for_context, self._context.state, call)
        return events or []

    def _exhausted(self, size: int) -> PoolExhaustedError:
        held = list(self._held)
        is_full = len(held) >= self._max_buffers
        limit = f"max_buffers={self._max_buffers}" if is_full else f"max_bytes={self._max_bytes}"
        return PoolExhaustedError(
            f"the pool cannot give {size:,} bytes within {limit}. Buffers that have not been freed "
            f"or dropped: {len(held)}, of {_bytes_in(held):,} bytes. To wait for "
            "another thread to free one, pass a timeout."
        )

    def _trim_to(self, idle_bytes: int) -> None:
        with self._lock.held():
            self._collect()
            while _bytes_in(self._idle_blocks()) > idle_bytes:
                self._evict()

    def _pop(self, size: int) -> PoolBlock:
        return self._idle[size].pop() if len(self._idle[size]) > 1 else self._idle.pop(size)[0]

    def _evict(self) -> None:
        """Free the largest idle block."""
        self._pop(max(self._idle))


class _PooledStorage(AdoptedStorage):
    """The storage of a pooled buffer. Its block is given back at once, even if it is in flight."""

    def __init__(
        self,
        inner: Any,
        context: TypedContext,
        allocation: Allocation,
        give_back: Callable[[], object],
    ) -> None:
        allocation.is_pooled = True
        self._give_back = partial(call_once, iter([give_back]))
        resource = DriverResource(inner, context, on_release=self._give_back)
        super().__init__(resource, context, allocation, allocation.region)

    def _check_and_free(self, action: Action) -> None:
        captures.refuse_free(self.allocation)
        self.free_when_idle(action)

    def _after_free(self, action: Action) -> None:
        session.tracker.mark_freed(self.allocation, action)
        self._give_back()


def _bytes_in(blocks: list[PoolBlock]) -> int:
    return sum(map(attrgetter("size"), blocks))


def _follows(stream: Stream, block: PoolBlock) -> bool:
    """Is new work in the stream already ordered after all the block's work?"""
    state = stream._safecopy
    return all(
        x is state or state.ordered_after.get(x) >= tick for x, tick in block.ticks().items()
    )


def _limit(name: str, value: Any) -> float:
    try:
        limit = inf if value is None else index(value)
    except TypeError as error:
        raise ArgumentError(f"{name} is an integer or None, not {value!r}") from error
    if limit <= 0:
        raise UsageError(f"{name} has to be positive, and is {value}")
    return limit
