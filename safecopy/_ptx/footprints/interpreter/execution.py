"""Runs a kernel's slice for many threads at once, and lists the accesses that they make."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ...._bytesets.byte_runs import Integers
from ...budgets import STEP, Budget, BudgetSpentError
from ...flow.control_flow import END
from ...flow.slices import Slice
from ...lowering.steps import Step
from .affine import Counter, Linear, Unknown, Value, gap
from .evaluation import Evaluator
from .thread_groups import Group, Strides, by_what_is_known

MAX_NESTING = 48  # loops and undecided branches, one inside another
MAX_PASSES = 1 << 40  # of a loop, at one leap

# The work for each thread, where it is more than an addition's.
_COSTS = {"div": 8, "rem": 10, "mulhi": 25, "popc": 80, "clz": 90, "brev": 20, "float": 12}
_COSTS |= dict.fromkeys(("lt", "eq", "min", "max", "shl", "shr", "select"), 4)

Moves = list[tuple[int, Group]]  # the block that each group goes to next
Stops = Callable[[int], bool]


@dataclass(eq=False, slots=True)
class Touch:
    step: Step
    address: Value
    threads: Integers
    doubt: str | None = None  # what decides whether it happens

    def is_like(self, other: Touch) -> bool:
        return (
            (self.step.mode, self.step.size) == (other.step.mode, other.step.size)
            and self.step.sync == other.step.sync
            and np.array_equal(self.threads, other.threads)
            and gap(self.address, other.address) == 0
        )


class Execution:
    def __init__(self, code: Slice, evaluator: Evaluator, budget: Budget) -> None:
        self.touches: list[Touch] = []
        self._code, self._evaluator, self._budget = code, evaluator, budget
        self._undecided: set[int] = set()  # the branches whose sides are being followed
        self._depth = 0

    def run(self, group: Group) -> None:
        """If the budget is spent on the way, the touches so far are still true."""
        self._run([(0, group)], lambda _: False)

    def _run(self, moves: Moves, stops: Stops) -> Moves:
        """The earliest block goes first, so that threads which parted are together again soon."""
        waiting: dict[int, list[Group]] = {}
        stopped = []
        while True:
            for to, group in moves:
                if to == END or stops(to):
                    stopped.append((to, group))
                else:
                    waiting.setdefault(to, []).append(group)
            if not waiting:
                return stopped
            at = min(waiting)
            if at in self._code.loops:
                moves = self._loop(at, self._merge(at, waiting.pop(at)), stops)
            else:
                kinds = by_what_is_known(waiting.pop(at), self._code.live[at])
                moves = [move for kind in kinds for move in self._block(at, self._merge(at, kind))]

    def _merge(self, at: int, groups: Sequence[Group]) -> Group:
        live = self._code.live[at]
        if len(groups) > 1:
            threads = sum(len(group.threads) for group in groups)
            self._budget.spend((len(live) + 3) * (STEP * len(groups) // 2 + 4 * threads))
        return Group.merged(groups, live, self._evaluator)

    def _block(self, at: int, group: Group) -> Moves:
        block, evaluator, spend = self._code.blocks[at], self._evaluator, self._budget.spend
        size = len(group.threads)
        spend(2 * STEP + 100 * len(group.registers))
        for step in block.steps:
            args = [group.value(arg) for arg in step.args]
            is_wide = any(isinstance(a, Linear) and not isinstance(a.base, int) for a in args)
            if step.op == "access":
                spend(8 * STEP + 12 * size * is_wide)
                self.touches.append(Touch(step, args[0], group.threads))
            else:
                has_terms = any(isinstance(arg, Linear) and arg.terms for arg in args)
                spend(STEP * (1 + has_terms) + (STEP + _COSTS.get(step.op, 1) * size) * is_wide)
                group.registers[step.dest] = evaluator.evaluate(step, args)
        if len(block.targets) == 1:
            return [(block.targets[0], group)]
        test = group.value(block.test)
        test = evaluator.truth(test) if isinstance(test, Linear) else test
        if isinstance(test, Unknown) and block.passes is not None:
            return [(block.targets[block.passes], group)]  # a failure would end the context
        if isinstance(test, Unknown):
            return self._both_ways(at, group, test)
        if isinstance(test.base, int):
            return [(block.targets[test.base != 0], group)]
        spend((len(group.registers) + 2) * (STEP // 4 + 2 * size))
        sides = zip(block.targets, (test.base == 0, test.base != 0), strict=True)
        return [(to, group.part(chosen, self._code.live[to])) for to, chosen in sides]

    def _loop(self, head: int, group: Group, stops: Stops) -> Moves:
        """Where a pass adds a constant to each register, the next stands for all that do the same.

        If that pass turns out otherwise, its counter is left at 0, which makes it an ordinary one.
        """
        body = self._code.loops[head]
        left: Moves = []
        strides: Strides | None = None
        while True:
            self._budget.spend(len(group.registers) * (2 * STEP + 2 * len(group.threads)))
            counter, is_steady = Counter(MAX_PASSES, self._depth), False
            before = group.advanced(strides, Linear(0, {counter: 1})) if strides else group
            try:
                with self._nested():
                    moves = self._block(head, before.copy())
                    moves = self._run(moves, lambda at: at == head or at not in body or stops(at))
                left += [(to, each) for to, each in moves if to not in (head, END)]
                if not (again := [each for to, each in moves if to == head]):
                    return left
                after = self._merge(head, again)
                found = after.strides_from(before)
                is_steady = bool(strides) and found == strides
            finally:
                counter.last *= is_steady
            if strides and counter.last:
                after = group.advanced(strides, Linear(counter.last + 1))
            group, strides = after, found

    def _both_ways(self, at: int, group: Group, test: Unknown) -> Moves:
        """Follows each side of a branch that data decides, up to where they meet."""
        if at in self._undecided:
            return []  # the first visit forgot all that can have changed since
        code, join = self._code, self._code.joins[at]
        between = code.between(at)
        written = {step.dest for each in between for step in code.blocks[each].steps}
        self._budget.spend(STEP * (4 + len(between)) + 200 * len(written))
        after = group.copy()
        after.registers.update(dict.fromkeys(written & code.live[join], test))
        if at in between:
            group.registers.update(dict.fromkeys(written, test))
        marks, ends, certain = [len(self.touches)], [], set[Touch]()
        self._undecided.add(at)
        try:
            for to in code.blocks[at].targets:
                with self._nested():
                    moves = self._run([(to, group.copy())], lambda each: each == join)
                arrived = [each for to, each in moves if to == join]
                ends += [self._merge(join, arrived)] if arrived else []
                marks.append(len(self.touches))
            certain = self._on_both_sides(*marks)
        finally:
            self._undecided.remove(at)
            for touch in self.touches[marks[0] :]:
                touch.doubt = None if touch in certain else touch.doubt or test.reason
        if at not in between and [len(end.threads) for end in ends] == [len(group.threads)] * 2:
            for name in written & code.live[join]:
                if gap(ends[0].value(name), ends[1].value(name)) == 0:
                    after.registers[name] = ends[0].value(name)
        return [(join, after)]

    def _on_both_sides(self, start: int, middle: int, end: int) -> set[Touch]:
        ones = [touch for touch in self.touches[start:middle] if not touch.doubt]
        others = [touch for touch in self.touches[middle:end] if not touch.doubt]
        threads = sum(len(touch.threads) for touch in others)
        self._budget.spend(200 * (end - start) + len(ones) * (STEP * len(others) + threads))
        return {each for a in ones for b in others if a.is_like(b) for each in (a, b)}

    @contextmanager
    def _nested(self) -> Iterator[None]:
        if self._depth >= MAX_NESTING:
            raise BudgetSpentError
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
