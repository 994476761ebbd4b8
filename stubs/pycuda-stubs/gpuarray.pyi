# mypy: disable-error-code="type-var"
from collections.abc import Callable, Iterable, Sequence
from types import EllipsisType
from typing import (
    Any,
    ClassVar,
    Generic,
    SupportsIndex,
    SupportsInt,
    TypeAlias,
    overload,
    type_check_only,
)

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import Never, Self, TypeVar

from ._types import Allocator, DeviceShape, KnownDType, NoResult, Scalar
from .driver import Device, Stream, TextureReference

_T = TypeVar("_T", bound=np.generic, default=Any)
_T_co = TypeVar("_T_co", bound=np.generic, covariant=True, default=Any)

_Real: TypeAlias = float | np.integer[Any] | np.floating[Any]
# A 0-dimensional ndarray, such as the result of `sum(a).get()`, is accepted as a scalar.
_Value: TypeAlias = Scalar | NDArray[Any]
_Operand: TypeAlias = GPUArray[Any] | _Value
_Axis: TypeAlias = int | np.integer[Any] | slice | EllipsisType | None
_Index: TypeAlias = _Axis | tuple[_Axis, ...]

@type_check_only
class _Flags:
    c_contiguous: bool
    f_contiguous: bool
    forc: bool

@type_check_only
class _VectorTypes(type):
    def __getattr__(cls, name: str) -> Any: ...

# `vec.float4` is a dtype, and `vec.make_float4(x, y, z, w)` makes a value of that dtype.
class vec(metaclass=_VectorTypes): ...

