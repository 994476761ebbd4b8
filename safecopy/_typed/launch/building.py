"""Compiles CUDA C into a PyCUDA `Function`, and records its module's PTX for analysis."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any

from ..._cuda.backend import Backend
from ..._errors import ArgumentError, BackendError
from ..._kernels import modules
from ..._ptx.compiler.recipes import with_globals


def build(backend: Backend, source: str, name: str, options: Sequence[str]) -> Any:
    # By default PyCUDA wraps the source in extern "C", where templates and most headers are
    # illegal. Source that declares its own linkage is left unwrapped.
    has_linkage = 'extern "C"' in source
    try:
        module = _load(backend, source, options=list(options), no_extern_c=has_linkage)
    except OSError as error:
        raise BackendError(f"nvcc is needed to compile the kernel `{name}`: {error}") from error
    # The PTX is needed at once. Reading it before `get_function` keeps the hook on that method from
    # starting the same work a second time.
    modules.module_info_of(module).outline()
    try:
        function = module.get_function(name)
    except backend.driver.LogicError as error:
        raise ArgumentError(f'the source has no extern "C" kernel called `{name}`') from error
    modules.register_function(function, module, name)
    return function


def _load(backend: Backend, source: str, **options: Any) -> Any:
    """Compile and load the source, as `SourceModule` does, and return the module."""
    if backend.simulated:
        from ...sim._pycuda.compiler import SourceModule

        return SourceModule(source, **options).module
    compiler = import_module("pycuda.compiler")
    compile_plain = modules.recording_recipes(compiler.compile_plain)
    image = with_globals(compiler.compile, compile_plain=compile_plain)(source, **options)
    module = backend.driver.module_from_buffer(image)
    modules.module_info_of(module, partial(modules.module_info_from_image, image))
    return module
