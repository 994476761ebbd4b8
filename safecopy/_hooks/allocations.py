"""Hooks on allocating and freeing, including PyCUDA's memory pools."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any, Final
from weakref import ref

import numpy as np

from .._effects import Allocate
from .._ndarray import interception, padding, plain_views
from .._ndarray.tracked import TrackedArray, track
from .._session import operands, quarantine, registry
from .._session.state import session
from .._submit import operations
from .._system.finalizers import when_dropped
from .._system.locks import ForkSafeLock
from .._tracking import Allocation, MemorySpace
from . import Call

_session: Final = session
_ndarray: Final = np.ndarray

# A `WeakSet` cannot be listed while another thread drops a member, even under a lock.
_pools: set[ref[Any]] = set()


def all_pools() -> list[Any]:
    return [pool for each in _pools.copy() if (pool := each()) is not None]


class _Blocks:
    """The blocks that one PyCUDA pool has allocated from the driver.

    A block is either in use by the program, or held by the pool for reuse. A held block's
    allocation is marked as freed, and its history passes to the next allocation in that block.
    """

    def __init__(self, size: int) -> None:
        self.size = size  # the pool's `managed_bytes`, as last seen
        self.lock = ForkSafeLock()
        self.by_address: dict[int, Allocation] = {}  # each block's latest allocation
        self.holding = True  # False after `stop_holding`: a returned block is then really freed

    @staticmethod
    def of(pool: Any) -> _Blocks:
        """Return the record of a pool's blocks, which is made at the first call."""
        # The pool stores its record, and a token that calls `release_held` when it is dropped.
        entry: tuple[_Blocks, object] | None = getattr(pool, "_safecopy_blocks", None)
        if entry is None:
            new = _Blocks(pool.managed_bytes)
            _pools.add(ref(pool, _pools.discard))
            entry = vars(pool).setdefault("_safecopy_blocks", (new, when_dropped(new.release_held)))
        blocks, _ = entry
        return blocks

    def on_block_dropped(self, allocation: Allocation) -> None:
        _session.tracker.mark_freed(allocation, registry.garbage_collection())
        # This finalizer may run inside the tracker, so it must not wait for `self.lock`.
        if not self.holding:
            self.by_address.pop(allocation.region.start, None)
            registry.collected(allocation)

    def release_held(self) -> None:
        """Record that the pool has returned all its held blocks to the driver."""
        with self.lock.held():
            for address, allocation in list(self.by_address.items()):
                if allocation.freed and self.by_address.pop(address, None):
                    registry.collected(allocation)


