"""Stand-ins: the Python functions that the simulator calls in place of kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._ptx.syntax import signatures
from . import _arenas, _errors
from ._contexts import CuContext

StandIn = TypeVar("StandIn", bound=Callable[..., object])

_by_name: dict[str, Callable[..., object]] = {}
_on_skipped: Callable[[str, str], object] | None = None  # set by `allow_uncomputed`


def stand_in(name: str) -> Callable[[StandIn], StandIn]:
    """Return a decorator that registers a Python function as the stand-in for a PyCUDA kernel.

    The simulator then calls the stand-in in place of the kernel's own code. That helps where there
    is no compiler, or the kernel has an instruction that is not simulated. On a GPU, the stand-in
    is ignored. A typed `Kernel` takes its stand-in as `stand_in=` instead.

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


def bind(
    name: str, parameters: Sequence[signatures.Parameter] | None, values: list[Any]
) -> Callable[[], object] | None:
    """Return a call of the kernel's stand-in with a launch's arguments, or None if it has none."""
    if (function := _by_name.get(name)) is None:
        return None
    known = parameters or []
    if len(known) != len(values):
        known = [signatures.UNKNOWN] * len(values)
    return partial(function, *map(_pointer_as_array, values, known))


def allow_uncomputed(on_skipped: Callable[[str, str], object]) -> None:
    """From now on, let a launch do nothing if it has no stand-in and there is no compiler.

    Each such launch calls `on_skipped` with the kernel's name and what is missing.
    """
    global _on_skipped
    _on_skipped = on_skipped


def skip_or_raise(name: str, error: _errors.NoCompilerError) -> None:
    if _on_skipped is None:
        raise error
    _on_skipped(name, error.problem)


def run(
    name: str,
    compute: Callable[[], object] | None,
    cu_context: CuContext,
    on_recorded: Callable[[None], object] | None,
) -> None:
    """Call any stand-in. If it raises, store the error in the context as a kernel's fault."""
    try:
        if compute:
            compute()
    except Exception as error:
        fault = _errors.LaunchError(f"the stand-in for `{name}` raised {error!r}")
        fault.__cause__ = error
        cu_context.fail(fault)
    if on_recorded:
        on_recorded(None)


def _pointer_as_array(value: Any, parameter: signatures.Parameter) -> Any:
    """Return a pointer as an array up to the end of its allocation, and any other value as is."""
    may_point = isinstance(value, np.uintp | np.intp) and parameter.is_pointer is not False
    block = _arenas.find(int(value)) if may_point else None
    if block is None:
        return value
    dtype = parameter.dtype or np.dtype(np.uint8)
    size = block.start + block.size - int(value)
    return _arenas.bytes_at(int(value), size - size % dtype.itemsize).view(dtype)
