"""`AccessPart`, the detailed form in which a kernel's access is compared with another access.

A *flag* is a word of memory through which running kernels signal to each other or to the host. A
*spin* is a loop in which a kernel waits for a flag to change.
"""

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
        may_be_other_allocation: Whether the kernel's pointer may be meant for the allocation at
            the next higher address, as `array - 1` is.
        inferred: For a declared argument whose addresses are uncertain, this part as it was before
            the declaration made all its bytes certain. Comparisons with other launches use it.
        is_recordable: Whether the simulator can remove `doubt`, by recording the launch.
        may_be_atomic: Whether a recorded read or write may be one that counts as atomic.
        result_size: For recorded volatile writes that seem to be results, the size of the widest.
            A read of more bytes than that is not a poll. It is 0 for any other part.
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
    is_recordable: bool = False
    may_be_atomic: bool = False
    result_size: int = 0

    @staticmethod
    def exactly(mode: Mode, touched: ByteSet) -> AccessPart:
        """Return a part that certainly touches all these bytes and no others."""
        return AccessPart(mode, may=touched, must=touched, happens=True)

    @property
    def is_volatile_or_atomic(self) -> bool:
        return self.mode is Mode.ATOMIC or bool(self.sync & (Sync.VOLATILE | Sync.ATOMIC))

    @property
    def is_one_word(self) -> bool:
        """Is the part small enough to be a flag?"""
        return self.may.span.end - self.may.span.start <= MAX_FLAG_BYTES

    @property
    def is_polled(self) -> bool:
        """Does the kernel read these bytes as a flag, which may change while the kernel runs?"""
        is_a_flag = Sync.ATOMIC in self.sync or (Sync.VOLATILE in self.sync and self.is_one_word)
        return Sync.SPIN in self.sync or (self.mode is Mode.READ and is_a_flag)

    def uncertain_if_signalling(self) -> AccessPart:
        """Return this part, with `must` emptied if it polls a flag or comes after a spin.

        Correct code may touch such bytes with no stream ordering, so an overlap with them does not
        prove a race.
        """
        may_be_ordered_by_flag = self.is_polled or Sync.AFTER_SPIN in self.sync
        return replace(self, must=NOTHING) if may_be_ordered_by_flag else self
