"""The simulator's `pycuda.compiler`. Source is kept as text, and never compiled."""

from __future__ import annotations

from typing import Any, NoReturn

from ..errors import not_simulated
from ..kernels import Function, Module

DEFAULT_NVCC_FLAGS: list[str] = []


class SourceModule:
    def __init__(self, source: str, *compiler_options: Any, **more_options: Any) -> None:
        self.module = Module(source)
        self.get_global = self.module.get_global
        self.get_texref = self.module.get_texref
        self.get_surfref = self.module.get_surfref

    def get_function(self, name: str) -> Function:
        return self.module.get_function(name)


def compile(*args: Any, **kwargs: Any) -> NoReturn:
    raise not_simulated("Compiling or linking, other than through SourceModule,")


compile_plain = DynamicModule = DynamicSourceModule = compile
