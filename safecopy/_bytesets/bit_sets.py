"""`BitSet`, a `ByteSet` that has one bit for each byte, for bytes that are scattered at random.

A *word* is 64 bits, and so stands for 64 bytes. Only the words that are not zero are stored.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._tracking import Region
from .byte_runs import Integers, Runs, merge_runs
from .byte_sets import NOTHING, ByteSet

WORD_BITS = 64
CHUNK_WORDS = 1 << 12  # the most words that are expanded into runs at once


@dataclass(frozen=True, eq=False, repr=False, slots=True, kw_only=True)
class BitSet(ByteSet):
    """A set of bytes that is not empty. It cannot be shifted or simplified."""

    addresses: Integers  # of the byte that each word's lowest bit stands for, in ascending order
    words: NDArray[np.uint64]

    @staticmethod
    def of_bitmap(start: int, bits: NDArray[np.uint8], marks: NDArray[np.uint8]) -> BitSet | None:
        """Return the bytes from `start` on whose bits are set, or None. The lowest bit is first.

        `bits` consists of equal chunks of words, and only those that have a mark are looked at.
        """
        chunks, marked = bits.view("<u8").reshape(len(marks), -1), np.flatnonzero(marks)
        chosen = chunks if len(marked) == len(marks) else chunks[marked]
        indexes = np.flatnonzero(chosen != 0)
        if not len(indexes):
            return None
        words, length = chosen.ravel()[indexes], chunks.shape[1]
        if chosen is not chunks:  # add the words of the chunks that were left out
            indexes += ((marked - np.arange(len(marked))) * length)[indexes // length]
        addresses = start + WORD_BITS * indexes
        low = int(addresses[0]) + _lowest_bit(int(words[0]))
        span = Region(low, int(addresses[-1]) + int(words[-1]).bit_length())
        return BitSet(span, NOTHING._runs, (), addresses=addresses, words=words)

    def holds(self, region: Region) -> bool:
        span = Region(region.start, region.end)
        count = sum(int((ends - starts).sum()) for starts, ends in self._chunks(span))
        return count == span.width

    def runs(self, within: Region) -> Runs:
        return merge_runs(self._chunks(within))

    def meeting(self, other: ByteSet) -> Region | None:
        if not self.span.overlaps(other.span):
            return None
        if isinstance(other, BitSet) and (self.addresses[0] - other.addresses[0]) % WORD_BITS == 0:
            at = other.addresses.searchsorted(self.addresses).clip(max=len(other.words) - 1)
            common = (self.words & other.words[at]) * (other.addresses[at] == self.addresses)
            if not common[first := int((common != 0).argmax())]:
                return None
            start = int(self.addresses[first]) + _lowest_bit(int(common[first]))
            return Region(start, start + 1)
        found = (other.meeting(ByteSet.of_parts([each], [])) for each in self._chunks(other.span))
        return next(filter(None, found), None)

    @property
    def memory_size(self) -> int:
        return 400 + self.addresses.nbytes + self.words.nbytes

    def _chunks(self, within: Region) -> Iterator[Runs]:
        """Yield the bytes between the start and the end of `within`, as runs, a few at a time."""
        first, last = self.addresses.searchsorted([within.start - WORD_BITS + 1, within.end])
        for at in range(first, last, CHUNK_WORDS):
            chunk = slice(at, min(at + CHUNK_WORDS, last))
            words, addresses = self.words[chunk], self.addresses[chunk]
            # A run begins at a set bit whose lower neighbour is clear, and ends likewise.
            one = np.uint64(1)
            starts = _set_bits(addresses, words & ~(words << one))
            ends = _set_bits(addresses, words & ~(words >> one)) + 1
            yield starts.clip(within.start, within.end), ends.clip(within.start, within.end)


def _set_bits(addresses: Integers, words: NDArray[np.uint64]) -> Integers:
    """Return the address that each set bit stands for."""
    bits = np.unpackbits(words.astype("<u8").view(np.uint8), bitorder="little").view(np.bool_)
    word, bit = np.divmod(np.flatnonzero(bits), WORD_BITS)
    found: Integers = addresses[word] + bit
    return found


def _lowest_bit(word: int) -> int:
    return (word & -word).bit_length() - 1
