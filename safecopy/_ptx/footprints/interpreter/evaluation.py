"""Computes the result of a `Step` (one operation of the lowered PTX) from affine operands.

An `Affine` value is a *base* number for each thread, plus *terms*: multiples of root addresses and
of induction variables, which stand for ranges of thread blocks or loop iterations. Where a result
would not be affine over a variable's whole range, the range is shortened. To *freeze* a variable is
to shorten its range to the single value 0. The docstring of `affine` has an example.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...lowering.steps import BITWISE_OPS, COMPARISON_OPS, OPAQUE_OPS, Step, wrapped
from ..arithmetic import Number, calculate, min_and_max, wrap
from ..launches import Launch
from . import affine
from .affine import (
    SAFE_MAGNITUDE,
    Affine,
    Unknown,
    Value,
    add,
    as_terms,
    freeze,
    scale,
    wrap_affine,
)

# Reasons for an `Unknown`. A report prints them after "depends on".
_FROM_ADDRESS = "the address of a variable"
_FROM_FLOATS = "floating-point arithmetic"


class AffineEvaluator:
    """Evaluates steps for one launch, keeping root addresses symbolic wherever it can."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        # Set once a pointer argument's actual address is used, so that the results do not hold for
        # a launch with other pointers.
        self.depends_on_addresses = False

    def evaluate(self, step: Step, args: Sequence[Value]) -> Value:
        op = step.op
        if step.is_identity:
            return args[0]
        if op == "select":
            return self._select(*args)
        if op == "symbol":
            return Affine(0, {step.note: 1})
        if op == "argument":
            return self._argument(step)
        if op in OPAQUE_OPS:
            return Unknown(step.note)
        known = [arg for arg in args if isinstance(arg, Affine)]
        if len(known) < len(args):
            return _with_unknown_operand(step, args)
        if op in ("add", "sub"):
            return add(known[0], known[1], 1 if op == "add" else -1)
        if op in ("min", "max"):
            a, b = known
            test = self.evaluate(step._replace(op="lt"), [a, b] if op == "min" else [b, a])
            return self._select(a, b, test)
        if op in COMPARISON_OPS and step.bits == 64 and (roots := known[0].roots()):
            if roots == known[1].roots():  # both point into one allocation: compare the offsets
                step = step._replace(signed=True)
                known = [Affine(each.base, as_terms(each.induction_vars())) for each in known]
            elif (
                op == "eq"
                and _is_a_root(known[0])
                and affine.constant_difference(known[1], Affine(0)) == 0
            ):
                return Affine(0)  # a root is never null
        numbers = [each for each in map(self.absolute, known) if isinstance(each, Affine)]
        return _compute(step, numbers) if len(numbers) == len(args) else Unknown(_FROM_ADDRESS)

    def absolute(self, value: Affine) -> Value:
        """Substitute each root's address. The address of a module variable is unknown."""
        if not (roots := value.terms and value.roots()):
            return value
        total = Affine(value.base, as_terms(value.induction_vars()))
        for root, times in roots.items():
            if not isinstance(root, int):
                return Unknown(_FROM_ADDRESS)
            self.depends_on_addresses = True
            total = add(total, Affine(wrapped(times * self.launch.address(root))))
        return total

    def with_same_terms(self, values: Sequence[Value]) -> list[Affine] | Unknown:
        """Return the values rewritten to differ only in their bases, or else an `Unknown`.

        One `Affine` can then hold a different one of the values for each thread.
        """
        known = [value for value in values if isinstance(value, Affine)]
        if len(known) < len(values):
            return next(value for value in values if isinstance(value, Unknown))
        if any(value.terms != known[0].terms for value in known):
            if any(value.roots() != known[0].roots() for value in known):
                # Replace each root by its address in this launch, which is a plain number.
                return self.with_same_terms([self.absolute(value) for value in known])
            # Freeze each induction variable whose coefficient differs between the values. Its terms
            # are then always 0, so the values themselves need no change.
            for value in known:
                difference = add(Affine(0, value.terms), Affine(0, known[0].terms), -1)
                freeze(difference.induction_vars())
        return known

    def _argument(self, step: Step) -> Value:
        """Read a kernel argument. A pointer becomes a root, and anything else a number."""
        offset = int(step.args[0])
        if self.launch.is_pointer(offset, step.bits // 8):
            return Affine(0, {offset: 1})
        number = self.launch.number(offset, step.bits // 8, step.signed)
        return Unknown("an argument that was not passed") if number is None else Affine(number)

    def _select(self, chosen: Value, other: Value, test: Value) -> Value:
        """Return `chosen` for the threads whose `test` is true, and `other` for the rest."""
        if isinstance(test, Affine):
            test = self.as_predicate(test)
        if isinstance(test, Unknown):
            return chosen if affine.constant_difference(chosen, other) == 0 else test
        if isinstance(test.base, int):
            return chosen if test.base else other
        both = self.with_same_terms([chosen, other])
        if isinstance(both, Unknown):
            return both
        return Affine(np.where(test.base, both[0].base, both[1].base), both[0].terms)

    def as_predicate(self, test: Affine) -> Value:
        """Reduce a predicate to a value with no terms, and to one number if all threads agree."""
        value = self.absolute(test)
        if isinstance(value, Unknown):
            return value
        freeze(value.induction_vars())
        if isinstance(value.base, int):
            return Affine(value.base)
        count = np.count_nonzero(value.base)
        return Affine(value.base if 0 < count < len(value.base) else int(count > 0))


def _is_a_root(value: Affine) -> bool:
    """Return whether `value` is exactly a root's address, with no offset, in every thread."""
    return (
        value.root() is not None
        and not value.induction_vars()
        and min_and_max(value.base) == (0, 0)
    )


def _with_unknown_operand(step: Step, args: Sequence[Value]) -> Value:
    """Return the unknown operand, unless another decides the result, as 0 does in a product."""
    absorbing = 0 if step.op in ("and", "mul") else 1 if (step.op, step.bits) == ("or", 1) else None
    if absorbing is not None and any(
        affine.constant_difference(arg, Affine(absorbing)) == 0 for arg in args
    ):
        return Affine(absorbing)
    return next(arg for arg in args if isinstance(arg, Unknown))


def _compute(step: Step, args: list[Affine]) -> Value:
    """Evaluate a step on operands that have no roots, keeping induction variables if possible."""
    if any(arg.terms and arg.induction_vars() for arg in args):
        if len(args) == 1 and step.op == "wrap":
            return wrap_affine(args[0], step.bits, step.signed)
        if len(args) == 2 and (result := _compute_affine(step, *args)):
            return result
        for arg in args:  # the result is not affine, so only the bases can be used
            freeze(arg.induction_vars())
    number = calculate(step, [arg.base for arg in args])
    if number is None:
        return Unknown(_FROM_FLOATS if step.op == "float" else "a division by zero")
    return Affine(number)


def _compute_affine(step: Step, a: Affine, b: Affine) -> Affine | None:
    """Return the result as an affine value, or None if the operation cannot keep it affine."""
    op = step.op
    if op in COMPARISON_OPS:
        a, b = wrap_affine(a, step.bits, step.signed), wrap_affine(b, step.bits, step.signed)
        ends = min_and_max(a.base) + min_and_max(b.base)
        # Give up if `a - b` might overflow, or an unsigned operand is held as a negative number.
        if max(ends) > SAFE_MAGNITUDE or min(ends) < (-SAFE_MAGNITUDE if step.signed else 0):
            return None
        difference = add(a, b, -1)
        affine.keep_sign(difference, also_zero=op == "eq")
        holds = difference.base < 0 if op == "lt" else difference.base == 0
        return Affine(int(holds) if isinstance(holds, bool) else holds.astype(np.int64))
    # Only `a` keeps its induction variables. If the order is free, keep those of lower depth.
    if op in ("mul", "and", "or", "xor") and _lowest_depth(b) < _lowest_depth(a):
        a, b = b, a
    freeze(b.induction_vars())
    if op in BITWISE_OPS:
        return _bitwise(step, a, wrap(b.base, step.bits, signed=True))
    bits, signed = (32, False) if op in ("shl", "shr") else (step.bits, step.signed)
    low, high = min_and_max(wrap(b.base, 64 if op == "mul" else bits, signed))
    if low != high:  # `b` differs between threads, but a coefficient cannot
        return None
    if op == "mul":
        return scale(a, low)
    if op == "shl" and 0 <= low < min(step.bits, 63):
        return scale(a, 1 << low)
    if op == "shr" and 0 <= low < min(step.bits, 62):
        a = wrap_affine(a, step.bits, step.signed)
        return affine.divide(a, 1 << low)[0] if a.terms else None
    if op in ("div", "rem") and 0 < low < SAFE_MAGNITUDE:
        a = wrap_affine(a, step.bits, step.signed)
        # `divide` rounds down and PTX towards zero, so `a` must not be or become negative.
        if (least := min_and_max(a.base)[0]) >= 0:
            affine.confine(a.induction_vars(), least, 4 * SAFE_MAGNITUDE)
            quotient, remainder = affine.divide(a, low)
            return remainder if op == "rem" else quotient
    return None


def _lowest_depth(value: Affine) -> int:
    """Return the lowest `depth` of the value's induction variables; a huge number if none."""
    return min((var.depth for var in value.induction_vars()), default=SAFE_MAGNITUDE)


def _bitwise(step: Step, a: Affine, mask: Number) -> Affine | None:
    """Apply a bitwise operation to `a` and a mask, or return None if the result is not affine.

    A term that affects only bits above the mask's width passes through unchanged, or is cleared.
    The variables of the other terms are frozen.
    """
    low, high = min_and_max(mask)
    width = max(high, ~low).bit_length()
    # Above `width`, the mask's bits must be all 0 in every thread, or for `and`, all 1.
    if width > 61 or (low < 0 and (high >= 0 or step.op != "and")):
        return None
    if step.op == "and" and low == high == (1 << width) - 1:
        _, remainder = affine.divide(a, 1 << width)  # `a & 7` is `a % 8`
        return remainder
    freeze(var for var, factor in a.induction_vars().items() if factor % (1 << width))
    base = calculate(step, [a.base, mask])
    assert base is not None
    return Affine(base, {} if step.op == "and" and low >= 0 else a.terms)