class GPUArray(Generic[_T_co]):
    __array_priority__: ClassVar[int]
    dtype: np.dtype[_T_co]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    size: int
    mem_size: int
    nbytes: int
    itemsize: int
    allocator: Callable[[int], Any]
    base: Any
    gpudata: Any  # what the allocator returned; an int in a slice; None if there are no elements
    _grid: tuple[int, ...]
    _block: tuple[int, ...]

    @overload
    def __init__(
        self,
        shape: DeviceShape,
        dtype: KnownDType[_T_co],
        allocator: Allocator = ...,
        base: object = None,
        gpudata: SupportsInt | None = None,
        strides: Iterable[SupportsIndex] | None = None,
        order: str = "C",
    ) -> None: ...
    @overload
    def __init__(
        self: GPUArray[Any],
        shape: DeviceShape,
        dtype: DTypeLike,
        allocator: Allocator = ...,
        base: object = None,
        gpudata: SupportsInt | None = None,
        strides: Iterable[SupportsIndex] | None = None,
        order: str = "C",
    ) -> None: ...
    @property
    def ndim(self) -> int: ...
    @property
    def ptr(self) -> int: ...
    @property
    def flags(self) -> _Flags: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    def __len__(self) -> int: ...
    def __bool__(self) -> bool: ...

    # Copies. `kwargs` is there for a keyword named `async`, which Python no longer allows.
    def set(
        self,
        ary: NDArray[_T_co] | GPUArray[_T_co],
        async_: bool = False,
        stream: Stream | None = None,
        **kwargs: Never,
    ) -> NoResult: ...
    def set_async(
        self, ary: NDArray[_T_co] | GPUArray[_T_co], stream: Stream | None = None
    ) -> NoResult: ...
    def get(
        self,
        ary: NDArray[_T_co] | None = None,
        pagelocked: bool = False,
        async_: bool = False,
        stream: Stream | None = None,
        **kwargs: Never,
    ) -> NDArray[_T_co]: ...
    def get_async(
        self, stream: Stream | None = None, ary: NDArray[_T_co] | None = None
    ) -> NDArray[_T_co]: ...
    def copy(self) -> GPUArray[_T_co]: ...
    def fill(self, value: _Value | np.generic, stream: Stream | None = None) -> Self: ...
    def reverse(self, stream: Stream | None = None) -> Self: ...
    @overload
    def astype(self, dtype: KnownDType[_T], stream: Stream | None = None) -> GPUArray[_T]: ...
    @overload
    def astype(self, dtype: DTypeLike, stream: Stream | None = None) -> GPUArray[Any]: ...
    def __setitem__(self, index: _Index, value: _Operand) -> None: ...

    # Views
    def __getitem__(self, index: _Index) -> GPUArray[_T_co]: ...
    def reshape(
        self, *shape: SupportsIndex | Sequence[SupportsIndex], order: str = "C"
    ) -> GPUArray[_T_co]: ...
    def ravel(self) -> GPUArray[_T_co]: ...
    def squeeze(self) -> GPUArray[_T_co]: ...
    def transpose(self, axes: Sequence[int] | None = None) -> GPUArray[_T_co]: ...
    @property
    def T(self) -> GPUArray[_T_co]: ...
    @overload
    def view(self, dtype: None = None) -> GPUArray[_T_co]: ...
    @overload
    def view(self, dtype: KnownDType[_T]) -> GPUArray[_T]: ...
    @overload
    def view(self, dtype: DTypeLike | None) -> GPUArray[Any]: ...

    # Arithmetic. With mixed dtypes, the result's dtype depends on the NumPy version and the device.
    @overload
    def __add__(self, other: GPUArray[_T_co]) -> GPUArray[_T_co]: ...
    @overload
    def __add__(self, other: _Operand) -> GPUArray[Any]: ...
    @overload
    def __sub__(self, other: GPUArray[_T_co]) -> GPUArray[_T_co]: ...
    @overload
    def __sub__(self, other: _Operand) -> GPUArray[Any]: ...
    @overload
    def __mul__(self, other: GPUArray[_T_co]) -> GPUArray[_T_co]: ...
    @overload
    def __mul__(self, other: _Operand) -> GPUArray[Any]: ...
    def __truediv__(self, other: _Operand) -> GPUArray[Any]: ...
    def __div__(self, other: _Operand) -> GPUArray[Any]: ...
    def __pow__(self, other: _Operand) -> GPUArray[Any]: ...
    def __radd__(self, other: _Operand) -> GPUArray[Any]: ...
    def __rsub__(self, other: _Operand) -> GPUArray[Any]: ...
    def __rtruediv__(self, other: _Operand) -> GPUArray[Any]: ...
    def __rdiv__(self, other: _Operand) -> GPUArray[Any]: ...
    def __rpow__(self, other: _Operand) -> GPUArray[Any]: ...
    def __rmul__(self, scalar: _Value) -> GPUArray[Any]: ...
    def __iadd__(self, other: _Operand) -> Self: ...  # type: ignore[misc]
    def __isub__(self, other: _Operand) -> Self: ...  # type: ignore[misc]
    def __imul__(self, other: _Operand) -> Self: ...  # type: ignore[misc]
    def __itruediv__(self, other: _Operand) -> Self: ...
    def __idiv__(self, other: _Operand) -> Self: ...
    def __ipow__(self, other: _Operand) -> Self: ...
    def __pos__(self) -> Self: ...
    def __neg__(self) -> Self: ...
    def __abs__(self) -> GPUArray[Any]: ...
    def mul_add(
        self,
        selffac: _Value,
        other: GPUArray[Any],
        otherfac: _Value,
        add_timer: Callable[[int, Callable[[], float]], object] | None = None,
        stream: Stream | None = None,
        out: GPUArray[Any] | None = None,
    ) -> GPUArray[Any]: ...
    @property
    def real(self) -> GPUArray[Any]: ...
    @property
    def imag(self) -> GPUArray[Any]: ...
    def conj(self, out: GPUArray[_T_co] | None = None) -> GPUArray[_T_co]: ...
    def conjugate(self, out: GPUArray[_T_co] | None = None) -> GPUArray[_T_co]: ...

    # Comparisons give zeros and ones in the operands' dtype, not booleans.
    def __lt__(self, other: _Operand) -> GPUArray[Any]: ...
    def __le__(self, other: _Operand) -> GPUArray[Any]: ...
    def __gt__(self, other: _Operand) -> GPUArray[Any]: ...
    def __ge__(self, other: _Operand) -> GPUArray[Any]: ...
    def __eq__(self, other: object) -> Any: ...
    def __ne__(self, other: object) -> Any: ...
    def any(
        self, stream: Stream | None = None, allocator: Allocator | None = None
    ) -> GPUArray[np.bool_]: ...
    def all(
        self, stream: Stream | None = None, allocator: Allocator | None = None
    ) -> GPUArray[np.bool_]: ...

    # Textures
    def bind_to_texref(self, texref: TextureReference, allow_offset: bool = False) -> float: ...
    def bind_to_texref_ext(
        self,
        texref: TextureReference,
        channels: int = 1,
        allow_double_hack: bool = False,
        allow_complex_hack: bool = False,
        allow_offset: bool = False,
    ) -> float: ...