def allocate(original: Call, effect: Allocate) -> Call:
    space = effect.space

    def hook(*args: Any, **kwargs: Any) -> Any:
        if not _session.has_hooks:  # a GPUArray's `allocator` can outlive `uninstall`
            return original(*args, **kwargs)
        result = _call_allocator(original, effect, args, kwargs)
        result, _ = _register(
            result, _address_of(result), space, args, previous=None, on_drop=registry.collected
        )
        return result

    def pool_hook(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _session.has_hooks:
            return original(pool, *args, **kwargs)
        blocks = _Blocks.of(pool)
        with blocks.lock.held():
            result = _call_allocator(MethodType(original, pool), effect, args, kwargs)
            before, blocks.size = blocks.size, pool.managed_bytes
            # PyCUDA does not say what the pool did, so infer that from its size. If the size is
            # unchanged, the pool reused a held block. After `stop_holding` it has none to reuse,
            # which -1 stands for.
            grown = blocks.size - before if blocks.holding else -1
            if grown and grown < len(getattr(result, "base", result)):
                # The pool grew by less than the new block, so it has freed its held blocks, as
                # it does when memory is short.
                blocks.release_held()
            address = _address_of(result)
            previous = None if grown else blocks.by_address.get(address)
            result, blocks.by_address[address] = _register(
                result, address, space, args, previous, blocks.on_block_dropped
            )
            return result

    def in_place_hook(ary: Any, *args: Any, **kwargs: Any) -> Any:
        _session.report_observed()
        result = original(ary, *args, **kwargs)
        if _session.has_hooks:
            _watch_registered(ary, result)
        return result

    return pool_hook if effect.pooled else in_place_hook if effect.in_place else hook


def _watch_registered(given: Any, result: Any) -> None:
    """Track memory that `register_host_memory` has page-locked, until it is unregistered.

    The program can use the array that it gave and the one that it got, then and afterwards. So both
    stay plain, and are watched only for that time.
    """
    interception.start()
    allocation = registry.new_host_allocation(result, MemorySpace.PAGE_LOCKED)
    weak_result = ref(result)  # a strong reference would keep the memory registered

    def unwatch() -> None:
        allocation.owner = None
        for array in given, weak_result():
            if array is not None:
                plain_views.unwatch_registered(array, allocation)

    def on_drop(allocation: Allocation) -> None:
        unwatch()
        registry.collected(allocation)

    registry.register(result.base, allocation, on_drop)
    vars(result.base)["_safecopy_unwatch"] = unwatch
    for array in given, result:
        plain_views.watch_registered(array, allocation)


def _call_allocator(original: Call, effect: Allocate, args: Any, kwargs: Any) -> Any:
    """Allocate. Also pad host arrays, and in debug mode avoid recently freed device addresses."""
    _session.report_observed()
    if effect.space is MemorySpace.PAGE_LOCKED and (
        # `padding` supports only these two allocators of page-locked memory.
        effect.pooled or getattr(original, "__name__", "") == "pagelocked_empty"
    ):
        return padding.allocate(original, effect.pooled, *args, **kwargs)
    if not _session.is_debug:
        return original(*args, **kwargs)
    call = partial(original, *args, **kwargs)
    if effect.space is MemorySpace.DEVICE and not effect.pooled:
        return quarantine.allocate(call)
    return quarantine.making_room(call)


def _address_of(result: Any) -> int:
    return operands.address_of(result) if isinstance(result, _ndarray) else int(result)


def _register(
    result: Any,
    address: int,
    space: MemorySpace,
    args: tuple[Any, ...],
    previous: Allocation | None,
    on_drop: Callable[[Allocation], None],
) -> tuple[Any, Allocation]:
    """Start to track a new allocation. Return the object for the program, and the allocation.

    `args` are the allocator's arguments, of which the first is the size for device memory.
    `previous` is the allocation that last occupied the same block of a pool.
    """
    if isinstance(result, _ndarray):
        interception.start()
        allocation = registry.new_host_allocation(result, space, previous)
        return track(result, registry.register(result.base, allocation, on_drop)), allocation
    allocation = registry.new_allocation(address, int(args[0]), space, "", previous)
    return result, registry.register(result, allocation, on_drop)


def allocate_pitched(original: Call) -> Call:
    def hook(width: Any, height: Any, access_size: Any) -> Any:
        owner, pitch = quarantine.allocate(partial(original, width, height, access_size))
        contents = f"{height} rows of {pitch} bytes"
        registry.register(
            owner, registry.new_allocation(int(owner), pitch * height, MemorySpace.DEVICE, contents)
        )
        return owner, pitch

    return hook


def free(original: Call) -> Call:
    def hook(owner: Any, /) -> None:
        allocation = registry.allocation_of(owner)
        if allocation is None or allocation.freed:
            original(owner)
            return

        action = operations.host_action()

        def call() -> None:
            original(owner)
            registry.release(allocation, action)
            quarantine.detach(owner)
            if unwatch := vars(owner).pop("_safecopy_unwatch", None):
                unwatch()

        operations.free(action, allocation, allocation.region, call)

    return hook


def return_to_pool(original: Call) -> Call:
    def hook(owner: Any, /) -> None:
        original(owner)
        if allocation := registry.allocation_of(owner):
            _session.tracker.mark_freed(allocation, operations.host_action())
            # Dropping the token calls `on_block_dropped`, as garbage collection of `owner` would.
            vars(owner).pop("_safecopy_token", None)

    return hook


def empty_pool(original: Call) -> Call:
    def hook(pool: Any, /) -> None:
        blocks = _Blocks.of(pool)
        with blocks.lock.held():
            original(pool)
            blocks.size = pool.managed_bytes
            blocks.holding &= original.__name__ != "stop_holding"
            blocks.release_held()

    return hook


def keep_tracking(as_strided: Call) -> Call:
    """Make `as_strided` return a tracked view of a tracked array.

    `GPUArray.get` passes the page-locked array that it allocates through this function.
    """

    def hook(array: Any, *args: Any, **kwargs: Any) -> Any:
        view = as_strided(array, *args, **kwargs)
        return array._track(view) if isinstance(array, TrackedArray) else view

    return hook
