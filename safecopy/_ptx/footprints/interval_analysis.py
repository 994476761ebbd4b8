"""Bounds on every access of a launch, for all threads together, at the same cost for any size.

A register's span remembers what it was computed from. So when a branch shows more about one
number, the registers that follow from it are narrowed as well.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..budgets import STEP, Budget
from ..flow.control_flow import END
from ..flow.slices import Slice
from ..lowering.steps import Operand, Step
from . import strided_intervals
from .launches import Launch
from .strided_intervals import ANY, Span, clip, fit, hull, single

MAX_DEPTH = 24  # steps that a span remembers
MAX_GUESSES = 8  # at how far a register grows in a loop


@dataclass(eq=False, slots=True)
class Fact:
    span: Span
    step: Step | None = None
    args: Sequence[Fact] = ()
    depth: int = 0


State = dict[str, Fact]


class Intervals:
    def __init__(self, code: Slice, launch: Launch, budget: Budget) -> None:
        self.reached: dict[Step, Span] = {}  # the addresses of each access that may happen
        self._code, self._launch, self._budget = code, launch, budget
        self._limits: set[int] = set()  # numbers that were compared with, where loops may end
        self._heads: dict[int, State] = {}
        self._growth: Counter[tuple[int, str]] = Counter()
        edges: dict[int, dict[tuple[int, int], State]] = {0: {(-1, 0): _specials(launch)}}
        waiting = {0}
        while waiting:
            waiting.remove(at := min(waiting))
            state = self._entry(at, list(edges[at].values()))
            for side, to, after in () if state is None else self._block(at, state):
                edges.setdefault(to, {})[at, side] = after
                waiting.add(to)

    def _entry(self, at: int, states: list[State]) -> State | None:
        """None at the head of a loop that has settled."""
        live, old = self._code.live[at], self._heads.get(at)
        self._budget.spend(STEP + len(live) * len(states) * STEP // 4)
        state = {}
        for name in live:
            given = [each[name] for each in [*([old] if old else []), *states] if name in each]
            if len(set(given)) > 1:
                state[name] = self._joined(at, name, given, old is not None and name in old)
            elif given:
                state[name] = given[0]
        if at in self._code.loops:
            if state == old:
                return None
            self._heads[at] = dict(state)
        return state

    def _joined(self, at: int, name: str, given: list[Fact], is_again: bool) -> Fact:
        old = new = given[0].span
        for fact in given:
            new = hull(new, fact.span)
        if not is_again:
            return Fact(new)
        if new == old and self._growth[at, name]:
            return given[0]
        self._growth[at, name] += 1
        if self._growth[at, name] > MAX_GUESSES + 3:
            return Fact(ANY._replace(roots=new.roots))
        limits = sorted(self._limits) if self._growth[at, name] <= MAX_GUESSES else []
        limits, stride = [ANY.low >> 1, *limits, ANY.high >> 1], new.stride or 1
        low, high = new.low, new.high
        if limits[0] < low < old.low:
            low -= (low - limits[bisect_right(limits, low) - 1]) // stride * stride
        if old.high < high < limits[-1]:
            high += (limits[bisect_left(limits, high)] - high) // stride * stride
        return Fact(strided_intervals.span(low, high, stride, new.roots))

    def _block(self, at: int, state: State) -> Iterator[tuple[int, int, State]]:
        block = self._code.blocks[at]
        self._budget.spend(2 * STEP * len(block.steps))
        for step in block.steps:
            args = [_fact(state, arg) for arg in step.args]
            if step.op == "access":
                self.reached[step] = hull(self.reached.get(step, args[0].span), args[0].span)
            else:
                state[step.dest] = self._evaluate(step, args)
        for side, to in enumerate(block.targets):
            shown: dict[Fact, Fact] = {}
            is_open = len(block.targets) == 1 or _assume(_fact(state, block.test), side, shown)
            if is_open and to != END:
                live = self._code.live[to] & state.keys()
                yield side, to, {name: self._redone(state[name], shown) for name in live}

    def _evaluate(self, step: Step, args: Sequence[Fact]) -> Fact:
        if step.op == "mov" or (step.op == "wrap" and step.bits >= 64):
            return args[0]
        if step.op == "symbol":
            return Fact(Span(0, 0, 0, frozenset([step.note])))
        if step.op == "argument":
            offset, size = int(step.args[0]), step.bits // 8
            if self._launch.is_pointer(offset, size):
                return Fact(Span(0, 0, 0, frozenset([offset])))
            number = self._launch.number(offset, size, step.signed)
            return Fact(ANY if number is None else single(number))
        if step.op in ("opaque", "blend"):
            unknown = strided_intervals.whole(step.bits, step.signed) if step.bits < 64 else ANY
            return Fact(unknown._replace(roots=strided_intervals.LOST) if args else unknown)
        if step.op == "sub" and (division := _division_in(*args)) and division.step:
            return self._evaluate(division.step._replace(op="rem"), division.args)
        for arg in args if step.op in ("lt", "eq") else ():
            if arg.span.is_single and abs(limit := fit(arg.span, step.bits, True).low) < 1 << 60:
                self._limits |= {limit - 1, limit + 1}
        result = strided_intervals.evaluate(step, [arg.span for arg in args])
        depth = 1 + max(arg.depth for arg in args)
        is_leaf = result.is_single or depth > MAX_DEPTH
        return Fact(result) if is_leaf else Fact(result, step, args, depth)

    def _redone(self, fact: Fact, shown: dict[Fact, Fact]) -> Fact:
        if shown and fact not in shown:
            self._budget.spend(STEP)
            args = [self._redone(arg, shown) for arg in fact.args]
            shown[fact] = (
                self._evaluate(fact.step, args) if fact.step and args != fact.args else fact
            )
        return shown.get(fact, fact)


def _specials(launch: Launch) -> State:
    state = {}
    for name, sizes in (("tid", launch.block), ("ctaid", launch.grid)):
        for letter, size in zip("xyz", sizes, strict=True):
            state[f"%{name}.{letter}"] = Fact(strided_intervals.span(0, size - 1))
            state[f"%n{name}.{letter}"] = Fact(single(size))
    return state


def _division_in(whole: Fact, part: Fact) -> Fact | None:
    """Where both are needed, the compiler writes `a % b` as `a - a / b * b`."""
    if part.step and part.step.op == "mul":
        for quotient, divisor in (part.args, part.args[::-1]):
            if quotient.step and quotient.step.op == "div" and quotient.args[0] is whole:
                is_same = divisor.span.is_single and divisor.span == quotient.args[1].span
                return quotient if is_same and quotient.step.bits == part.step.bits else None
    return None


def _fact(state: State, operand: Operand) -> Fact:
    if isinstance(operand, int):
        return Fact(single(operand))
    return state.get(operand) or Fact(ANY._replace(roots=strided_intervals.LOST))


def _assume(test: Fact, truth: int, shown: dict[Fact, Fact]) -> bool:
    """Notes what follows if a predicate is `truth`. False if it cannot be."""
    if test.span.is_single:
        return bool(test.span.low) == bool(truth)
    if test in shown or test.step is None:
        return True
    shown[test], step = Fact(single(truth)), test.step
    if step.op == "xor" and test.args[1].span == single(1):
        return _assume(test.args[0], 1 - truth, shown)
    if (step.op, truth) in (("and", 1), ("or", 0)):
        return all(_assume(arg, truth, shown) for arg in test.args)
    if step.op not in ("lt", "eq") or any(arg.span.roots for arg in test.args):
        return True
    a, b = (fit(shown.get(arg, arg).span, step.bits, step.signed) for arg in test.args)
    if step.op == "lt" and truth:
        narrowed = clip(a, a.low, b.high - 1), clip(b, a.low + 1, b.high)
    elif step.op == "lt":
        narrowed = clip(a, b.low, a.high), clip(b, b.low, a.high)
    elif truth:
        narrowed = clip(a, b.low, b.high), clip(b, a.low, a.high)
    else:
        narrowed = _without(a, b), _without(b, a)
    for fact, old, new in zip(test.args, (a, b), narrowed, strict=True):
        if new is None:
            return False
        if new != old:
            _narrow(fact, new, step, shown)
    return True


def _without(a: Span, b: Span) -> Span | None:
    return clip(a, a.low + (a.low == b.low), a.high - (a.high == b.low)) if b.is_single else a


def _narrow(fact: Fact, new: Span, typed: Step, shown: dict[Fact, Fact]) -> None:
    """`new` holds the fact's value in the type of the step `typed`."""
    shift = strided_intervals.shift_into(fact.span, typed.bits, typed.signed)
    if shift is None:
        if typed.op != "wrap":  # which may leave out bits that count elsewhere
            shown[fact] = Fact(new)
        return
    new = Span(new.low - shift, new.high - shift, new.stride)
    shown[fact] = Fact(new)
    if fact.step and fact.step.op == "wrap":
        _narrow(fact.args[0], new, fact.step, shown)
