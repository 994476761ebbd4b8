from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from .driver import Context, Device, PooledDeviceAllocation
from .driver import DeviceMemoryPool as DeviceMemoryPool
from .driver import PageLockedAllocator as PageLockedAllocator
from .driver import PageLockedMemoryPool as PageLockedMemoryPool
from .driver import bitlog2 as bitlog2

_P = ParamSpec("_P")
_R = TypeVar("_R")

class DebugMemoryPool(DeviceMemoryPool):
    interactive: bool
    logfile: IO[str]
    def __init__(self, interactive: bool = True, logfile: IO[str] | None = None) -> None: ...
    def allocate(self, size: int) -> PooledDeviceAllocation: ...
    def describe(self, stack: tuple[str, ...], size: int) -> str: ...

# Contexts

context_dependent_memoized_functions: list[Callable[..., Any]]

def get_default_device(default: int = 0) -> Device: ...
def make_default_context(ctx_maker: Callable[[Device], Context] | None = None) -> Context: ...
def context_dependent_memoize(func: Callable[_P, _R]) -> Callable[_P, _R]: ...
def clear_context_caches() -> None: ...
def mark_cuda_test(inner_f: Callable[_P, object]) -> Callable[_P, None]: ...
def init_cuda_context_fixture() -> Iterator[None]: ...

# Occupancy

class DeviceData:
    max_threads: int
    warp_size: int
    warps_per_mp: int
    thread_blocks_per_mp: int
    registers: int
    register_allocation_unit: str
    shared_memory: int
    smem_granularity: int
    smem_alloc_granularity: int
    def __init__(self, dev: Device | None = None) -> None: ...
    def align(self, bytes: int, word_size: int = 4) -> int: ...
    def align_dtype(self, elements: int, dtype_size: int) -> int: ...
    def align_words(self, word_size: int) -> int: ...
    def align_bytes(self, word_size: int = 4) -> int: ...
    def coalesce(self, thread_count: int) -> int: ...
    @staticmethod
    def make_valid_tex_channel_count(size: int) -> int: ...

class OccupancyRecord:
    occupancy: float
    limited_by: str
    warps_per_mp: int
    tb_per_mp: int
    tb_per_mp_limits: list[tuple[int, str]]
    def __init__(
        self, devdata: DeviceData, threads: int, shared_mem: int = 0, registers: int = 0
    ) -> None: ...

# C types

class Argument:
    dtype: np.dtype[Any]
    name: str
    def __init__(self, dtype: DTypeLike, name: str) -> None: ...

class VectorArg(Argument):
    struct_char: str
    def declarator(self) -> str: ...

class ScalarArg(Argument):
    @property
    def struct_char(self) -> str: ...
    def declarator(self) -> str: ...

def parse_c_arg(c_arg: str) -> VectorArg | ScalarArg: ...
def get_arg_type(c_arg: str) -> str: ...
def base_dtype_to_ctype(dtype: DTypeLike) -> str: ...
def dtype_to_ctype(dtype: DTypeLike, with_fp_tex_hack: bool = False) -> str: ...
def register_dtype(
    dtype: DTypeLike, c_names: Sequence[str] | str, alias_ok: bool = False
) -> None: ...
def get_or_register_dtype(
    names: Sequence[str] | str, dtype: DTypeLike | None = None
) -> np.dtype[Any]: ...
