"""What each step computes, as a polynomial that equals its register in as many bits as count.

Index arithmetic is taken not to wrap around, and a condition is noted that says so. An *irregular*
variable, such as one made from data, is expected to wrap. It gets a wider range, and no condition.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import reduce
from typing import NamedTuple

from ...budgets import Budget
from ...lowering.steps import Step, wrapped
from ..strided_intervals import whole
from .polynomials import ZERO, Poly, poly, symbol
from .ranges import IMPOSSIBLE, NO_FACTS, Fact, Facts, Range, Ranges, common, facts_of
from .unrolling import Unrolling

MAX_TERMS, MAX_DEGREE = 64, 8
HASH_FACTOR = 1 << 26  # a 32-bit index that is multiplied by this much is meant to wrap around
UNROLL_FACTORS = (2, 4, 8, 16, 32)
_OPERATORS = {"and": "&", "or": "|", "xor": "^"}


class Test(NamedTuple):
    """A predicate, as what is known if it is false, and if it is true."""

    if_false: Facts = NO_FACTS
    if_true: Facts = NO_FACTS


Value = Poly | Test


def as_test(value: Value) -> Test:
    if isinstance(value, Test):
        return value
    return Test() if value.variables else Test(facts_of(-value), facts_of(value - 1))


class Symbolic(Ranges):
    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self.facts = NO_FACTS  # at the step that is being evaluated
        self.conditions: list[tuple[Poly, Facts]] = []  # each is at least 0 where its facts hold
        self.irregular: set[int] = set()
        self.unrollings: dict[Poly, Unrolling] = {}  # by remainder; any `x & 3` may be one
        self._divisions: dict[Poly, tuple[Poly, Poly]] = {}  # the operands behind each quotient
        self._derived: dict[Hashable, Poly] = {}
        self._quotients: dict[Poly, tuple[Poly, int]] = {}  # rounded down
        self._remainders: dict[Poly, Callable[[], Poly]] = {}  # by `a - a / b * b`

    def require(self, *values: Poly) -> None:
        self.conditions += [(value, self.facts) for value in values]

    def is_irregular(self, *values: Poly) -> bool:
        return any(value.variables & self.irregular for value in values)

    def unknown(self, bits: int = 64, signed: bool = True) -> Poly:
        low, high, *_ = whole(bits, signed)
        value = self.variable(lambda _: (poly(low), poly(high)))
        self.irregular |= value.variables
        return value

    def merge(self, alternatives: Iterable[tuple[Value, Facts]]) -> Value:
        possible = [(value, facts) for value, facts in alternatives if IMPOSSIBLE not in facts]
        if len({value for value, _ in possible}) <= 1:
            return possible[0][0] if possible else ZERO
        numbers = [(value, facts) for value, facts in possible if isinstance(value, Poly)]
        if len(numbers) < len(possible):
            sides = ([as_test(v)[side] | facts for v, facts in possible] for side in (0, 1))
            return Test(*map(common, sides))
        merged = self.hull(numbers)
        if self.is_irregular(*(value for value, _ in numbers)):
            self.irregular |= merged.variables
        return merged

    def evaluate(self, step: Step, args: list[Value]) -> Value:
        op, numbers = step.op, [arg for arg in args if isinstance(arg, Poly)]
        if op == "mov" or (op == "wrap" and step.bits >= 64):
            return args[0]
        if op in ("opaque", "blend"):
            return self.unknown(min(step.bits, 64), step.signed)
        if op == "select":
            if len(numbers) == 3 and not any(each.variables for each in numbers):
                return self.uniforms.choose(numbers[2] - 1, numbers[0], numbers[1])
            test = as_test(args[2])
            return self.merge([(args[0], test.if_true), (args[1], test.if_false)])
        if len(numbers) < len(args):
            return _logic(op, args) if op in _OPERATORS else self.unknown()
        if op == "wrap":
            return self._fit(numbers[0], step.bits, step.signed)
        if op in ("popc", "clz"):
            return self.variable(lambda _: (ZERO, poly(step.bits)))
        if op in ("float", "brev"):
            return self.unknown()
        a, b = numbers
        if op in ("lt", "eq"):
            return self._compare(step, a, b)
        if op in _OPERATORS:
            value, factor = self._bitwise(step, a, b), b.constant + 1
            if op == "and" and b.is_constant and factor in UNROLL_FACTORS:
                division = self._divisions.get(a - 1, (a - 1, poly(1)))
                self.unrollings[value] = Unrolling(a, factor, value, *division)
            return value
        return self._arithmetic(step, a, b)

    def _derive(self, key: Hashable, bounds: Callable[..., Range], *args: Poly) -> Poly:
        """A variable whose range follows from the ends of its operands' ranges."""
        if (key, args) not in self._derived:
            self._derived[key, args] = value = self.variable(
                lambda facts: bounds(*(end for arg in args for end in self.bounds(arg, facts)))
            )
            self.irregular |= value.variables if self.is_irregular(*args) else set()
        return self._derived[key, args]

    def _fit(self, a: Poly, bits: int, signed: bool, may_wrap: bool = False) -> Poly:
        """Its value in that type."""
        (least, most, *_), uniforms = whole(bits, signed), self.uniforms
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
        if bits >= 32 and not may_wrap and not self.is_irregular(a):
            self.require(a - least, -a + most)
            return a

        def bounds(low: Poly, high: Poly) -> Range:
            fits = uniforms.min(low - least, -high + most)
            return uniforms.choose(fits, low, poly(least)), uniforms.choose(fits, high, poly(most))

        value = self._derive((bits, signed), bounds, a)
        self._derived[(bits, signed), (value,)] = value
        self.irregular |= value.variables
        return value

    def _compare(self, step: Step, a: Poly, b: Poly) -> Value:
        size = 1 << step.bits

        def fit(value: Poly) -> Poly:
            return self._fit(value, step.bits, step.signed)

        if not a.variables and not b.variables:
            if step.op == "eq":
                return self.is_zero(fit(a) - fit(b))
            return self.uniforms.choose(fit(a) - fit(b), ZERO, poly(1))
        if self.is_irregular(a, b):
            if a.variables and b.variables:
                return Test()
            a, b = fit(a), fit(b)
        elif step.op == "eq":
            self.require(a - b + (size - 1), b - a + (size - 1))
        elif step.signed or (a.variables and b.variables):
            a, b = fit(a), fit(b)
        elif a.variables:
            return self._is_below(a, fit(b), size)
        else:
            return Test(*self._is_below(b, fit(a) + 1, size)[::-1])
        if step.op == "eq":
            return Test(frozenset([Fact(a - b, is_nonzero=True)]), facts_of(a - b, b - a))
        return Test(facts_of(a - b), facts_of(b - a - 1))

    def _is_below(self, a: Poly, limit: Poly, size: int) -> Test:
        """The compiler writes `0 <= a && a < limit` as one unsigned comparison."""
        if size < 1 << 32:
            return Test()
        if self.uniforms.limits(low := self.bounds(a, self.facts)[0])[0] >= 0:
            self.require(-a + (size - 1))
            return Test(facts_of(a - limit), facts_of(limit - a - 1))
        self.require(-a + (size - 1), a - limit + size)
        wrap = self.uniforms.choose(low, ZERO, poly(size))
        return Test(facts_of(a + wrap - limit), facts_of(limit - a - 1, a))

    def _bitwise(self, step: Step, a: Poly, b: Poly) -> Poly:
        op, bits, uniforms = step.op, step.bits, self.uniforms
        if not a.variables and not b.variables:
            a, b = (self._fit(each, bits, bits > 1) for each in (a, b))
            (low, high), (least, most) = uniforms.limits(a), uniforms.limits(b)
            top = 1 << max(high, most, ~low, ~least).bit_length()
            ends = (
                (0, most) if op == "and" and least >= 0 else (-top * (min(low, least) < 0), top - 1)
            )
            return uniforms.define(f"{a} {_OPERATORS[op]} {b}", *ends)
        a, b = (a, b) if a.variables else (b, a)
        mask = wrapped(b.constant, bits) if b.is_constant and bits > 1 else None
        for upper, lower in ((a, b), (b, a)) if op != "and" else ():
            first, last = map(uniforms.limits, self.bounds(lower, NO_FACTS))
            if first[0] >= 0 and last[1] < upper.content & -upper.content:
                return a + b  # they have no bit in common
        if op == "and" and mask is not None and mask < 0 and -mask & ~mask == 0:
            return self._floor(a, -mask) * -mask
        if op == "and" and not b.variables:

            def masked(low: Poly, high: Poly, limit: Poly, _: Poly) -> Range:
                return ZERO, uniforms.choose(low, uniforms.min(high, limit), limit)

            return self._derive("mask", masked, a, self._fit(b, bits, False))
        a, b = (self._fit(each, bits, False, may_wrap=True) for each in (a, b))
        return self._derive(op, lambda _, high, __, most: (ZERO, high + most), a, b)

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
            count = uniforms.min(self._fit(b, 32, False), poly(64))
            b = uniforms.define(f"1 << {count}", *(1 << end for end in uniforms.limits(count)))
        if op in ("mul", "shl"):
            return self._product(a, b)
        if op == "shr" and b == poly(1 << bits - 1) and a.variables and not self.is_irregular(a):
            self.require(a := self._folded(a), b - a - 1)
            return ZERO  # the sign of a dividend
        if op == "shr":
            fitted = self._fit(folded := self._folded(a), bits, step.signed)
            if not b.is_constant:
                return self._quotient(fitted, b)
            quotient = self._floor(fitted, b.constant)
            self._divisions[quotient] = fitted, b
            if a != folded == fitted:
                self._quotients[quotient] = a, b.constant
            return quotient
        if op in ("div", "rem") and not b.variables and not b.is_constant:
            self.require(-b + whole(bits, step.signed).high)  # it must be positive in any case
        else:
            b = self._fit(b, bits, step.signed)
        a = self._fit(a, bits, step.signed)
        if op == "mulhi":
            return self.unknown() if a.variables and b.variables else self._floor(a * b, 1 << 64)
        if op in ("min", "max"):
            pick = uniforms.min if op == "min" else uniforms.max
            if not a.variables and not b.variables:
                return pick(a, b)
            return self._derive(op, lambda p, q, r, s: (pick(p, r), pick(q, s)), a, b)
        if b.variables:
            return self.unknown()
        self.require(b - 1)
        if not a.variables:
            quotient = uniforms.choose(a, uniforms.floor(a, b), -uniforms.floor(-a, b))
            return quotient if op == "div" else a - quotient * b
        if op == "rem":
            return self._remainder(a, b)
        quotient = self._derive(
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
            return self._fit(self._derive("mul", bounds, a, b), 64, True, may_wrap=True)
        product = Poly((symbols, wrapped(factor)) for symbols, factor in (a * b).terms)
        is_small = all(len(symbols) <= MAX_DEGREE for symbols, _ in product.terms)
        return product if is_small and len(product.terms) <= MAX_TERMS else self.unknown()

    def _remainder(self, a: Poly, b: Poly) -> Poly:
        def bounds(low: Poly, high: Poly, *_: Poly) -> Range:
            least = uniforms.max(uniforms.min(low, ZERO), -b + 1)
            return least, uniforms.min(uniforms.max(high, ZERO), b - 1)

        uniforms = self.uniforms
        return self._derive("rem", bounds, a, b)

    def _quotient(self, a: Poly, b: Poly) -> Poly:
        floor = self.uniforms.floor
        if not a.variables:
            return floor(a, b)
        return self._derive("floor", lambda low, high, *_: (floor(low, b), floor(high, b)), a, b)

    def _floor(self, a: Poly, divisor: int) -> Poly:
        """The compiler divides by a constant with a multiplication and shifts."""
        if a in self._quotients:
            a, divisor = self._quotients[a][0], self._quotients[a][1] * divisor
        quotient = self._quotient(a, poly(divisor))
        if a.variables:
            self._quotients[quotient] = a, divisor
            dividend, by = a.divided(a.content), -(-divisor // a.content)
            error = a.content * by - divisor

            def remainder() -> Poly:
                self.require(dividend, -dividend * error + (divisor - 1))
                return self._remainder(dividend, poly(by))

            if error << 30 <= divisor and not self.is_irregular(a):
                self._remainders[dividend - quotient * by] = remainder
        return quotient

    def _folded(self, a: Poly) -> Poly:
        """`x + y // d` as `(x * d + y) // d`, where `x` and `y` come from one index."""
        for variable in sorted(a.variables):
            times, quotient = a.coefficient(variable), symbol(variable)
            if quotient in self._quotients and times in (poly(1), poly(-1)):
                (top, divisor), rest = self._quotients[quotient], a - times * quotient
                if rest.variables & top.variables:
                    top = top if times == poly(1) else -top + (divisor - 1)
                    return self._floor(self._folded(rest * divisor + top), divisor)
        return a


def _logic(op: str, args: list[Value]) -> Test:
    a, b = map(as_test, args)
    if op == "xor":
        return Test(a.if_true, a.if_false) if args[1] == poly(1) else Test()
    if op == "and":
        return Test(common([a.if_false, b.if_false]), a.if_true | b.if_true)
    return Test(a.if_false | b.if_false, common([a.if_true, b.if_true]))