def _get_common_dtype(obj1: object, obj2: object) -> np.dtype[Any]: ...
def splay(n: int, dev: Device | None = None) -> tuple[tuple[int, int], tuple[int, int, int]]: ...

# New arrays

empty = GPUArray

def to_gpu(
    ary: NDArray[_T] | GPUArray[_T] | np.generic, allocator: Allocator = ...
) -> GPUArray[_T]: ...
def to_gpu_async(
    ary: NDArray[_T] | GPUArray[_T] | np.generic,
    allocator: Allocator = ...,
    stream: Stream | None = None,
) -> GPUArray[_T]: ...
@overload
def zeros(
    shape: DeviceShape, *, allocator: Allocator = ..., order: str = "C"
) -> GPUArray[np.float64]: ...
@overload
def zeros(
    shape: DeviceShape, dtype: KnownDType[_T], allocator: Allocator = ..., order: str = "C"
) -> GPUArray[_T]: ...
@overload
def zeros(
    shape: DeviceShape, dtype: DTypeLike, allocator: Allocator = ..., order: str = "C"
) -> GPUArray[Any]: ...
@overload
def ones(
    shape: DeviceShape, *, allocator: Allocator = ..., order: str = "C"
) -> GPUArray[np.float64]: ...
@overload
def ones(
    shape: DeviceShape, dtype: KnownDType[_T], allocator: Allocator = ..., order: str = "C"
) -> GPUArray[_T]: ...
@overload
def ones(
    shape: DeviceShape, dtype: DTypeLike, allocator: Allocator = ..., order: str = "C"
) -> GPUArray[Any]: ...
@overload
def empty_like(other_ary: GPUArray[_T], dtype: None = None, order: str = "K") -> GPUArray[_T]: ...
@overload
def empty_like(
    other_ary: GPUArray[Any], dtype: KnownDType[_T], order: str = "K"
) -> GPUArray[_T]: ...
@overload
def empty_like(
    other_ary: GPUArray[Any], dtype: DTypeLike | None, order: str = "K"
) -> GPUArray[Any]: ...
@overload
def zeros_like(other_ary: GPUArray[_T], dtype: None = None, order: str = "K") -> GPUArray[_T]: ...
@overload
def zeros_like(
    other_ary: GPUArray[Any], dtype: KnownDType[_T], order: str = "K"
) -> GPUArray[_T]: ...
@overload
def zeros_like(
    other_ary: GPUArray[Any], dtype: DTypeLike | None, order: str = "K"
) -> GPUArray[Any]: ...
@overload
def ones_like(other_ary: GPUArray[_T], dtype: None = None, order: str = "K") -> GPUArray[_T]: ...
@overload
def ones_like(
    other_ary: GPUArray[Any], dtype: KnownDType[_T], order: str = "K"
) -> GPUArray[_T]: ...
@overload
def ones_like(
    other_ary: GPUArray[Any], dtype: DTypeLike | None, order: str = "K"
) -> GPUArray[Any]: ...
@overload
def arange(
    *args: _Real, start: _Real = ..., stop: _Real = ..., step: _Real = ..., dtype: KnownDType[_T]
) -> GPUArray[_T]: ...
@overload
def arange(
    *args: _Real | np.dtype[Any],
    start: _Real = ...,
    stop: _Real = ...,
    step: _Real = ...,
    dtype: DTypeLike | None = None,
) -> GPUArray[Any]: ...

# Rearranging

def reshape(
    a: GPUArray[_T], *shape: SupportsIndex | Sequence[SupportsIndex], order: str = "C"
) -> GPUArray[_T]: ...
def transpose(a: GPUArray[_T], axes: Sequence[int] | None = None) -> GPUArray[_T]: ...
def concatenate(
    arrays: Sequence[GPUArray[Any]], axis: int = 0, allocator: Allocator | None = None
) -> GPUArray[Any]: ...
def stack(
    arrays: Sequence[GPUArray[Any]], axis: int = 0, allocator: Allocator | None = None
) -> GPUArray[Any]: ...
def take(
    a: GPUArray[_T],
    indices: GPUArray[Any],
    out: GPUArray[_T] | None = None,
    stream: Stream | None = None,
) -> GPUArray[_T]: ...
def multi_take(
    arrays: Sequence[GPUArray[_T]],
    indices: GPUArray[Any],
    out: Sequence[GPUArray[_T]] | None = None,
    stream: Stream | None = None,
) -> list[GPUArray[_T]]: ...
def multi_put(
    arrays: Sequence[GPUArray[_T]],
    dest_indices: GPUArray[Any],
    dest_shape: DeviceShape | None = None,
    out: Sequence[GPUArray[_T]] | None = None,
    stream: Stream | None = None,
) -> list[GPUArray[_T]]: ...
def multi_take_put(
    arrays: Sequence[GPUArray[_T]],
    dest_indices: GPUArray[Any],
    src_indices: GPUArray[Any],
    dest_shape: DeviceShape | None = None,
    out: Sequence[GPUArray[_T]] | None = None,
    stream: Stream | None = None,
    src_offsets: Sequence[int] | None = None,
) -> list[GPUArray[_T]]: ...

