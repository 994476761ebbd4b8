"""Compares `BitSet` with Python's sets."""

from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from safecopy._bytesets import bit_sets
from safecopy._bytesets.bit_sets import BitSet
from safecopy._bytesets.byte_sets import ByteSet
from safecopy._tracking import Region

SIZE = 300
ranges = st.builds(
    lambda a, n: range(a, min(a + n, SIZE)), st.integers(0, SIZE - 1), st.integers(1, 140)
)
sets = st.lists(ranges, min_size=1, max_size=4).map(lambda each: set().union(*each))


def bit_set(members, start):
    flags = np.isin(start + np.arange(512), list(members))
    marks = flags.reshape(-1, 128).any(axis=1).view(np.uint8)
    return BitSet.of_bitmap(start, np.packbits(flags, bitorder="little"), marks)


@given(sets, sets, ranges, st.sampled_from([0, -3, -64]))
def test_it_agrees_with_a_set(ours, theirs, window, start):
    bits, region = bit_set(ours, 0), Region(window.start, window.stop)
    assert bits.span == Region(min(ours), max(ours) + 1)
    as_runs = ByteSet.of_parts([], [Region(each, each + 1) for each in theirs])
    with patch.object(bit_sets, "CHUNK_WORDS", 2):
        assert bits.holds(region) == ours.issuperset(window)
        listed = {each for a, b in zip(*bits.runs(region), strict=True) for each in range(a, b)}
        assert listed == ours.intersection(window)
        for found in bits.meeting(bit_set(theirs, start)), as_runs.meeting(bits):
            assert bool(found) == bool(ours & theirs)
            assert not found or set(range(found.start, found.end)) <= ours & theirs


def test_no_bits_give_no_set():
    assert bit_set([], 0) is None
