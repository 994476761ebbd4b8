"""The simulator's `pycuda.compiler`. It compiles to PTX, where PyCUDA compiles to machine code."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..._ptx.compiler.nvcc import NoPtxError, NvccError
from ..._ptx.compiler.recipes import Recipe, to_ptx
from .._constants import jit_input_type
from .._contexts import Context
from .._errors import CompileError, NotSimulatedError, not_simulated
from .._kernels import Function, Module
from .._linker import Linker

DEFAULT_NVCC_FLAGS = os.environ.get("PYCUDA_DEFAULT_NVCC_FLAGS", "").split()


def _recipe(
    source: str,
    nvcc: str = "nvcc",
    options: Sequence[str] | None = None,
    keep: bool = False,
    no_extern_c: bool = False,
    arch: str | None = None,
    code: str | None = None,
    cache_dir: object = None,
    include_dirs: Sequence[str] | None = None,
    target: str = "cubin",
) -> Recipe:
    """Return the recipe for the arguments of PyCUDA's `compile`."""
    options = DEFAULT_NVCC_FLAGS if options is None else options
    if {"-G", "--device-debug"}.isdisjoint(options):
        options = [*options, "-lineinfo"]  # so that a kernel's fault can name its line
    arch = arch or "sm_{}{}".format(*Context.get_device().compute_capability())
    recipe = Recipe.as_pycuda_would(source, options, no_extern_c, arch, include_dirs or (), nvcc)
    if keep:
        _keep_files(recipe)
    return recipe


def _keep_files(recipe: Recipe) -> None:
    """Leave the source and its PTX in a new folder, and name that folder as PyCUDA does."""
    folder = Path(tempfile.mkdtemp())
    print(f"*** compiler output in {folder}")
    (folder / "kernel.cu").write_text(recipe.source, "utf-8")
    if recipe.nvcc:
        (folder / "kernel.ptx").write_text(_compile(recipe), "utf-8")


def _compile(recipe: Recipe) -> str:
    try:
        # A recipe that has failed already keeps only a summary, so nvcc is asked for the details.
        recipe.ptx = recipe.compilation.ptx() if recipe.problem else to_ptx(recipe)
    except NoPtxError as error:
        command, output = (
            (error.command, error.output) if isinstance(error, NvccError) else ([], str(error))
        )
        raise CompileError("nvcc compilation of kernel.cu failed", command, stderr=output) from None
    return recipe.ptx


def _image(recipe: Recipe) -> bytes:
    """Return PTX whatever the target, since that is what the simulator's modules are made from."""
    if not recipe.nvcc:
        raise NotSimulatedError(f"the simulator cannot compile, because {recipe.problem}")
    return _compile(recipe).encode()


def compile(source: str, *args: Any, **kwargs: Any) -> bytes:
    return _image(_recipe(source, *args, **kwargs))


def compile_plain(
    source: str, options: Sequence[str], keep: bool, nvcc: str, cache_dir: object, target: str = ""
) -> bytes:
    return _image(Recipe(source, options, nvcc))


class CudaModule:
    module: Module

    def get_function(self, name: str) -> Function:
        return self.module.get_function(name)

    def _bind_module(self) -> None:
        for name in ("get_global", "get_texref", "get_surfref"):
            setattr(self, name, getattr(self.module, name))


class SourceModule(CudaModule):
    def __init__(self, source: str, *args: Any, **kwargs: Any) -> None:
        recipe = _recipe(source, *args, **kwargs)
        self.module = Module(_compile(recipe) if recipe.nvcc else None, recipe)
        self._bind_module()


class DynamicModule(CudaModule):
    def __init__(
        self,
        nvcc: str = "nvcc",
        link_options: object = None,
        keep: bool = False,
        no_extern_c: bool = False,
        arch: str | None = None,
        code: str | None = None,
        cache_dir: object = None,
        include_dirs: Sequence[str] | None = None,
        message_handler: Any = None,
        log_verbose: bool = False,
        cuda_libdir: str | None = None,
    ) -> None:
        self.linker = Linker(message_handler, link_options, log_verbose)
        self._compile = partial(
            compile, nvcc=nvcc, no_extern_c=no_extern_c, arch=arch, include_dirs=include_dirs
        )

    def add_source(
        self, source: str, nvcc_options: Sequence[str] | None = None, name: str = "kernel.ptx"
    ) -> DynamicModule:
        return self.add_data(self._compile(source, options=nvcc_options), jit_input_type.PTX, name)

    def add_data(
        self, data: Any, input_type: jit_input_type, name: str = "unknown"
    ) -> DynamicModule:
        self.linker.add_data(data, input_type, name)
        return self

    def add_file(self, filename: str, input_type: jit_input_type) -> DynamicModule:
        self.linker.add_file(filename, input_type)
        return self

    def add_stdlib(self, libname: str) -> DynamicModule:
        if libname != "cudadevrt":
            raise not_simulated(f"Linking the library {libname}")
        return self.add_file("libcudadevrt.a", jit_input_type.LIBRARY)

    def link(self) -> DynamicModule:
        self.module = self.linker.link_module()
        self._bind_module()
        return self


class DynamicSourceModule(DynamicModule):
    def __init__(
        self,
        source: str,
        nvcc: str = "nvcc",
        options: Sequence[str] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(nvcc, None, *args, **kwargs)
        options = list(DEFAULT_NVCC_FLAGS if options is None else options)
        self.add_source(source, options if "-rdc=true" in options else [*options, "-rdc=true"])
        self.link()
