"""What is known of a loop that the compiler has unrolled without knowing its number of passes.

`for (i = first; i < n; i += step)` makes `distance // step + 1` passes, where `distance` is
`n - 1 - first`. Unrolled by 4, it becomes a loop for `passes % 4` of them, which never tests `i`,
and then a main loop, which tests only every fourth `i`.
"""

from __future__ import annotations

from typing import NamedTuple

from .polynomials import Poly


class Unrolling(NamedTuple):
    passes: Poly
    factor: int
    remainder: Poly  # `passes % factor`
    distance: Poly
    step: Poly

    def room(self, done: Poly) -> Poly:
        """At least 0 if another pass is left, after `done` of them."""
        return self.distance - self.step * done
