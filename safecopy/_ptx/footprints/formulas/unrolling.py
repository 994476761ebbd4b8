"""Describes a loop that the compiler has unrolled without knowing its trip count.

`for (i = first; i < n; i += increment)` makes `distance // increment + 1` iterations, where
`distance` is `(n - 1) - first`. Unrolled by a `factor` of 4, it becomes a *remainder loop* of
`iterations % 4` iterations, which never tests `i`, followed by a *main loop*, which tests only
every fourth `i`.
"""

from __future__ import annotations

from typing import NamedTuple

from .polynomials import Poly


class UnrolledLoop(NamedTuple):
    """The quantities of an unrolled loop, as the module's docstring names them."""

    iterations: Poly
    factor: int
    remainder: Poly  # `iterations % factor`
    distance: Poly
    increment: Poly

    def distance_left(self, done: Poly) -> Poly:
        """Return a value that is at least 0 if another iteration follows the first `done`."""
        return self.distance - self.increment * done