# Elementwise selection

def if_positive(
    criterion: GPUArray[Any],
    then_: GPUArray[_T],
    else_: GPUArray[_T],
    out: GPUArray[_T] | None = None,
    stream: Stream | None = None,
) -> GPUArray[_T]: ...
def where(
    criterion: GPUArray[Any],
    then_: GPUArray[_T],
    else_: GPUArray[_T],
    out: GPUArray[_T] | None = None,
    stream: Stream | None = None,
) -> GPUArray[_T]: ...
def minimum(
    a: _Operand, b: _Operand, out: GPUArray[Any] | None = None, stream: Stream | None = None
) -> GPUArray[Any]: ...
def maximum(
    a: _Operand, b: _Operand, out: GPUArray[Any] | None = None, stream: Stream | None = None
) -> GPUArray[Any]: ...
def logical_and(
    x1: _Operand,
    x2: _Operand,
    /,
    out: GPUArray[np.bool_] | None = None,
    *,
    allocator: Allocator | None = None,
) -> GPUArray[np.bool_]: ...
def logical_or(
    x1: _Operand,
    x2: _Operand,
    /,
    out: GPUArray[np.bool_] | None = None,
    *,
    allocator: Allocator | None = None,
) -> GPUArray[np.bool_]: ...
def logical_not(
    x: _Operand, /, out: GPUArray[np.bool_] | None = None, *, allocator: Allocator = ...
) -> GPUArray[np.bool_]: ...

# Reductions. Each returns a 0-dimensional array on the device.

@overload
def sum(
    a: GPUArray[_T],
    dtype: None = None,
    stream: Stream | None = None,
    allocator: Allocator | None = None,
) -> GPUArray[_T]: ...
@overload
def sum(
    a: GPUArray[Any],
    dtype: KnownDType[_T],
    stream: Stream | None = None,
    allocator: Allocator | None = None,
) -> GPUArray[_T]: ...
@overload
def sum(
    a: GPUArray[Any],
    dtype: DTypeLike | None,
    stream: Stream | None = None,
    allocator: Allocator | None = None,
) -> GPUArray[Any]: ...
def dot(
    a: GPUArray[Any],
    b: GPUArray[Any],
    dtype: DTypeLike | None = None,
    stream: Stream | None = None,
    allocator: Allocator | None = None,
) -> GPUArray[Any]: ...
def any(
    a: GPUArray[Any], stream: Stream | None = None, allocator: Allocator | None = None
) -> GPUArray[np.bool_]: ...
def all(
    a: GPUArray[Any], stream: Stream | None = None, allocator: Allocator | None = None
) -> GPUArray[np.bool_]: ...
def min(a: GPUArray[_T], stream: Stream | None = None) -> GPUArray[_T]: ...
def max(a: GPUArray[_T], stream: Stream | None = None) -> GPUArray[_T]: ...
def subset_sum(
    subset: GPUArray[Any],
    a: GPUArray[Any],
    dtype: DTypeLike | None = None,
    stream: Stream | None = None,
    allocator: Allocator | None = None,
) -> GPUArray[Any]: ...
def subset_dot(
    subset: GPUArray[Any],
    a: GPUArray[Any],
    b: GPUArray[Any],
    dtype: DTypeLike | None = None,
    stream: Stream | None = None,
    allocator: Allocator | None = None,
) -> GPUArray[Any]: ...
def subset_min(
    subset: GPUArray[Any], a: GPUArray[_T], stream: Stream | None = None
) -> GPUArray[_T]: ...
def subset_max(
    subset: GPUArray[Any], a: GPUArray[_T], stream: Stream | None = None
) -> GPUArray[_T]: ...
