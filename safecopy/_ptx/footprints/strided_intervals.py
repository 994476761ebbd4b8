"""Intervals with a stride, and what each step makes of them."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from ..lowering.steps import Root, Step, wrapped
from .arithmetic import calculate

Roots = frozenset[Root]

NO_ROOT: Roots = frozenset()
LOST: Roots = frozenset(["(any root)"])  # made from an address, in a way that we do not follow


class Span(NamedTuple):
    """A register equals one of these numbers, in as many bits as count, plus a root's address."""

    low: int
    high: int
    stride: int = 1  # 0 for a single number
    roots: Roots = NO_ROOT  # one of these

    @property
    def is_single(self) -> bool:
        return self.low == self.high and not self.roots


def span(low: int, high: int, stride: int = 1, roots: Roots = NO_ROOT) -> Span:
    if high - low >= 1 << 64 or roots == LOST:
        return ANY._replace(roots=roots)
    shift = wrapped(low) - low if abs(low) > 1 << 64 else 0
    return Span(low + shift, high + shift, 0 if low == high else stride, roots)


def single(number: int) -> Span:
    return Span(number, number, 0)


def whole(bits: int, signed: bool) -> Span:
    least = -(1 << bits - 1) if signed else 0
    return Span(least, least + (1 << bits) - 1)


ANY = whole(64, True)


def hull(a: Span, b: Span) -> Span:
    is_alike = bool(a.roots) == bool(b.roots) and LOST not in (a.roots, b.roots)
    roots, stride = a.roots | b.roots if is_alike else LOST, gcd(a.stride, b.stride, a.low - b.low)
    return span(min(a.low, b.low), max(a.high, b.high), stride, roots)


def clip(a: Span, low: int, high: int) -> Span | None:
    """Its numbers from `low` to `high`, if there are any."""
    stride = a.stride or 1
    low, high = max(low, a.low), min(high, a.high)
    low, high = low + (a.low - low) % stride, high - (high - a.low) % stride
    return span(low, high, stride, a.roots) if low <= high else None


def shift_into(a: Span, bits: int, signed: bool) -> int | None:
    """What wrapping to that type adds, if it adds the same to every number."""
    shift = wrapped(a.low, bits, signed) - a.low
    return shift if not a.roots and a.high + shift <= whole(bits, signed).high else None


def fit(a: Span, bits: int, signed: bool) -> Span:
    if (shift := shift_into(a, bits, signed)) is not None:
        return Span(a.low + shift, a.high + shift, a.stride)
    low, high, *_ = whole(bits, signed)
    stride = gcd(a.stride, 1 << bits) if not a.roots else 1
    return Span(low + (a.low - low) % stride, high - (high - a.low) % stride, stride)


def evaluate(step: Step, args: Sequence[Span]) -> Span:
    op = step.op
    if op == "select":
        chosen, other, test = args
        return (chosen if test.low else other) if test.is_single else hull(chosen, other)
    if op == "add":
        a, b = args
        roots = LOST if a.roots and b.roots else a.roots | b.roots
        return span(a.low + b.low, a.high + b.high, gcd(a.stride, b.stride), roots)
    if op == "sub":
        a, b = args
        cancels = a.roots == b.roots != LOST and len(a.roots) == 1
        roots = a.roots if not b.roots else NO_ROOT if cancels else LOST
        return span(a.low - b.high, a.high - b.low, gcd(a.stride, b.stride), roots)
    if all(arg.is_single for arg in args):
        number = calculate(step, [wrapped(arg.low) for arg in args])
        return single(number) if isinstance(number, int) else ANY
    if op in ("lt", "eq"):
        return _compare(step, *args)
    if any(arg.roots for arg in args):
        return ANY._replace(roots=LOST)
    if op == "wrap":
        return fit(args[0], step.bits, step.signed)
    if op == "mul":
        return _product(*args)
    if op in ("popc", "clz"):
        return Span(0, step.bits)
    if op == "brev":
        return whole(step.bits, False)
    if op == "float":
        return Span(0, 1) if step.note.startswith("setp") else ANY
    if op in ("and", "or", "xor"):
        return _bitwise(op, *(fit(arg, step.bits, step.bits > 1) for arg in args))
    count = fit(args[1], 32, False)
    a, b = (fit(arg, step.bits, step.signed) for arg in args)
    return _typed(step, a, count if op in ("shl", "shr") else b)


def _compare(step: Step, a: Span, b: Span) -> Span:
    if step.op == "eq" and b == single(0) and a == Span(0, 0, 0, a.roots) and step.bits == 64:
        return single(0)  # a root is never null
    a, b = fit(a, step.bits, step.signed), fit(b, step.bits, step.signed)
    if step.op == "lt":
        return span(int(a.high < b.low), int(a.low < b.high))
    return span(0, int(a.low <= b.high and b.low <= a.high))


def _product(a: Span, b: Span) -> Span:
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    stride = gcd(a.stride * b.stride, a.stride * b.low, b.stride * a.low)
    return span(min(corners), max(corners), stride)


def _bitwise(op: str, a: Span, b: Span) -> Span:
    if op == "and":
        limits = [each.high for each in (a, b) if each.low >= 0]
        return span(0, min(limits)) if limits else ANY
    if a.low < 0 or b.low < 0:
        return ANY
    most = min(a.high + b.high, (1 << max(a.high, b.high).bit_length()) - 1)
    return span(max(a.low, b.low) if op == "or" else 0, most)


def _typed(step: Step, a: Span, b: Span) -> Span:
    match step.op:
        case "min" | "max":
            pick = min if step.op == "min" else max
            return span(pick(a.low, b.low), pick(a.high, b.high), hull(a, b).stride)
        case "shl" if b.high < step.bits:
            return _product(a, span(1 << b.low, 1 << b.high, 1 << b.low))
        case "shr":
            corners = [x >> min(y, 64) for x in (a.low, a.high) for y in (b.low, b.high)]
            return span(min(corners), max(corners))
        case "mulhi":
            corners = [x * y >> 64 for x in (a.low, a.high) for y in (b.low, b.high)]
            return span(min(corners), max(corners))
        case "div" if b.low > 0:
            return span(a.low // b.high if a.low >= 0 else a.low, max(a.high, 0) // b.low)
        case "rem" if b.low > 0:
            return span(max(min(a.low, 0), 1 - b.high), min(max(a.high, 0), b.high - 1))
    return ANY
