"""From CUDA C to a PyCUDA `Function`, whose PTX can be had later."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any

from ..errors import ArgumentError, BackendError
from ..ptx.compiling import Recipe
from ..runtime import modules
from ..runtime.backend import Backend


def build(backend: Backend, source: str, name: str, options: Sequence[str]) -> Any:
    compiler = import_module(
        "safecopy.sim.pycuda.compiler" if backend.simulated else "pycuda.compiler"
    )
    # PyCUDA wraps the source in extern "C", where templates and most headers are illegal.
    has_linkage = 'extern "C"' in source
    try:
        built = compiler.SourceModule(source, options=list(options), no_extern_c=has_linkage)
    except OSError as error:
        raise BackendError(f"nvcc is needed to compile the kernel `{name}`: {error}") from error
    arch = "sm_{}{}".format(*backend.driver.Context.get_device().compute_capability())
    recipe = partial(Recipe.as_pycuda_would, source, options, has_linkage, arch, [])
    modules.code_of(built.module, lambda: modules.Code(recipe()))
    try:
        function = built.get_function(name)
    except backend.driver.LogicError as error:
        raise ArgumentError(f'the source has no extern "C" kernel called `{name}`') from error
    modules.introduce(function, built.module, name)
    return function
