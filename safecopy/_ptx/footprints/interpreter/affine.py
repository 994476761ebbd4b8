"""Affine values, each of which stands for many thread blocks or loop iterations at once.

A value is a base number for each thread, plus multiples of induction variables and of root
addresses. An induction variable takes every value from 0 to its `last`. Whenever a result would not
be affine over that whole range, `last` is lowered until it is. Results that were computed earlier
remain valid for the shorter range.

For example, with 4 threads in each of 100 blocks, `i = 4 * ctaid + tid` has the base `[0, 1, 2, 3]`
and the term `4 * v`, where `v.last` is 99. Evaluating `i < 42` lowers `v.last` to 9, because blocks
0 to 9 all get the same result as block 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from ...lowering.steps import Root, type_limits, wrapped
from ..arithmetic import Number, min_and_max, wrap

SAFE_MAGNITUDE = 1 << 61  # two numbers below this can be added without overflow


@dataclass(eq=False, slots=True)
class InductionVariable:
    """A block index or a loop's iteration number, ranging from 0 to `last` inclusive."""

    last: int
    # A loop's nesting level, or negative for a block index. `confine` gives variables of lower
    # depth the longest ranges.
    depth: int


Terms = Mapping[InductionVariable | Root, int]  # the coefficient of each variable or root


class Affine(NamedTuple):
    """`base`, plus each induction variable or root address in `terms` times its coefficient."""

    base: Number
    terms: Terms = MappingProxyType({})

    def induction_vars(self) -> dict[InductionVariable, int]:
        """Return the terms of the induction variables that still have more than one value."""
        return {
            key: factor
            for key, factor in self.terms.items()
            if isinstance(key, InductionVariable) and key.last
        }

    def roots(self) -> dict[Root, int]:
        return {
            key: factor
            for key, factor in self.terms.items()
            if not isinstance(key, InductionVariable)
        }

    def root(self) -> Root | None:
        """Return the root that this value is an offset from, or None if it is not one."""
        roots = self.roots()
        return next(iter(roots)) if list(roots.values()) == [1] else None

    def significant_terms(self) -> Terms:
        """Return the terms, without the induction variables that can only be 0."""
        pairs = self.terms.items()
        return {
            key: factor
            for key, factor in pairs
            if not isinstance(key, InductionVariable) or key.last
        }


class Unknown(NamedTuple):
    """A value that cannot be computed."""

    reason: str  # completes "depends on ..." in a report


Value = Affine | Unknown


def as_terms(terms: Mapping[InductionVariable, int] | Mapping[Root, int]) -> Terms:
    """Convert to the type `Terms`, whose key type is wider."""
    return dict(terms.items())


def add(a: Affine, b: Affine, sign: int = 1) -> Affine:
    """Return `a + b`, or with a `sign` of -1, `a - b`, wrapping at 64 bits."""
    base = a.base + b.base if sign > 0 else a.base - b.base
    terms = a.terms
    if b.terms:
        sums = {key: a.terms.get(key, 0) + sign * factor for key, factor in b.terms.items()}
        terms = {
            key: wrapped(factor) for key, factor in {**a.terms, **sums}.items() if wrapped(factor)
        }
    return Affine(wrapped(base) if isinstance(base, int) else base, terms)


def scale(a: Affine, multiplier: int) -> Affine:
    base = a.base * multiplier
    terms = {
        key: product for key, factor in a.terms.items() if (product := wrapped(factor * multiplier))
    }
    return Affine(wrapped(base) if isinstance(base, int) else base, terms)


def freeze(induction_vars: Iterable[InductionVariable]) -> None:
    """Restrict each induction variable to the single value 0."""
    for var in induction_vars:
        var.last = 0


def confine(induction_vars: Mapping[InductionVariable, int], down: int, up: int) -> None:
    """Shorten the variables' ranges until their terms sum to between `-down` and `up`."""
    room = {False: down, True: up}  # what is left of each limit, by whether a factor is positive
    for var in sorted(induction_vars, key=lambda each: each.depth):
        factor = induction_vars[var]
        var.last = min(var.last, room[factor > 0] // abs(factor))
        room[factor > 0] -= var.last * abs(factor)


def wrap_affine(a: Affine, bits: int, signed: bool) -> Affine:
    """Wrap `a`, which has no roots, to an integer type.

    The induction variables are shortened so that none of their values makes the result wrap again.
    """
    base = wrap(a.base, bits, signed)
    induction_vars = {
        key: wrapped_factor
        for key, factor in a.induction_vars().items()
        if (wrapped_factor := wrapped(factor, bits))
    }
    if not induction_vars:
        return Affine(base)
    least, most = type_limits(bits, signed)
    least, most = max(least, -SAFE_MAGNITUDE), min(most, SAFE_MAGNITUDE)
    low, high = min_and_max(base)
    if low < least or high > most:
        freeze(induction_vars)
        return Affine(base)
    confine(induction_vars, low - least, most - high)
    return Affine(base, as_terms(induction_vars))


def keep_sign(difference: Affine, also_zero: bool) -> None:
    """Shorten the induction variables so that no thread's `difference` changes sign.

    Normally 0 counts as positive. With `also_zero`, it counts as a third sign. A comparison then
    has the same result for every value of the variables.
    """
    base = np.atleast_1d(difference.base)
    negative, others = base[base < 0], base[base >= 0]
    # How far the values may rise, and fall, before one of them changes sign.
    up = -1 - int(negative.max()) if len(negative) else 4 * SAFE_MAGNITUDE
    down = int(others.min()) - also_zero if len(others) else 4 * SAFE_MAGNITUDE
    if down < 0:  # with `also_zero`, some thread's difference is 0, so any change alters its sign
        freeze(difference.induction_vars())
    else:
        confine(difference.induction_vars(), down, up)


def divide(a: Affine, divisor: int) -> tuple[Affine, Affine]:
    """Return the floor quotient and remainder, shortening variables to keep both affine."""
    induction_vars = a.induction_vars()
    divisible = {
        key: factor // divisor for key, factor in induction_vars.items() if factor % divisor == 0
    }
    rest = {key: factor for key, factor in induction_vars.items() if factor % divisor}
    quotient = a.base // divisor
    remainder = a.base - quotient * divisor
    low, high = min_and_max(remainder)
    confine(rest, low, divisor - 1 - high)
    return Affine(quotient, as_terms(divisible)), Affine(remainder, as_terms(rest))


def constant_difference(a: Value, b: Value) -> int | None:
    """Return `a - b` if it is the same for all threads and variable values, or else None."""
    if (
        isinstance(a, Unknown)
        or isinstance(b, Unknown)
        or a.significant_terms() != b.significant_terms()
    ):
        return None
    low, high = (0, 0) if a.base is b.base else min_and_max(a.base - b.base)
    return wrapped(low) if low == high else None
