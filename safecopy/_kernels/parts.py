"""What one access does to one allocation, in the form in which two accesses are compared."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .._bytesets.byte_sets import NOTHING
from .._ptx.analysis import ByteSet, Sync
from .._tracking import Doubt, Mode

WORD = 8  # bytes in the widest flag


@dataclass(frozen=True)
class AccessPart:
    """One mode of access to one allocation, in absolute addresses."""

    mode: Mode
    may: ByteSet
    must: ByteSet
    happens: bool
    doubt: Doubt | None = None
    kernel: str | None = None
    sync: Sync = Sync.NONE
    may_be_elsewhere: bool = False  # in another allocation altogether
    inferred: AccessPart | None = None  # where a declaration claims more bytes than the PTX shows

    @staticmethod
    def exactly(mode: Mode, touched: ByteSet) -> AccessPart:
        return AccessPart(mode, touched, touched, True)

    @property
    def is_volatile_or_atomic(self) -> bool:
        return self.mode is Mode.ATOMIC or bool(self.sync & (Sync.VOLATILE | Sync.ATOMIC))

    @property
    def is_one_word(self) -> bool:
        return self.may.span.end - self.may.span.start <= WORD

    @property
    def is_polled(self) -> bool:
        """Is the kernel prepared for these bytes to change while it runs?"""
        is_a_flag = Sync.ATOMIC in self.sync or (Sync.VOLATILE in self.sync and self.is_one_word)
        return Sync.SPIN in self.sync or (self.mode is Mode.READ and is_a_flag)

    def unless_signalling(self) -> AccessPart:
        """Others may rightly touch a flag, and what follows a spin, so no such byte is certain."""
        is_shared = self.is_polled or Sync.AFTER_SPIN in self.sync
        return replace(self, must=NOTHING) if is_shared else self
