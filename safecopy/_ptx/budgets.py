"""Work is counted and never timed, so that a verdict is the same on every run and machine."""

from __future__ import annotations

# A unit is about a nanosecond of one core.
STEP = 7_000  # for one step, whatever the number of threads


class BudgetSpentError(Exception):
    """The budget has run out."""


class Budget:
    def __init__(self, units: int) -> None:
        self.left = units

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left < 0:
            raise BudgetSpentError
