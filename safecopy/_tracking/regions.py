"""Sets of bytes, contiguous or strided, and the exact test for whether two of them meet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from math import gcd
from operator import index
from typing import SupportsIndex

from .mypyc_hints import mypyc_attr


@mypyc_attr(acyclic=True)
class Region:
    """The bytes from `start` up to `end`, or with `steps`, evenly spaced rows of them.

    Each step is a (stride, count), innermost first, that repeats everything before it.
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
        """`width` bytes at `start`, repeated along each (stride, count), in any order or sign."""
        listed = [(index(axis[0]), index(axis[1])) for axis in axes]
        if width == 0 or any(count == 0 for _, count in listed):
            return Region(start, start)
        start += sum(stride * (count - 1) for stride, count in listed if stride < 0)
        end = start + width
        steps: list[tuple[int, int]] = []
        for stride, count in sorted((abs(stride), count) for stride, count in listed if count > 1):
            touches_the_last_row = not steps and stride <= end - start
            end += stride * (count - 1)
            if steps and stride == steps[-1][0] * steps[-1][1]:
                steps[-1] = (steps[-1][0], steps[-1][1] * count)
            elif not touches_the_last_row:
                steps.append((stride, count))
        return Region(start, end, tuple(steps))

    @property
    def width(self) -> int:
        """The bytes in one row."""
        return self.end - self.start - sum(stride * (count - 1) for stride, count in self.steps)

    def modulo(self, pitch: int) -> tuple[int, int]:
        """A range that holds all our bytes, if addresses a `pitch` apart are taken for the same."""
        start = self.start % pitch
        skipped = sum(stride * (count - 1) for stride, count in self.steps if stride % pitch == 0)
        return start, start + min(self.end - self.start - skipped, pitch)

    def overlaps(self, other: Region) -> bool:
        if max(self.start, other.start) >= min(self.end, other.end):
            return False
        if not self.steps and not other.steps:
            return True
        # Count our rows from the front and theirs from the back. Two rows then meet exactly
        # when the strides taken on both sides add up to a number between `low` and `high`.
        high = other.end - 1 - self.start
        low = high - (self.width - 1) - (other.width - 1)
        most: Counter[int] = Counter()
        for stride, count in self.steps + other.steps:
            most[stride] += count - 1
        return _can_add_up(sorted(most.items(), reverse=True), low, high)

    def within(self, whole: Region) -> Region:
        """The contiguous part of `whole` that holds all our bytes there."""
        start = max(self.start, whole.start)
        return Region(start, max(start, min(self.end, whole.end)))

    def covers(self, other: Region) -> bool:
        """True only if every byte of `other` is ours. A strided region admits only to itself."""
        if self.steps:
            return self == other
        return self.start <= other.start and other.end <= self.end


def _can_add_up(terms: list[tuple[int, int]], low: int, high: int) -> bool:
    """Can each (stride, most) be taken 0 to `most` times, for a sum from `low` to `high`?"""
    if not terms:
        return low <= 0 <= high
    if high - high % gcd(*(stride for stride, _ in terms)) < low:
        return False
    (stride, most), *rest = terms
    reach = sum(stride * most for stride, most in rest)
    fewest = max(0, -((reach - low) // stride))
    return any(
        _can_add_up(rest, low - taken * stride, high - taken * stride)
        for taken in range(fewest, min(most, high // stride) + 1)
    )
