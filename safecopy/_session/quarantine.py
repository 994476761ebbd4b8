"""Delays the reuse of freed device addresses, so that debug mode can catch stale pointers.

The driver soon gives a freed address to a new allocation. A stale integer pointer would then refer
to valid memory, and its use after free would go unreported.

Frees are not delayed: the memory really goes back to the driver, and only its address range is
remembered. If a new allocation overlaps a recently freed range, the quarantine keeps that
allocation as an unused *block*, and asks the driver for another to give to the program.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from .._tracking import Allocation, MemorySpace, Region
from .state import get_backend, session

Result = TypeVar("Result")

MAX_FREED_RANGES = 64  # how many of the latest freed ranges are protected
MAX_BYTES = 256 << 20  # held in one context
MAX_BLOCKS = 8  # held for one freed range. A range that needs more loses its protection.

# The attribute by which each of the program's allocations keeps its context's quarantine alive.
_ATTRIBUTE = "_safecopy_quarantine"


@dataclass(frozen=True)
class _HeldBlock:
    """A device allocation that is kept only to occupy its addresses."""

    region: Region
    owner: object  # PyCUDA's allocation object. Dropping it frees the block.


@dataclass(eq=False)
class _ContextQuarantine:
    """The blocks that are held in one context, by the freed range that each overlaps.

    A PyCUDA allocation keeps its context alive, and leaks if another thread drops it. So no global
    refers strongly to this object. Each of the program's allocations in the context does, and the
    blocks are freed together with the last of those allocations.
    """

    blocks: dict[Region, list[_HeldBlock]] = field(default_factory=dict)

    def all(self) -> list[_HeldBlock]:
        return [block for blocks in list(self.blocks.values()) for block in blocks]

    def has_room(self, size: int) -> bool:
        return size + sum(block.region.width for block in self.all()) <= MAX_BYTES

    def release_expired(self) -> None:
        """Free the blocks of ranges that have dropped out of the latest frees."""
        # Copy both containers first: another thread can run while a region is being hashed.
        for freed in set(list(self.blocks)) - set(_freed_ranges.copy()):  # noqa: C414
            self.blocks.pop(freed, None)


# The latest freed ranges. Iterate only over a `copy()`: without the GIL, even `list()` of a deque
# fails if another thread appends to it.
_freed_ranges: deque[Region] = deque(maxlen=MAX_FREED_RANGES)
_by_context: WeakValueDictionary[int | None, _ContextQuarantine] = WeakValueDictionary()


def add_freed(allocation: Allocation) -> None:
    """In debug mode, start protecting the addresses of a device allocation that has been freed."""
    if (
        session.is_debug
        and allocation.space is MemorySpace.DEVICE
        and allocation.region.width <= MAX_BYTES
    ):
        _freed_ranges.append(allocation.region)


def holds(address: int) -> bool:
    """Is the address in a block that the quarantine holds?"""
    quarantine = (
        _by_context.get(get_backend().queries.memory_context(address)) if _by_context else None
    )
    blocks = quarantine.all() if quarantine else ()
    return any(block.region.start <= address < block.region.end for block in blocks)


def allocate(call: Callable[[], Result]) -> Result:
    """Call an allocator. In debug mode, repeat the call until it avoids the protected ranges.

    `call` returns a PyCUDA device allocation, or a tuple that starts with one.
    """
    if not session.is_debug:
        return call()
    quarantine = _by_context.setdefault(get_backend().queries.context_id(), _ContextQuarantine())
    quarantine.release_expired()
    while True:
        result = making_room(call)
        owner: Any = result[0] if isinstance(result, tuple) else result
        if not _try_to_hold(quarantine, owner):
            vars(owner)[_ATTRIBUTE] = quarantine
            return result
        del result, owner  # only the quarantine may refer to the block, so that it can free it


def detach(owner: object) -> None:
    """Stop a freed allocation's Python object from keeping its context's blocks alive."""
    vars(owner).pop(_ATTRIBUTE, None)


def making_room(call: Callable[[], Result]) -> Result:
    """Call an allocator. If memory runs out, free the context's held blocks and try once more."""
    try:
        return call()
    except get_backend().driver.MemoryError:
        quarantine = _by_context.get(get_backend().queries.context_id())
        if not (quarantine and quarantine.blocks):
            raise
    _freed_ranges.clear()
    quarantine.blocks.clear()
    return call()


def _try_to_hold(quarantine: _ContextQuarantine, owner: Any) -> bool:
    """Hold a new allocation and return True, if it overlaps a freed range and the limits allow."""
    block = _block_of(owner)
    while block.region.width <= MAX_BYTES and (freed := _freed_range_overlapping(block.region)):
        if len(quarantine.blocks.get(freed, ())) >= MAX_BLOCKS:
            _stop_protecting(freed, quarantine)
        elif not quarantine.has_room(block.region.width):
            oldest = next(iter(list(quarantine.blocks)), freed)
            _stop_protecting(oldest, quarantine)
        else:
            blocks, rest = quarantine.blocks.setdefault(freed, []), freed.end - block.region.end
            blocks.append(block)
            if len(blocks) == 1 and rest > block.region.width and quarantine.has_room(rest):
                # Try to fill the rest of the range with one block instead of many small ones.
                with suppress(get_backend().driver.MemoryError):
                    blocks.append(_block_of(get_backend().unhooked["mem_alloc"](rest)))
            return True
    return False


def _block_of(owner: Any) -> _HeldBlock:
    extent = get_backend().queries.memory_range(int(owner))
    return _HeldBlock(Region(extent.start, extent.stop), owner)


def _freed_range_overlapping(region: Region) -> Region | None:
    return next(filter(region.overlaps, _freed_ranges.copy()), None)


def _stop_protecting(freed: Region, quarantine: _ContextQuarantine) -> None:
    quarantine.blocks.pop(freed, None)
    with suppress(ValueError, IndexError):  # IndexError: another thread changed the deque
        _freed_ranges.remove(freed)
