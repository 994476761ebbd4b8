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
_uncomputed: set[str] | None = None  # None unless `allow_uncomputed` has been called


def stand_in(name: str) -> Callable[[StandIn], StandIn]:
    """Return a decorator that registers a Python function as the stand-in for a PyCUDA kernel.

    The simulator cannot run CUDA code, so it calls the stand-in in place of the kernel. On a GPU,
    the stand-in is ignored. A typed `Kernel` takes its stand-in as `stand_in=` instead.

    The stand-in is called once for each launch, not once for each thread, with the kernel's
    arguments. A pointer arrives as a flat array that extends to the end of its allocation. The
    array has the pointer's element type if that is a plain C type such as `int`, and holds bytes
    otherwise. An exception in the stand-in behaves like a fault in the kernel: every poll raises
    the driver's `LaunchError`, and so does the next wait.

    Args:
        name: The kernel's name, as given to `get_function`. The stand-in is used for the kernels of
            this name in all modules, and replaces any earlier stand-in for the name.

    Returns:
        A decorator that registers the function and returns it unchanged.

    Example:
        >>> from safecopy.sim import stand_in
        >>> @stand_in("iota")
        ... def iota_in_python(x):
        ...     x[:] = np.arange(len(x))
        >>> device = sc.Device.current()  # makes a context current, like `pycuda.autoinit`
        >>> sc.install()
        >>> import pycuda.driver as cuda
        >>> from pycuda.compiler import SourceModule
        >>> module = SourceModule("__global__ void iota(int *x) { x[threadIdx.x] = threadIdx.x; }")
        >>> result = np.empty(4, np.int32)
        >>> module.get_function("iota")(cuda.Out(result), block=(4, 1, 1))
        >>> result.tolist()
        [0, 1, 2, 3]
        >>> sc.uninstall()
    """

    def register(function: StandIn) -> StandIn:
        _by_name[name] = function
        return function

    return register


def allow_uncomputed() -> set[str]:
    """From now on, let a launch of a kernel with no stand-in do nothing, instead of raising.

    Returns a set, to which the name of each such kernel is added when it is launched.
    """
    global _uncomputed
    _uncomputed = set()
    return _uncomputed


def bind(
    name: str, parameters: Sequence[signatures.Parameter] | None, values: list[Any]
) -> Callable[[], object] | None:
    """Return a call of the kernel's stand-in with one launch's arguments.

    If the kernel has no stand-in, this raises, or returns None after `allow_uncomputed`.
    """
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
    """Call a stand-in. If it raises, store the error in the context as a kernel's fault."""
    try:
        compute()
    except Exception as error:
        cu_context.failure = _errors.LaunchError(f"the stand-in for `{name}` raised {error!r}")
        cu_context.failure.__cause__ = error


def _pointer_as_array(value: Any, parameter: signatures.Parameter) -> Any:
    """Return a pointer as an array up to the end of its allocation, and any other value as is."""
    may_point = isinstance(value, np.uintp | np.intp) and parameter.is_pointer is not False
    block = _arenas.find(int(value)) if may_point else None
    if block is None:
        return value
    dtype = parameter.dtype or np.dtype(np.uint8)
    size = block.start + block.size - int(value)
    return _arenas.bytes_at(int(value), size - size % dtype.itemsize).view(dtype)
