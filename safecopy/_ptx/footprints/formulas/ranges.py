"""The least and the greatest value of a polynomial, over the threads for which some facts hold.

If there is no such thread, the answer may be anything.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ...budgets import Budget
from .polynomials import ZERO, Poly, Uniforms, poly, symbol


class Fact(NamedTuple):
    """`value >= 0`; or with `is_nonzero`, `value != 0`."""

    value: Poly
    is_nonzero: bool = False


class Axis(NamedTuple):
    """`stride` times each integer from `low` to `high`."""

    stride: Poly
    low: Poly
    high: Poly


Facts = frozenset[Fact]
Range = tuple[Poly, Poly]

NO_FACTS: Facts = frozenset()
IMPOSSIBLE = Fact(poly(-1))


def facts_of(*values: Poly) -> Facts:
    """That each value is at least 0."""
    open_ones = (each for each in values if not each.is_constant or each.constant < 0)
    return frozenset(IMPOSSIBLE if each.is_constant else Fact(each) for each in open_ones)


def common(alternatives: Iterable[Facts]) -> Facts:
    possible = [each for each in alternatives if IMPOSSIBLE not in each]
    return frozenset.intersection(*possible) if possible else frozenset([IMPOSSIBLE])


def guards(facts: Facts) -> list[Poly]:
    """The uniform values that the facts show to be at least 0."""
    return [value for value, is_nonzero in facts if not value.variables and not is_nonzero]


class Ranges:
    def __init__(self, budget: Budget) -> None:
        self.uniforms = Uniforms()
        self.variables: dict[int, Callable[[Facts], Range]] = {}
        self._budget = budget
        self._known: dict[tuple[Poly, Facts], Range] = {}

    def variable(self, bounds: Callable[[Facts], Range]) -> Poly:
        number = -1 - len(self.variables)
        self.variables[number] = bounds
        return symbol(number)

    def bounds(self, value: Poly, facts: Facts) -> Range:
        base, axes = self.axes(value, facts)
        least = most = base
        for stride, low, high in axes:
            least += self.uniforms.choose(stride, stride * low, stride * high)
            most += self.uniforms.choose(stride, stride * high, stride * low)
        return least, most

    def axes(self, value: Poly, facts: Facts) -> tuple[Poly, list[Axis]]:
        """A uniform base and axes, whose sums include every value. An axis is as many variables
        as some fact is about, so that `i < n` bounds `x[i]` whatever `i` is made of."""
        self._budget.spend(1 + len(value.terms) + len(facts))
        indexes = {each.value.index(value.variables) for each in facts}
        indexes |= set(map(symbol, value.variables))
        axes = []
        for index in sorted(indexes, key=lambda each: (-len(each.terms), each.terms)):
            if stride := value.multiple_of(index):
                if (index, facts) not in self._known:
                    self._known[index, facts] = self._range(index, facts)
                axes.append(Axis(stride, *self._known[index, facts]))
                value -= stride * index
        return value, axes

    def _range(self, index: Poly, facts: Facts) -> Range:
        uniforms = self.uniforms
        about = {fact: times for fact in facts if (times := fact.value.multiple_of(index))}
        others = facts.difference(about)
        if len(index.terms) == 1:
            low, high = self.variables[min(index.variables)](others)
        else:
            low, high = self.bounds(index, others)
        for fact in sorted(about, key=lambda each: (each.is_nonzero, each.value.terms)):
            times = about[fact]
            rest = fact.value - times * index
            if not fact.is_nonzero:
                room = self.bounds(rest, others)[1]
                above = uniforms.max(low, -uniforms.floor(room, times))
                below = uniforms.min(high, uniforms.floor(room, -times))
                low = uniforms.choose(times - 1, above, low)
                high = uniforms.choose(-times - 1, below, high)
            elif not rest.variables:
                low += self.is_zero(times * low + rest)
                high -= self.is_zero(times * high + rest)
        return low, high

    def is_zero(self, value: Poly) -> Poly:
        low, high = self.uniforms.limits(value)
        return self.uniforms.define(f"{value} == 0", int(low == high == 0), int(low <= 0 <= high))

    def hull(self, alternatives: list[tuple[Poly, Facts]]) -> Poly:
        """A variable that equals one of the values, for which the facts beside it then hold."""

        def bounds(facts: Facts) -> Range:
            least, most = far, -far
            for value, given in alternatives:
                low, high = self.bounds(value, facts | given)
                for guard in guards(given - facts):
                    low = self.uniforms.choose(guard, low, far)
                    high = self.uniforms.choose(guard, high, -far)
                least, most = self.uniforms.min(least, low), self.uniforms.max(most, high)
            return least, most

        far = ZERO + (1 << 64)
        return self.variable(bounds)
