"""Computes one launch's footprint: exactly as far as possible, and with bounds for the rest.

The *slice* is the part of the kernel that addresses depend on. A `step` here is one of its memory
accesses, and the step's *target* lists the roots through which it may go. A *doubt* or *reason* is
a clause for a report that says why a footprint is inexact; its "it" is the kernel or the access. A
`Budget` is the work that an analysis may still do, in units of about a nanosecond.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ..._system.properties import cached_property
from ..._tracking import Mode
from ..budgets import STEP_COST, Budget, BudgetSpentError
from ..flow.roles import AccessTarget
from ..flow.slices import ProgramSlice
from ..lowering.steps import Root, Step, Sync
from .accumulator import TOO_LARGE, FootprintAccumulator
from .interpreter.affine import Affine, Unknown, add
from .interpreter.evaluation import AffineEvaluator
from .interpreter.execution import ExecutedAccess, Interpreter
from .interpreter.grids import can_be_covered, cover_grid
from .interval_analysis import IntervalAnalysis
from .launches import Launch
from .strided_intervals import StridedInterval

INTERVALS_BUDGET = 60_000_000


class LaunchAnalysis:
    """The analysis of one launch within one budget. The result is `uses`.

    The interpreter runs first. Each access for which it cannot list the addresses is then bounded
    by the interval analysis.
    """

    def __init__(
        self,
        kernel_slice: ProgramSlice | None,
        targets: Mapping[Step, AccessTarget],
        launch: Launch,
        budget: Budget,
    ) -> None:
        """If `kernel_slice` is None, no access has any bound."""
        self._slice, self._targets = kernel_slice, targets
        self._launch, self._budget = launch, budget
        self._evaluator = AffineEvaluator(launch)
        self._accumulators: dict[tuple[Root, Mode, Sync], FootprintAccumulator] = defaultdict(
            FootprintAccumulator
        )
        # The accesses that need bounds, with the reason for each.
        self._inexact: dict[Step, str] = {}
        self.is_independent_of_budget = True  # if True, the result holds for any budget
        if not self._interpret():
            self.is_independent_of_budget = False
            reason = TOO_LARGE if kernel_slice else "its code is too intricate to follow"
            self._inexact = dict.fromkeys(targets, reason) | self._inexact
        for step, reason in self._inexact.items():
            for root, offsets in self._bounds(step).items():
                self._accumulators[root, step.mode, step.sync].add_bounds(
                    offsets, step.size, reason
                )
        uses = (accumulator.result(*key) for key, accumulator in self._accumulators.items())
        self.uses = tuple(use for use in uses if use.may is None or use.may)  # omit the empty ones
        # If True, the result does not hold for other values of the pointer arguments.
        self.depends_on_addresses = self._evaluator.depends_on_addresses

    def _interpret(self) -> bool:
        """Interpret the slice for the whole grid. Return False if that was not completed."""
        launch = self._launch
        if not (self._slice and can_be_covered(launch)):
            return False
        try:
            for group in cover_grid(launch):
                self._budget.spend(20 * STEP_COST + 6 * len(group.threads))
                interpreter = Interpreter(self._slice, self._evaluator, self._budget)
                try:
                    interpreter.run(group)
                finally:
                    # Even if the budget has run out, the accesses so far are valid.
                    for access in interpreter.accesses:
                        self._add_access(access)
        except BudgetSpentError:
            return False
        return True

    def _add_access(self, access: ExecutedAccess) -> None:
        """Record the bytes of an interpreted access, or mark the access as needing bounds."""
        step, address = access.step, access.address
        doubt = f"whether it happens depends on {access.doubt}" if access.doubt else None
        if isinstance(address, Unknown):
            self._defer_to_intervals(step, f"where it reaches depends on {address.reason}", doubt)
        elif not step.size:
            self._defer_to_intervals(step, "the size of one of its accesses is not known", doubt)
        elif (root := address.root()) in self._targets[step].roots and root is not None:
            self._add(step, root, address, doubt)
            self._accumulators[root, step.mode, step.sync].happens |= not doubt
        elif not isinstance(root, str):  # any other named root is in shared or local memory
            self._add_for_each_root(step, address, doubt)

    def _add_for_each_root(self, step: Step, address: Affine, doubt: str | None) -> None:
        """Add an access whose address is known, but is not an offset from one of its roots.

        The offset from each root is found by subtracting that root's actual address.
        """
        for root in self._roots(step):
            offsets = self._evaluator.absolute(add(address, Affine(0, {root: 1}), -1))
            if isinstance(offsets, Unknown):
                self._defer_to_intervals(
                    step, f"where it reaches depends on {offsets.reason}", doubt
                )
                continue
            self._add(step, root, offsets, doubt)
            if self._targets[step] == AccessTarget(frozenset([root]), elsewhere=False):
                self._accumulators[root, step.mode, step.sync].happens |= not doubt

    def _add(self, step: Step, root: Root, offsets: Affine, doubt: str | None) -> None:
        """Add an access at known offsets. If they cannot all be listed, it also needs bounds."""
        accumulator = self._accumulators[root, step.mode, step.sync]
        is_listed = accumulator.add(offsets, step.size, doubt, self._budget)
        if not is_listed and step not in self._inexact:
            self._inexact[step], self.is_independent_of_budget = TOO_LARGE, False

    def _defer_to_intervals(self, step: Step, reason: str, doubt: str | None) -> None:
        """Mark an access as needing bounds, and record whether it is still certain to happen."""
        self._inexact.setdefault(step, reason)
        roots = list(self._bounds(step))
        if len(roots) == 1 and not doubt and self._stays_in_roots(step):
            self._accumulators[roots[0], step.mode, step.sync].happens = True

    def _roots(self, step: Step) -> list[Root]:
        """Return the roots that the access may use, except null and non-pointer arguments."""
        roots = sorted(self._targets[step].roots, key=str)
        return [root for root in roots if isinstance(root, str) or self._launch.is_pointer(root)]

    def _stays_in_roots(self, step: Step) -> bool:
        """Return whether the access is certain to go through a root, and not to other memory.

        Only then does an access that is certain to happen show that the root is used.
        """
        target, found = self._targets[step], (self._intervals or {}).get(step)
        intervals_show_root = (
            found is not None and bool(found.roots) and found.roots <= target.roots
        )
        return not target.elsewhere and (intervals_show_root or len(target.roots) == 1)

    def _bounds(self, step: Step) -> Mapping[Root, StridedInterval | None]:
        """Map each root that the access may use to its offsets, or to None if unbounded."""
        if self._intervals is not None:
            if (found := self._intervals.get(step)) is None:
                return {}  # no thread of this launch reaches the access
            if found.roots and found.roots <= self._targets[step].roots:
                return dict.fromkeys(sorted(found.roots, key=str), found)
        return dict.fromkeys(self._roots(step))

    @cached_property
    def _intervals(self) -> Mapping[Step, StridedInterval] | None:
        """The result of the interval analysis, or None if there is none.

        The analysis has a budget of its own, so that it can run after the interpreter has spent the
        main one.
        """
        if not self._slice:
            return None
        budget = Budget(INTERVALS_BUDGET)
        try:
            return IntervalAnalysis(self._slice, self._launch, budget).addresses
        except BudgetSpentError:
            return None
        finally:
            self._budget.left -= INTERVALS_BUDGET - budget.left
