"""What each step computes from values that may hold counters and addresses."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...lowering.steps import Step, wrapped
from ..arithmetic import Number, calculate, extremes, wrap
from ..launches import Launch
from . import affine
from .affine import FAR, Linear, Unknown, Value, add, fit, freeze, only, scale

ADDRESS = "the address of a variable"
FLOATS = "floating-point arithmetic"


class Evaluator:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.used_addresses = False  # so the answer does not hold for other pointers

    def evaluate(self, step: Step, args: Sequence[Value]) -> Value:
        op = step.op
        if op == "mov" or (op == "wrap" and step.bits >= 64):
            return args[0]
        if op == "select":
            return self._select(*args)
        if op == "symbol":
            return Linear(0, {step.note: 1})
        if op == "argument":
            return self._argument(step)
        if op in ("opaque", "blend"):
            return Unknown(step.note)
        known = [arg for arg in args if isinstance(arg, Linear)]
        if len(known) < len(args):
            return _despite_unknown(step, args)
        if op in ("add", "sub"):
            return add(known[0], known[1], 1 if op == "add" else -1)
        if op in ("min", "max"):
            a, b = known
            test = self.evaluate(step._replace(op="lt"), [a, b] if op == "min" else [b, a])
            return self._select(a, b, test)
        if op in ("lt", "eq") and step.bits == 64 and (roots := known[0].roots()):
            if roots == known[1].roots():  # two places in one allocation
                step = step._replace(signed=True)
                known = [Linear(each.base, only(each.counters())) for each in known]
            elif op == "eq" and _is_a_root(known[0]) and affine.gap(known[1], Linear(0)) == 0:
                return Linear(0)
        numbers = [each for each in map(self.absolute, known) if isinstance(each, Linear)]
        return _compute(step, numbers) if len(numbers) == len(args) else Unknown(ADDRESS)

    def absolute(self, value: Linear) -> Value:
        """The same, with each root's address as a number."""
        if not (roots := value.terms and value.roots()):
            return value
        total = Linear(value.base, only(value.counters()))
        for root, times in roots.items():
            if not isinstance(root, int):
                return Unknown(ADDRESS)
            self.used_addresses = True
            total = add(total, Linear(wrapped(times * self.launch.address(root))))
        return total

    def alike(self, values: Sequence[Value]) -> list[Linear] | Unknown:
        """The same values, changed so that they differ only in their bases."""
        known = [value for value in values if isinstance(value, Linear)]
        if len(known) < len(values):
            return next(value for value in values if isinstance(value, Unknown))
        if any(value.terms != known[0].terms for value in known):
            if any(value.roots() != known[0].roots() for value in known):
                return self.alike([self.absolute(value) for value in known])
            for value in known:
                freeze(add(Linear(0, value.terms), Linear(0, known[0].terms), -1).counters())
        return known

    def _argument(self, step: Step) -> Value:
        offset = int(step.args[0])
        if self.launch.is_pointer(offset, step.bits // 8):
            return Linear(0, {offset: 1})
        number = self.launch.number(offset, step.bits // 8, step.signed)
        return Unknown("an argument that was not passed") if number is None else Linear(number)

    def _select(self, chosen: Value, other: Value, test: Value) -> Value:
        if isinstance(test, Linear):
            test = self.truth(test)
        if isinstance(test, Unknown):
            return chosen if affine.gap(chosen, other) == 0 else test
        if isinstance(test.base, int):
            return chosen if test.base else other
        both = self.alike([chosen, other])
        if isinstance(both, Unknown):
            return both
        return Linear(np.where(test.base, both[0].base, both[1].base), both[0].terms)

    def truth(self, test: Linear) -> Value:
        """A predicate with no terms, and as one number if every thread agrees."""
        value = self.absolute(test)
        if isinstance(value, Unknown):
            return value
        freeze(value.counters())
        if isinstance(value.base, int):
            return Linear(value.base)
        count = np.count_nonzero(value.base)
        return Linear(value.base if 0 < count < len(value.base) else int(count > 0))


def _is_a_root(value: Linear) -> bool:
    return value.root() is not None and not value.counters() and extremes(value.base) == (0, 0)


def _despite_unknown(step: Step, args: Sequence[Value]) -> Value:
    deciding = 0 if step.op in ("and", "mul") else 1 if (step.op, step.bits) == ("or", 1) else None
    if deciding is not None and any(affine.gap(arg, Linear(deciding)) == 0 for arg in args):
        return Linear(deciding)
    return next(arg for arg in args if isinstance(arg, Unknown))


def _compute(step: Step, args: list[Linear]) -> Value:
    if any(arg.terms and arg.counters() for arg in args):
        if len(args) == 1 and step.op == "wrap":
            return fit(args[0], step.bits, step.signed)
        if len(args) == 2 and (result := _with_counters(step, *args)):
            return result
        for arg in args:
            freeze(arg.counters())
    number = calculate(step, [arg.base for arg in args])
    if number is None:
        return Unknown(FLOATS if step.op == "float" else "a division by zero")
    return Linear(number)


def _with_counters(step: Step, a: Linear, b: Linear) -> Linear | None:
    op = step.op
    if op in ("lt", "eq"):
        a, b = fit(a, step.bits, step.signed), fit(b, step.bits, step.signed)
        ends = extremes(a.base) + extremes(b.base)
        if max(ends) > FAR or min(ends) < (-FAR if step.signed else 0):
            return None
        difference = add(a, b, -1)
        affine.hold_sign(difference, also_zero=op == "eq")
        holds = difference.base < 0 if op == "lt" else difference.base == 0
        return Linear(int(holds) if isinstance(holds, bool) else holds.astype(np.int64))
    if op in ("mul", "and", "or", "xor") and _depth(b) < _depth(a):
        a, b = b, a
    freeze(b.counters())
    if op in ("and", "or", "xor"):
        return _bitwise(step, a, wrap(b.base, step.bits, True))
    bits, signed = (32, False) if op in ("shl", "shr") else (step.bits, step.signed)
    low, high = extremes(wrap(b.base, 64 if op == "mul" else bits, signed))
    if low != high:
        return None
    if op == "mul":
        return scale(a, low)
    if op == "shl" and 0 <= low < min(step.bits, 63):
        return scale(a, 1 << low)
    if op == "shr" and 0 <= low < min(step.bits, 62):
        a = fit(a, step.bits, step.signed)
        return affine.divide(a, 1 << low)[0] if a.terms else None
    if op in ("div", "rem") and 0 < low < FAR:
        a = fit(a, step.bits, step.signed)
        if (least := extremes(a.base)[0]) >= 0:
            affine.confine(a.counters(), least, 4 * FAR)
            return affine.divide(a, low)[op == "rem"]
    return None


def _depth(value: Linear) -> int:
    return min((counter.depth for counter in value.counters()), default=FAR)


def _bitwise(step: Step, a: Linear, mask: Number) -> Linear | None:
    """The terms that lie wholly above the mask's own bits pass through it, or are cleared."""
    low, high = extremes(mask)
    width = max(high, ~low).bit_length()
    if width > 61 or (low < 0 and (high >= 0 or step.op != "and")):
        return None
    if step.op == "and" and low == high == (1 << width) - 1:
        return affine.divide(a, 1 << width)[1]
    freeze(counter for counter, by in a.counters().items() if by % (1 << width))
    base = calculate(step, [a.base, mask])
    assert base is not None
    return Linear(base, {} if step.op == "and" and low >= 0 else a.terms)
