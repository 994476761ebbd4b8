"""Bounds a polynomial over all the threads that satisfy some path constraints.

*Path constraints* are the branch conditions that hold at a point in the kernel. A *variable*, such
as `tid`, differs between threads or loop iterations. A *uniform* polynomial has no variables, and
so has one value for a whole launch. An *index* is a variable, or a sum of variables that is bounded
as a whole, such as `ctaid * ntid + tid`.

For example, under the constraint `n - 1 - tid >= 0`, the bounds of `4 * tid` are 0 and
`4 * min(ntid - 1, n - 1)`. Bounds are always uniform. If no thread satisfies the constraints, the
bounds are arbitrary.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ...budgets import Budget
from .polynomials import ZERO, Poly, UniformSymbols, poly, symbol


class Constraint(NamedTuple):
    """The constraint `value >= 0`; or with `is_nonzero`, `value != 0`."""

    value: Poly
    is_nonzero: bool = False


class SymbolicAxis(NamedTuple):
    """The values `stride * i`, for each integer `i` from `low` to `high` inclusive."""

    stride: Poly
    low: Poly
    high: Poly


Constraints = frozenset[Constraint]
Range = tuple[Poly, Poly]  # inclusive lower and upper bounds

UNCONSTRAINED: Constraints = frozenset()
IMPOSSIBLE = Constraint(poly(-1))  # `-1 >= 0`, which marks a path that no thread takes


def nonnegative(*values: Poly) -> Constraints:
    """Return the constraints that each value is at least 0."""
    nontrivial = (each for each in values if not each.is_constant or each.constant < 0)
    return frozenset(IMPOSSIBLE if each.is_constant else Constraint(each) for each in nontrivial)


def common_constraints(alternatives: Iterable[Constraints]) -> Constraints:
    """Return the constraints that hold in every alternative that is possible."""
    possible = [each for each in alternatives if IMPOSSIBLE not in each]
    return frozenset.intersection(*possible) if possible else frozenset([IMPOSSIBLE])


def uniform_guards(constraints: Constraints) -> list[Poly]:
    """Return the uniform values that the constraints require to be at least 0.

    In a launch where one of them is negative, no thread satisfies the constraints.
    """
    return [value for value, is_nonzero in constraints if not value.variables and not is_nonzero]


class RangeAnalysis:
    """The table of variables, each with a function from constraints to its bounds."""

    def __init__(self, budget: Budget) -> None:
        self.uniforms = UniformSymbols()
        self.variables: dict[int, Callable[[Constraints], Range]] = {}
        self._budget = budget  # limits the work on one kernel; `spend` raises when it is used up
        # The cache of `_index_range`.
        self._index_ranges: dict[tuple[Poly, Constraints], Range] = {}

    def variable(self, bounds: Callable[[Constraints], Range]) -> Poly:
        """Return a new variable, whose range under any constraints is given by `bounds`."""
        number = -1 - len(self.variables)
        self.variables[number] = bounds
        return symbol(number)

    def bounds(self, value: Poly, constraints: Constraints) -> Range:
        """Return inclusive lower and upper bounds on `value`, under the constraints."""
        base, axes = self.axes(value, constraints)
        least = most = base
        for stride, low, high in axes:
            least += self.uniforms.choose(stride, stride * low, stride * high)
            most += self.uniforms.choose(stride, stride * high, stride * low)
        return least, most

    def axes(self, value: Poly, constraints: Constraints) -> tuple[Poly, list[SymbolicAxis]]:
        """Split `value` into a uniform base and axes, whose sums include all its values.

        Variables that a constraint combines form a single axis. So `i < n` bounds the address of
        `x[i]` even where `i` is `ctaid * ntid + tid`.
        """
        self._budget.spend(1 + len(value.terms) + len(constraints))
        indexes = {each.value.index(value.variables) for each in constraints}
        indexes |= set(map(symbol, value.variables))
        axes = []
        # Longer indexes come first, so that a sum is taken before the variables in it.
        for index in sorted(indexes, key=lambda each: (-len(each.terms), each.terms)):
            if stride := value.multiple_of(index):
                if (index, constraints) not in self._index_ranges:
                    self._index_ranges[index, constraints] = self._index_range(index, constraints)
                axes.append(SymbolicAxis(stride, *self._index_ranges[index, constraints]))
                value -= stride * index
        return value, axes

    def _index_range(self, index: Poly, constraints: Constraints) -> Range:
        """Return the bounds of `index`, tightened by each constraint that involves it."""
        uniforms = self.uniforms
        on_index = {
            constraint: coefficient
            for constraint in constraints
            if (coefficient := constraint.value.multiple_of(index))
        }
        others = constraints.difference(on_index)
        # Start from the range that the other constraints allow.
        if len(index.terms) == 1:
            low, high = self.variables[min(index.variables)](others)
        else:
            low, high = self.bounds(index, others)
        for constraint in sorted(on_index, key=lambda each: (each.is_nonzero, each.value.terms)):
            coefficient = on_index[constraint]
            rest = constraint.value - coefficient * index
            if not constraint.is_nonzero:
                # Solve `coefficient * index + rest >= 0` for `index`. That gives a lower bound if
                # the coefficient is positive, and an upper bound if it is negative.
                rest_high = self.bounds(rest, others)[1]
                raised_low = uniforms.max(low, -uniforms.floor(rest_high, coefficient))
                lowered_high = uniforms.min(high, uniforms.floor(rest_high, -coefficient))
                low = uniforms.choose(coefficient - 1, raised_low, low)
                high = uniforms.choose(-coefficient - 1, lowered_high, high)
            elif not rest.variables:
                # `!= 0` excludes one value, which matters only at an end of the range.
                low += self.is_zero(coefficient * low + rest)
                high -= self.is_zero(coefficient * high + rest)
        return low, high

    def is_zero(self, value: Poly) -> Poly:
        """Return a uniform that is 1 if `value` is 0, and otherwise 0."""
        low, high = self.uniforms.limits(value)
        return self.uniforms.define(f"{value} == 0", int(low == high == 0), int(low <= 0 <= high))

    def one_of(self, alternatives: list[tuple[Poly, Constraints]]) -> Poly:
        """Return a variable that equals one of the values, under that value's constraints."""

        def bounds(constraints: Constraints) -> Range:
            least, most = infinity, -infinity
            for value, given in alternatives:
                low, high = self.bounds(value, constraints | given)
                # In a launch that rules this alternative out, give it an empty range.
                for guard in uniform_guards(given - constraints):
                    low = self.uniforms.choose(guard, low, infinity)
                    high = self.uniforms.choose(guard, high, -infinity)
                least, most = self.uniforms.min(least, low), self.uniforms.max(most, high)
            return least, most

        infinity = ZERO + (1 << 64)
        return self.variable(bounds)
