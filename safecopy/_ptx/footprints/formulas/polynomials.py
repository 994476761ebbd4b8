"""Integer polynomials over a launch's sizes and arguments, and their Python source.

A symbol is identified by an integer. A symbol from 0 up is *uniform*: it has one value for a whole
launch. A negative symbol is a *variable*, such as a thread's index. A term has at most one
variable, which is the first of its symbols. A polynomial with no variables is also called uniform.

For example, if `ntid` is symbol 0, `tid` is -1 and `ctaid` is -2, then `ctaid * ntid + tid + 5` has
the terms `((-2, 0), 1)`, `((-1,), 1)` and `((), 5)`. In Python source, symbol 0 is written `u0`.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import gcd

Monomial = tuple[int, ...]  # the symbols of a product, sorted


class Poly:
    """An immutable polynomial with integer coefficients. If uniform, `str` gives its source."""

    def __init__(self, terms: Iterable[tuple[Monomial, int]]) -> None:
        sums: dict[Monomial, int] = {}
        for symbols, factor in terms:
            sums[symbols] = sums.get(symbols, 0) + factor
        # (symbols, factor) pairs, none with a factor of 0.
        self.terms = tuple(sorted(term for term in sums.items() if term[1]))
        self.constant = sums.get((), 0)  # the term that has no symbols
        self.variables = {each[0] for each, _ in self.terms if each and each[0] < 0}
        self.is_constant = len(self.terms) == bool(self.constant)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms)

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __add__(self, other: Poly | int) -> Poly:
        return Poly(self.terms + poly(other).terms)

    def __neg__(self) -> Poly:
        return Poly((symbols, -factor) for symbols, factor in self.terms)

    def __sub__(self, other: Poly | int) -> Poly:
        return self + -other

    def __mul__(self, other: Poly | int) -> Poly:
        others = poly(other).terms
        return Poly((tuple(sorted(a + b)), x * y) for a, x in self.terms for b, y in others)

    def __str__(self) -> str:
        products = (
            "*".join([str(factor)] * (factor != 1 or not symbols) + [f"u{s}" for s in symbols])
            for symbols, factor in self.terms
        )
        return f"({' + '.join(products) or 0})"

    @property
    def content(self) -> int:
        """The greatest integer that divides every term."""
        return gcd(*(factor for _, factor in self.terms))

    def divided(self, divisor: int) -> Poly:
        """Divide each term's factor by `divisor`, rounding down."""
        return Poly((symbols, factor // divisor) for symbols, factor in self.terms)

    def coefficient(self, variable: int) -> Poly:
        """Return the uniform polynomial by which `variable` is multiplied."""
        return Poly((each[1:], factor) for each, factor in self.terms if each[:1] == (variable,))

    def index(self, variables: set[int]) -> Poly:
        """Return the terms in `variables` divided by their simplest coefficient; 0 if inexact.

        For `first + 4 * pitch * (ctaid * ntid + tid)`, the result is `ctaid * ntid + tid`.
        """
        varying = [term for term in self.terms if term[0] and term[0][0] in variables]
        if not varying:
            return ZERO
        (_, *shared), unit = min(varying, key=lambda term: (len(term[0]), abs(term[1])))
        index = Poly(
            (tuple(s for s in symbols if s not in shared), factor // unit)
            for symbols, factor in varying
        )
        return index if index * Poly([(tuple(shared), unit)]) == Poly(varying) else ZERO

    def multiple_of(self, index: Poly) -> Poly:
        """Return the `c` for which `self - c * index` has none of the index's variables.

        For `x + 4 * (ctaid * ntid + tid)` and the index `ctaid * ntid + tid`, that is 4. The result
        is 0 if no such `c` is found.
        """
        if index.variables <= self.variables:
            for symbols, factor in index.terms:
                if len(symbols) == factor == 1:  # a variable on its own, such as `tid`
                    times = self.coefficient(symbols[0])
                    return ZERO if (self - times * index).variables & index.variables else times
        return ZERO


def poly(value: Poly | int) -> Poly:
    return value if isinstance(value, Poly) else Poly([((), value)])


def symbol(number: int) -> Poly:
    return Poly([((number,), 1)])


ZERO = poly(0)


class UniformSymbols:
    """The table of uniform symbols, and the operations on polynomials that have no variables.

    Each symbol has a Python expression, and limits that hold for every launch. An operation whose
    result is not a polynomial, such as `min`, defines a new symbol.
    """

    def __init__(self) -> None:
        self.expressions: dict[str, int] = {}  # each symbol's number, by its Python expression
        self._limits: list[tuple[int, int]] = []  # each symbol's least and greatest value

    def define(self, expression: str, low: int, high: int) -> Poly:
        """Return the symbol for a Python expression whose value is from `low` to `high`."""
        if low == high:
            return poly(low)
        if expression not in self.expressions:
            self.expressions[expression] = len(self._limits)
            self._limits.append((low, high))
        return symbol(self.expressions[expression])

    def limits(self, value: Poly) -> tuple[int, int]:
        """Return a lower and an upper bound on `value` that hold for every launch."""
        least = most = 0
        for symbols, factor in value.terms:
            low = high = factor
            for each in symbols:
                corners = [x * y for x in (low, high) for y in self._limits[each]]
                low, high = min(corners), max(corners)
            least, most = least + low, most + high
        return least, most

    def named(self, value: Poly) -> Poly:
        """Return `value` as a single symbol, so that the region function computes it once."""
        shape = [(len(symbols), factor) for symbols, factor in value.terms]
        is_simple = value.is_constant or shape == [(1, 1)]  # a constant, or already one symbol
        return value if is_simple else self.define(str(value), *self.limits(value))

    def choose(self, test: Poly, chosen: Poly, other: Poly) -> Poly:
        """Return `chosen if test >= 0 else other`."""
        low, high = self.limits(test)
        if low >= 0 or high < 0 or chosen == other:
            return chosen if low >= 0 else other
        ends = self.limits(chosen) + self.limits(other)
        return self.define(
            f"{chosen} if {nonnegative_test(test)} else {other}", min(ends), max(ends)
        )

    def min(self, a: Poly, b: Poly) -> Poly:
        low, high = self.limits(b - a)
        if low >= 0 or high <= 0:
            return a if low >= 0 else b
        a, b = self.named(a), self.named(b)
        return self.define(f"{a} if {a} < {b} else {b}", *map(min, self.limits(a), self.limits(b)))

    def max(self, a: Poly, b: Poly) -> Poly:
        low, high = self.limits(b - a)
        if low >= 0 or high <= 0:
            return b if low >= 0 else a
        a, b = self.named(a), self.named(b)
        return self.define(f"{a} if {a} > {b} else {b}", *map(max, self.limits(a), self.limits(b)))

    def floor(self, a: Poly, b: Poly) -> Poly:
        """Return `a // b`. The result is meaningless for a launch in which `b` is not positive."""
        low, high = self.limits(a)
        if not b.is_constant or b.constant <= 0:
            return self.define(f"{a} // ({b} or 1)", -max(-low, high), max(-low, high))
        # If `b` divides every term but the constant, the quotient is itself a polynomial.
        if (a - a.constant).content % b.constant == 0:
            return a.divided(b.constant)
        return self.define(f"{a} // {b}", low // b.constant, high // b.constant)


def nonnegative_test(value: Poly) -> str:
    """Return the Python source of the test `value >= 0`."""
    rest = value - value.constant
    if all(factor < 0 for _, factor in rest.terms):
        return f"{-rest} <= {value.constant}"
    return f"{rest} >= {-value.constant}"
