"""asyncio's tasks and awaitables. `python/tasks.py` says how they are interpreted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .conditions import FALSE, Condition
from .frames import Node
from .in_flight import Access, InFlight
from .resources import Memory, Waitable
from .values import Handle, Value


@dataclass(eq=False, kw_only=True)
class Awaitable(Handle):
    """The result of one of asyncio's functions."""

    finish: Callable[[Node], Value]  # does what awaiting it does


@dataclass(eq=False, kw_only=True)
class Task(Awaitable):
    node: Node
    exists_when: Condition
    cancelled_when: Condition = FALSE
    never_gets_from: set[Value] = field(default_factory=set)  # queues
    run: Run | None = None  # until it has started


@dataclass(eq=False)
class Run:
    """One interpretation of a task."""

    end: Waitable  # the event that awaiting the task waits for
    when: Condition  # the paths on which it started
    meanwhile: Sequence[Access] = ()  # what other tasks queue during its first suspension

    in_flight: InFlight | None = None
    # The accesses that were in flight at its start, each with the task's own copy of it.
    earlier: dict[Access, Access] = field(default_factory=dict)
    outside: list[Access] | None = None  # what is in flight for other code, once it has suspended
    queued_first: list[Access] = field(default_factory=list)  # before its first suspension
    first_waits: int = 0  # the count of waits when it first resumed

    result: Value | None = None
    left: Sequence[Access] = ()  # its accesses that are in flight when it returns
    # Each exception that it may end with, and its accesses that are then in flight.
    left_by: dict[Value, list[Access]] = field(default_factory=dict)
    freed: dict[Memory, list[Access]] = field(default_factory=dict)
    waits_later: bool = False  # so it may wait for work that is queued after its start
    has_signalled: bool = False  # through an event, a queue or a lock


@dataclass(eq=False)
class Delivery:
    """An item that was put in a queue, while the task that may get it is being checked."""

    queue: Value
    item: Value
    accesses: Sequence[Access]  # in flight when it was put
    is_taken: bool = False
    loops: int = 0  # how many enclose the `get` that took it
