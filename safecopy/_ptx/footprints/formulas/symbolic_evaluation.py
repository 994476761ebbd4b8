"""Computes each step's result as a polynomial that equals it in its significant bits.

Index arithmetic is assumed not to wrap around. Each such assumption is recorded as a *requirement*,
which the generated function checks for each launch. A *wrapping* variable, such as one computed
from data, is expected to wrap around. It gets a wider range, and no requirement.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import reduce
from typing import NamedTuple

from ...budgets import Budget
from ...lowering.steps import COMPARISON_OPS, OPAQUE_OPS, Step, type_limits, wrapped
from .polynomials import ZERO, Poly, poly, symbol
from .ranges import (
    IMPOSSIBLE,
    UNCONSTRAINED,
    Constraint,
    Constraints,
    Range,
    RangeAnalysis,
    common_constraints,
    nonnegative,
)
from .unrolling import UnrolledLoop

MAX_TERMS, MAX_DEGREE = 64, 8
# A 32-bit index that is multiplied by this much is taken for a hash, which is meant to wrap.
HASH_FACTOR = 1 << 26
UNROLL_FACTORS = (2, 4, 8, 16, 32)
_PYTHON_OPERATORS = {"and": "&", "or": "|", "xor": "^"}


class Predicate(NamedTuple):
    """A predicate, as the constraints that hold if it is false and if it is true."""

    if_false: Constraints = UNCONSTRAINED
    if_true: Constraints = UNCONSTRAINED


Value = Poly | Predicate


def as_predicate(value: Value) -> Predicate:
    if isinstance(value, Predicate):
        return value
    return (
        Predicate() if value.variables else Predicate(nonnegative(-value), nonnegative(value - 1))
    )


class SymbolicEvaluator(RangeAnalysis):
    """Evaluates steps on polynomials and predicates, and collects the requirements."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self.constraints = UNCONSTRAINED  # the path constraints at the step being evaluated
        # Each polynomial must be at least 0 wherever its constraints hold.
        self.requirements: list[tuple[Poly, Constraints]] = []
        self.wrapping: set[int] = set()
        # Candidate unrolled loops, by their remainder. Any `x & 3` may be such a remainder.
        self.unrollings: dict[Poly, UnrolledLoop] = {}
        # The dividend and divisor of each quotient.
        self._divisions: dict[Poly, tuple[Poly, Poly]] = {}
        self._derived: dict[Hashable, Poly] = {}
        # The same, for floor divisions by a constant.
        self._quotients: dict[Poly, tuple[Poly, int]] = {}
        # Maps the polynomial `a - a / b * b` to a function that makes the variable for `a % b`.
        self._remainders: dict[Poly, Callable[[], Poly]] = {}

    def require(self, *values: Poly) -> None:
        """Require each value to be at least 0 under the current path constraints."""
        self.requirements += [(value, self.constraints) for value in values]

    def may_wrap_around(self, *values: Poly) -> bool:
        return any(value.variables & self.wrapping for value in values)

    def unknown(self, bits: int = 64, signed: bool = True) -> Poly:
        """Return a new wrapping variable that may have any value of the type."""
        low, high = type_limits(bits, signed)
        value = self.variable(lambda _: (poly(low), poly(high)))
        self.wrapping |= value.variables
        return value

    def merge(self, alternatives: Iterable[tuple[Value, Constraints]]) -> Value:
        """Return a value that stands for any one of the alternatives, as where paths rejoin."""
        possible = [
            (value, constraints)
            for value, constraints in alternatives
            if IMPOSSIBLE not in constraints
        ]
        if len({value for value, _ in possible}) <= 1:
            return possible[0][0] if possible else ZERO
        numbers = [
            (value, constraints) for value, constraints in possible if isinstance(value, Poly)
        ]
        if len(numbers) < len(possible):
            sides = (
                [as_predicate(v)[side] | constraints for v, constraints in possible]
                for side in (0, 1)
            )
            return Predicate(*map(common_constraints, sides))
        merged = self.one_of(numbers)
        if self.may_wrap_around(*(value for value, _ in numbers)):
            self.wrapping |= merged.variables
        return merged

    def evaluate(self, step: Step, args: list[Value]) -> Value:
        op, numbers = step.op, [arg for arg in args if isinstance(arg, Poly)]
        if step.is_identity:
            return args[0]
        if op in OPAQUE_OPS:
            return self.unknown(min(step.bits, 64), step.signed)
        if op == "select":
            if len(numbers) == 3 and not any(each.variables for each in numbers):
                return self.uniforms.choose(numbers[2] - 1, numbers[0], numbers[1])
            test = as_predicate(args[2])
            return self.merge([(args[0], test.if_true), (args[1], test.if_false)])
        if len(numbers) < len(args):
            return _predicate_logic(op, args) if op in _PYTHON_OPERATORS else self.unknown()
        if op == "wrap":
            return self._wrap(numbers[0], step.bits, step.signed)
        if op in ("popc", "clz"):
            return self.variable(lambda _: (ZERO, poly(step.bits)))
        if op in ("float", "brev"):
            return self.unknown()
        a, b = numbers
        if op in COMPARISON_OPS:
            return self._compare(step, a, b)
        if op in _PYTHON_OPERATORS:
            value, factor = self._bitwise(step, a, b), b.constant + 1
            if op == "and" and b.is_constant and factor in UNROLL_FACTORS:
                division = self._divisions.get(a - 1, (a - 1, poly(1)))
                self.unrollings[value] = UnrolledLoop(a, factor, value, *division)
            return value
        return self._arithmetic(step, a, b)

    def _derived_variable(self, key: Hashable, bounds: Callable[..., Range], *args: Poly) -> Poly:
        """Return the variable for an operation, whose range is computed from its operands'.

        `bounds` receives the lower and the upper bound of each operand in turn.
        """
        if (key, args) not in self._derived:
            self._derived[key, args] = value = self.variable(
                lambda constraints: bounds(
                    *(end for arg in args for end in self.bounds(arg, constraints))
                )
            )
            self.wrapping |= value.variables if self.may_wrap_around(*args) else set()
        return self._derived[key, args]

    def _wrap(self, a: Poly, bits: int, signed: bool, may_wrap: bool = False) -> Poly:
        """Return `a` wrapped to an integer type, or `a` itself with a requirement that it fits."""
        (least, most), uniforms = type_limits(bits, signed), self.uniforms
        if not a.variables:
            low, high = uniforms.limits(a)
            if low == high or least <= low <= high <= most:
                return a if low < high else poly(wrapped(low, bits, signed))
            if low > 0 and bits >= 32:  # a product of the launch's sizes
                self.require(-a + most)
                return a
            a = uniforms.named(a)
            outside = f"({a} - {least} & {most - least}) + {least}"
            return uniforms.define(f"{a} if {least} <= {a} <= {most} else {outside}", least, most)
        may_wrap |= bits == 32 and any(s and abs(by) >= HASH_FACTOR for s, by in a.terms)
        if bits >= 32 and not may_wrap and not self.may_wrap_around(a):
            self.require(a - least, -a + most)
            return a

        def bounds(low: Poly, high: Poly) -> Range:
            fits = uniforms.min(low - least, -high + most)
            return uniforms.choose(fits, low, poly(least)), uniforms.choose(fits, high, poly(most))

        value = self._derived_variable((bits, signed), bounds, a)
        self._derived[(bits, signed), (value,)] = value
        self.wrapping |= value.variables
        return value

    def _compare(self, step: Step, a: Poly, b: Poly) -> Value:
        size = 1 << step.bits

        def wrap(value: Poly) -> Poly:
            return self._wrap(value, step.bits, step.signed)

        if not a.variables and not b.variables:
            if step.op == "eq":
                return self.is_zero(wrap(a) - wrap(b))
            return self.uniforms.choose(wrap(a) - wrap(b), ZERO, poly(1))
        if self.may_wrap_around(a, b):
            if a.variables and b.variables:
                return Predicate()
            a, b = wrap(a), wrap(b)
        elif step.op == "eq":
            self.require(a - b + (size - 1), b - a + (size - 1))
        elif step.signed or (a.variables and b.variables):
            a, b = wrap(a), wrap(b)
        elif a.variables:
            return self._unsigned_less_than(a, wrap(b), size)
        else:
            return Predicate(*self._unsigned_less_than(b, wrap(a) + 1, size)[::-1])
        if step.op == "eq":
            return Predicate(
                frozenset([Constraint(a - b, is_nonzero=True)]), nonnegative(a - b, b - a)
            )
        return Predicate(nonnegative(a - b), nonnegative(b - a - 1))

    def _unsigned_less_than(self, a: Poly, limit: Poly, size: int) -> Predicate:
        """Evaluate the unsigned comparison `a < limit`, in a type that has `size` values.

        The compiler writes `0 <= a && a < limit` as one such comparison.
        """
        if size < 1 << 32:
            return Predicate()
        if self.uniforms.limits(low := self.bounds(a, self.constraints)[0])[0] >= 0:
            self.require(-a + (size - 1))
            return Predicate(nonnegative(a - limit), nonnegative(limit - a - 1))
        self.require(-a + (size - 1), a - limit + size)
        wrap_offset = self.uniforms.choose(low, ZERO, poly(size))
        return Predicate(nonnegative(a + wrap_offset - limit), nonnegative(limit - a - 1, a))

    def _bitwise(self, step: Step, a: Poly, b: Poly) -> Poly:
        op, bits, uniforms = step.op, step.bits, self.uniforms
        if not a.variables and not b.variables:
            a, b = (self._wrap(each, bits, bits > 1) for each in (a, b))
            (low, high), (least, most) = uniforms.limits(a), uniforms.limits(b)
            top = 1 << max(high, most, ~low, ~least).bit_length()
            ends = (
                (0, most) if op == "and" and least >= 0 else (-top * (min(low, least) < 0), top - 1)
            )
            return uniforms.define(f"{a} {_PYTHON_OPERATORS[op]} {b}", *ends)
        a, b = (a, b) if a.variables else (b, a)
        mask = wrapped(b.constant, bits) if b.is_constant and bits > 1 else None
        for upper, lower in ((a, b), (b, a)) if op != "and" else ():
            first, last = map(uniforms.limits, self.bounds(lower, UNCONSTRAINED))
            if first[0] >= 0 and last[1] < upper.content & -upper.content:
                return a + b  # the operands have no set bit in common
        if op == "and" and mask is not None and mask < 0 and -mask & ~mask == 0:
            return self._floor(a, -mask) * -mask
        if op == "and" and not b.variables:

            def masked(low: Poly, high: Poly, limit: Poly, _: Poly) -> Range:
                return ZERO, uniforms.choose(low, uniforms.min(high, limit), limit)

            return self._derived_variable("mask", masked, a, self._wrap(b, bits, False))
        a, b = (self._wrap(each, bits, False, may_wrap=True) for each in (a, b))
        return self._derived_variable(op, lambda _, high, __, most: (ZERO, high + most), a, b)

    def _arithmetic(self, step: Step, a: Poly, b: Poly) -> Poly:
        op, bits, uniforms = step.op, step.bits, self.uniforms
        if op in ("add", "sub"):
            total = a + b if op == "add" else a - b
            if total in self._remainders:
                return self._remainders[total]()
            return total if len(total.terms) <= MAX_TERMS else self.unknown()
        if op in ("shl", "shr"):
            if b.variables:
                return self.unknown()
            count = uniforms.min(self._wrap(b, 32, False), poly(64))
            b = uniforms.define(f"1 << {count}", *(1 << end for end in uniforms.limits(count)))
        if op in ("mul", "shl"):
            return self._product(a, b)
        if op == "shr" and b == poly(1 << bits - 1) and a.variables and not self.may_wrap_around(a):
            self.require(a := self._fold_quotients(a), b - a - 1)
            # This extracts the sign of a dividend, which has just been required not to be negative.
            return ZERO
        if op == "shr":
            fitted = self._wrap(folded := self._fold_quotients(a), bits, step.signed)
            if not b.is_constant:
                return self._quotient(fitted, b)
            quotient = self._floor(fitted, b.constant)
            self._divisions[quotient] = fitted, b
            if a != folded == fitted:
                self._quotients[quotient] = a, b.constant
            return quotient
        if op in ("div", "rem") and not b.variables and not b.is_constant:
            # No need to wrap `b`: it is required to be positive below.
            self.require(-b + type_limits(bits, step.signed)[1])
        else:
            b = self._wrap(b, bits, step.signed)
        a = self._wrap(a, bits, step.signed)
        if op == "mulhi":
            return self.unknown() if a.variables and b.variables else self._floor(a * b, 1 << 64)
        if op in ("min", "max"):
            pick = uniforms.min if op == "min" else uniforms.max
            if not a.variables and not b.variables:
                return pick(a, b)
            return self._derived_variable(op, lambda p, q, r, s: (pick(p, r), pick(q, s)), a, b)
        if b.variables:
            return self.unknown()
        self.require(b - 1)
        if not a.variables:
            quotient = uniforms.choose(a, uniforms.floor(a, b), -uniforms.floor(-a, b))
            return quotient if op == "div" else a - quotient * b
        if op == "rem":
            return self._remainder(a, b)
        quotient = self._derived_variable(
            op,
            lambda low, high, *_: (
                uniforms.floor(low, b),
                uniforms.floor(uniforms.max(high, ZERO), b),
            ),
            a,
            b,
        )
        self._divisions[quotient] = a, b
        self._remainders[a - quotient * b] = lambda: self._remainder(a, b)
        return quotient

    def _product(self, a: Poly, b: Poly) -> Poly:
        def bounds(*ends: Poly) -> Range:
            low, high, least, most = map(self.uniforms.named, ends)
            corners = low * least, low * most, high * least, high * most
            return reduce(self.uniforms.min, corners), reduce(self.uniforms.max, corners)

        if a.variables and b.variables:
            return self._wrap(self._derived_variable("mul", bounds, a, b), 64, True, may_wrap=True)
        product = Poly((symbols, wrapped(factor)) for symbols, factor in (a * b).terms)
        is_small = all(len(symbols) <= MAX_DEGREE for symbols, _ in product.terms)
        return product if is_small and len(product.terms) <= MAX_TERMS else self.unknown()

    def _remainder(self, a: Poly, b: Poly) -> Poly:
        def bounds(low: Poly, high: Poly, *_: Poly) -> Range:
            least = uniforms.max(uniforms.min(low, ZERO), -b + 1)
            return least, uniforms.min(uniforms.max(high, ZERO), b - 1)

        uniforms = self.uniforms
        return self._derived_variable("rem", bounds, a, b)

    def _quotient(self, a: Poly, b: Poly) -> Poly:
        floor = self.uniforms.floor
        if not a.variables:
            return floor(a, b)
        return self._derived_variable(
            "floor", lambda low, high, *_: (floor(low, b), floor(high, b)), a, b
        )

    def _floor(self, a: Poly, divisor: int) -> Poly:
        """Return `a // divisor`, and record it so that a later remainder can be recognised.

        The compiler divides by a constant with a multiplication and shifts, so successive divisions
        are combined, and the source's divisor is recovered from the multiplier.
        """
        if a in self._quotients:
            a, divisor = self._quotients[a][0], self._quotients[a][1] * divisor
        quotient = self._quotient(a, poly(divisor))
        if a.variables:
            self._quotients[quotient] = a, divisor
            dividend, true_divisor = a.divided(a.content), -(-divisor // a.content)
            error = a.content * true_divisor - divisor

            def remainder() -> Poly:
                self.require(dividend, -dividend * error + (divisor - 1))
                return self._remainder(dividend, poly(true_divisor))

            if error << 30 <= divisor and not self.may_wrap_around(a):
                self._remainders[dividend - quotient * true_divisor] = remainder
        return quotient

    def _fold_quotients(self, a: Poly) -> Poly:
        """Rewrite `x + y // d` as `(x * d + y) // d`, where `x` and `y` share a variable."""
        for variable in sorted(a.variables):
            times, quotient = a.coefficient(variable), symbol(variable)
            if quotient in self._quotients and times in (poly(1), poly(-1)):
                (top, divisor), rest = self._quotients[quotient], a - times * quotient
                if rest.variables & top.variables:
                    top = top if times == poly(1) else -top + (divisor - 1)
                    return self._floor(self._fold_quotients(rest * divisor + top), divisor)
        return a


def _predicate_logic(op: str, args: list[Value]) -> Predicate:
    a, b = map(as_predicate, args)
    if op == "xor":
        return Predicate(a.if_true, a.if_false) if args[1] == poly(1) else Predicate()
    if op == "and":
        return Predicate(common_constraints([a.if_false, b.if_false]), a.if_true | b.if_true)
    return Predicate(a.if_false | b.if_false, common_constraints([a.if_true, b.if_true]))
