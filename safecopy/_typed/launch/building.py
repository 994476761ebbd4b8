"""From CUDA C to a PyCUDA `Function` and its PTX."""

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
    # PyCUDA wraps the source in extern "C", where templates and most headers are illegal.
    has_linkage = 'extern "C"' in source
    try:
        module = _load(backend, source, options=list(options), no_extern_c=has_linkage)
    except OSError as error:
        raise BackendError(f"nvcc is needed to compile the kernel `{name}`: {error}") from error
    modules.module_info_of(
        module
    ).outline()  # needed at once, so the hooks must not start on it as well
    try:
        function = module.get_function(name)
    except backend.driver.LogicError as error:
        raise ArgumentError(f'the source has no extern "C" kernel called `{name}`') from error
    modules.register_function(function, module, name)
    return function


def _load(backend: Backend, source: str, **options: Any) -> Any:
    if backend.simulated:
        from ...sim._pycuda.compiler import SourceModule

        return SourceModule(source, **options).module
    compiler = import_module("pycuda.compiler")
    compile_plain = modules.recording_recipes(compiler.compile_plain)
    image = with_globals(compiler.compile, compile_plain=compile_plain)(source, **options)
    module = backend.driver.module_from_buffer(image)
    modules.module_info_of(module, partial(modules.module_info_in, image))
    return module
