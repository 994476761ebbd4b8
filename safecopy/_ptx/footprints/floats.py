"""Evaluates the floating-point instructions that give identical bits on every device.

Additions are not among them, because ptxas may fuse an addition with a preceding multiplication.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._bytesets.byte_runs import Integers

_FLOATS = {"f32": np.float32, "f64": np.float64}
_INTEGERS = {
    f"{letter}{bits}": np.dtype(f"{kind}{bits}")
    for letter, kind in (("s", "int"), ("u", "uint"))
    for bits in (8, 16, 32, 64)
}
_Table = dict[str, Callable[..., Any]]
_COMPARISONS: _Table = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_INTEGER_ROUNDINGS: _Table = {"rzi": np.trunc, "rni": np.rint, "rmi": np.floor, "rpi": np.ceil}
_EXACT_OPERATIONS: _Table = {
    "mul": np.multiply,
    "mul.rn": np.multiply,
    "div.rn": np.divide,
    "sqrt.rn": np.sqrt,
    "rcp.rn": np.reciprocal,
    "neg": np.negative,
    "abs": np.abs,
}


def calculate(instruction: str, arrays: Sequence[Integers]) -> Any:
    """Return the bits of the instruction's result, or None if a GPU might give different ones.

    `instruction` is a PTX opcode such as `cvt.rzi.s32.f32`, whose last word is its operands' type.
    `arrays` holds the bits of each operand.
    """
    *words, kind = (word for word in instruction.split(".") if word != "ftz")
    with np.errstate(all="ignore"):
        if kind in _FLOATS:
            width = np.int32 if kind == "f32" else np.int64
            args = [each.astype(width).view(_FLOATS[kind]) for each in arrays]
        elif kind in _INTEGERS:
            args = [each.astype(_INTEGERS[kind]) for each in arrays]
        else:
            return None
        result = _result(words, kind, args)
        if result is None or (".ftz" in instruction and any(map(_has_subnormal, [*args, result]))):
            return None
        if result.dtype.kind != "f":
            return result
        # A NaN's bits differ between NumPy and a GPU.
        return None if np.isnan(result).any() else result.view(f"i{result.itemsize}")


def _result(words: list[str], kind: str, args: list[Any]) -> Any:
    """Evaluate the opcode `words` on operands of the PTX type `kind`; None if not modelled."""
    match words, args:
        case ["setp", test], [a, b] if test[:2] in _COMPARISONS:
            # If an operand is NaN, only the unordered tests, such as `ltu`, are true.
            return np.where(
                np.isnan(a) | np.isnan(b), test.endswith("u"), _COMPARISONS[test[:2]](a, b)
            )
        case ["cvt", "rn", to] | ["cvt", to], [a] if to in _FLOATS:
            return a.astype(_FLOATS[to])
        case ["cvt", rounding, to], [a] if rounding in _INTEGER_ROUNDINGS and kind in _FLOATS:
            rounded = _INTEGER_ROUNDINGS[rounding](a)
            if to not in _INTEGERS:
                return rounded if to == kind else None
            limits = np.iinfo(_INTEGERS[to])
            fits = limits.min <= float(rounded.min()) and float(rounded.max()) <= limits.max
            return rounded.astype(_INTEGERS[to]) if fits else None
    operation: Any = _EXACT_OPERATIONS.get(".".join(words))
    return (
        operation(*args) if operation and kind in _FLOATS and operation.nin == len(args) else None
    )


def _has_subnormal(array: Any) -> bool:
    """Return whether flushing subnormal `float32` values to zero could change the array."""
    return array.dtype.kind == "f" and bool(((array != 0) & (abs(array) < 2.0**-126)).any())
