"""Sets of bytes, contiguous or strided, and an exact test for whether two of them overlap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from math import gcd
from operator import index
from typing import SupportsIndex

from .mypyc_hints import mypyc_attr


@mypyc_attr(acyclic=True)
class Region:
    """The bytes from `start` up to `end`, or with `steps`, evenly spaced rows within that range.

    Each step is a (stride, count), innermost first, and repeats the pattern that the steps before
    it describe. For example, `Region(0, 24, ((10, 3),))` is bytes 0-3, 10-13 and 20-23.
    """

    def __init__(self, start: int, end: int, steps: tuple[tuple[int, int], ...] = ()) -> None:
        self.start = start
        self.end = end
        self.steps = steps

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Region):
            return False
        return self.start == other.start and self.end == other.end and self.steps == other.steps

    def __hash__(self) -> int:
        return self.start + 31 * (self.end - self.start)

    def __repr__(self) -> str:
        return f"Region({self.start}, {self.end}, {self.steps})"

    @staticmethod
    def strided(start: int, width: int, axes: Iterable[Sequence[SupportsIndex]]) -> Region:
        """Return `width` bytes at `start`, repeated along each (stride, count) in `axes`.

        The axes may be in any order, and a stride may be negative.
        """
        listed = [(index(axis[0]), index(axis[1])) for axis in axes]
        if width == 0 or any(count == 0 for _, count in listed):
            return Region(start, start)
        start += sum(stride * (count - 1) for stride, count in listed if stride < 0)
        end = start + width
        steps: list[tuple[int, int]] = []
        for stride, count in sorted((abs(stride), count) for stride, count in listed if count > 1):
            touches_the_last_row = not steps and stride <= end - start
            end += stride * (count - 1)
            # If this stride is the previous step's stride times its count, extend that step.
            if steps and stride == steps[-1][0] * steps[-1][1]:
                steps[-1] = (steps[-1][0], steps[-1][1] * count)
            elif not touches_the_last_row:
                steps.append((stride, count))
        return Region(start, end, tuple(steps))

    @property
    def width(self) -> int:
        """The number of bytes in one row."""
        return self.end - self.start - sum(stride * (count - 1) for stride, count in self.steps)

    def modulo(self, pitch: int) -> tuple[int, int]:
        """Return a (start, end) range that holds every byte's address modulo `pitch`.

        The range may extend past `pitch`, which means that it wraps round to 0.
        """
        start = self.start % pitch
        skipped = sum(stride * (count - 1) for stride, count in self.steps if stride % pitch == 0)
        return start, start + min(self.end - self.start - skipped, pitch)

    def overlaps(self, other: Region) -> bool:
        if max(self.start, other.start) >= min(self.end, other.end):
            return False
        if not self.steps and not other.steps:
            return True
        # A row of `self` starts at `self.start + a`, and a row of `other` ends at `other.end - b`,
        # where `a` and `b` are sums of that region's strides. The two rows overlap exactly when
        # `low <= a + b <= high`, so the rows need not be listed.
        high = other.end - 1 - self.start
        low = high - (self.width - 1) - (other.width - 1)
        most: Counter[int] = Counter()  # how many times each stride can occur in `a + b`
        for stride, count in self.steps + other.steps:
            most[stride] += count - 1
        return _can_add_up(sorted(most.items(), reverse=True), low, high)

    def within(self, whole: Region) -> Region:
        """Return the range from `start` to `end`, gaps included, clipped to `whole`."""
        start = max(self.start, whole.start)
        return Region(start, max(start, min(self.end, whole.end)))

    def covers(self, other: Region) -> bool:
        """Return true only if every byte of `other` is in this region.

        To stay cheap, a strided region returns true only for an equal region.
        """
        if self.steps:
            return self == other
        return self.start <= other.start and other.end <= self.end


def _can_add_up(terms: list[tuple[int, int]], low: int, high: int) -> bool:
    """Return whether multiples of the strides can add up to a number from `low` to `high`.

    Each term is a (stride, most), largest stride first, and may be taken from 0 to `most` times.
    """
    if not terms:
        return low <= 0 <= high
    # Every sum is a multiple of the strides' gcd, so the range must hold such a multiple.
    if high - high % gcd(*(stride for stride, _ in terms)) < low:
        return False
    (stride, most), *rest = terms
    reach = sum(stride * most for stride, most in rest)  # the largest sum of the other terms
    fewest = max(0, -((reach - low) // stride))  # with fewer of this stride, `low` is out of reach
    return any(
        _can_add_up(rest, low - taken * stride, high - taken * stride)
        for taken in range(fewest, min(most, high // stride) + 1)
    )
