"""The question that is put to a kernel, and its answer."""

from __future__ import annotations

from dataclasses import dataclass

from ..._bytesets.byte_sets import ByteSet
from ..._tracking import Mode
from ..lowering.steps import Root, Sync


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    arguments: bytes
    pointers: frozenset[int]  # offsets in `arguments` that are known to hold addresses

    def is_pointer(self, offset: int, size: int = 8) -> bool:
        return size == 8 and offset in self.pointers and self.address(offset) != 0

    def address(self, offset: int) -> int:
        return self.number(offset, 8, True) or 0

    def number(self, offset: int, size: int, signed: bool) -> int | None:
        data = self.arguments[offset : offset + size]
        if len(data) < size:
            return None
        return int.from_bytes(data, "little", signed=signed or size == 8)


@dataclass(frozen=True)
class Use:
    """What a launch does in one way through one root. Bytes count from the root's address."""

    root: Root
    mode: Mode
    sync: Sync
    may: ByteSet | None  # holds every byte that is touched; None is anywhere
    must: ByteSet  # every byte in it is touched
    happens: bool  # some such access is certain, even if its place is not
    doubt: str | None  # why `may` and `must` differ
    is_placed: bool  # `may` is just the bytes that it touches if every guard lets it
