"""Strided intervals: the abstract domain of the interval analysis, and its transfer functions.

A *transfer function* gives the interval of the result of a `Step` (one operation of the lowered
PTX) from the intervals of its operands. For example, if `tid` is from 0 to 31, then `x + 4 * tid`
is `StridedInterval(0, 124, 4, {x})`, where `x` is a root. To *wrap* a number to a type is to reduce
it to that type's range, as a C cast does.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from ..lowering.steps import BITWISE_OPS, COMPARISON_OPS, Root, Step, type_limits, wrapped
from .arithmetic import calculate

Roots = frozenset[Root]

NO_ROOT: Roots = frozenset()
# Marks a value that was computed from an address in a way that is not tracked.
UNKNOWN_ROOT: Roots = frozenset(["(any root)"])


class StridedInterval(NamedTuple):
    """The numbers `low`, `low + stride`, ... up to `high`, optionally added to a root's address.

    A register that it describes equals one of those values in its significant bits: the low 32, if
    a 32-bit instruction wrote it.
    """

    low: int
    high: int
    stride: int = 1  # 0 for a single number
    roots: Roots = NO_ROOT  # if not empty, the address of one of these roots is added

    @property
    def is_constant(self) -> bool:
        return self.low == self.high and not self.roots


def interval(low: int, high: int, stride: int = 1, roots: Roots = NO_ROOT) -> StridedInterval:
    """Make a normalised `StridedInterval`. One that is too wide for 64 bits becomes `ANY`."""
    if high - low >= 1 << 64 or roots == UNKNOWN_ROOT:
        return ANY._replace(roots=roots)
    # Only the low 64 bits matter, so move very large numbers back towards 0.
    shift = wrapped(low) - low if abs(low) > 1 << 64 else 0
    return StridedInterval(low + shift, high + shift, 0 if low == high else stride, roots)


def constant(number: int) -> StridedInterval:
    return StridedInterval(number, number, 0)


def type_interval(bits: int, signed: bool) -> StridedInterval:
    return StridedInterval(*type_limits(bits, signed))


ANY = type_interval(64, signed=True)


def join(a: StridedInterval, b: StridedInterval) -> StridedInterval:
    """Return a strided interval that contains both `a` and `b`."""
    # Pointers can be joined with pointers, and plain numbers with plain numbers.
    are_compatible = bool(a.roots) == bool(b.roots) and UNKNOWN_ROOT not in (a.roots, b.roots)
    roots, stride = (
        a.roots | b.roots if are_compatible else UNKNOWN_ROOT,
        gcd(a.stride, b.stride, a.low - b.low),
    )
    return interval(min(a.low, b.low), max(a.high, b.high), stride, roots)


def clip(a: StridedInterval, low: int, high: int) -> StridedInterval | None:
    """Return the part of `a` from `low` to `high` inclusive, or None if that is empty."""
    stride = a.stride or 1
    low, high = max(low, a.low), min(high, a.high)
    low, high = low + (a.low - low) % stride, high - (high - a.low) % stride
    return interval(low, high, stride, a.roots) if low <= high else None


def wrap_shift(a: StridedInterval, bits: int, signed: bool) -> int | None:
    """Return what wrapping to the type adds to the numbers in `a`, or None if that varies."""
    shift = wrapped(a.low, bits, signed) - a.low
    return shift if not a.roots and a.high + shift <= type_interval(bits, signed).high else None


def wrap_interval(a: StridedInterval, bits: int, signed: bool) -> StridedInterval:
    """Return an interval that contains every number in `a` after it is wrapped to the type."""
    if (shift := wrap_shift(a, bits, signed)) is not None:
        return StridedInterval(a.low + shift, a.high + shift, a.stride)
    low, high = type_limits(bits, signed)
    # The result spans the whole type, but wrapping preserves any alignment to a power of 2.
    stride = gcd(a.stride, 1 << bits) if not a.roots else 1
    return StridedInterval(low + (a.low - low) % stride, high - (high - a.low) % stride, stride)


def evaluate(step: Step, args: Sequence[StridedInterval]) -> StridedInterval:
    """Return an interval that contains the step's result for any operands in `args`."""
    op = step.op
    if op == "select":
        chosen, other, test = args
        return (chosen if test.low else other) if test.is_constant else join(chosen, other)
    if op == "add":
        a, b = args
        roots = UNKNOWN_ROOT if a.roots and b.roots else a.roots | b.roots
        return interval(a.low + b.low, a.high + b.high, gcd(a.stride, b.stride), roots)
    if op == "sub":
        a, b = args
        # The difference of two pointers with the same root is a plain number.
        cancels = a.roots == b.roots != UNKNOWN_ROOT and len(a.roots) == 1
        roots = a.roots if not b.roots else NO_ROOT if cancels else UNKNOWN_ROOT
        return interval(a.low - b.high, a.high - b.low, gcd(a.stride, b.stride), roots)
    if all(arg.is_constant for arg in args):
        number = calculate(step, [wrapped(arg.low) for arg in args])
        return constant(number) if isinstance(number, int) else ANY
    if op in COMPARISON_OPS:
        return _compare(step, *args)
    if any(arg.roots for arg in args):
        return ANY._replace(roots=UNKNOWN_ROOT)
    if op == "wrap":
        return wrap_interval(args[0], step.bits, step.signed)
    if op == "mul":
        return _product(*args)
    if op in ("popc", "clz"):
        return StridedInterval(0, step.bits)
    if op == "brev":
        return type_interval(step.bits, signed=False)
    if op == "float":
        return StridedInterval(0, 1) if step.note.startswith("setp") else ANY
    if op in BITWISE_OPS:
        return _bitwise(op, *(wrap_interval(arg, step.bits, signed=step.bits > 1) for arg in args))
    count = wrap_interval(args[1], 32, signed=False)
    a, b = (wrap_interval(arg, step.bits, step.signed) for arg in args)
    return _evaluate_typed(step, a, count if op in ("shl", "shr") else b)


