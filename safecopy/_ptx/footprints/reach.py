"""Finds the lowest and the highest byte that a launch is certain to access through each root.

That is enough to tell whether the launch leaves an allocation, and is much cheaper than its
footprint. Offsets are relative to the root's address.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ..._tracking import Mode
from ..budgets import STEP_COST, Budget, BudgetSpentError
from ..flow.roles import AccessTarget
from ..flow.slices import ProgramSlice
from ..lowering.steps import Root, Step
from .interpreter.affine import Affine, InductionVariable, Value
from .interpreter.evaluation import AffineEvaluator
from .interpreter.execution import ExecutedAccess, Interpreter
from .interpreter.grids import can_be_covered, cover_grid, last_block
from .launches import Launch


@dataclass(frozen=True)
class ThreadAccess:
    """One access that one thread is certain to make."""

    start: int
    end: int
    thread: tuple[int, ...]  # its `threadIdx`
    block: tuple[int, ...]  # its `blockIdx`


class Reach:
    """The outermost certain accesses of one launch, for each root and mode.

    The last block is interpreted first, because a missing bounds check shows there. If the budget
    runs out, the result is that of the threads that were interpreted.
    """

    def __init__(
        self,
        kernel_slice: ProgramSlice | None,
        targets: Mapping[Step, AccessTarget],
        launch: Launch,
        budget: Budget,
    ) -> None:
        self.lowest: dict[tuple[Root, Mode], ThreadAccess] = {}
        self.highest: dict[tuple[Root, Mode], ThreadAccess] = {}
        self.unplaced: set[tuple[Root, Mode]] = set()  # these have an address that is not known
        evaluator = AffineEvaluator(launch)
        if kernel_slice and can_be_covered(launch):
            with suppress(BudgetSpentError):
                for group in chain([last_block(launch)], cover_grid(launch)):
                    budget.spend(20 * STEP_COST + 6 * len(group.threads))
                    indexes = dict(group.registers)  # the interpreter drops those that it has used
                    interpreter = Interpreter(kernel_slice, evaluator, budget)
                    try:
                        interpreter.run(group)
                    finally:
                        for access in interpreter.accesses:
                            self._add(access, targets[access.step], indexes)
        # If True, the result does not hold for other values of the pointer arguments.
        self.depends_on_addresses = evaluator.depends_on_addresses

    def _add(
        self, access: ExecutedAccess, target: AccessTarget, indexes: Mapping[str, Value]
    ) -> None:
        step, address = access.step, access.address
        if not isinstance(address, Affine) or not step.size:
            self.unplaced.update((root, step.mode) for root in target.roots)
            return
        root = address.root()
        if access.doubt or root is None or root not in target.roots:
            return
        key, bases = (root, step.mode), np.atleast_1d(address.base)
        for found, sign, at in (self.lowest, -1, bases.argmin()), (self.highest, 1, bases.argmax()):
            # Each induction variable goes to the end of its range that is furthest this way.
            factors = address.induction_vars()
            values = {var: var.last for var, factor in factors.items() if sign * factor > 0}
            start = int(bases[at]) + sum(factors[var] * value for var, value in values.items())
            edge = start + step.size if sign > 0 else start
            old = found.get(key)
            if old is None or (edge > old.end if sign > 0 else edge < old.start):
                thread, block = (
                    tuple(
                        _at(indexes[f"%{name}.{axis}"], access.threads[at], values)
                        for axis in "xyz"
                    )
                    for name in ("tid", "ctaid")
                )
                found[key] = ThreadAccess(start, start + step.size, thread, block)


def _at(index: Value, thread: int, values: Mapping[InductionVariable, int]) -> int:
    """Return a thread or block index for one thread. Variables that are not in `values` are 0."""
    assert isinstance(index, Affine)
    base = index.base if isinstance(index.base, int) else int(index.base[thread])
    return base + sum(values.get(var, 0) for var in index.induction_vars())
