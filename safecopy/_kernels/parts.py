"""`AccessPart`, the detailed form in which a kernel's access is compared with another access."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .._bytesets.byte_sets import NOTHING
from .._ptx.analysis import ByteSet, Sync
from .._tracking import Doubt, Mode

MAX_FLAG_BYTES = 8  # a flag is at most one word


@dataclass(frozen=True)
class AccessPart:
    """The bytes of one allocation that an action touches in one mode, in absolute addresses.

    One `Access` by a kernel may have several parts, such as its reads and its writes.

    Attributes:
        mode: How the bytes are accessed.
        may: A set that includes every byte that is touched.
        must: The bytes that are certainly touched.
        happens: Whether some byte is certainly touched, even if it is not known which.
        doubt: Why `may` and `must` differ.
        kernel: The kernel's name, or None for a copy, a memset or a host access.
        sync: Whether the access is volatile or atomic, and how it relates to spins and fences.
        may_be_other_allocation: Whether the pointer may really belong to the next allocation.
        inferred: What the PTX alone shows, where a declaration claims more bytes than that.
    """

    mode: Mode
    may: ByteSet
    must: ByteSet
    happens: bool
    doubt: Doubt | None = None
    kernel: str | None = None
    sync: Sync = Sync.NONE
    may_be_other_allocation: bool = False
    inferred: AccessPart | None = None

    @staticmethod
    def exactly(mode: Mode, touched: ByteSet) -> AccessPart:
        """Return a part that certainly touches all these bytes and no others."""
        return AccessPart(mode, touched, touched, True)

    @property
    def is_volatile_or_atomic(self) -> bool:
        return self.mode is Mode.ATOMIC or bool(self.sync & (Sync.VOLATILE | Sync.ATOMIC))

    @property
    def is_one_word(self) -> bool:
        return self.may.span.end - self.may.span.start <= MAX_FLAG_BYTES

    @property
    def is_polled(self) -> bool:
        """Does the kernel read these bytes as a flag, which may change while the kernel runs?"""
        is_a_flag = Sync.ATOMIC in self.sync or (Sync.VOLATILE in self.sync and self.is_one_word)
        return Sync.SPIN in self.sync or (self.mode is Mode.READ and is_a_flag)

    def uncertain_if_signalling(self) -> AccessPart:
        """Return this part, with `must` emptied if the part is to a flag or comes after a spin.

        Correct code may touch such bytes with no stream ordering, so an overlap with them does not
        prove a race.
        """
        is_shared = self.is_polled or Sync.AFTER_SPIN in self.sync
        return replace(self, must=NOTHING) if is_shared else self
