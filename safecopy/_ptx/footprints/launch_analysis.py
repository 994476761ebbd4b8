"""One attempt at a launch's footprint: exact as far as it can be, with bounds on the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from math import prod

from ..._system.properties import cached_property
from ..._tracking import Mode
from ..budgets import STEP, Budget, BudgetSpentError
from ..flow.roles import Target
from ..flow.slices import Slice
from ..lowering.steps import Root, Step, Sync
from .accumulator import TOO_LARGE, Tally
from .interpreter.affine import Linear, Unknown, add
from .interpreter.evaluation import Evaluator
from .interpreter.execution import Execution, Touch
from .interpreter.grids import sweep
from .interval_analysis import Intervals
from .launches import Launch
from .strided_intervals import Span

MAX_THREADS = 1 << 12  # in a block; no device allows as many
MAX_BLOCKS = 1 << 62
FOR_INTERVALS = 60_000_000


class Survey:
    def __init__(
        self, code: Slice | None, targets: Mapping[Step, Target], launch: Launch, budget: Budget
    ) -> None:
        """With no `code`, every access may be anywhere."""
        self._code, self._targets, self._launch, self._budget = code, targets, launch, budget
        self._evaluator = Evaluator(launch)
        self._tallies: dict[tuple[Root, Mode, Sync], Tally] = defaultdict(Tally)
        self._vague: dict[Step, str] = {}  # accesses that are left to the intervals, and why
        if not (is_complete := self._explore()):
            reason = TOO_LARGE if code else "its code is too intricate to follow"
            self._vague = dict.fromkeys(targets, reason) | self._vague
        for step, reason in self._vague.items():
            for root, offsets in self._bounds(step).items():
                self._tallies[root, step.mode, step.sync].add_bounds(offsets, step.size, reason)
        uses = (tally.use(*key) for key, tally in self._tallies.items())
        self.uses = tuple(use for use in uses if use.may is None or use.may)
        self.is_final = is_complete and TOO_LARGE not in self._vague.values()  # for any budget
        self.used_addresses = self._evaluator.used_addresses

    def _explore(self) -> bool:
        launch = self._launch
        if not self._code or prod(launch.block) > MAX_THREADS or prod(launch.grid) > MAX_BLOCKS:
            return False
        try:
            for group in sweep(launch):
                self._budget.spend(20 * STEP + 6 * len(group.threads))
                execution = Execution(self._code, self._evaluator, self._budget)
                try:
                    execution.run(group)
                finally:
                    for touch in execution.touches:
                        self._note(touch)
        except BudgetSpentError:
            return False
        return True

    def _note(self, touch: Touch) -> None:
        step, address = touch.step, touch.address
        doubt = f"whether it happens depends on {touch.doubt}" if touch.doubt else None
        if isinstance(address, Unknown):
            self._leave(step, f"where it reaches depends on {address.reason}", doubt)
        elif not step.size:
            self._leave(step, "the size of one of its accesses is not known", doubt)
        elif (root := address.root()) in self._targets[step].roots and root is not None:
            self._add(step, root, address, doubt)
            self._tallies[root, step.mode, step.sync].happens |= not doubt
        elif not isinstance(root, str):  # which would be a variable in shared or local memory
            self._note_from_each_root(step, address, doubt)

    def _note_from_each_root(self, step: Step, address: Linear, doubt: str | None) -> None:
        """The bytes are known, but not which root they came from."""
        for root in self._roots(step):
            offsets = self._evaluator.absolute(add(address, Linear(0, {root: 1}), -1))
            if isinstance(offsets, Unknown):
                self._leave(step, f"where it reaches depends on {offsets.reason}", doubt)
                continue
            self._add(step, root, offsets, doubt)
            if self._targets[step] == Target(frozenset([root]), elsewhere=False):
                self._tallies[root, step.mode, step.sync].happens |= not doubt

    def _add(self, step: Step, root: Root, offsets: Linear, doubt: str | None) -> None:
        if not self._tallies[root, step.mode, step.sync].add(
            offsets, step.size, doubt, self._budget
        ):
            self._vague.setdefault(step, TOO_LARGE)

    def _leave(self, step: Step, reason: str, doubt: str | None) -> None:
        """To the intervals."""
        self._vague.setdefault(step, reason)
        roots = list(self._bounds(step))
        if len(roots) == 1 and not doubt and self._stays_in_roots(step):
            self._tallies[roots[0], step.mode, step.sync].happens = True

    def _roots(self, step: Step) -> list[Root]:
        roots = sorted(self._targets[step].roots, key=str)
        return [root for root in roots if isinstance(root, str) or self._launch.is_pointer(root)]

    def _stays_in_roots(self, step: Step) -> bool:
        target, found = self._targets[step], (self._intervals or {}).get(step)
        is_sure = found is not None and bool(found.roots) and found.roots <= target.roots
        return not target.elsewhere and (is_sure or len(target.roots) == 1)

    def _bounds(self, step: Step) -> Mapping[Root, Span | None]:
        if self._intervals is not None:
            if (found := self._intervals.get(step)) is None:
                return {}
            if found.roots and found.roots <= self._targets[step].roots:
                return dict.fromkeys(sorted(found.roots, key=str), found)
        return dict.fromkeys(self._roots(step))

    @cached_property
    def _intervals(self) -> Mapping[Step, Span] | None:
        budget = Budget(FOR_INTERVALS)
        try:
            return Intervals(self._code, self._launch, budget).reached if self._code else None
        except BudgetSpentError:
            return None
        finally:
            self._budget.left -= FOR_INTERVALS - budget.left
