"""Stand-ins: the Python functions that the simulator calls in place of kernels."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._ptx.syntax import signatures
from . import _arenas, _errors
from ._contexts import CuContext

StandIn = TypeVar("StandIn", bound=Callable[..., object])

_by_name: dict[str, Callable[..., object]] = {}
_uncomputed: set[str] | None = None


def stand_in(name: str) -> Callable[[StandIn], StandIn]:
    """Make the decorated function compute every launch of the PyCUDA kernel called `name`.

    It is called once for each launch, with the kernel's arguments. A pointer arrives as a flat
    array that runs to the end of its allocation: of its C type if that is plain, or else of bytes.
    """

    def register(function: StandIn) -> StandIn:
        _by_name[name] = function
        return function

    return register


def allow_uncomputed() -> set[str]:
    """Let a kernel with no stand-in do nothing. Returns the growing set of those that did."""
    global _uncomputed
    _uncomputed = set()
    return _uncomputed


def bind(
    name: str, parameters: Sequence[signatures.Parameter] | None, values: list[Any]
) -> Callable[[], object] | None:
    if function := _by_name.get(name):
        known = parameters or []
        if len(known) != len(values):
            known = [signatures.UNKNOWN] * len(values)
        return partial(function, *map(_pointer_as_array, values, known))
    if _uncomputed is None:
        raise _errors.NotSimulatedError(
            f"the simulator cannot compute the kernel `{name}`. Give it a Python "
            "stand-in, or check launches without computing them: safecopy run --backend sim"
        )
    if name not in _uncomputed:
        _uncomputed.add(name)
        print(
            f"safecopy: the kernel `{name}` was not computed, since the simulator has no "
            "stand-in for it. Results that depend on it are wrong.",
            file=sys.stderr,
        )
    return None


def run(name: str, compute: Callable[[], object], cu_context: CuContext) -> None:
    try:
        compute()
    except Exception as error:
        cu_context.failure = _errors.LaunchError(f"the stand-in for `{name}` raised {error!r}")
        cu_context.failure.__cause__ = error


def _pointer_as_array(value: Any, parameter: signatures.Parameter) -> Any:
    may_point = isinstance(value, np.uintp | np.intp) and parameter.is_pointer is not False
    block = _arenas.find(int(value)) if may_point else None
    if block is None:
        return value
    dtype = parameter.dtype or np.dtype(np.uint8)
    size = block.start + block.size - int(value)
    return _arenas.bytes_at(int(value), size - size % dtype.itemsize).view(dtype)
