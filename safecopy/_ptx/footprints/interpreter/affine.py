"""Values that stand for many blocks, or many passes of a loop, at once.

A value is a number for each thread, plus multiples of counters and of the roots' addresses. A
counter takes every value from 0 to its `last`. Whenever a result would not have this form for all
of them, `last` is lowered until it does. What was worked out before stays true.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from ...lowering.steps import Root, wrapped
from ..arithmetic import Number, extremes, wrap

FAR = 1 << 61  # below this, two numbers can be added without wrapping around


@dataclass(eq=False, slots=True)
class Counter:
    last: int
    depth: int  # outer counters keep their range at the cost of inner ones


Terms = Mapping[Counter | Root, int]


class Linear(NamedTuple):
    base: Number
    terms: Terms = MappingProxyType({})

    def counters(self) -> dict[Counter, int]:
        return {key: by for key, by in self.terms.items() if isinstance(key, Counter) and key.last}

    def roots(self) -> dict[Root, int]:
        return {key: by for key, by in self.terms.items() if not isinstance(key, Counter)}

    def root(self) -> Root | None:
        """The root that it is an offset from, if it is one."""
        roots = self.roots()
        return next(iter(roots)) if list(roots.values()) == [1] else None

    def varying(self) -> Terms:
        """The terms, less the counters that are down to one value."""
        pairs = self.terms.items()
        return {key: by for key, by in pairs if not isinstance(key, Counter) or key.last}


class Unknown(NamedTuple):
    reason: str  # as in "it depends on ..."


Value = Linear | Unknown


def only(terms: Mapping[Counter, int] | Mapping[Root, int]) -> Terms:
    return dict(terms.items())


def add(a: Linear, b: Linear, sign: int = 1) -> Linear:
    base = a.base + b.base if sign > 0 else a.base - b.base
    terms = a.terms
    if b.terms:
        sums = {key: a.terms.get(key, 0) + sign * by for key, by in b.terms.items()}
        terms = {key: wrapped(by) for key, by in {**a.terms, **sums}.items() if wrapped(by)}
    return Linear(wrapped(base) if isinstance(base, int) else base, terms)


def scale(a: Linear, factor: int) -> Linear:
    base = a.base * factor
    terms = {key: product for key, by in a.terms.items() if (product := wrapped(by * factor))}
    return Linear(wrapped(base) if isinstance(base, int) else base, terms)


def freeze(counters: Iterable[Counter]) -> None:
    for counter in counters:
        counter.last = 0


def confine(counters: Mapping[Counter, int], down: int, up: int) -> None:
    """Shorten the counters until their terms take away at most `down`, and add at most `up`."""
    room = {False: down, True: up}
    for counter, by in sorted(counters.items(), key=lambda pair: pair[0].depth):
        counter.last = min(counter.last, room[by > 0] // abs(by))
        room[by > 0] -= counter.last * abs(by)


def fit(a: Linear, bits: int, signed: bool) -> Linear:
    """Its value in that type. It has no roots, and a counter that is left never makes it wrap."""
    base = wrap(a.base, bits, signed)
    counters = {key: step for key, by in a.counters().items() if (step := wrapped(by, bits))}
    if not counters:
        return Linear(base)
    least = max(-(1 << bits - 1), -FAR) if signed else 0
    most = min((1 << bits - signed) - 1, FAR)
    low, high = extremes(base)
    if low < least or high > most:
        freeze(counters)
        return Linear(base)
    confine(counters, low - least, most - high)
    return Linear(base, only(counters))


def hold_sign(difference: Linear, also_zero: bool) -> None:
    """Keep each thread on its side of the line between -1 and 0; or on its side of 0, or on it."""
    base = np.atleast_1d(difference.base)
    negative, others = base[base < 0], base[base >= 0]
    up = -1 - int(negative.max()) if len(negative) else 4 * FAR
    down = int(others.min()) - also_zero if len(others) else 4 * FAR
    if down < 0:
        freeze(difference.counters())
    else:
        confine(difference.counters(), down, up)


def divide(a: Linear, divisor: int) -> tuple[Linear, Linear]:
    """The quotient, rounded down, and the remainder."""
    counters = a.counters()
    whole = {key: by // divisor for key, by in counters.items() if by % divisor == 0}
    rest = {key: by for key, by in counters.items() if by % divisor}
    quotient = a.base // divisor
    remainder = a.base - quotient * divisor
    low, high = extremes(remainder)
    confine(rest, low, divisor - 1 - high)
    return Linear(quotient, only(whole)), Linear(remainder, only(rest))


def gap(a: Value, b: Value) -> int | None:
    """`a - b`, if that is one number for every thread and every value of the counters."""
    if isinstance(a, Unknown) or isinstance(b, Unknown) or a.varying() != b.varying():
        return None
    low, high = (0, 0) if a.base is b.base else extremes(a.base - b.base)
    return wrapped(low) if low == high else None
