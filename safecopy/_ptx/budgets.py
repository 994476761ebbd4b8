"""Limits the work of an analysis.

Work is counted and never timed, so that a verdict is the same on every run and every machine.
"""

from __future__ import annotations

# In the budget for a launch, one unit is about a nanosecond on one core.
STEP_COST = 7_000  # the fixed cost of interpreting one `Step` of a kernel, for any thread count


class BudgetSpentError(Exception):
    """An analysis has used up its budget. The caller falls back to a less precise result."""


class Budget:
    """The units of work that an analysis has left."""

    def __init__(self, units: int) -> None:
        self.left = units

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left < 0:
            raise BudgetSpentError
