"""Finds or creates the tracker's record for each context, stream, event and allocation.

A PyCUDA object stores its record in the attribute `_safecopy`, so the typed API and the hooks find
the same record. Nothing here keeps a PyCUDA object alive.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any, Final
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary, ref

import numpy as np
from numpy.typing import NDArray

from .._system.finalizers import when_dropped
from .._tracking import (
    Action,
    ActionKind,
    Allocation,
    CallSite,
    ContextState,
    EventState,
    Hazard,
    History,
    MemorySpace,
    Region,
    StreamState,
)
from .._tracking.mypyc_hints import mypyc_attr
from . import quarantine
from .sites import here
from .state import get_backend, session

# Compiled code reads a `Final` name without a lookup.
_ndarray: Final = np.ndarray
_tracker: Final = session.tracker

# Contexts by their id in the driver, and streams by (context's id, stream's id). Entries are
# added under the tracker's lock, since CUPTI's records add some from inside a step.
_contexts: WeakValueDictionary[int | None, ContextState] = WeakValueDictionary()
_streams: WeakValueDictionary[tuple[int | None, int], StreamState] = WeakValueDictionary()
# The latest result of `current_context_state`, which saves a slow lookup in `_contexts`. It is in a
# list so that the name can be `Final`.
_last_context: Final = [ContextState()]
_stream_numbers = count(1)  # the numbers by which reports refer to streams

# For each stream state, a function that returns the stream object, or None if it has been
# collected.
stream_objects: WeakKeyDictionary[StreamState, Callable[[], object]] = WeakKeyDictionary()
# The streams and events that other code can wait for, which safecopy sees only through CUPTI.
exposed: WeakSet[object] = WeakSet()
# Those for which CUPTI does not help: the wait may be in another process, or by unhooked PyCUDA.
exposed_beyond_cupti: WeakSet[object] = WeakSet()


@mypyc_attr(native_class=False)
class MemoryOwner:
    """An owner to `register` for memory that has no Python object, such as a module's variable."""

    def __init__(self, name: str | None = None) -> None:
        self._safecopy_name = name  # used in reports if no variable refers to the memory


def context_state(identity: int | None) -> ContextState:
    known = _contexts.get(identity)
    return known or _tracker.with_lock(_contexts.setdefault, identity, ContextState(identity))


def current_context_state() -> ContextState:
    identity = get_backend().queries.context_id()
    context = _last_context[0]
    if identity is None or context.identity != identity:
        context = _last_context[0] = context_state(identity)
    return context


def stream_state(stream: Any, created: CallSite | None = None) -> StreamState:
    """Return the state of a PyCUDA stream. None means the current context's default stream."""
    if stream is None:
        return current_context_state().default
    state: StreamState | None = getattr(stream, "_safecopy", None)
    if state is None:
        state = stream_state_at(get_backend().unhooked["Stream.handle"](stream), created)
        stream_objects[state] = ref(stream)
        vars(stream)["_safecopy"] = state
    return state


def stream_state_at(handle: int, created: CallSite | None) -> StreamState:
    """Return the state of the stream with this handle, even if another library created it."""
    queries = get_backend().queries
    context = context_state(queries.stream_context(handle))
    identity, is_blocking = queries.stream_id(handle) or handle, queries.stream_is_blocking(handle)
    state = stream_state_with_id(context, identity, is_blocking)
    state.created, state.handle, state.is_foreign = state.created or created, handle, False
    return state


def stream_state_with_id(context: ContextState, identity: int, is_blocking: bool) -> StreamState:
    """Return the state of the stream that has this id in the driver."""
    if known := _streams.get((context.identity, identity)):
        return known
    new = StreamState(context, is_blocking, next(_stream_numbers))
    new.is_foreign = True  # until `stream_state_at` is given its handle
    return _tracker.with_lock(_streams.setdefault, (context.identity, identity), new)


def expose_handle(state: StreamState) -> None:
    """Record that other code has the stream's handle, and so may use or capture the stream."""
    if not state.is_handle_exposed:
        expose(state)
        session.coverage.escaped_streams += int(session.cupti is None)
    state.is_handle_exposed, state.may_be_captured = True, not state.is_default


def expose(stream_or_event: object, is_beyond_cupti: bool = False) -> None:
    """Record that other code can wait for this. Listen for that wait, or else lift the guards."""
    exposed.add(stream_or_event)
    if is_beyond_cupti:
        exposed_beyond_cupti.add(stream_or_event)
    elif session.start_cupti is not None:
        session.start_cupti()
    if session.observer and not session.is_debug and (is_beyond_cupti or not session.cupti):
        session.observer.stop()


