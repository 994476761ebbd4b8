"""The floating-point instructions whose result is the same bit for bit on every device.

Sums are not among them, since the assembler is free to fuse one with the product before it.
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
_TESTS: _Table = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_TO_WHOLE: _Table = {"rzi": np.trunc, "rni": np.rint, "rmi": np.floor, "rpi": np.ceil}
_ROUNDED: _Table = {
    "mul": np.multiply,
    "mul.rn": np.multiply,
    "div.rn": np.divide,
    "sqrt.rn": np.sqrt,
    "rcp.rn": np.reciprocal,
    "neg": np.negative,
    "abs": np.abs,
}


def calculate(instruction: str, arrays: Sequence[Integers]) -> Any:
    """The result's bits, or None if they are not certain."""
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
        if result is None or (".ftz" in instruction and any(map(_is_tiny, [*args, result]))):
            return None
        if result.dtype.kind != "f":
            return result
        return None if np.isnan(result).any() else result.view(f"i{result.itemsize}")


def _result(words: list[str], kind: str, args: list[Any]) -> Any:
    match words, args:
        case ["setp", test], [a, b] if test[:2] in _TESTS:
            return np.where(np.isnan(a) | np.isnan(b), test.endswith("u"), _TESTS[test[:2]](a, b))
        case ["cvt", "rn", to] | ["cvt", to], [a] if to in _FLOATS:
            return a.astype(_FLOATS[to])
        case ["cvt", rounding, to], [a] if rounding in _TO_WHOLE and kind in _FLOATS:
            whole = _TO_WHOLE[rounding](a)
            if to not in _INTEGERS:
                return whole if to == kind else None
            limits = np.iinfo(_INTEGERS[to])
            fits = limits.min <= float(whole.min()) and float(whole.max()) <= limits.max
            return whole.astype(_INTEGERS[to]) if fits else None
    operation: Any = _ROUNDED.get(".".join(words))
    return (
        operation(*args) if operation and kind in _FLOATS and operation.nin == len(args) else None
    )


def _is_tiny(array: Any) -> bool:
    """Would flushing to zero change it?"""
    return array.dtype.kind == "f" and bool(((array != 0) & (abs(array) < 2.0**-126)).any())
