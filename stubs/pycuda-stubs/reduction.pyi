from collections.abc import Callable
from typing import Any, Generic, overload

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import TypeVar

from ._types import Allocator, CompilerOptions, KnownDType, Switch
from .compiler import SourceModule
from .driver import Function, Stream
from .gpuarray import GPUArray

_T_co = TypeVar("_T_co", bound=np.generic, covariant=True, default=Any)

class ReductionKernel(Generic[_T_co]):
    dtype_out: np.dtype[_T_co]
    block_size: int
    stage1_func: Callable[..., None]
    stage2_func: Callable[..., None]
    stage1_arg_types: list[str]
    stage2_arg_types: list[str]
    @overload
    def __init__(
        self,
        dtype_out: KnownDType[_T_co],
        neutral: str | float,
        reduce_expr: str,
        map_expr: str | None = None,
        arguments: str | None = None,
        name: str = "reduce_kernel",
        keep: Switch = False,
        options: CompilerOptions | None = None,
        preamble: str = "",
    ) -> None: ...
    @overload
    def __init__(
        self: ReductionKernel[Any],
        dtype_out: DTypeLike,
        neutral: str | float,
        reduce_expr: str,
        map_expr: str | None = None,
        arguments: str | None = None,
        name: str = "reduce_kernel",
        keep: Switch = False,
        options: CompilerOptions | None = None,
        preamble: str = "",
    ) -> None: ...
    def __call__(
        self,
        *args: object,
        stream: Stream | None = None,
        out: GPUArray[_T_co] | None = None,
        allocator: Allocator | None = None,
        kernel_wrapper: Callable[[Callable[..., None]], Callable[..., object]] | None = None,
    ) -> GPUArray[_T_co]: ...

def get_reduction_module(
    out_type: str,
    block_size: int,
    neutral: str | float,
    reduce_expr: str,
    map_expr: str,
    arguments: str,
    name: str = "reduce_kernel",
    keep: Switch = False,
    options: CompilerOptions | None = None,
    preamble: str = "",
) -> SourceModule: ...
def get_reduction_kernel_and_types(
    stage: int,
    out_type: str,
    block_size: int,
    neutral: str | float,
    reduce_expr: str,
    map_expr: str | None = None,
    arguments: str | None = None,
    name: str = "reduce_kernel",
    keep: Switch = False,
    options: CompilerOptions | None = None,
    preamble: str = "",
) -> tuple[Function, list[str]]: ...

# The kernels that `gpuarray`'s reductions use

def get_sum_kernel(dtype_out: DTypeLike | None, dtype_in: DTypeLike) -> ReductionKernel[Any]: ...
def get_any_kernel(dtype_out: DTypeLike, dtype_in: DTypeLike) -> ReductionKernel[Any]: ...
def get_all_kernel(dtype_out: DTypeLike, dtype_in: DTypeLike) -> ReductionKernel[Any]: ...
def get_subset_sum_kernel(
    dtype_out: DTypeLike | None, dtype_subset: DTypeLike, dtype_in: DTypeLike
) -> ReductionKernel[Any]: ...
def get_dot_kernel(
    dtype_out: DTypeLike | None, dtype_a: DTypeLike, dtype_b: DTypeLike
) -> ReductionKernel[Any]: ...
def get_subset_dot_kernel(
    dtype_out: DTypeLike | None,
    dtype_subset: DTypeLike,
    dtype_a: DTypeLike | None = None,
    dtype_b: DTypeLike | None = None,
) -> ReductionKernel[Any]: ...
def get_minmax_neutral(what: str, dtype: DTypeLike) -> str: ...
def get_minmax_kernel(what: str, dtype: DTypeLike) -> ReductionKernel[Any]: ...
def get_subset_minmax_kernel(
    what: str, dtype: DTypeLike, dtype_subset: DTypeLike
) -> ReductionKernel[Any]: ...
