"""Bounds every access of a launch, by abstract interpretation over strided intervals.

All threads are analysed together, so the cost does not depend on the size of the launch. Each
abstract value records the step and operands that produced it. When a branch condition narrows one
value, the values computed from it are therefore recomputed and narrowed too. For example, if `i` is
from 0 to 1023, a branch on `i < 100` narrows `i` to 0..99, and an earlier `4 * i` to 0..396.

A `Step` is one operation of the lowered PTX. A *block* is a basic block, identified by its number
(`at`, `to`). A loop is rerun until the intervals at its first block, the *header*, stop growing. To
make that quick, an interval that grows is *widened*: extended to the next *threshold*, a value at
which a loop may end.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..budgets import STEP_COST, Budget
from ..flow.control_flow import END
from ..flow.slices import ProgramSlice
from ..lowering.steps import COMPARISON_OPS, OPAQUE_OPS, Operand, Step
from . import strided_intervals
from .launches import Launch
from .strided_intervals import ANY, StridedInterval, clip, constant, join, wrap_interval

MAX_DEPTH = 24  # the longest chain of steps that an abstract value records
# After this many widenings, a value that still grows is widened without thresholds. After three
# more, it may be any number.
MAX_THRESHOLD_WIDENINGS = 8


@dataclass(eq=False, slots=True)
class AbstractValue:
    """A register's interval, with the step and operands that produced it. Compared by identity."""

    interval: StridedInterval
    step: Step | None = None
    args: Sequence[AbstractValue] = ()
    depth: int = 0  # the length of the longest chain of steps recorded through `args`


AbstractState = dict[str, AbstractValue]  # by register


