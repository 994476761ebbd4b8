"""Type aliases and base classes for these stubs. None of them exists at run time.

PyCUDA's C++ layer takes only Python's own `int` for a size, an address or a flag. It refuses
NumPy's integers, so those parameters are `int`, and not `SupportsIndex`.

mypy matches the values of a `**options` dict against every parameter that the call leaves out. A
function that is commonly called so has a last overload with the required keyword `_unpacked`. Only
a call with `**` can fill that keyword, so other calls are still checked in full.
"""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Any, SupportsIndex, SupportsInt, TypeAlias, type_check_only

import numpy as np
from typing_extensions import Buffer, TypeVar

from ._constants import jit_option
from ._memory import DeviceAllocation, IPCMemoryHandle, PointerHolderBase, PooledDeviceAllocation

_T = TypeVar("_T", bound=np.generic)
_T_co = TypeVar("_T_co", bound=np.generic, covariant=True)

# The result of a call that returns None and is often made in a comprehension, as in
# `[stream.synchronize() for stream in streams]`. A type checker takes it for None, but mypy does
# not report its use as `func-returns-value`.
NoResult = TypeVar("NoResult", bound=None, default=None)

@type_check_only
class BoostClass(type): ...

@type_check_only
class BoostObject(metaclass=BoostClass): ...

@type_check_only
class AllocatedArray(np.ndarray[Any, np.dtype[_T_co]]):
    """A plain ndarray at run time, whose `base` is the allocation that holds its memory."""

    @property
    def base(self) -> Any: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

# The `Any` lets a variable that first held such an array hold an ordinary one later.
HostArray: TypeAlias = AllocatedArray[_T] | Any

# No type is both a `DevicePointer` and `HostMemory`, so a type checker rejects a copy whose source
# and destination are swapped. `DevicePointer` cannot be a protocol with `__int__`, since an ndarray
# has that method too.
DevicePointer: TypeAlias = (
    int | DeviceAllocation | PooledDeviceAllocation | PointerHolderBase | IPCMemoryHandle
)
# NumPy declares the buffer protocol only from Python 3.12.
HostMemory: TypeAlias = Buffer | np.ndarray[Any, Any] | np.generic

KnownDType: TypeAlias = type[_T] | np.dtype[_T]
HostShape: TypeAlias = int | Iterable[int]
DeviceShape: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
Dimensions: TypeAlias = tuple[int, ...]
Scalar: TypeAlias = complex | np.number[Any] | np.bool_
Allocator: TypeAlias = Callable[[int], SupportsInt]

JitOptions: TypeAlias = Iterable[tuple[jit_option, int]]
MessageHandler: TypeAlias = Callable[[bool, str, str], object]
# PyCUDA copies the options with a slice and then appends to the copy, so a tuple fails.
CompilerOptions: TypeAlias = list[str]
Switch: TypeAlias = int  # only its truth is tested
IncludeDirs: TypeAlias = Sequence[str]
CacheDir: TypeAlias = str | PathLike[str] | bool
