"""The input and the output of a footprint analysis."""

from __future__ import annotations

from dataclasses import dataclass

from ..._bytesets.byte_sets import ByteSet
from ..._tracking import Mode
from ..lowering.steps import Root, Sync


@dataclass(frozen=True)
class Launch:
    """The dimensions and packed arguments of one kernel launch."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    arguments: bytes
    pointers: frozenset[int]  # offsets in `arguments` that are known to hold addresses

    def is_pointer(self, offset: int, size: int = 8) -> bool:
        """Return whether the `size` bytes at `offset` are a pointer argument that is not null."""
        return size == 8 and offset in self.pointers and self.address(offset) != 0

    def address(self, offset: int) -> int:
        """Return the pointer argument at `offset`, or 0 if the arguments are too short."""
        return self.number(offset, 8, signed=True) or 0

    def number(self, offset: int, size: int, signed: bool) -> int | None:
        """Return the integer argument at `offset`, or None if the arguments are too short.

        A 64-bit argument is always read as signed, which is how the analysis holds all numbers.
        """
        data = self.arguments[offset : offset + size]
        if len(data) < size:
            return None
        return int.from_bytes(data, "little", signed=signed or size == 8)


@dataclass(frozen=True)
class Use:
    """The bytes that a launch accesses through one root, in one mode and with one `Sync`.

    Offsets are relative to the root's address.
    """

    root: Root
    mode: Mode
    sync: Sync  # the part that these accesses play in signalling through flags in memory
    may: ByteSet | None  # a superset of the bytes accessed; None if there is no bound
    must: ByteSet  # a subset of the bytes accessed
    happens: bool  # some such access is certain to happen, even if its address is unknown
    doubt: str | None  # why `may` and `must` differ, or None if they are equal
    # True if every address is known, and the only doubt is whether the accesses happen. `may` is
    # then exactly the bytes accessed if all data-dependent conditions allow it.
    is_placed: bool
