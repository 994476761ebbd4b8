"""The hook on `Function.__call__`, which turns a launch's arguments into a block of bytes."""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from .._kernels import modules
from .._ptx.syntax.arguments import offsets, pycuda_layout
from .._session import operands
from .._session.state import get_backend
from .._submit import operations
from .._tracking import ActionKind
from . import Call

_POINTER: Final = np.uintp(0)
_ndarray: Final = np.ndarray


def pack_arguments(original: Call) -> Call:
    def hook(*args: Any, **kwargs: Any) -> Any:
        # `args[0]` is the `Function`, and the rest are the kernel's arguments.
        if any(issubclass(type(each), _ndarray) for each in args):
            args = tuple(map(_check_array_argument, args))
        kernel_info = modules.kernel_info_of(args[0])
        if kernel_info.offsets is None or len(kernel_info.offsets) != len(args) - 1:
            kernel_info.offsets = offsets(pycuda_layout(map(_as_packed, args[1:])))
        return original(*args, **kwargs)

    return hook


def _check_array_argument(arg: Any) -> Any:
    """Return what to pass to PyCUDA for `arg`, and check the read if an array is passed by value.

    PyCUDA passes an array by pointer if its own `base` is a managed allocation. It passes any other
    array by value, which reads the array on the host.
    """
    managed = get_backend().driver.ManagedAllocation
    if not isinstance(arg, np.ndarray) or isinstance(arg.base, managed):
        return arg
    # `np.asarray` returns an untracked array unchanged, but for a tracked one it returns a view
    # whose base is the tracked array. Pass that base, so that the array still goes by pointer.
    whole = arg.base if type(arg) is np.ndarray and arg.flags.forc else None
    if isinstance(whole, np.ndarray) and isinstance(whole.base, managed) and whole.size == arg.size:
        return whole
    operations.host_read(operands.in_buffer(arg), ActionKind.ARGUMENT_BY_VALUE)
    return arg


def _as_packed(arg: Any) -> Any:
    """Return a value with the size and alignment that `arg` has among the packed arguments."""
    is_managed = isinstance(getattr(arg, "base", None), get_backend().driver.ManagedAllocation)
    if is_managed or not isinstance(arg, np.generic | np.ndarray):
        return _POINTER
    return arg
