"""Computes the result of each `Step` (one operation of the lowered PTX) as a polynomial.

The polynomial equals the register in its *significant bits*: the low 32 for a 32-bit instruction,
and so on. Its symbols are *uniform*, with one value for a whole launch, or are *variables*, which
differ between threads or loop iterations. For example:

    int i = blockIdx.x * blockDim.x + threadIdx.x;   the polynomial `ctaid * ntid + tid`
    if (i < n)                                       a `Predicate`; if true, `n - 1 - i >= 0`
        x[i] = 0;                                    the address `x + 4 * i`

That holds only if `i` does not overflow an `int`. So the evaluator records the *requirement*
`2**31 - 1 - i >= 0`. The function that `codegen` generates for the kernel checks every requirement
for each launch, and gives no result if one fails.

A *wrapping* variable, such as a hash or a value loaded from memory, is expected to overflow. Where
it does, it gets the whole range of its type, and there is no requirement.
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

# A polynomial with more terms, or with more symbols in a term, is treated as unknown.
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
    """Convert a number that is 0 or 1 to a predicate. One with variables implies nothing."""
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
        # Each requirement is a polynomial that must be at least 0 wherever its constraints hold.
        self.requirements: list[tuple[Poly, Constraints]] = []
        self._wrapping_variables: set[int] = set()
        # The compiler computes the leftover iterations of a loop unrolled by 4 as `count & 3`. So
        # for each such `and`, this maps its result to the loop that it would imply.
        # `symbolic_execution` looks here for a match when it reaches a real loop.
        self.unrolled_loops: dict[Poly, UnrolledLoop] = {}
        # Maps the result of a `div` or `shr` step to its (dividend, divisor). It is used only to
        # find an unrolled loop's distance and increment from its iteration count.
        self._division_operands: dict[Poly, tuple[Poly, Poly]] = {}
        # The cache of `_derived_variable`, so that equal operations give the same variable.
        self._derived_variables: dict[Hashable, Poly] = {}
        # Maps each variable for `a // d`, where `d` is a constant, to `(a, d)`. It is used to
        # combine the shifts with which the compiler divides by a constant into one division.
        self._constant_floors: dict[Poly, tuple[Poly, int]] = {}
        # The compiler writes `a % b` as `a - a / b * b`. This maps that polynomial to a function
        # that makes a variable for `a % b`, which has much tighter bounds.
        self._remainders: dict[Poly, Callable[[], Poly]] = {}

    def require(self, *values: Poly) -> None:
        """Require each value to be at least 0 under the current path constraints."""
        self.requirements += [(value, self.constraints) for value in values]

    def may_wrap_around(self, *values: Poly) -> bool:
        """Return whether any value has a wrapping variable, and so must be allowed to overflow."""
        return any(value.variables & self._wrapping_variables for value in values)

    def unknown(self, bits: int = 64, signed: bool = True) -> Poly:
        """Return a new wrapping variable that may have any value of the type."""
        low, high = type_limits(bits, signed)
        value = self.variable(lambda _: (poly(low), poly(high)))
        self._wrapping_variables |= value.variables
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
        if len(numbers) < len(possible):  # some alternative is a predicate
            tests = [(as_predicate(value), constraints) for value, constraints in possible]
            return Predicate(
                common_constraints(test.if_false | constraints for test, constraints in tests),
                common_constraints(test.if_true | constraints for test, constraints in tests),
            )
        merged = self.one_of(numbers)
        if self.may_wrap_around(*(value for value, _ in numbers)):
            self._wrapping_variables |= merged.variables
        return merged

    def evaluate(self, step: Step, args: list[Value]) -> Value:
        op, numbers = step.op, [arg for arg in args if isinstance(arg, Poly)]
        if step.is_identity:
            return args[0]
        if op in OPAQUE_OPS:
            return self.unknown(min(step.bits, 64), step.signed)
        if op == "select":
            if len(numbers) == 3 and not any(each.variables for each in numbers):
                first, second, condition = numbers
                return self.uniforms.choose(condition - 1, first, second)
            chosen, other, test = args
            if_false, if_true = as_predicate(test)
            return self.merge([(chosen, if_true), (other, if_false)])
        if len(numbers) < len(args):  # some operand is a predicate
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
                # `a` may be an iteration count, `distance // increment + 1`. If no division
                # produced it, the increment is 1.
                distance, increment = self._division_operands.get(a - 1, (a - 1, poly(1)))
                self.unrolled_loops[value] = UnrolledLoop(a, factor, value, distance, increment)
            return value
        return self._arithmetic(step, a, b)

    def _derived_variable(self, key: Hashable, bounds: Callable[..., Range], *args: Poly) -> Poly:
        """Return a variable for the result of an operation that is not a polynomial, such as `%`.

        `key` identifies the operation, and `args` are its operands. `bounds` computes the result's
        range. It receives the lower and the upper bound of each operand in turn.
        """
        if (key, args) not in self._derived_variables:
            self._derived_variables[key, args] = value = self.variable(
                lambda constraints: bounds(
                    *(end for arg in args for end in self.bounds(arg, constraints))
                )
            )
            self._wrapping_variables |= value.variables if self.may_wrap_around(*args) else set()
        return self._derived_variables[key, args]

    def _wrap(self, a: Poly, bits: int, signed: bool, may_wrap: bool = False) -> Poly:
        """Return `a` wrapped to an integer type, or `a` itself with a requirement that it fits.

        With `may_wrap`, overflow of an `a` that has variables is normal, so nothing is required.
        The same goes for types of fewer than 32 bits.
        """
        (least, most), uniforms = type_limits(bits, signed), self.uniforms
        if not a.variables:
            low, high = uniforms.limits(a)
            if low == high or least <= low <= high <= most:
                return a if low < high else poly(wrapped(low, bits, signed))
            if low > 0 and bits >= 32:  # a product of the launch's sizes
                self.require(-a + most)
                return a
            a = uniforms.named(a)
            overflowed = f"({a} - {least} & {most - least}) + {least}"
            return uniforms.define(
                f"{a} if {least} <= {a} <= {most} else {overflowed}", least, most
            )
        may_wrap |= bits == 32 and any(
            symbols and abs(factor) >= HASH_FACTOR for symbols, factor in a.terms
        )
        if bits >= 32 and not may_wrap and not self.may_wrap_around(a):
            self.require(a - least, -a + most)
            return a

        def bounds(low: Poly, high: Poly) -> Range:
            # At least 0 if the operand's whole range is within the type's.
            fits = uniforms.min(low - least, -high + most)
            return uniforms.choose(fits, low, poly(least)), uniforms.choose(fits, high, poly(most))

        value = self._derived_variable((bits, signed), bounds, a)
        self._derived_variables[(bits, signed), (value,)] = value  # wrapping again changes nothing
        self._wrapping_variables |= value.variables
        return value

    def _compare(self, step: Step, a: Poly, b: Poly) -> Value:
        """Evaluate `a < b` or `a == b`, in the step's type."""
        size = 1 << step.bits  # the number of values of the type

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
            # Numbers less than `size` apart are equal exactly if their significant bits are.
            self.require(a - b + (size - 1), b - a + (size - 1))
        elif step.signed or (a.variables and b.variables):
            a, b = wrap(a), wrap(b)
        elif a.variables:
            return self._unsigned_less_than(a, wrap(b), size)
        else:
            opposite = self._unsigned_less_than(b, wrap(a) + 1, size)  # `b <= a`
            return Predicate(if_false=opposite.if_true, if_true=opposite.if_false)
        if step.op == "eq":
            return Predicate(
                frozenset([Constraint(a - b, is_nonzero=True)]), nonnegative(a - b, b - a)
            )
        return Predicate(nonnegative(a - b), nonnegative(b - a - 1))

    def _unsigned_less_than(self, a: Poly, limit: Poly, size: int) -> Predicate:
        """Evaluate the unsigned comparison `a < limit`, in a type that has `size` values.

        The compiler writes `0 <= a && a < limit` as one such comparison.
        """
        if size < 1 << 32:  # narrow types often overflow, so nothing is inferred
            return Predicate()
        low, _ = self.bounds(a, self.constraints)
        if self.uniforms.limits(low)[0] >= 0:  # `a` is not negative in any launch
            self.require(-a + (size - 1))
            return Predicate(nonnegative(a - limit), nonnegative(limit - a - 1))
        # A negative `a` is compared as `a + size`, which is required to fail the test.
        self.require(-a + (size - 1), a - limit + size)
        wrap_offset = self.uniforms.choose(low, ZERO, poly(size))
        return Predicate(nonnegative(a + wrap_offset - limit), nonnegative(limit - a - 1, a))

    def _bitwise(self, step: Step, a: Poly, b: Poly) -> Poly:
        """Evaluate `and`, `or` or `xor` on numbers."""
        op, bits, uniforms = step.op, step.bits, self.uniforms
        if not a.variables and not b.variables:
            a, b = (self._wrap(each, bits, signed=bits > 1) for each in (a, b))
            (low, high), (least, most) = uniforms.limits(a), uniforms.limits(b)
            # Both operands, and so the result, are from `-top` to `top - 1`.
            top = 1 << max(high, most, ~low, ~least).bit_length()
            ends = (
                (0, most) if op == "and" and least >= 0 else (-top * (min(low, least) < 0), top - 1)
            )
            return uniforms.define(f"{a} {_PYTHON_OPERATORS[op]} {b}", *ends)
        a, b = (a, b) if a.variables else (b, a)  # now `a` has variables
        mask = wrapped(b.constant, bits) if b.is_constant and bits > 1 else None
        if op != "and":
            for upper, lower in ((a, b), (b, a)):
                (least, _), (_, most) = map(uniforms.limits, self.bounds(lower, UNCONSTRAINED))
                alignment = upper.content & -upper.content  # a power of 2 that divides `upper`
                if least >= 0 and most < alignment:
                    return a + b  # the operands have no set bit in common
        if op == "and" and mask is not None and mask < 0 and -mask & ~mask == 0:
            return self._floor(a, -mask) * -mask  # `a & -8` rounds down to a multiple of 8
        if op == "and" and not b.variables:

            def masked(low: Poly, high: Poly, limit: Poly, _: Poly) -> Range:
                return ZERO, uniforms.choose(low, uniforms.min(high, limit), limit)

            return self._derived_variable("mask", masked, a, self._wrap(b, bits, signed=False))
        a, b = (self._wrap(each, bits, signed=False, may_wrap=True) for each in (a, b))
        # No bitwise operation on unsigned numbers gives more than their sum.
        return self._derived_variable(
            op, lambda _, a_high, __, b_high: (ZERO, a_high + b_high), a, b
        )

    def _arithmetic(self, step: Step, a: Poly, b: Poly) -> Poly:
        """Evaluate `add`, `sub`, `mul`, `mulhi`, `div`, `rem`, `shl`, `shr`, `min` or `max`."""
        op, bits, uniforms = step.op, step.bits, self.uniforms
        if op in ("add", "sub"):
            total = a + b if op == "add" else a - b
            if total in self._remainders:
                return self._remainders[total]()
            return total if len(total.terms) <= MAX_TERMS else self.unknown()
        # A shift is a multiplication or a division, so replace `b` with `1 << b`.
        if op in ("shl", "shr"):
            if b.variables:
                return self.unknown()
            count = uniforms.min(self._wrap(b, 32, signed=False), poly(64))
            b = uniforms.define(f"1 << {count}", *(1 << end for end in uniforms.limits(count)))
        if op in ("mul", "shl"):
            return self._product(a, b)
        if op == "shr" and b == poly(1 << bits - 1) and a.variables and not self.may_wrap_around(a):
            # A signed division extracts the sign bit like this. Require that bit to be 0.
            self.require(a := self._fold_quotients(a), b - a - 1)
            return ZERO
        if op == "shr":
            fitted = self._wrap(folded := self._fold_quotients(a), bits, step.signed)
            if not b.is_constant:
                return self._unrecorded_floor(fitted, b)
            quotient = self._floor(fitted, b.constant)
            self._division_operands[quotient] = fitted, b
            # If `a` was folded and then needed no wrapping, record it in its original form.
            if a != folded == fitted:
                self._constant_floors[quotient] = a, b.constant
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
            return self._derived_variable(
                op,
                lambda a_low, a_high, b_low, b_high: (pick(a_low, b_low), pick(a_high, b_high)),
                a,
                b,
            )
        # Only `div` and `rem` remain. They round towards zero, and need a positive uniform divisor.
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
        self._division_operands[quotient] = a, b
        self._remainders[a - quotient * b] = lambda: self._remainder(a, b)
        return quotient

    def _product(self, a: Poly, b: Poly) -> Poly:
        def bounds(*ends: Poly) -> Range:
            a_low, a_high, b_low, b_high = map(self.uniforms.named, ends)
            corners = a_low * b_low, a_low * b_high, a_high * b_low, a_high * b_high
            return reduce(self.uniforms.min, corners), reduce(self.uniforms.max, corners)

        if a.variables and b.variables:  # a term cannot have two variables
            return self._wrap(
                self._derived_variable("mul", bounds, a, b), 64, signed=True, may_wrap=True
            )
        product = Poly((symbols, wrapped(factor)) for symbols, factor in (a * b).terms)
        is_small = all(len(symbols) <= MAX_DEGREE for symbols, _ in product.terms)
        return product if is_small and len(product.terms) <= MAX_TERMS else self.unknown()

    def _remainder(self, a: Poly, b: Poly) -> Poly:
        """Return a variable for C's `a % b`, which has the sign of `a`. `b` is positive."""

        def bounds(low: Poly, high: Poly, *_: Poly) -> Range:
            least = uniforms.max(uniforms.min(low, ZERO), -b + 1)
            return least, uniforms.min(uniforms.max(high, ZERO), b - 1)

        uniforms = self.uniforms
        return self._derived_variable("rem", bounds, a, b)

    def _unrecorded_floor(self, a: Poly, b: Poly) -> Poly:
        """Return `a // b`, for a positive uniform `b`. Unlike `_floor`, it combines nothing."""
        floor = self.uniforms.floor
        if not a.variables:
            return floor(a, b)
        return self._derived_variable(
            "floor", lambda low, high, *_: (floor(low, b), floor(high, b)), a, b
        )

    def _floor(self, a: Poly, divisor: int) -> Poly:
        """Return `a // divisor`, and record it so that a later remainder can be recognised.

        The compiler writes the unsigned `x / 3` as `x * 0xAAAAAAAB >> 33`, and may shift in several
        stages. So successive divisions are combined into one, and `true_divisor`, here 3, is
        recovered from the multiplier, which is `a.content`.
        """
        if a in self._constant_floors:
            a, earlier_divisor = self._constant_floors[a]
            divisor *= earlier_divisor
        quotient = self._unrecorded_floor(a, poly(divisor))
        if a.variables:
            self._constant_floors[quotient] = a, divisor
            dividend, true_divisor = a.divided(a.content), -(-divisor // a.content)
            # `quotient` is `dividend // true_divisor` as long as `0 <= dividend` and
            # `dividend * error < divisor`.
            error = a.content * true_divisor - divisor

            def remainder() -> Poly:
                self.require(dividend, -dividend * error + (divisor - 1))
                return self._remainder(dividend, poly(true_divisor))

            # A real division by a constant is exact for dividends up to about 2**30, or more.
            if error << 30 <= divisor and not self.may_wrap_around(a):
                self._remainders[dividend - quotient * true_divisor] = remainder
        return quotient

    def _fold_quotients(self, a: Poly) -> Poly:
        """Rewrite `x + y // d` as `(x * d + y) // d`, where `x` and `y` share a variable.

        The compiler divides by some constants, such as 7, with sums of this form. As one quotient,
        the sum has tighter bounds, and `_floor` can recover the divisor.
        """
        for variable in sorted(a.variables):
            times, quotient = a.coefficient(variable), symbol(variable)
            if quotient in self._constant_floors and times in (poly(1), poly(-1)):
                (dividend, divisor), rest = self._constant_floors[quotient], a - times * quotient
                if rest.variables & dividend.variables:
                    # `-(y // d)` equals `(-y + d - 1) // d`.
                    dividend = dividend if times == poly(1) else -dividend + (divisor - 1)
                    return self._floor(self._fold_quotients(rest * divisor + dividend), divisor)
        return a


def _predicate_logic(op: str, args: list[Value]) -> Predicate:
    """Evaluate `and`, `or` or `xor` on predicates. `xor` is understood only as `p ^ 1`: not p."""
    a, b = map(as_predicate, args)
    if op == "xor":
        return Predicate(a.if_true, a.if_false) if args[1] == poly(1) else Predicate()
    if op == "and":
        return Predicate(common_constraints([a.if_false, b.if_false]), a.if_true | b.if_true)
    return Predicate(a.if_false | b.if_false, common_constraints([a.if_true, b.if_true]))
