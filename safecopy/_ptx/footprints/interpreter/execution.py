"""Runs a kernel's slice for a group of threads, and lists the accesses that they make.

The *slice* is the part of the kernel that addresses depend on. A *block* here is one of its basic
blocks, identified by its number (`at`, `to`), and a *header* is the first block of a loop. A `Step`
is one operation in a block. A branch is *data-dependent* if its test is `Unknown`, as when it was
loaded from memory. The `Budget` is the work that may still be done, in units of about a nanosecond;
spending more raises `BudgetSpentError`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ...._bytesets.byte_runs import Integers
from ...budgets import STEP_COST, Budget, BudgetSpentError
from ...flow.control_flow import END
from ...flow.slices import ProgramSlice
from ...lowering.steps import Step
from .affine import Affine, InductionVariable, Unknown, Value, constant_difference
from .evaluation import AffineEvaluator
from .thread_groups import Strides, ThreadGroup, partition_by_unknowns

MAX_NESTING = 48  # the deepest nesting of loops and data-dependent branches
MAX_ITERATIONS_AT_ONCE = 1 << 40  # the most iterations that one induction variable covers

# The budget units that an operation costs for each thread, where that is more than 1.
_THREAD_COSTS = {"div": 8, "rem": 10, "mulhi": 25, "popc": 80, "clz": 90, "brev": 20, "float": 12}
_THREAD_COSTS |= dict.fromkeys(("lt", "eq", "min", "max", "shl", "shr", "select"), 4)

Transfers = list[tuple[int, ThreadGroup]]  # groups, each with the block that it goes to next
StopTest = Callable[[int], bool]  # whether a group should stop on reaching a block


@dataclass(eq=False, slots=True)
class ExecutedAccess:
    """One execution of an `access` step by some threads."""

    step: Step
    address: Value
    threads: Integers
    # If it may not happen, the words that complete "whether it happens depends on ...".
    doubt: str | None = None

    def is_equivalent(self, other: ExecutedAccess) -> bool:
        """Return whether both make the same access from the same threads.

        An access that both sides of a branch make is certain, whichever side is taken.
        """
        return (
            (self.step.mode, self.step.size) == (other.step.mode, other.step.size)
            and self.step.sync == other.step.sync
            and np.array_equal(self.threads, other.threads)
            and constant_difference(self.address, other.address) == 0
        )


class Interpreter:
    """Runs thread groups through a slice, and collects their `accesses`."""

    def __init__(
        self, kernel_slice: ProgramSlice, evaluator: AffineEvaluator, budget: Budget
    ) -> None:
        self.accesses: list[ExecutedAccess] = []
        self._slice, self._evaluator, self._budget = kernel_slice, evaluator, budget
        self._undecided: set[int] = set()  # the data-dependent branches now being explored
        self._depth = 0  # the number of loops and data-dependent branches now being run

    def run(self, group: ThreadGroup) -> None:
        """Run the group to the end. If the budget runs out, the accesses so far remain valid."""
        self._run([(0, group)], lambda _: False)

    def _run(self, transfers: Transfers, stops: StopTest) -> Transfers:
        """Run the groups until each ends or reaches a block that `stops` accepts; return them.

        The lowest-numbered block runs first, so that threads that diverged reconverge early.
        """
        worklist: dict[int, list[ThreadGroup]] = {}
        stopped = []
        while True:
            for to, group in transfers:
                if to == END or stops(to):
                    stopped.append((to, group))
                else:
                    worklist.setdefault(to, []).append(group)
            if not worklist:
                return stopped
            at = min(worklist)
            if at in self._slice.loops:
                transfers = self._run_loop(at, self._merge(at, worklist.pop(at)), stops)
            else:
                # Groups with different unknown registers run separately, to keep what each one
                # knows.
                partitions = partition_by_unknowns(worklist.pop(at), self._slice.live[at])
                transfers = [
                    transfer
                    for partition in partitions
                    for transfer in self._run_block(at, self._merge(at, partition))
                ]

    def _merge(self, at: int, groups: Sequence[ThreadGroup]) -> ThreadGroup:
        live = self._slice.live[at]
        if len(groups) > 1:
            threads = sum(len(group.threads) for group in groups)
            self._budget.spend((len(live) + 3) * (STEP_COST * len(groups) // 2 + 4 * threads))
        return ThreadGroup.merged(groups, live, self._evaluator)

    def _run_block(self, at: int, group: ThreadGroup) -> Transfers:
        block, evaluator, spend = self._slice.blocks[at], self._evaluator, self._budget.spend
        size = len(group.threads)
        spend(2 * STEP_COST + 100 * len(group.registers))
        for step in block.steps:
            args = [group.value(arg) for arg in step.args]
            is_per_thread = any(isinstance(a, Affine) and not isinstance(a.base, int) for a in args)
            if step.op == "access":
                spend(8 * STEP_COST + 12 * size * is_per_thread)
                self.accesses.append(ExecutedAccess(step, args[0], group.threads))
            else:
                has_terms = any(isinstance(arg, Affine) and arg.terms for arg in args)
                array_cost = STEP_COST + _THREAD_COSTS.get(step.op, 1) * size
                spend(STEP_COST * (1 + has_terms) + array_cost * is_per_thread)
                group.registers[step.dest] = evaluator.evaluate(step, args)
        if len(block.targets) == 1:
            return [(block.targets[0], group)]
        test = group.value(block.test)
        test = evaluator.as_predicate(test) if isinstance(test, Affine) else test
        if isinstance(test, Unknown) and block.passing_side is not None:
            # Assume that the assertion holds, since a failure would destroy the context.
            return [(block.targets[block.passing_side], group)]
        if isinstance(test, Unknown):
            return self._run_both_sides(at, group, test)
        if isinstance(test.base, int):
            return [(block.targets[test.base != 0], group)]
        spend((len(group.registers) + 2) * (STEP_COST // 4 + 2 * size))
        sides = zip(block.targets, (test.base == 0, test.base != 0), strict=True)
        return [(to, group.subset(chosen, self._slice.live[to])) for to, chosen in sides]

    def _run_loop(self, header: int, group: ThreadGroup, stops: StopTest) -> Transfers:
        """Run a loop until every thread has left it, and return where the threads go next.

        If an iteration adds a constant stride to each register, the next is run with an induction
        variable, and stands for all the iterations that behave alike. If that iteration turns out
        to have other strides, its variable is restricted to 0, which makes it a single iteration.
        """
        body = self._slice.loops[header]
        exits: Transfers = []
        strides: Strides | None = None
        while True:
            self._budget.spend(len(group.registers) * (2 * STEP_COST + 2 * len(group.threads)))
            var, has_same_strides = InductionVariable(MAX_ITERATIONS_AT_ONCE, self._depth), False
            before = group.advanced(strides, Affine(0, {var: 1})) if strides else group
            try:
                with self._nested():
                    transfers = self._run_block(header, before.copy())
                    transfers = self._run(
                        transfers, lambda at: at == header or at not in body or stops(at)
                    )
                exits += [(to, each) for to, each in transfers if to not in (header, END)]
                if not (repeating := [each for to, each in transfers if to == header]):
                    return exits
                after = self._merge(header, repeating)
                found = after.strides_since(before)
                has_same_strides = bool(strides) and found == strides
            finally:
                if not has_same_strides:
                    var.last = 0
            if strides and var.last:
                # Skip all the iterations that `var` stood for.
                after = group.advanced(strides, Affine(var.last + 1))
            group, strides = after, found

    def _run_both_sides(self, at: int, group: ThreadGroup, test: Unknown) -> Transfers:
        """Run each side of a data-dependent branch, up to the block where they rejoin.

        Accesses on only one side become doubtful, and registers that the sides leave different
        become unknown.
        """
        if at in self._undecided:
            # The branch is in a loop, and its first visit already made every register that the loop
            # writes unknown.
            return []
        kernel_slice, join = self._slice, self._slice.post_dominators[at]
        between = kernel_slice.blocks_before_join(at)
        written = {step.dest for each in between for step in kernel_slice.blocks[each].steps}
        self._budget.spend(STEP_COST * (4 + len(between)) + 200 * len(written))
        after = group.copy()
        after.registers.update(dict.fromkeys(written & kernel_slice.live[join], test))
        if at in between:  # the branch is in a loop, which may run any number of times
            group.registers.update(dict.fromkeys(written, test))
        # `boundaries` delimits each side's part of `self.accesses`. `ends` gets the group with
        # which each side reaches the join.
        boundaries, ends, certain = [len(self.accesses)], [], set[ExecutedAccess]()
        self._undecided.add(at)
        try:
            for to in kernel_slice.blocks[at].targets:
                with self._nested():
                    transfers = self._run([(to, group.copy())], lambda each: each == join)
                arrived = [each for to, each in transfers if to == join]
                ends += [self._merge(join, arrived)] if arrived else []
                boundaries.append(len(self.accesses))
            certain = self._common_accesses(*boundaries)
        finally:
            self._undecided.remove(at)
            for access in self.accesses[boundaries[0] :]:
                access.doubt = None if access in certain else access.doubt or test.reason
        # If every thread rejoins on both sides, a register on which they agree stays known.
        if at not in between and [len(end.threads) for end in ends] == [len(group.threads)] * 2:
            for name in written & kernel_slice.live[join]:
                if constant_difference(ends[0].value(name), ends[1].value(name)) == 0:
                    after.registers[name] = ends[0].value(name)
        return [(join, after)]

    def _common_accesses(self, start: int, middle: int, end: int) -> set[ExecutedAccess]:
        """Return the accesses common to `accesses[start:middle]` and `accesses[middle:end]`."""
        ones = [access for access in self.accesses[start:middle] if not access.doubt]
        others = [access for access in self.accesses[middle:end] if not access.doubt]
        threads = sum(len(access.threads) for access in others)
        self._budget.spend(200 * (end - start) + len(ones) * (STEP_COST * len(others) + threads))
        return {each for a in ones for b in others if a.is_equivalent(b) for each in (a, b)}

    @contextmanager
    def _nested(self) -> Iterator[None]:
        """Count one more level of nesting. Too many are treated like a spent budget."""
        if self._depth >= MAX_NESTING:
            raise BudgetSpentError
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