def event_state(event: Any) -> EventState:
    state: EventState = getattr(event, "_safecopy", None) or vars(event).setdefault(
        "_safecopy", EventState()
    )
    return state


def allocation_of(thing: object) -> Allocation | None:
    """Return the allocation of a tracked array or of a PyCUDA allocation object, or else None."""
    if not isinstance(thing, _ndarray):
        return allocation_held_by(thing)
    state = getattr(thing, "_safecopy", None)
    return state if isinstance(state, Allocation) else None


def allocation_held_by(owner: object) -> Allocation | None:
    """Return the allocation that was registered for exactly this object, or else None.

    Having the attribute is not enough: a wrapper may forward attributes to the real owner, and yet
    stand for a different address.
    """
    state = getattr(owner, "_safecopy", None)
    if isinstance(state, Allocation) and state.owner is not None and state.owner() is owner:
        return state
    return None


def new_allocation(
    address: int, size: int, space: MemorySpace, contents: str = "", last: Allocation | None = None
) -> Allocation:
    """Create an allocation record, which `register` then gives to the tracker.

    For a block that a pool reuses, `last` is the block's previous allocation. The two share one
    history, because the previous owner's work may still be in flight.
    """
    region = Region(address, address + size)
    if last is not None:
        return Allocation(region, last.history, space, here(), contents, last.context)
    identity = get_backend().queries.memory_context(address)
    context = None if identity is None else context_state(identity)
    return Allocation(region, History(), space, here(), contents, context)


def new_host_allocation(
    array: NDArray[Any], space: MemorySpace, last: Allocation | None = None
) -> Allocation:
    address, contents = array.__array_interface__["data"][0], describe(array.shape, array.dtype)
    allocation = new_allocation(address, array.nbytes, space, contents, last)
    allocation.padding = getattr(array, "_safecopy_padding", 0)
    return allocation


def describe(shape: tuple[int, ...], dtype: object) -> str:
    """Describe an array's contents for a report, as in "2 x 3 x float32"."""
    return " x ".join(map(str, (*(shape or (1,)), dtype)))


def release(allocation: Allocation, free: Action) -> list[Hazard] | None:
    """Record that the driver has the memory back. Return advisories for async copies in flight."""
    if not allocation.released:
        quarantine.add_freed(allocation)
    return session.tracker.release(allocation, free)


def garbage_collection() -> Action:
    """Return the action for a free that happens because the memory's last reference has gone."""
    return Action("garbage collection", here(), kind=ActionKind.GARBAGE_COLLECTION)


def collected(allocation: Allocation) -> None:
    """Release an allocation whose owner was garbage collected, and warn of copies in flight."""
    free = garbage_collection()
    advisories = release(allocation, free)
    if advisories and free.site:  # with no call site the program has ended, so no harm can come
        session.report_late(advisories)


def register(
    owner: object, allocation: Allocation, on_drop: Callable[[Allocation], None] = collected
) -> Allocation:
    """Track the memory that `owner` holds, and call `on_drop` when `owner` is collected."""
    allocation.owner = ref(owner)
    _tracker.allocate(allocation)
    token = when_dropped(on_drop, allocation)
    attributes = owner.__dict__
    # `on_drop` is called when the token is dropped, and only `owner` refers to the token.
    attributes["_safecopy"], attributes["_safecopy_token"] = allocation, token
    return allocation


def adopt_device(owner: object) -> Allocation | None:
    """Return the record of a PyCUDA device allocation, and register it first if it is untracked.

    Returns None if `owner` is not such an allocation, or the driver does not know its address.
    """
    driver: Any = get_backend().driver
    if allocation := allocation_of(owner):
        return allocation
    if not isinstance(owner, driver.DeviceAllocation | driver.PooledDeviceAllocation):
        return None
    try:
        start, size = driver.mem_get_address_range(owner)
    except driver.Error:
        return None
    if isinstance(owner, driver.PooledDeviceAllocation):
        size = len(owner)
    space = (
        MemorySpace.MANAGED if isinstance(owner, driver.ManagedAllocation) else MemorySpace.DEVICE
    )
    return register(owner, new_allocation(start, size, space))


def adopt_host(array: object) -> Allocation | None:
    """Like `adopt_device`, for any view of one of PyCUDA's page-locked or managed arrays."""
    driver = get_backend().driver
    root: Any = array
    pinned = driver.PagelockedHostAllocation | driver.PooledHostAllocation
    while (owner := getattr(root, "base", None)) is not None:
        if isinstance(owner, driver.ManagedAllocation):
            return adopt_device(owner)
        if isinstance(owner, pinned):
            known = allocation_of(owner)
            return known or register(owner, new_host_allocation(root, MemorySpace.PAGE_LOCKED))
        root = owner
    return None
