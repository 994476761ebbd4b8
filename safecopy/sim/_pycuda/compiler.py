"""The simulator's `pycuda.compiler`. It compiles to PTX, where PyCUDA compiles to machine code."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NoReturn

from ..._ptx.compiler.nvcc import NoPtxError, NvccError
from ..._ptx.compiler.recipes import Recipe, to_ptx
from .._contexts import Context
from .._errors import CompileError, NotSimulatedError, not_simulated
from .._kernels import Function, Module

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
    return Recipe.as_pycuda_would(source, options, no_extern_c, arch, include_dirs or (), nvcc)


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


def compile(source: str, *args: Any, **kwargs: Any) -> bytes:
    """Return PTX whatever the target, since that is what the simulator's modules are made from."""
    recipe = _recipe(source, *args, **kwargs)
    if not recipe.nvcc:
        raise NotSimulatedError(f"the simulator cannot compile, because {recipe.problem}")
    return _compile(recipe).encode()


class SourceModule:
    def __init__(self, source: str, *args: Any, **kwargs: Any) -> None:
        recipe = _recipe(source, *args, **kwargs)
        self.module = Module(_compile(recipe) if recipe.nvcc else None, recipe)
        for name in ("get_global", "get_texref", "get_surfref"):
            setattr(self, name, getattr(self.module, name))

    def get_function(self, name: str) -> Function:
        return self.module.get_function(name)


def compile_plain(*args: Any, **kwargs: Any) -> NoReturn:
    raise not_simulated("Linking, or compiling other than through SourceModule or compile,")


DynamicModule = DynamicSourceModule = compile_plain
