"""Keeps freed device addresses from being used again, so that a stale pointer finds its grave.

A free is a real one. It is an allocation that lands on a recent grave that is kept, unused, in
place of the freed one; and the driver is asked again.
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

MAX_GRAVES, MAX_BYTES = 64, 256 << 20
MAX_BLOCKS = 8  # for one grave, which is given up if they do not fill it

_KEY = "_safecopy_quarantine"


@dataclass(frozen=True)
class _Block:
    region: Region
    owner: object


@dataclass(eq=False)
class _Held:
    """One context's blocks, by their graves.

    A PyCUDA allocation keeps its context alive, and leaks if it is dropped in another thread. So it
    is the program's own allocations that keep these, and they go with the last of those.
    """

    blocks: dict[Region, list[_Block]] = field(default_factory=dict)

    def all(self) -> list[_Block]:
        return [block for blocks in list(self.blocks.values()) for block in blocks]

    def has_room(self, size: int) -> bool:
        return size + sum(block.region.width for block in self.all()) <= MAX_BYTES

    def let_go_of_the_forgotten(self) -> None:
        # These are copies, since another thread can run while a region is hashed.
        for grave in set(list(self.blocks)) - set(_graves.copy()):  # noqa: C414
            self.blocks.pop(grave, None)


# Read this through `copy()`. With no GIL, `list()` of a deque fails if another thread appends.
_graves: deque[Region] = deque(maxlen=MAX_GRAVES)
_by_context: WeakValueDictionary[int | None, _Held] = WeakValueDictionary()


def add_freed(allocation: Allocation) -> None:
    if (
        session.observer
        and allocation.space is MemorySpace.DEVICE
        and allocation.region.width <= MAX_BYTES
    ):
        _graves.append(allocation.region)


def holds(address: int) -> bool:
    held = _by_context.get(get_backend().queries.memory_context(address)) if _by_context else None
    blocks = held.all() if held else ()
    return any(block.region.start <= address < block.region.end for block in blocks)


def allocate(call: Callable[[], Result]) -> Result:
    """`call` returns a device allocation, or a tuple that starts with one."""
    if not session.observer:
        return call()
    held = _by_context.setdefault(get_backend().queries.context_id(), _Held())
    held.let_go_of_the_forgotten()
    while True:
        result = making_room(call)
        owner: Any = result[0] if isinstance(result, tuple) else result
        if not _hold(held, owner):
            vars(owner)[_KEY] = held
            return result
        del result, owner


def leave(owner: object) -> None:
    """An allocation has been freed, though its object lives on."""
    vars(owner).pop(_KEY, None)


def making_room(call: Callable[[], Result]) -> Result:
    """Allocate; and if memory is short, give all that is held back to the driver and try again."""
    try:
        return call()
    except get_backend().driver.MemoryError:
        held = _by_context.get(get_backend().queries.context_id())
        if not (held and held.blocks):
            raise
    _graves.clear()
    held.blocks.clear()
    return call()


def _hold(held: _Held, owner: Any) -> bool:
    """Keep a new allocation if it lies on a grave, and the limits allow."""
    block = _block(owner)
    while block.region.width <= MAX_BYTES and (grave := _grave_under(block.region)):
        if len(held.blocks.get(grave, ())) >= MAX_BLOCKS:
            _forget(grave, held)
        elif not held.has_room(block.region.width):
            _forget(next(iter(list(held.blocks)), grave), held)
        else:
            blocks, rest = held.blocks.setdefault(grave, []), grave.end - block.region.end
            blocks.append(block)
            if len(blocks) == 1 and rest > block.region.width and held.has_room(rest):
                with suppress(get_backend().driver.MemoryError):  # one block to fill it, not many
                    blocks.append(_block(get_backend().unhooked["mem_alloc"](rest)))
            return True
    return False


def _block(owner: Any) -> _Block:
    extent = get_backend().queries.memory_range(int(owner))
    return _Block(Region(extent.start, extent.stop), owner)


def _grave_under(region: Region) -> Region | None:
    return next(filter(region.overlaps, _graves.copy()), None)


def _forget(grave: Region, held: _Held) -> None:
    held.blocks.pop(grave, None)
    with suppress(ValueError, IndexError):  # the second if another thread has freed meanwhile
        _graves.remove(grave)
