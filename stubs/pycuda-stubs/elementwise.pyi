# mypy: disable-error-code="type-var"
from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import DTypeLike

from ._types import CompilerOptions, NoResult, Switch
from .compiler import SourceModule
from .driver import Function, Stream, TextureReference
from .tools import Argument
from .tools import ScalarArg as ScalarArg
from .tools import VectorArg as VectorArg

_Arguments: TypeAlias = str | Sequence[Argument]
_Compiled: TypeAlias = tuple[SourceModule, Function, list[VectorArg | ScalarArg]]

class ElementwiseKernel:
    gen_kwargs: dict[str, Any]
    def __init__(
        self,
        arguments: _Arguments,
        operation: str,
        name: str = "kernel",
        keep: Switch = False,
        options: CompilerOptions | None = None,
        *,
        preamble: str = "",
        loop_prep: str = "",
        after_loop: str = "",
    ) -> None: ...
    def __call__(
        self,
        *args: object,
        range: slice | range | None = None,
        slice: slice | None = None,
        stream: Stream | None = None,
    ) -> NoResult: ...
    def get_texref(self, name: str, use_range: bool = False) -> TextureReference: ...
    def generate_stride_kernel_and_types(self, use_range: bool) -> _Compiled: ...

def get_elwise_module(
    arguments: Sequence[Argument],
    operation: str,
    name: str = "kernel",
    keep: Switch = False,
    options: CompilerOptions | None = None,
    preamble: str = "",
    loop_prep: str = "",
    after_loop: str = "",
) -> SourceModule: ...
def get_elwise_range_module(
    arguments: Sequence[Argument],
    operation: str,
    name: str = "kernel",
    keep: Switch = False,
    options: CompilerOptions | None = None,
    preamble: str = "",
    loop_prep: str = "",
    after_loop: str = "",
) -> SourceModule: ...
def get_elwise_kernel_and_types(
    arguments: _Arguments,
    operation: str,
    name: str = "kernel",
    keep: Switch = False,
    options: CompilerOptions | None = None,
    use_range: bool = False,
    *,
    preamble: str = "",
    loop_prep: str = "",
    after_loop: str = "",
) -> _Compiled: ...
def get_elwise_kernel(
    arguments: _Arguments,
    operation: str,
    name: str = "kernel",
    keep: Switch = False,
    options: CompilerOptions | None = None,
    *,
    use_range: bool = False,
    preamble: str = "",
    loop_prep: str = "",
    after_loop: str = "",
) -> Function: ...

# The kernels that `gpuarray` and `cumath` use

def get_take_kernel(
    dtype: DTypeLike, idx_dtype: DTypeLike, vec_count: int = 1
) -> tuple[Function, list[TextureReference]]: ...
def get_take_put_kernel(
    dtype: DTypeLike, idx_dtype: DTypeLike, with_offsets: bool, vec_count: int = 1
) -> tuple[Function, list[TextureReference]]: ...
def get_put_kernel(dtype: DTypeLike, idx_dtype: DTypeLike, vec_count: int = 1) -> Function: ...
def get_copy_kernel(dtype_dest: DTypeLike, dtype_src: DTypeLike) -> Function: ...
def get_linear_combination_kernel(
    summand_descriptors: tuple[tuple[bool, DTypeLike, DTypeLike], ...], dtype_z: DTypeLike
) -> tuple[Function, list[TextureReference]]: ...
def get_axpbyz_kernel(
    dtype_x: DTypeLike,
    dtype_y: DTypeLike,
    dtype_z: DTypeLike,
    x_is_scalar: bool = False,
    y_is_scalar: bool = False,
) -> Function: ...
def get_axpbz_kernel(dtype_x: DTypeLike, dtype_z: DTypeLike) -> Function: ...
def get_binary_op_kernel(
    dtype_x: DTypeLike,
    dtype_y: DTypeLike,
    dtype_z: DTypeLike,
    operator: str,
    x_is_scalar: bool = False,
    y_is_scalar: bool = False,
) -> Function: ...
def get_rdivide_elwise_kernel(dtype_x: DTypeLike, dtype_z: DTypeLike) -> Function: ...
def get_binary_func_kernel(
    func: str, dtype_x: DTypeLike, dtype_y: DTypeLike, dtype_z: DTypeLike
) -> Function: ...
def get_binary_func_scalar_kernel(
    func: str, dtype_x: DTypeLike, dtype_y: DTypeLike, dtype_z: DTypeLike
) -> Function: ...
def get_binary_minmax_kernel(
    func: str, dtype_x: DTypeLike, dtype_y: DTypeLike, dtype_z: DTypeLike, use_scalar: bool
) -> Function: ...
def get_fill_kernel(dtype: DTypeLike) -> Function: ...
def get_reverse_kernel(dtype: DTypeLike) -> Function: ...
def get_real_kernel(dtype: DTypeLike, real_dtype: DTypeLike) -> Function: ...
def get_imag_kernel(dtype: DTypeLike, real_dtype: DTypeLike) -> Function: ...
def get_conj_kernel(dtype: DTypeLike, conj_dtype: DTypeLike) -> Function: ...
def get_arange_kernel(dtype: DTypeLike) -> Function: ...
def get_pow_array_kernel(
    dtype_x: DTypeLike,
    dtype_y: DTypeLike,
    dtype_z: DTypeLike,
    is_base_array: bool,
    is_exp_array: bool,
) -> Function: ...
def get_fmod_kernel() -> Function: ...
def get_modf_kernel() -> Function: ...
def get_frexp_kernel() -> Function: ...
def get_ldexp_kernel() -> Function: ...
def get_unary_func_kernel(
    func_name: str, in_dtype: DTypeLike, out_dtype: DTypeLike | None = None
) -> Function: ...
def get_if_positive_kernel(crit_dtype: DTypeLike, dtype: DTypeLike) -> Function: ...
def get_where_kernel(crit_dtype: DTypeLike, dtype: DTypeLike) -> Function: ...
def get_scalar_op_kernel(
    dtype_x: DTypeLike, dtype_a: DTypeLike, dtype_y: DTypeLike, operator: str
) -> Function: ...
def get_logical_not_kernel(dtype_x: DTypeLike, dtype_out: DTypeLike) -> Function: ...