def _compare(step: Step, a: StridedInterval, b: StridedInterval) -> StridedInterval:
    """Evaluate `a < b` or `a == b`. The result is 0, 1, or the interval of both."""
    if (
        step.op == "eq"
        and b == constant(0)
        and a == StridedInterval(0, 0, 0, a.roots)
        and step.bits == 64
    ):
        return constant(0)  # a root is never null
    a, b = wrap_interval(a, step.bits, step.signed), wrap_interval(b, step.bits, step.signed)
    if step.op == "lt":
        return interval(int(a.high < b.low), int(a.low < b.high))
    return interval(0, int(a.low <= b.high and b.low <= a.high))


def _product(a: StridedInterval, b: StridedInterval) -> StridedInterval:
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    stride = gcd(a.stride * b.stride, a.stride * b.low, b.stride * a.low)
    return interval(min(corners), max(corners), stride)


def _bitwise(op: str, a: StridedInterval, b: StridedInterval) -> StridedInterval:
    if op == "and":
        limits = [each.high for each in (a, b) if each.low >= 0]
        return interval(0, min(limits)) if limits else ANY
    if a.low < 0 or b.low < 0:
        return ANY
    most = min(a.high + b.high, (1 << max(a.high, b.high).bit_length()) - 1)
    return interval(max(a.low, b.low) if op == "or" else 0, most)


def _evaluate_typed(step: Step, a: StridedInterval, b: StridedInterval) -> StridedInterval:
    """Evaluate an operation on operands that have already been wrapped to the step's type."""
    match step.op:
        case "min" | "max":
            pick = min if step.op == "min" else max
            return interval(pick(a.low, b.low), pick(a.high, b.high), join(a, b).stride)
        case "shl" if b.high < step.bits:
            return _product(a, interval(1 << b.low, 1 << b.high, 1 << b.low))
        case "shr":
            corners = [x >> min(y, 64) for x in (a.low, a.high) for y in (b.low, b.high)]
            return interval(min(corners), max(corners))
        case "mulhi":
            corners = [x * y >> 64 for x in (a.low, a.high) for y in (b.low, b.high)]
            return interval(min(corners), max(corners))
        case "div" if b.low > 0:
            return interval(a.low // b.high if a.low >= 0 else a.low, max(a.high, 0) // b.low)
        case "rem" if b.low > 0:
            return interval(max(min(a.low, 0), 1 - b.high), min(max(a.high, 0), b.high - 1))
    return ANY