class IntervalAnalysis:
    """The abstract interpretation of a slice for one launch. The result is `addresses`."""

    def __init__(self, kernel_slice: ProgramSlice, launch: Launch, budget: Budget) -> None:
        self.addresses: dict[Step, StridedInterval] = {}  # for each access that may happen
        self._slice, self._launch, self._budget = kernel_slice, launch, budget
        # The thresholds: one less and one more than each constant in a comparison.
        self._thresholds: set[int] = set()
        self._header_states: dict[int, AbstractState] = {}  # each header's latest entry state
        self._widenings: Counter[tuple[int, str]] = Counter()  # by (header, register)
        # The states that enter each block, by (source block, index in the source's targets).
        edges: dict[int, dict[tuple[int, int], AbstractState]] = {
            0: {(-1, 0): _initial_state(launch)}
        }
        worklist = {0}
        while worklist:
            worklist.remove(at := min(worklist))
            state = self._entry_state(at, list(edges[at].values()))
            for side, to, after in () if state is None else self._run_block(at, state):
                edges.setdefault(to, {})[at, side] = after
                worklist.add(to)

    def _entry_state(self, at: int, states: list[AbstractState]) -> AbstractState | None:
        """Join the states that enter a block. Return None if a loop has reached a fixed point."""
        live, old = self._slice.live[at], self._header_states.get(at)
        self._budget.spend(STEP_COST + len(live) * len(states) * STEP_COST // 4)
        state = {}
        for name in live:
            incoming = [each[name] for each in [*([old] if old else []), *states] if name in each]
            if len(set(incoming)) > 1:
                state[name] = self._join_and_widen(
                    at, name, incoming, old is not None and name in old
                )
            elif incoming:
                state[name] = incoming[0]
        if at in self._slice.loops:
            if state == old:
                return None
            self._header_states[at] = dict(state)
        return state

    def _join_and_widen(
        self, at: int, name: str, incoming: list[AbstractValue], is_revisit: bool
    ) -> AbstractValue:
        """Join a register's incoming values, and widen the result if it has grown in a loop.

        With `is_revisit`, `at` is a header, and `incoming[0]` is the value from its previous visit.
        """
        old = new = incoming[0].interval
        for value in incoming:
            new = join(new, value.interval)
        if not is_revisit:
            return AbstractValue(new)
        # Returning the same object tells `_entry_state` that nothing changed. The first revisit
        # must make a new one: the old one may record a step that holds only before the loop.
        if new == old and self._widenings[at, name]:
            return incoming[0]
        self._widenings[at, name] += 1
        if self._widenings[at, name] > MAX_THRESHOLD_WIDENINGS + 3:
            return AbstractValue(ANY._replace(roots=new.roots))
        thresholds = (
            sorted(self._thresholds) if self._widenings[at, name] <= MAX_THRESHOLD_WIDENINGS else []
        )
        thresholds, stride = [ANY.low >> 1, *thresholds, ANY.high >> 1], new.stride or 1
        low, high = new.low, new.high
        if thresholds[0] < low < old.low:
            low -= (low - thresholds[bisect_right(thresholds, low) - 1]) // stride * stride
        if old.high < high < thresholds[-1]:
            high += (thresholds[bisect_left(thresholds, high)] - high) // stride * stride
        return AbstractValue(strided_intervals.interval(low, high, stride, new.roots))

    def _run_block(self, at: int, state: AbstractState) -> Iterator[tuple[int, int, AbstractState]]:
        """Yield (index of edge, target, state) for each edge that can be taken from the block."""
        block = self._slice.blocks[at]
        self._budget.spend(2 * STEP_COST * len(block.steps))
        for step in block.steps:
            args = [_value_of(state, arg) for arg in step.args]
            if step.op == "access":
                self.addresses[step] = join(
                    self.addresses.get(step, args[0].interval), args[0].interval
                )
            else:
                state[step.dest] = self._evaluate(step, args)
        for side, to in enumerate(block.targets):
            refined: dict[AbstractValue, AbstractValue] = {}
            is_feasible = len(block.targets) == 1 or _assume(
                _value_of(state, block.test), side, refined
            )
            if is_feasible and to != END:
                live = self._slice.live[to] & state.keys()
                yield side, to, {name: self._recomputed(state[name], refined) for name in live}

    def _evaluate(self, step: Step, args: Sequence[AbstractValue]) -> AbstractValue:
        if step.is_identity:
            return args[0]
        if step.op == "symbol":
            return AbstractValue(StridedInterval(0, 0, 0, frozenset([step.note])))
        if step.op == "argument":
            offset, size = int(step.args[0]), step.bits // 8
            if self._launch.is_pointer(offset, size):
                return AbstractValue(StridedInterval(0, 0, 0, frozenset([offset])))
            number = self._launch.number(offset, size, step.signed)
            return AbstractValue(ANY if number is None else constant(number))
        if step.op in OPAQUE_OPS:
            unknown = (
                strided_intervals.type_interval(step.bits, step.signed) if step.bits < 64 else ANY
            )
            # An opaque step has operands only if its result may be an address.
            return AbstractValue(
                unknown._replace(roots=strided_intervals.UNKNOWN_ROOT) if args else unknown
            )
        if step.op == "sub" and (division := _remainder_pattern(*args)) and division.step:
            return self._evaluate(division.step._replace(op="rem"), division.args)
        if step.op in COMPARISON_OPS:
            for arg in args:
                if arg.interval.is_constant:
                    limit = wrap_interval(arg.interval, step.bits, signed=True).low
                    if abs(limit) < 1 << 60:
                        self._thresholds |= {limit - 1, limit + 1}
        result = strided_intervals.evaluate(step, [arg.interval for arg in args])
        depth = 1 + max(arg.depth for arg in args)
        is_leaf = result.is_constant or depth > MAX_DEPTH
        return AbstractValue(result) if is_leaf else AbstractValue(result, step, args, depth)

    def _recomputed(
        self, value: AbstractValue, refined: dict[AbstractValue, AbstractValue]
    ) -> AbstractValue:
        """Recompute a value from any narrowed operands. `refined` maps old values to new ones."""
        if refined and value not in refined:
            self._budget.spend(STEP_COST)
            args = [self._recomputed(arg, refined) for arg in value.args]
            refined[value] = (
                self._evaluate(value.step, args) if value.step and args != value.args else value
            )
        return refined.get(value, value)


def _initial_state(launch: Launch) -> AbstractState:
    state = {}
    for name, sizes in (("tid", launch.block), ("ctaid", launch.grid)):
        for letter, size in zip("xyz", sizes, strict=True):
            state[f"%{name}.{letter}"] = AbstractValue(strided_intervals.interval(0, size - 1))
            state[f"%n{name}.{letter}"] = AbstractValue(constant(size))
    return state


def _remainder_pattern(dividend: AbstractValue, product: AbstractValue) -> AbstractValue | None:
    """Return `a / b`, if the arguments are `a` and `a / b * b` for a constant `b`.

    Where it needs both quotient and remainder, the compiler writes `a % b` as `a - a / b * b`.
    """
    if product.step and product.step.op == "mul":
        for quotient, divisor in (product.args, product.args[::-1]):
            if quotient.step and quotient.step.op == "div" and quotient.args[0] is dividend:
                _, div_divisor = quotient.args
                is_same = divisor.interval.is_constant and divisor.interval == div_divisor.interval
                return quotient if is_same and quotient.step.bits == product.step.bits else None
    return None


def _value_of(state: AbstractState, operand: Operand) -> AbstractValue:
    """Return an operand's value. A register that was never set may hold anything."""
    if isinstance(operand, int):
        return AbstractValue(constant(operand))
    return state.get(operand) or AbstractValue(ANY._replace(roots=strided_intervals.UNKNOWN_ROOT))


def _assume(test: AbstractValue, truth: int, refined: dict[AbstractValue, AbstractValue]) -> bool:
    """Add to `refined` what follows if the predicate `test` equals `truth`, which is 0 or 1.

    `refined` maps values to their narrowed versions. Return False if `test` cannot equal `truth`.
    """
    if test.interval.is_constant:
        return bool(test.interval.low) == bool(truth)
    if test in refined or test.step is None:
        return True
    refined[test], step = AbstractValue(constant(truth)), test.step
    if step.op == "xor" and test.args[1].interval == constant(1):  # a negation
        return _assume(test.args[0], 1 - truth, refined)
    if (step.op, truth) in (("and", 1), ("or", 0)):
        return all(_assume(arg, truth, refined) for arg in test.args)
    if step.op not in COMPARISON_OPS or any(arg.interval.roots for arg in test.args):
        return True
    a, b = (
        wrap_interval(refined.get(arg, arg).interval, step.bits, step.signed) for arg in test.args
    )
    if step.op == "lt" and truth:
        narrowed = clip(a, a.low, b.high - 1), clip(b, a.low + 1, b.high)
    elif step.op == "lt":  # a >= b
        narrowed = clip(a, b.low, a.high), clip(b, b.low, a.high)
    elif truth:  # a == b
        narrowed = clip(a, b.low, b.high), clip(b, a.low, a.high)
    else:  # a != b
        narrowed = _without(a, b), _without(b, a)
    for value, old, new in zip(test.args, (a, b), narrowed, strict=True):
        if new is None:
            return False
        if new != old:
            _narrow(value, new, step, refined)
    return True


def _without(a: StridedInterval, b: StridedInterval) -> StridedInterval | None:
    """Remove the constant `b` from `a`, if it is at either end."""
    return clip(a, a.low + (a.low == b.low), a.high - (a.high == b.low)) if b.is_constant else a


def _narrow(
    value: AbstractValue,
    new: StridedInterval,
    typed_step: Step,
    refined: dict[AbstractValue, AbstractValue],
) -> None:
    """Record in `refined` that `value`, wrapped to the type of `typed_step`, lies in `new`."""
    shift = strided_intervals.wrap_shift(value.interval, typed_step.bits, typed_step.signed)
    if shift is None:  # wrapping cannot be undone, so only the low bits of `value` are known
        if typed_step.op != "wrap":  # a `wrap` drops high bits that other steps may need
            refined[value] = AbstractValue(new)
        return
    new = StridedInterval(new.low - shift, new.high - shift, new.stride)
    refined[value] = AbstractValue(new)
    if value.step and value.step.op == "wrap":
        _narrow(value.args[0], new, value.step, refined)
