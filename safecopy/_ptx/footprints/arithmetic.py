"""Computes the result of a `Step` (one operation of the lowered PTX) from known operands.

A `Number` is one integer that all threads share, or an array with an integer for each thread. Every
value is held as the signed 64-bit integer that has the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._bytesets.byte_runs import Integers
from ..lowering.steps import Step, wrapped
from . import floats

Number = int | Integers

# Operations whose result is the same, in its low bits, for any width and signedness.
_UNTYPED_OPS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_COMPARING_OPS: dict[str, Callable[..., Any]] = {
    "lt": np.less,
    "eq": np.equal,
    "min": np.minimum,
    "max": np.maximum,
}
_BIT_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


def wrap(number: Number, bits: int, signed: bool) -> Number:
    """Return `number` wrapped around to the range of an integer type."""
    if bits >= 64:
        return number
    if isinstance(number, int):
        return wrapped(number, bits, signed)
    return number << 64 - bits >> 64 - bits if signed else number & (1 << bits) - 1


def min_and_max(number: Number) -> tuple[int, int]:
    return (number, number) if isinstance(number, int) else (int(number.min()), int(number.max()))


def calculate(step: Step, numbers: Sequence[Number]) -> Number | None:
    """Return the step's result, or None if it is undefined or the operation is not modelled."""
    arrays = [np.array([each], np.int64) if isinstance(each, int) else each for each in numbers]
    if step.op in _UNTYPED_OPS:
        result = _UNTYPED_OPS[step.op](*arrays)
    elif step.op == "float":
        result = floats.calculate(step.note, arrays)
    else:
        result = _calculate_typed(step, arrays)
    if result is None:
        return None
    integers: Integers = result.astype(np.int64, copy=False)
    return int(integers[0]) if len(integers) == 1 else integers


def _calculate_typed(step: Step, arrays: Sequence[Integers]) -> Any:
    """Calculate an operation that first wraps its operands to the step's type."""
    op, bits = step.op, step.bits
    dtype = np.int64 if step.signed or bits < 64 else np.uint64
    a, *rest = (np.asarray(wrap(each, bits, step.signed)).view(dtype) for each in arrays)
    if op in _COMPARING_OPS:
        return _COMPARING_OPS[op](a, *rest)
    if op in ("shl", "shr"):  # both PTX and NumPy clamp a count that exceeds the width
        count = np.minimum(arrays[1] & 0xFFFF_FFFF, 64).astype(dtype)
        return a << count if op == "shl" else a >> count
    if op in ("div", "rem"):
        return _divide(op, a, rest[0])
    if op == "mulhi":
        return _high_half(arrays[0], arrays[1], step.signed)
    if op in ("popc", "clz"):
        a = a.view(np.uint64)
        if op == "clz":  # set every bit below the highest 1, which leaves only leading zeros
            for shift in (1, 2, 4, 8, 16, 32):
                a = a | a >> np.uint64(shift)
        ones = np.unpackbits(a.view(np.uint8)).reshape(-1, 64).sum(1, np.int64)
        return ones if op == "popc" else bits - ones
    if op == "brev":
        return _BIT_REVERSED_BYTES[a.byteswap().view(np.uint8)].view(np.uint64) >> np.uint64(
            64 - bits
        )
    return a if op == "wrap" else None


def _divide(op: str, a: Any, b: Any) -> Any:
    """Calculate `div` or `rem`, rounding towards zero. Return None if any divisor is 0."""
    if not b.all():
        return None
    with np.errstate(over="ignore"):
        if a.min() >= 0 and b.min() > 0:
            quotient = a // b
        elif op == "rem":
            return np.fmod(a, b)
        else:
            quotient = (a - np.fmod(a, b)) // b  # towards zero
    return quotient if op == "div" else a - quotient * b


def _high_half(a: Integers, b: Integers, signed: bool) -> Any:
    """Return the high 64 bits of the 128-bit product."""
    half, mask = np.uint64(32), np.uint64(0xFFFF_FFFF)
    x, y = a.view(np.uint64), b.view(np.uint64)
    middle = (x >> half) * (y & mask) + ((x & mask) * (y & mask) >> half)
    carry = (x & mask) * (y >> half) + (middle & mask)
    high = ((x >> half) * (y >> half) + (middle >> half) + (carry >> half)).view(np.int64)
    return high - (a < 0) * b - (b < 0) * a if signed else high
