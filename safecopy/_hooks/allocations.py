"""Hooks on allocating and freeing, PyCUDA's pools included."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any, Final
from weakref import WeakSet

import numpy as np

from .._effects import Allocate
from .._ndarray import padding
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

_pools: WeakSet[Any] = WeakSet()
_pools_lock = ForkSafeLock()


def all_pools() -> list[Any]:
    with _pools_lock.held():
        return list(_pools)


class _Blocks:
    """What one pool has got from the driver, whether it has handed it out or holds it."""

    def __init__(self, size: int) -> None:
        self.size = size  # the pool's `managed_bytes`, as last seen
        self.lock = ForkSafeLock()
        self.by_address: dict[int, Allocation] = {}
        self.holding = True

    @staticmethod
    def of(pool: Any) -> _Blocks:
        kept: tuple[_Blocks, object] | None = getattr(pool, "_safecopy_blocks", None)
        if kept is None:
            new = _Blocks(pool.managed_bytes)
            with _pools_lock.held():
                _pools.add(pool)
            kept = vars(pool).setdefault("_safecopy_blocks", (new, when_dropped(new.release_held)))
        return kept[0]

    def take_back(self, allocation: Allocation) -> None:
        _session.tracker.mark_freed(allocation, registry.garbage_collection())
        if not self.holding:  # with no lock, which a finalizer inside the tracker must not wait for
            self.by_address.pop(allocation.region.start, None)
            registry.collected(allocation)

    def release_held(self) -> None:
        with self.lock.held():
            for address, allocation in list(self.by_address.items()):
                if allocation.freed and self.by_address.pop(address, None):
                    registry.collected(allocation)


def allocate(original: Call, effect: Allocate) -> Call:
    space = effect.space

    def hook(*args: Any, **kwargs: Any) -> Any:
        if not _session.has_hooks:  # a GPUArray's `allocator` can outlive `uninstall`
            return original(*args, **kwargs)
        result = _allocated(original, effect, args, kwargs)
        return _register(result, _address(result), space, args, None, registry.collected)[0]

    def pool_hook(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _session.has_hooks:
            return original(pool, *args, **kwargs)
        blocks = _Blocks.of(pool)
        with blocks.lock.held():
            result = _allocated(MethodType(original, pool), effect, args, kwargs)
            before, blocks.size = blocks.size, pool.managed_bytes
            grown = blocks.size - before if blocks.holding else -1
            if grown and grown < len(getattr(result, "base", result)):
                blocks.release_held()  # short of memory, the pool has freed the blocks that it held
            address = _address(result)
            last = None if grown else blocks.by_address.get(address)
            result, blocks.by_address[address] = _register(
                result, address, space, args, last, blocks.take_back
            )
            return result

    return pool_hook if effect.pooled else hook


def _allocated(original: Call, effect: Allocate, args: Any, kwargs: Any) -> Any:
    if _session.observer is None:
        return original(*args, **kwargs)
    _session.observer.report()
    call = partial(original, *args, **kwargs)
    if effect.space is MemorySpace.DEVICE and not effect.pooled:
        return quarantine.allocate(call)
    is_new_on_host = effect.pooled or getattr(original, "__name__", "") == "pagelocked_empty"
    if effect.space is MemorySpace.PAGE_LOCKED and is_new_on_host:
        return padding.allocate(original, effect.pooled, *args, **kwargs)
    return quarantine.making_room(call)


def _address(result: Any) -> int:
    return operands.address_of(result) if isinstance(result, _ndarray) else int(result)


def _register(
    result: Any,
    address: int,
    space: MemorySpace,
    args: tuple[Any, ...],
    last: Allocation | None,
    on_drop: Callable[[Allocation], None],
) -> tuple[Any, Allocation]:
    """Also returns what to hand to the program."""
    if isinstance(result, _ndarray):
        allocation = registry.new_host_allocation(result, space, last)
        return track(result, registry.register(result.base, allocation, on_drop)), allocation
    allocation = registry.new_allocation(address, int(args[0]), space, "", last)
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
            quarantine.leave(owner)

        operations.free(action, allocation, allocation.region, call)

    return hook


def return_to_pool(original: Call) -> Call:
    def hook(owner: Any, /) -> None:
        original(owner)
        if allocation := registry.allocation_of(owner):
            _session.tracker.mark_freed(allocation, operations.host_action())
            # Losing its token tells the pool's blocks, just as a drop does.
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
    """`GPUArray.get` passes the page-locked array that it makes through `as_strided`."""

    def hook(array: Any, *args: Any, **kwargs: Any) -> Any:
        view = as_strided(array, *args, **kwargs)
        return array._track(view) if isinstance(array, TrackedArray) else view

    return hook
