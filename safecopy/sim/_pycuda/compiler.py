"""The simulator's `pycuda.compiler`. It keeps a module's source, and builds no code to run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NoReturn

from ..._ptx.compiler.recipes import Recipe
from .._contexts import Context
from .._errors import not_simulated
from .._kernels import Function, Module

DEFAULT_NVCC_FLAGS = os.environ.get("PYCUDA_DEFAULT_NVCC_FLAGS", "").split()


class SourceModule:
    def __init__(
        self,
        source: str,
        nvcc: str = "nvcc",
        options: Sequence[str] | None = None,
        keep: bool = False,
        no_extern_c: bool = False,
        arch: str | None = None,
        code: str | None = None,
        cache_dir: object = None,
        include_dirs: Sequence[str] | None = None,
    ) -> None:
        options = DEFAULT_NVCC_FLAGS if options is None else options
        arch = arch or "sm_{}{}".format(*Context.get_device().compute_capability())
        self.module = Module(
            Recipe.as_pycuda_would(source, options, no_extern_c, arch, include_dirs or (), nvcc)
        )
        for name in ("get_global", "get_texref", "get_surfref"):
            setattr(self, name, getattr(self.module, name))

    def get_function(self, name: str) -> Function:
        return self.module.get_function(name)


def compile(*args: Any, **kwargs: Any) -> NoReturn:
    raise not_simulated("Compiling or linking, other than through SourceModule,")


compile_plain = DynamicModule = DynamicSourceModule = compile
