from typing import Any, overload

from typing_extensions import Self

from ._types import (
    CacheDir,
    CompilerOptions,
    HostMemory,
    IncludeDirs,
    JitOptions,
    MessageHandler,
    Switch,
)
from .driver import Function, Linker, Module, SurfaceReference, TextureReference, jit_input_type

DEFAULT_NVCC_FLAGS: list[str]

def get_nvcc_version(nvcc: str) -> str: ...
def preprocess_source(source: str, options: CompilerOptions, nvcc: str) -> str: ...
def compile_plain(
    source: str,
    options: CompilerOptions,
    keep: Switch,
    nvcc: str,
    cache_dir: CacheDir | None,
    target: str = "cubin",
) -> bytes: ...
def compile(
    source: str,
    nvcc: str = "nvcc",
    options: CompilerOptions | None = None,
    keep: Switch = False,
    no_extern_c: Switch = False,
    arch: str | None = None,
    code: str | None = None,
    cache_dir: CacheDir | None = None,
    include_dirs: IncludeDirs | None = None,
    target: str = "cubin",
) -> bytes: ...

class CudaModule:
    module: Module | Any  # None in a `DynamicModule` that is not linked yet
    def get_function(self, name: str) -> Function: ...
    # PyCUDA copies these three methods from `module` to the instance when the module is loaded.
    def get_global(self, name: str) -> tuple[int, int]: ...
    def get_texref(self, name: str) -> TextureReference: ...
    def get_surfref(self, name: str) -> SurfaceReference: ...

class SourceModule(CudaModule):
    @overload
    def __init__(
        self,
        source: str,
        nvcc: str = "nvcc",
        options: CompilerOptions | None = None,
        keep: Switch = False,
        no_extern_c: Switch = False,
        arch: str | None = None,
        code: str | None = None,
        cache_dir: CacheDir | None = None,
        include_dirs: IncludeDirs | None = None,
    ) -> None: ...
    @overload
    def __init__(self, source: str, *, _unpacked: object, **options: object) -> None: ...

class DynamicModule(CudaModule):
    linker: Linker | Any  # None once linked
    def __init__(
        self,
        nvcc: str = "nvcc",
        link_options: JitOptions | None = None,
        keep: Switch = False,
        no_extern_c: Switch = False,
        arch: str | None = None,
        code: str | None = None,
        cache_dir: CacheDir | None = None,
        include_dirs: IncludeDirs | None = None,
        message_handler: MessageHandler | None = None,
        log_verbose: bool = False,
        cuda_libdir: str | None = None,
    ) -> None: ...
    def add_source(
        self, source: str, nvcc_options: CompilerOptions | None = None, name: str = "kernel.ptx"
    ) -> Self: ...
    def add_data(
        self, data: HostMemory, input_type: jit_input_type, name: str = "unknown"
    ) -> Self: ...
    def add_file(self, filename: str, input_type: jit_input_type) -> Self: ...
    def add_stdlib(self, libname: str) -> Self: ...
    def link(self) -> Self: ...

class DynamicSourceModule(DynamicModule):
    def __init__(
        self,
        source: str,
        nvcc: str = "nvcc",
        options: CompilerOptions | None = None,
        keep: Switch = False,
        no_extern_c: Switch = False,
        arch: str | None = None,
        code: str | None = None,
        cache_dir: CacheDir | None = None,
        include_dirs: IncludeDirs | None = None,
        cuda_libdir: str | None = None,
    ) -> None: ...
